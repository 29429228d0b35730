// The problem restricted to a working set. A quadratic loss takes one solve of its model; any other takes
// proximal Newton steps, each of which is such a solve.
#pragma once

#include <optional>

#include "fit/certificate.hpp"
#include "solver/active_set.hpp"

namespace proxfit {

// A point of the subproblem, with the loss and its correlations Z' residual there.
struct Point {
  Vector coef, correlation;
  LossPoint loss;
};

class Subproblem {
 public:
  Subproblem(const Design& design, const Loss& loss, const Certifier& certifier);

  const Coordinates& coordinates() const { return coordinates_; }
  const Vector& coef() const { return point_.coef; }
  const Vector& intercept() const { return point_.loss.intercept; }

  // Keeps the coordinates at the increasing places `kept`, and appends the ids `added`. Call start_at next.
  void select(const IndexList& kept, const IndexList& added);
  void start_at(Point point);
  // Whether select() would update the model, which makes dropping coordinates cost something.
  bool keeps_model() const { return gram_.has_value(); }

  struct Outcome {
    bool exact = false;      // solved to rounding level, whatever the tolerance
    bool settled = true;     // solving again from the true gradient would gain nothing
    bool separable = false;  // there is no minimum
  };
  // Continues from the last point until the restricted gap is within `tol` of the objective.
  // A `rough` solve expects the working set to change much, so it avoids building a costly Gram matrix.
  Outcome solve(const Penalty& penalty, double tol, bool rough, Budget& budget);

 private:
  bool prefers_gram(bool smooth) const;
  void build_model(const Penalty& penalty);
  void drop_model();
  double minimize_model(const Penalty& penalty, double tol, Budget& budget);
  double minimize_by_columns(const Penalty& penalty, double tol, Budget& budget);
  Outcome newton(const Penalty& penalty, double tol, Budget& budget);
  bool search_line(const Penalty& penalty, const Vector& target);
  void learn_curvature(const Point& before);
  bool separates(const Penalty& penalty, const Point& before) const;
  void forget_curvature();
  double refresh_cost() const;
  bool refresh_due() const;

  const Loss* loss_;
  const Certifier* certifier_;
  Coordinates coordinates_;
  Point point_;
  Matrix linear_;          // Z coef, for Newton steps
  bool evaluated_ = true;  // whether point_.loss.residual is current

  std::optional<Hessian> hessian_;
  std::optional<GramModel> gram_;
  std::optional<ActiveSet> active_set_;
  std::optional<ColumnModel> columns_;
  std::vector<std::pair<Vector, Vector>> secants_;  // the updates that gram_ has had
  bool rough_ = false, slow_by_columns_ = false, needs_precision_ = false;
  double wasted_steps_ = 0;  // Newton steps that a fresh Hessian would have saved
};

}  // namespace proxfit
