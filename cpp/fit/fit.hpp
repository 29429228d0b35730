// What goes into a fit, and what comes out.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <string>

#include "certify/certificate.hpp"
#include "plan/planner.hpp"

namespace proxfit {

struct Settings {
  const Planner* planner = nullptr;
  double tol = 0;  // zero runs exactly max_iter iterations
  Index max_iter = 0;
  double step = 0;  // zero takes the inverse of the Lipschitz constant
  bool backtrack = false, history = false, df = false;
  Vector start;  // by coefficient id; empty for zeros

  // For a fit that serves this one.
  Settings nested(double own_tol, Index own_max_iter) const {
    return {.planner = planner, .tol = own_tol, .max_iter = own_max_iter, .start = {}};
  }
};

enum class Status : std::uint8_t { kConverged, kOutOfIterations, kStalled, kSeparable };

// Coefficients by id; the others are zero.
struct Coefficients {
  IndexList ids;
  Vector values;
};

struct Iterate {
  Coefficients coef;
  double objective;
};

// Effective degrees of freedom, without the intercept. A solver gives them if they are cheap from its factor.
struct DegreesOfFreedom {
  double value = std::numeric_limits<double>::quiet_NaN();
  bool exact = false;
};

struct Fit {
  Coefficients coef;
  Vector intercept;  // for X, not for the shifted Z
  double objective = 0, gap = 0;
  Proof proof = Proof::kDualityGap;
  Status status = Status::kConverged;
  Index iterations = 0;
  std::string solver;
  std::vector<Iterate> history;
  DegreesOfFreedom df;
};

// Receives each fit of a path once, with its place in the path, in any order.
using Report = std::function<void(Index, Fit)>;

// Weighted sums over the rows, for each column of Z, from the one pass that also checks the values.
struct ColumnMoments {
  Vector correlation, sums, squares;

  // `correlation` is Z' values.
  ColumnMoments(const Design& design, const Vector& values, const Vector& weights);
  explicit ColumnMoments(const Matrix& table);  // as Design::moments fills it
  ColumnMoments(Vector correlation, Vector sums, Vector squares);

  // The squares, taken about the means if `centre`.
  Vector spreads(const Vector& weights, bool centre) const;
};

Coefficients nonzeros(Indices ids, const Vector& values);
// Writes them into values that are zero.
inline void scatter(const Coefficients& coef, double* values) {
  for (Index i = 0; i < count(coef.ids); ++i) values[coef.ids[i]] = coef.values[i];
}
// The intercept for X, given that for Z.
Vector unshift(const Design& design, const Coefficients& coef, Vector intercept, const LossTraits& loss = {});
// Copies a certificate into a fit.
void attach(const Certificate& certificate, Status otherwise, Fit& fit);

// What the planner is told.
ProblemShape shape_of(const Design& design, Index lams);
ProblemShape shape_of(const Design& design, Index lams, const Loss& loss, const ProximalPenalty& penalty,
                      const Settings& settings);
PenaltyShape shape_of(const Penalty& penalty);

}  // namespace proxfit
