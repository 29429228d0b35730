// The exact minimum of a Gram model plus a piecewise quadratic penalty, by a primal active-set method
// (Osborne, Presnell & Turlach 2000).
//
// Coordinate descent proposes a support when the start is far off. Then Newton steps solve on the coordinates
// that are off their kinks, with one Cholesky factor that follows them as they enter and leave. Correlation
// between columns does not slow that down.
#pragma once

#include <optional>

#include "model/quadratic.hpp"
#include "penalty/separable.hpp"
#include "solver/step_counter.hpp"

namespace proxfit {

class ActiveSet {
 public:
  explicit ActiveSet(GramModel& model) : model_(&model) {}

  // Returns the fall in the objective. `noise` is the rounding in the correlation of a column of unit
  // curvature.
  double minimize(const SeparablePenalty& penalty, double noise, StepCounter& counter);

  // Mirror GramModel's follow and update.
  void follow(const IndexList& kept);
  void update(const Vector& up, const Vector& down);

  // Whether one solve is accurate, so that a second from the true gradient would add nothing.
  bool well_conditioned(double least = 1e-5) const { return least_pivot() >= least; }

  // trace(G inverse(G + curvature)) on the coordinates that are off their kinks, unless some seem dependent.
  std::optional<double> df(const SeparablePenalty& penalty);

 private:
  // A squared pivot below this share of its diagonal has too few right digits in a Gram matrix.
  static constexpr double kDoubtfulPivot = 1e-9;

  // A coordinate on a smooth piece of the penalty.
  struct Variable {
    Index at;             // its place in the model
    double neg_gradient;  // minus the objective's slope
    double curvature;     // the penalty's
    Interval piece;       // where the penalty is smooth
  };

  void check_kkt(const SeparablePenalty& penalty, double noise);
  double propose(const SeparablePenalty& penalty, StepCounter& counter);
  std::vector<Variable> align(const std::vector<Variable>& free);
  std::vector<Variable> append(const std::vector<Variable>& added);
  void remove(Index row);
  double least_pivot() const;
  double admit_dependent(Variable variable, double noise);
  struct Pivot {
    double squared;
    bool real;  // false if rounding could explain all of it
  };
  Pivot measure_pivot(const Variable& variable, Vector& row, Vector& direction) const;
  std::pair<double, Index> longest_step(const Vector& direction, double limit) const;
  void advance(const Vector& direction, double length, Index blocker);
  double cross_many(const Vector& direction, double blocked_gain);
  double newton();

  GramModel* model_;
  Cholesky<double> factor_;
  std::vector<Variable> active_;           // in the factor's order
  std::vector<Variable> free_, entering_;  // as the last check found them

  Vector coef_;  // runs ahead of the model's within a round
  // What rounding took from the last step. The correlations include it, or it would drown the faint
  // gradients.
  Vector lost_;
};

}  // namespace proxfit
