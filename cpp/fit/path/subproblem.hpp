// The problem restricted to a working set. A quadratic loss takes one solve of its model; any other takes
// proximal Newton steps, each of which is such a solve.
#pragma once

#include "fit/path/local_model.hpp"

namespace proxfit {

class Subproblem {
 public:
  Subproblem(const Design& design, const Loss& loss, const Certifier& certifier, bool single);
  Subproblem(const Subproblem&) = delete;
  Subproblem& operator=(const Subproblem&) = delete;

  const Coordinates& coordinates() const { return coordinates_; }
  bool quadratic() const { return loss_->quadratic(); }
  const Vector& coef() const { return beyond_.size() > 0 ? beyond_ : point_.coef; }
  const Vector& intercept() const { return point_.loss.intercept; }

  // Keeps the coordinates at the increasing places `kept`, and appends the ids `added`. Call start_at next.
  // A `rough` working set is far from complete: it is solved only loosely, and builds no costly model.
  void select(const IndexList& kept, const IndexList& added, bool rough);
  void start_at(Point point);
  // Whether select() would update the model, which makes dropping coordinates cost something.
  bool keeps_model() const { return model_.has_gram(); }

  // Promises that the columns of zero penalty factor do not separate the classes.
  void trust_unpenalized_columns() { inseparable_ = true; }

  // At the last solution of a quadratic loss, if the model has a factor.
  std::optional<double> freedom(const Penalty& penalty) { return model_.freedom(penalty); }

  struct Outcome {
    bool exact = false;       // solved to rounding level, whatever the tolerance
    bool settled = true;      // solving again from the true gradient would gain nothing
    bool separable = false;   // there is no minimum
    double gain = kInfinity;  // of an exact solve from the true gradient
  };
  // Continues from the last point until the restricted gap is within `tol` of the objective.
  Outcome solve(const Penalty& penalty, double tol, bool rough, Budget& budget);

 private:
  Outcome solve_quadratic(const Penalty& penalty, double tol, bool rough, Budget& budget);
  Outcome newton(const Penalty& penalty, double tol, bool rough, Budget& budget);
  double newton_step(const Penalty& penalty, Goal goal, double previous);
  double search_line(const Penalty& penalty, const Vector& target);
  bool separates(const Penalty& penalty, const Point& before, bool flat) const;
  void ask_for_true_step();
  Vector row_sizes() const;
  Budget inner_budget() const;
  bool refresh_due() const;

  const Loss* loss_;
  const Certifier* certifier_;
  Coordinates coordinates_;
  LocalModel model_;
  Trail trail_;
  std::optional<Waypoint> forecast_;
  Point point_;
  int coarse_solves_ = 0;
  bool inseparable_ = false;
  bool evaluated_ = true;  // whether point_.loss.residual is current
  double fallen_ = 0;      // the fall in a quadratic objective since it last was

  Vector beyond_;            // a last Newton step from point_, which is left to the caller to evaluate
  double rate_ = 1;          // what a Newton step is expected to leave of the gap
  Matrix linear_;            // Z coef, for Newton steps
  double wasted_steps_ = 0;  // Newton steps that a fresh Hessian would have saved
  bool true_step_ = false;   // whether the last step used the undamped Hessian at its own start
  bool saturated_ = false;   // some direction has moved only rows with probabilities of 0 or 1
  double damping_ = 0;       // rises when Newton steps are too long
};

}  // namespace proxfit
