// A penalty that is a sum over coefficients: strength * factor[j] * p(scale[j] * coef[j]), within bounds.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "linalg/types.hpp"

namespace proxfit {

struct Interval {
  double low, high;
  double clamp(double value) const { return std::min(std::max(value, low), high); }
};

// The options that differ by column. An empty vector stands for the default.
struct ColumnTerms {
  Vector factors, scales, lower, upper;

  double factor(Index j) const { return factors.size() > 0 ? factors[j] : 1; }
  double scale(Index j) const { return scales.size() > 0 ? scales[j] : 1; }
  bool bounded() const { return lower.size() > 0; }
  Interval bounds(Index j) const {
    return bounded() ? Interval{lower[j], upper[j]} : Interval{-kInfinity, kInfinity};
  }
  // The piece around t, between the bounds and, if `kinked`, zero.
  Interval piece(Index j, double t, bool kinked) const {
    Interval room = bounds(j);
    if (kinked && t > 0) room.low = std::max(room.low, 0.0);
    if (kinked && t < 0) room.high = std::min(room.high, 0.0);
    return room;
  }
  // A term's own slopes at t, made infinite at a bound.
  Interval slopes(Index j, double t, Interval own) const {
    return {t <= bounds(j).low ? -kInfinity : own.low, t >= bounds(j).high ? kInfinity : own.high};
  }
  // The slopes that occur, for a term whose own reach `steepest`.
  Interval slope_range(Index j, double steepest) const {
    return {std::isinf(bounds(j).low) ? -steepest : -kInfinity,
            std::isinf(bounds(j).high) ? steepest : kInfinity};
  }
  bool uniform() const { return factors.size() + scales.size() + lower.size() == 0; }
};

// All that proximal gradient descent needs of a penalty. `columns` gives the column of each coefficient.
class ProximalPenalty {
 public:
  explicit ProximalPenalty(ColumnTerms terms) : terms_(std::move(terms)) {}
  virtual ~ProximalPenalty() = default;

  const ColumnTerms& terms() const { return terms_; }
  // A path is a sequence of strengths.
  double strength() const { return strength_; }
  void set_strength(double strength) { strength_ = strength; }

  virtual double total(Indices columns, const Vector& coefs) const = 0;
  // Column j takes the step step / scale[j]^2.
  virtual void prox_all(Indices columns, VectorSlot coefs, double step) const = 0;

 protected:
  ColumnTerms terms_;
  double strength_ = 1;
};

// A strength that holds every penalized coefficient as near zero as its bounds allow, on data where the first
// would move at about `telling`.
inline double overwhelming_strength(double telling) { return std::clamp(1e30 * telling, 1e100, 1e300); }

// It decides which solvers apply.
enum class Shape : std::uint8_t { kPiecewiseQuadratic, kCurved, kNonconvex };

// Each method concerns the term of column j, at the coefficient t.
class Penalty : public ProximalPenalty {
 public:
  using ProximalPenalty::ProximalPenalty;

  void set_factor(Index j, double factor) { terms_.factors[j] = factor; }

  virtual Shape shape() const { return Shape::kPiecewiseQuadratic; }
  // Whether every term is differentiable everywhere.
  virtual bool smooth() const = 0;
  // Whether the penalized terms have a constant curvature, and whether they have a kink at zero.
  virtual bool has_ridge() const { return false; }
  virtual bool has_kink() const { return false; }

  virtual double value(Index j, double t) const = 0;
  // The u that minimizes (u - t)^2 / (2 step) + value(u).
  virtual double prox(Index j, double t, double step) const = 0;
  // Where a coefficient goes from t, under a loss with this correlation and curvature. A column without
  // spread leaves the penalty alone to decide.
  double step_alone(Index j, double t, double correlation, double loss_curvature) const {
    const double step = loss_curvature > 0 ? 1 / loss_curvature : 1e300;
    return prox(j, loss_curvature > 0 ? t + correlation * step : t, step);
  }
  // The slopes to the left and right of t; infinite at a bound. At zero they are the entry thresholds.
  virtual Interval slopes(Index j, double t) const = 0;
  virtual double curvature(Index j, double t) const = 0;
  // The nearest kinks or bounds strictly below and above t, or t itself on the side where it is at a bound.
  virtual Interval kinks(Index j, double t) const = 0;

  // value(t) + conjugate(u) - t u, which is at least 0.
  virtual double slack(Index j, double t, double u) const = 0;
  // Where the conjugate is finite.
  virtual Interval dual_domain(Index j) const = 0;
  // Whether the coefficient can rise or fall for ever at no cost.
  bool free_towards(Index j, double direction) const {
    return (direction > 0 ? dual_domain(j).high : dual_domain(j).low) == 0;
  }
  bool free_on_a_side(Index j) const { return free_towards(j, 1) || free_towards(j, -1); }

  void prox_all(Indices columns, VectorSlot coefs, double step) const override {
    for (Index i = 0; i < count(coefs); ++i)
      coefs[i] = prox(columns[i], coefs[i], step / square(terms_.scale(columns[i])));
  }

  double total(Indices columns, const Vector& coefs) const override {
    double sum = 0;
    for (Index i = 0; i < count(coefs); ++i) sum += coefs[i] != 0 ? value(columns[i], coefs[i]) : 0;
    return sum;
  }

  // The sum of the slacks at `scale` times the correlations, or a part of it that is past `limit`.
  virtual double total_slack(Indices columns, const Vector& coefs, const Vector& correlations, double scale,
                             double limit) const {
    return sum_slacks(*this, columns, coefs, correlations, scale, limit);
  }

 protected:
  // A final class passes itself, which lets its `slack` be inlined.
  template <class Self>
  static double sum_slacks(const Self& self, Indices columns, const Vector& coefs, const Vector& correlations,
                           double scale, double limit) {
    double sum = 0;
    for (Index i = 0; i < count(coefs) && sum <= limit; ++i)
      sum += self.slack(columns[i], coefs[i], scale * correlations[i]);
    return sum;
  }
};

}  // namespace proxfit
