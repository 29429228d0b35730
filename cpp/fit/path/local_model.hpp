// The quadratic model of a subproblem, in the form and with the solver that the planner chooses.
#pragma once

#include <optional>

#include "fit/fit.hpp"
#include "fit/path/predictor.hpp"
#include "solver/active_set.hpp"

namespace proxfit {

// What all parts of a path share.
struct PathProblem {
  const Design& design;
  const Loss& loss;
  const Certifier& certifier;
  const Planner& planner;
  ProblemShape shape;
};

// A point of a subproblem, with the loss and its correlations Z' residual there.
struct Point {
  Vector coef, correlation;
  LossPoint loss;
};

// An iterative solve ends when the model's gap is within `tol` of its objective, or when a cycle of work adds
// less than `share` to the fall so far. The active-set method is exact.
struct Goal {
  double tol, share;
  const PathPoint* forecast = nullptr;  // of the loss's own minimum
};

class LocalModel {
 public:
  LocalModel(const PathProblem& problem, const Coordinates& coordinates)
      : problem_(problem), planner_(problem.planner), coordinates_(coordinates) {}

  Progress progress;
  SetShape set() const;
  double gram_cost() const { return planner_.gram_cost(problem_.shape, set(), progress); }
  bool wants_gram(const PenaltyShape& penalty) const {
    return planner_.uses_gram(problem_.shape, set(), penalty, progress);
  }

  bool built() const { return gram_ || residual_; }
  // A matrix of low precision has pivots that are only its rounding.
  bool well_conditioned() const {
    return active_set_->well_conditioned(progress.low_precision ? 1e-3 : 1e-5);
  }
  std::optional<double> df(const Penalty& penalty);
  const Hessian& hessian() const { return *hessian_; }
  Quadratic& quadratic() { return gram_ ? static_cast<Quadratic&>(*gram_) : *residual_; }

  // `damping` is as for Loss::curvature. A Gram matrix is in double precision unless it `may_round`.
  void build(const LossPoint& at, double damping, bool gram, bool may_round);
  void drop();
  // Follows the coordinates after they became those at the increasing places `kept` and then new ones, or
  // drops the model if that is cheaper.
  void follow(const IndexList& kept);

  // Moves the model from a point to its minimum, and returns the fall in its objective. The point's residual
  // is read only if it is `evaluated`; otherwise the model must be there already.
  double minimize(const Point& from, bool evaluated, const Penalty& penalty, Goal goal, StepCounter& counter);

  // The BFGS update from a step that was taken, which lets one Gram matrix serve many Newton steps.
  void update_bfgs(const Point& before, const Point& after);
  Index bfgs_updates() const { return count(secants_); }

 private:
  void note(Method method) const { planner_.trace.note(method, coordinates_.size()); }
  void build_gram(bool may_round);
  Certificate certify(const Point& from, const Penalty& penalty, const Vector& coef,
                      const Vector& correlation, double tol) const;
  double solve_dual(const Point& from, const SeparablePenalty& penalty, double tol, StepCounter& counter);
  double iterate(const Point& from, const Penalty& penalty, const Iteration& plan, Goal goal,
                 StepCounter& counter);
  bool needs_finish(const Point& from, const Penalty& penalty, bool in_rows, double fall, double tol);
  double solve_on_gram(const Point& from, const SeparablePenalty& penalty, Goal goal, StepCounter& counter);

  const PathProblem& problem_;
  const Planner& planner_;
  const Coordinates& coordinates_;
  double entries_ = 0, swept_ = 0;  // as in SetShape
  std::optional<Hessian> hessian_;
  std::optional<GramModel> gram_;
  std::optional<ActiveSet> active_set_;
  std::optional<ResidualModel> residual_;
  std::vector<std::pair<Vector, Vector>> secants_;  // the updates that gram_ has had
};

// The value of a quadratic loss, or of any loss's model, after a move.
LossValue value_after(const Point& from, const Vector& coef, const Vector& correlation);

}  // namespace proxfit
