// The problem restricted to a working set. A quadratic loss takes one solve of its model (subproblem.cpp).
// Any other takes proximal Newton steps, each of which is such a solve (proximal_newton.cpp).
#pragma once

#include "fit/path/local_model.hpp"

namespace proxfit {

class Subproblem {
 public:
  explicit Subproblem(const PathProblem& problem);
  virtual ~Subproblem() = default;
  Subproblem(const Subproblem&) = delete;
  Subproblem& operator=(const Subproblem&) = delete;

  const Coordinates& coordinates() const { return coordinates_; }
  SetShape shape() const { return model_.set(); }
  virtual const Vector& coef() const { return point_.coef; }
  const Vector& intercept() const { return point_.loss.intercept; }

  // Keeps the coordinates at the increasing places `kept`, and appends the ids `added`. Call start_at next.
  // An `inexact` working set is far from complete: it is solved only loosely, and builds no costly model.
  virtual void select(const IndexList& kept, const IndexList& added, bool inexact);
  virtual void start_at(Point point) = 0;
  // Whether select() would update the model, which makes dropping coordinates cost something.
  bool keeps_model() const { return model_.progress.has_gram; }

  // At the last solution of a quadratic loss, if the model has a factor.
  std::optional<double> df(const Penalty& penalty) { return model_.df(penalty); }

  struct Outcome {
    bool exact = false;       // solved to rounding level, whatever the tolerance
    bool stationary = true;   // solving again from the true gradient would gain nothing
    bool separable = false;   // there is no minimum
    double gain = kInfinity;  // of an exact solve from the true gradient
  };
  // Continues from the last point until the restricted gap is within `tol` of the objective.
  Outcome solve(const Penalty& penalty, double tol, bool inexact, StepCounter& counter);

 protected:
  static constexpr double kInexactShare =
      0.06;  // an inexact solve ends once a step adds so little to its gains

  virtual Outcome minimize(const Penalty& penalty, double tol, StepCounter& counter) = 0;

  const PathProblem& problem_;
  Coordinates coordinates_;
  LocalModel model_;
  Point point_;
};

std::unique_ptr<Subproblem> make_least_squares(const PathProblem& problem);
// The columns of zero penalty factor may be known to leave the loss `bounded` along every direction.
std::unique_ptr<Subproblem> make_proximal_newton(const PathProblem& problem, bool bounded);

}  // namespace proxfit
