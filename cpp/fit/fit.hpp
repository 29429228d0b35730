// What goes into a fit, and what comes out.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <stdexcept>
#include <string>

#include "design/design.hpp"
#include "loss/loss.hpp"

namespace proxfit {

struct Settings {
  double tol = 0;  // zero runs exactly max_iter iterations
  Index max_iter = 0;
  double step = 0;  // zero takes the inverse of the Lipschitz constant
  bool backtrack = false, history = false, freedom = false;
  Vector start;  // by coefficient id; empty for zeros
};

enum class Proof : std::uint8_t { kDualityGap, kBackwardError, kFixedPoint, kExhaustive };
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
struct Freedom {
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
  Freedom freedom;
};

// Receives each fit of a path once, with its place in the path, in any order.
using Report = std::function<void(Index, Fit)>;

// The data holds a value that is not finite or whose square is out of range, or a column of nothing but
// rounding error. Python mends it, or names it.
struct UnusableValues : std::runtime_error {
  UnusableValues() : std::runtime_error("unusable values") {}
};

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
Vector unshift(const Design& design, const Coefficients& coef, Vector intercept);

}  // namespace proxfit
