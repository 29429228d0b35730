// p(t) = |t|^power, for any power >= 0 but 1. Power 0 counts non-zeros.
#pragma once

#include "penalty/separable.hpp"

namespace proxfit {

class Power final : public Separable<Power> {
 public:
  Power(double weight, double power, ColumnTerms terms);

  double power() const { return power_; }
  double unit_weight() const { return weight_; }
  double weight(Index j) const { return lam_ * weight_ * terms_.factor(j); }

  Shape shape() const override { return power_ > 1 ? Shape::kCurved : Shape::kNonconvex; }
  bool smooth() const override { return power_ > 1 && !terms_.bounded(); }
  bool has_ridge() const override { return false; }
  bool has_kink() const override { return false; }

  double value(Index j, double t) const override;
  // The global minimizer; zero wins a tie.
  double prox(Index j, double t, double step) const override;
  Interval subdifferential(Index j, double t) const override;
  double curvature(Index j, double t) const override;
  Interval smooth_piece(Index j, double t) const override;
  double fenchel_gap(Index j, double t, double u) const override;
  Interval dual_domain(Index j) const override;

  // Below power 1: the correlation beyond which leaving zero pays, where the loss has this curvature. It
  // grows as lam^(1 / (2 - power)).
  double entry_threshold(Index j, double loss_curvature) const;

 private:
  double slope(Index j, double t) const;

  double weight_, power_;
  double barrier_;  // the prox of k |x|^power at z is zero while z^(2 - power) <= barrier_ * k
};

}  // namespace proxfit
