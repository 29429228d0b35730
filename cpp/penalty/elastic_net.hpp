// p(t) = l1 |t| + l2 t^2: the Lasso, ridge, and the elastic net between them (Zou & Hastie 2005).
#pragma once

#include <cmath>
#include <typeinfo>

#include "penalty/separable.hpp"

namespace proxfit {

inline double soft_threshold(double value, double threshold) {
  return value - std::min(std::max(value, -threshold), threshold);
}

class ElasticNet final : public Separable<ElasticNet> {
 public:
  ElasticNet(double l1, double l2, ColumnTerms terms) : Separable(std::move(terms)), l1_(l1), l2_(l2) {}

  double l1(Index j) const { return lam_ * l1_ * terms_.factor(j) * terms_.scale(j); }
  double l2(Index j) const { return lam_ * l2_ * terms_.factor(j) * square(terms_.scale(j)); }

  Shape shape() const override { return Shape::kPiecewiseQuadratic; }
  bool smooth() const override { return !has_kink() && !terms_.bounded(); }
  bool has_ridge() const override { return lam_ * l2_ > 0; }
  bool has_kink() const override { return lam_ * l1_ > 0; }

  double value(Index j, double t) const override { return l1(j) * std::abs(t) + l2(j) * t * t; }

  double prox(Index j, double t, double step) const override {
    const double shrunk = soft_threshold(t, l1(j) * step);
    return terms_.bounds(j).clamp(l2_ == 0 ? shrunk : shrunk / (1 + 2 * l2(j) * step));
  }

  Interval subdifferential(Index j, double t) const override {
    const double kink = l1(j), smooth_part = 2 * l2(j) * t;
    const double signed_kink = std::copysign(kink, t);  // a branch on the sign would be mispredicted
    return terms_.subdifferential(
        j, t,
        t == 0 ? Interval{-kink, kink} : Interval{smooth_part + signed_kink, smooth_part + signed_kink});
  }

  double curvature(Index j, double /*t*/) const override { return 2 * l2(j); }

  Interval smooth_piece(Index j, double t) const override { return terms_.piece(j, t, l1(j) > 0); }

  double fenchel_gap(Index j, double t, double u) const override {
    const double excess = soft_threshold(u, l1(j));
    const double free_best = excess == 0 ? 0 : excess / (2 * l2(j));
    const double best = terms_.bounds(j).clamp(free_best);  // it attains the conjugate
    if (std::isinf(best)) return kInfinity;
    // Written in differences, so that nothing cancels when t is near best.
    const double kinked =
        (l1(j) * std::abs(t) - (u - excess) * t) - (l1(j) * std::abs(best) - (u - excess) * best);
    return std::max(kinked + (t - best) * (l2(j) * (t + best) - excess), 0.0);
  }

  Interval dual_domain(Index j) const override {
    return terms_.slope_range(j, l2(j) > 0 ? kInfinity : l1(j));
  }

  double total(Indices columns, const Vector& coefs) const override {
    if (terms_.factors.size() + terms_.scales.size() > 0) return Separable::total(columns, coefs);
    return l1(0) * coefs.lpNorm<1>() + (l2_ == 0 ? 0 : (l2(0) * coefs).dot(coefs));
  }

  double total_fenchel_gap(Indices columns, const Vector& coefs, const Vector& correlations, double scale,
                           double limit) const override {
    if (!terms_.uniform() || has_kink() || !has_ridge())
      return Separable::total_fenchel_gap(columns, coefs, correlations, scale, limit);
    const double root = std::sqrt(l2(0));
    return (root * coefs - scale / (2 * root) * correlations).squaredNorm();
  }

  void prox_all(Indices columns, VectorSlot coefs, double step) const override {
    if (!terms_.uniform()) return Separable::prox_all(columns, coefs, step);
    const double threshold = l1(0) * step;
    coefs -= coefs.cwiseMax(-threshold).cwiseMin(threshold);
    if (l2_ != 0) coefs /= 1 + 2 * l2(0) * step;
  }

 private:
  double l1_, l2_;
};

// Calls a loop over coordinates with the penalty's own type if it is the usual one, which lets it be inlined.
template <class Loop>
auto with_known_type(const SeparablePenalty& penalty, const Loop& loop) {
  return typeid(penalty) == typeid(ElasticNet) ? loop(static_cast<const ElasticNet&>(penalty))
                                               : loop(penalty);
}

}  // namespace proxfit
