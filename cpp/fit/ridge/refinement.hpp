// Iterative refinement of a batch of ridge fits. Residuals always come from the data, so an approximate
// inverse only decides how fast the fits converge, and never what their certificates say.
#pragma once

#include "fit/fit.hpp"
#include "fit/least_squares.hpp"
#include "fit/ridge/system.hpp"
#include "penalty/elastic_net.hpp"

namespace proxfit {

struct RidgeTask {
  Index place, target;
  double multiple, lam;
};

class RidgeRefinement {
 public:
  // `targets` has had `levels` taken out, so that a large mean does not cancel.
  struct Problem {
    RidgeSystem& system;
    const Matrix& targets;
    const Vector& levels;
    ElasticNet& penalty;
    const Settings& settings;
  };

  // Refines until rounding level, or until progress stops.
  RidgeRefinement(const Problem& problem, std::span<const RidgeTask> tasks, const RidgeInverse& inverse);

  // Whether fit k is certified, and as accurate as another method would make it.
  bool succeeded(Index k) const;
  Fit take(Index k);

 private:
  // Whether no step is read from Z' values, so that one pass checks both coefficients and multipliers.
  bool joint() const { return count(inverse_.direct_columns) == coefs_.rows(); }

  void move_to_start();
  void check_start();
  void correlate_residuals();
  void refine_directly();
  bool finish_unrefined(const Vector& norms);
  void refine_iteratively();
  void evaluate();
  void find_steps();
  Matrix coefficient_steps(bool and_correlations);
  bool certify();
  bool take_last(const Matrix& steps);

  const Problem& problem_;
  RidgeSystem& system_;
  const RidgeData& data_;
  std::span<const RidgeTask> tasks_;
  const RidgeInverse& inverse_;

  // A column or an entry for each task.
  Matrix coefs_, multipliers_, residuals_, correlations_;
  Vector intercepts_, losses_;
  Vector errors_;  // the estimated relative error of the coefficients
  RidgeSteps steps_;
  Vector mismatches_;  // in the dual form, the gap at the dual point lam * multipliers
  std::vector<Certificate> certificates_;
  std::vector<std::vector<Iterate>> histories_;
  std::optional<Regression> regression_;
  Index iterations_ = 0;
  bool at_zero_ = true;
};

}  // namespace proxfit
