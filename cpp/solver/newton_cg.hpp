// Newton steps by conjugate gradients on the coordinates that are off their kinks, for supports too large to
// factor. They mend what sweeps are slowest at: directions that many correlated columns share.
#pragma once

#include "model/quadratic.hpp"
#include "penalty/separable.hpp"
#include "plan/planner.hpp"
#include "solver/conjugate_gradient.hpp"
#include "solver/step_counter.hpp"

namespace proxfit {

class NewtonCg {
 public:
  // At the model's present point.
  NewtonCg(ResidualModel& model, const SeparablePenalty& penalty, DescentOptions options);

  // Minus the objective's gradient on the face.
  const Vector& neg_gradient() const { return neg_gradient_; }

  // The step that answers a negative gradient. After each iteration, `proceed` is told its gain, the step,
  // and what is left of the negative gradient.
  using Watcher = std::function<bool(double gain, const Vector& step, const Vector& left)>;
  Vector solve(const Vector& neg_gradient, StepCounter& counter, const Watcher& proceed) const;
  // The model's correlation after such a step.
  Vector correlation(const Vector& step, const Vector& left) const;

  // Moves the model by a step of up to `iterations`, stopped at the kinks. Returns the fall in the objective.
  double improve(Index iterations, StepCounter& counter);

 private:
  Vector times(const Vector& step) const;

  ResidualModel* model_;
  const SeparablePenalty* penalty_;
  Vector neg_gradient_, slope_, curvature_;
  Vector diagonal_;      // the preconditioner; zero for a coordinate at a kink
  LinearMap kronecker_;  // or this, for coupled outputs under a smooth penalty
};

// Stops each coordinate of `target` at the first kink on its way, and moves there if that lowers the
// objective. Returns the fall, or zero.
double move_within_kinks(ResidualModel& model, const SeparablePenalty& penalty, Vector& target);

}  // namespace proxfit
