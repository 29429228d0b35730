// The minimum of a quadratic model plus any convex penalty, by Newton steps on the dual: the semismooth
// Newton augmented Lagrangian method, SSNAL (Li, Sun & Toh 2018).
//
// A penalty such as |t|^p has curvature that runs from zero to infinity, which defeats plain Newton steps. So
// the proximal point method adds sum of (t - centre)^2 / (2 step), with growing steps. The dual of that
// problem is smooth and strongly concave whatever the penalty, and needs only its prox. Its Newton steps
// can be solved in the rows, which also suits a ridge term on wide data.
#pragma once

#include "model/quadratic.hpp"
#include "penalty/separable.hpp"
#include "plan/planner.hpp"
#include "solver/step_counter.hpp"

namespace proxfit {

// Moves the model until `done`, which sees coefficients and their correlations, or until rounding stops it.
// Returns the fall in the objective.
double minimize_by_dual(Quadratic& model, const SeparablePenalty& penalty, Factoring factoring,
                        StepCounter& counter, const std::function<bool(const Vector&, const Vector&)>& done);

}  // namespace proxfit
