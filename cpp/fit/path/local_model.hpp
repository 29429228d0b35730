// The quadratic model of a subproblem, held in the form that is cheaper for its size, with that form's
// solver.
#pragma once

#include <optional>

#include "fit/certificate.hpp"
#include "fit/path/trail.hpp"
#include "solver/active_set.hpp"

namespace proxfit {

// A point of a subproblem, with the loss and its correlations Z' residual there.
struct Point {
  Vector coef, correlation;
  LossPoint loss;
};

// An iterative solve ends when the model's gap is within `tol` of its objective, or when a cycle of work adds
// less than `share` to the fall so far. A solve on a Gram matrix is exact.
struct Goal {
  double tol, share;
  bool rough = false;                  // even a Gram matrix is then only swept, if it is large
  const Waypoint* forecast = nullptr;  // of the loss's own minimum
};

class LocalModel {
 public:
  // A Gram matrix for a `single` fit has no later strengths to repay it.
  LocalModel(const Coordinates& coordinates, const Loss& loss, const Certifier& certifier, bool single)
      : coordinates_(&coordinates), loss_(&loss), certifier_(&certifier), single_(single) {}

  bool built() const { return gram_ || columns_; }
  // Whether a solve on the Gram matrix, with that goal, ends at its minimum.
  bool finishes(bool rough) const;
  // Whether even a rough set is better solved on a Gram matrix.
  bool needs_gram() const { return hard_ && !wide(); }
  bool has_gram() const { return gram_.has_value(); }
  bool coarse() const { return gram_ && gram_->coarse(); }
  // A coarse matrix has pivots that are only its rounding.
  bool well_conditioned() const {
    return coarse() ? active_set_->well_conditioned(1e-3) : active_set_->well_conditioned();
  }
  std::optional<double> freedom(const Penalty& penalty) {
    return active_set_ && !coarse() ? active_set_->freedom(penalty) : std::nullopt;
  }
  const Hessian& hessian() const { return *hessian_; }
  Quadratic& quadratic() { return gram_ ? static_cast<Quadratic&>(*gram_) : *columns_; }

  // The cost of a new Gram matrix and its factor, counted in products with Z and Z'.
  double gram_cost() const;
  // A `rough` model serves a working set that will soon change much.
  bool prefers_gram(bool smooth, bool rough) const;
  bool prefers_gram(const Penalty& penalty, bool rough) const;

  // `damping` is as for Loss::curvature. From `require_precision` on, no Gram matrix is coarse.
  void build(const LossPoint& at, double damping, bool gram, bool coarse);
  bool prefers_coarse() const;
  void require_precision() { precise_ = true; }
  void give_up_iterating() { slow_by_columns_ = true; }
  void drop();
  // Follows the coordinates after they became those at the increasing places `kept`, and then new ones.
  void follow(const IndexList& kept);

  // Moves the model from a point to its minimum, and returns the fall in its objective. The point's residual
  // is read only if it is `evaluated`; otherwise the model must be there already.
  double minimize(const Point& from, bool evaluated, const Penalty& penalty, Goal goal, Budget& budget);

  // The BFGS update from a step that was taken, which lets one Gram matrix serve many Newton steps.
  void learn(const Point& before, const Point& after);
  Index lessons() const { return count(secants_); }

 private:
  bool by_products() const { return loss_->outputs() > 1 && !coordinates_->design().sparse(); }
  // The rough sets of wide data lose most of their columns again.
  bool wide() const { return coordinates_->design().cols() > 2 * coordinates_->design().rows(); }
  bool tries_sweeps() const;
  bool prefers_rows(const Penalty& penalty) const;
  double product_cost() const;
  double factor_cost() const;
  Certificate certify(const Point& from, const Penalty& penalty, const Vector& coef,
                      const Vector& correlation, double tol) const;
  double solve_dual(const Point& from, const Penalty& penalty, double tol, Budget& budget);
  double solve_in_rows(const Point& from, const Penalty& penalty, double tol, Budget& budget);
  bool needs_finish(const Point& from, const Penalty& penalty, double fall, double tol);
  double sweep_roughly(const Penalty& penalty, double share, Budget& budget);
  double descend_by_columns(const Point& from, const Penalty& penalty, Goal goal, Budget& budget);

  const Coordinates* coordinates_;
  const Loss* loss_;
  const Certifier* certifier_;
  bool single_;
  std::optional<Hessian> hessian_;
  std::optional<GramModel> gram_;
  std::optional<ActiveSet> active_set_;
  std::optional<ColumnModel> columns_;
  std::vector<std::pair<Vector, Vector>> secants_;  // the updates that gram_ has had
  bool hard_ = false;                               // whether sweeps have failed their trial
  bool slow_by_columns_ = false, precise_ = false;
};

// The value of a quadratic loss, or of any loss's model, after a move.
LossValue value_after(const Point& from, const Vector& coef, const Vector& correlation);

}  // namespace proxfit
