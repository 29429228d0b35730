// A penalty whose blocks are single coefficients: the sum of lam * factor[j] * p(scale[j] * coef[j]),
// within bounds.
#pragma once

#include "penalty/penalty.hpp"

namespace proxfit {

// Each method concerns the term of column j, at the coefficient t.
class SeparablePenalty : public Penalty {
 public:
  using Penalty::Penalty;

  void set_factor(Index j, double factor) { terms_.factors[j] = factor; }

  virtual double value(Index j, double t) const = 0;
  // The u that minimizes (u - t)^2 / (2 step) + value(u).
  virtual double prox(Index j, double t, double step) const = 0;
  // Where a coefficient goes from t, under a loss with this correlation and curvature. A column without
  // spread leaves the penalty alone to decide.
  double step_alone(Index j, double t, double correlation, double loss_curvature) const {
    const double step = loss_curvature > 0 ? 1 / loss_curvature : 1e300;
    return prox(j, loss_curvature > 0 ? t + correlation * step : t, step);
  }
  // From the left derivative at t to the right one; infinite at a bound.
  virtual Interval subdifferential(Index j, double t) const = 0;
  virtual double curvature(Index j, double t) const = 0;
  // The nearest kinks or bounds strictly below and above t, or t itself on the side where it is at a bound.
  virtual Interval smooth_piece(Index j, double t) const = 0;
  // value(t) + conjugate(u) - t u, which is at least 0.
  virtual double fenchel_gap(Index j, double t, double u) const = 0;
  // Where the conjugate is finite.
  virtual Interval dual_domain(Index j) const = 0;
};

// The methods on whole vectors, as loops in which those of the final class `Self` are inlined.
template <class Self>
// NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): its constructor is inherited
class Separable : public SeparablePenalty {
 public:
  using SeparablePenalty::SeparablePenalty;

  Interval thresholds(Index j) const final { return self().subdifferential(j, 0); }

  bool free_towards(Index j, double direction) const final {
    return (direction > 0 ? self().dual_domain(j).high : self().dual_domain(j).low) == 0;
  }

  void prox_all(Indices columns, VectorSlot coefs, double step) const override {
    for (Index i = 0; i < count(coefs); ++i)
      coefs[i] = self().prox(columns[i], coefs[i], step / square(terms_.scale(columns[i])));
  }

  double total(Indices columns, const Vector& coefs) const override {
    double sum = 0;
    for (Index i = 0; i < count(coefs); ++i) sum += coefs[i] != 0 ? self().value(columns[i], coefs[i]) : 0;
    return sum;
  }

  Vector step(Indices columns, const Vector& coefs, const Vector& correlations,
              const Vector& curvatures) const final {
    return Vector::NullaryExpr(count(coefs), [&](Index i) {
      return step_alone(columns[i], coefs[i], correlations[i], curvatures[i]);
    });
  }

  double saving(Indices columns, const Vector& from, const Vector& to) const final {
    double sum = 0;
    for (Index i = 0; i < count(from); ++i)
      sum += from[i] == to[i] ? 0 : self().value(columns[i], from[i]) - self().value(columns[i], to[i]);
    return sum;
  }

  Vector nearest_subgradient(Indices columns, const Vector& coefs, const Vector& correlations) const final {
    return Vector::NullaryExpr(count(coefs), [&](Index i) {
      return self().subdifferential(columns[i], coefs[i]).clamp(correlations[i]);
    });
  }

  double dual_scale(Indices columns, const Vector& correlations, bool thresholded) const final {
    double scale = 1;
    const auto shrink = [&](Index j, double u) {
      const double nearest = (thresholded ? thresholds(j) : self().dual_domain(j)).clamp(u);
      if (nearest != u) scale = std::min(scale, std::max(nearest / u, 0.0) * (1 - kEpsilon));
    };
    if (terms_.uniform() && count(columns) > 0) {
      shrink(0, correlations.maxCoeff());
      shrink(0, correlations.minCoeff());
    } else {
      for (Index i = 0; i < count(columns); ++i) shrink(columns[i], correlations[i]);
    }
    return scale;
  }

  double total_fenchel_gap(Indices columns, const Vector& coefs, const Vector& correlations, double scale,
                           double limit) const override {
    double sum = 0;
    for (Index i = 0; i < count(coefs) && sum <= limit; ++i)
      sum += self().fenchel_gap(columns[i], coefs[i], scale * correlations[i]);
    return sum;
  }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace proxfit
