// Cyclic coordinate descent on a quadratic model plus a penalty (Friedman, Hastie & Tibshirani 2010).
#pragma once

#include "model/quadratic.hpp"
#include "penalty/separable.hpp"
#include "plan/planner.hpp"
#include "solver/step_counter.hpp"

namespace proxfit {

struct Sweep {
  double decrease = 0;  // a lower bound on the fall in the objective, for a convex penalty
  Index switched = 0;   // how many coefficients became zero or stopped being zero
};

// Minimizes over each coordinate of `which` in turn.
Sweep sweep(Quadratic& model, const SeparablePenalty& penalty, Indices which);

// A proximal gradient step on all coordinates at once, each in its own metric. `share` of a full step is
// tried first, and adapts. The coordinates in `held` stay at zero. Returns the fall in the objective.
double step_together(Quadratic& model, const Penalty& penalty, double& share, Indices held = {});

// A certificate needs the unpenalized coordinates at their optimum to rounding level. solve_unpenalized
// sweeps them until their gains are as nothing beside `gain`.
IndexList unpenalized_places(const Quadratic& model, const SeparablePenalty& penalty);
void solve_unpenalized(Quadratic& model, const SeparablePenalty& penalty, Indices unpenalized, double gain);

// Plain sweeps, while each gains far less than the one before it. Returns whether they were `done`.
bool sweep_while_fast(ResidualModel& model, const SeparablePenalty& penalty, StepCounter& counter,
                      const std::function<bool(double)>& done);
// Cycles of sweeps, Anderson acceleration and Newton steps, until `done`, which is told each cycle's gain.
void descend(ResidualModel& model, const SeparablePenalty& penalty, DescentOptions plan, StepCounter& counter,
             const std::function<bool(double)>& done);
// The same with gradient steps in place of sweeps. For coupled outputs on dense data, a product with Z serves
// all outputs at once, and costs a small part of a sweep.
void descend_together(ResidualModel& model, const SeparablePenalty& penalty, DescentOptions plan,
                      StepCounter& counter, const std::function<bool(double)>& done);
// Conjugate gradients alone, for a smooth penalty. After each step `done` is told its gain, and can ask for
// the coefficients and their correlations. Unpenalized coordinates end solved beside `gain`.
using LazyVector = std::function<Vector()>;
void descend_smoothly(ResidualModel& model, const SeparablePenalty& penalty, DescentOptions plan,
                      StepCounter& counter, double gain,
                      const std::function<bool(double, const LazyVector&, const LazyVector&)>& done);

}  // namespace proxfit
