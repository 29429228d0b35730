#include "penalty/power.hpp"

#include <cmath>

namespace proxfit {
namespace {

double raise(double base, double power) {
  if (power == 0.5) return std::sqrt(base);
  if (power == 1.5) return base * std::sqrt(base);
  return power == 2 ? square(base) : std::pow(base, power);
}

// The largest x > 0 with x + k x^q = z, or 0. The left side is convex or concave, so Newton's iterates
// approach it from one side, after the first at the latest.
double largest_root(double z, double k, double q) {
  double x = z, term = k * raise(z, q);
  if (q > 0 && term > z) {
    x = raise(z / k, 1 / q);
    term = z;
  }
  for (int round = 0; round < 100 && x > 0; ++round) {
    const double rate = x + q * term;
    if (!(rate > 0)) return 0;
    const double change = (z - x - term) / rate;
    x *= change > -0.5 ? 1 + change : (z - term + q * term) / rate;
    if (std::abs(change) * std::max(q, 1.0) < 1e-8 || std::abs(change * rate) <= kEpsilon * z) break;
    term = k * raise(x, q);
  }
  return x > 0 ? x : 0;
}

}  // namespace

Power::Power(double weight, double power, ColumnTerms terms)
    : Separable(std::move(terms)),
      weight_(weight),
      power_(power),
      barrier_(power < 1 ? std::pow(2 - power, 2 - power) * std::pow(2 - 2 * power, power - 1) : 0) {}

double Power::value(Index j, double t) const {
  if (t == 0 || weight(j) == 0) return 0;
  return power_ == 0 ? weight(j) : weight(j) * raise(std::abs(t) * terms_.scale(j), power_);
}

double Power::prox(Index j, double t, double step) const {
  const Interval bounds = terms_.bounds(j);
  const double scale = terms_.scale(j), z = std::abs(t) * scale, k = weight(j) * square(scale) * step;
  const double nearest_zero = bounds.clamp(0);
  if (weight(j) == 0 || step == 0 || z == 0) return bounds.clamp(t);
  if (power_ < 1 && nearest_zero == 0 && raise(z, 2 - power_) <= barrier_ * k) return 0;
  const double root = power_ == 0 ? t : std::copysign(largest_root(z, k * power_, power_ - 1) / scale, t);
  const double inside = bounds.clamp(root) + 0.0;
  if (power_ > 1 || (inside == root && nearest_zero == 0)) return inside;
  const auto cost = [&](double u) { return u * (u - 2 * t) / (2 * step) + value(j, u); };
  return cost(inside) < cost(nearest_zero) ? inside : nearest_zero;
}

double Power::slope(Index j, double t) const {
  if (t == 0 || weight(j) == 0) return 0;
  const double scale = terms_.scale(j);
  return std::copysign(weight(j) * power_ * scale * raise(std::abs(t) * scale, power_ - 1), t);
}

Interval Power::subdifferential(Index j, double t) const {
  if (t == 0 && power_ < 1 && weight(j) > 0) return {-kInfinity, kInfinity};
  const double at = slope(j, t);
  return terms_.subdifferential(j, t, {at, at});
}

double Power::curvature(Index j, double t) const {
  if (t != 0) return (power_ - 1) * slope(j, t) / t;
  if (weight(j) == 0 || power_ > 2) return 0;
  return power_ == 2 ? 2 * weight(j) * square(terms_.scale(j)) : kInfinity;
}

Interval Power::smooth_piece(Index j, double t) const {
  return terms_.piece(j, t, power_ < 1 && weight(j) > 0);
}

double Power::fenchel_gap(Index j, double t, double u) const {
  const double scale = terms_.scale(j);
  const double size =
      u == 0 ? 0 : raise(std::abs(u) / (weight(j) * power_ * scale), 1 / (power_ - 1)) / scale;
  const double free_best = std::copysign(size, u);
  const double best = terms_.bounds(j).clamp(free_best);  // it attains the conjugate
  if (!std::isfinite(u * best)) return kInfinity;
  const double conjugate = best == free_best ? u * best * ((power_ - 1) / power_) : u * best - value(j, best);
  return std::max(value(j, t) - u * t + conjugate, 0.0);
}

Interval Power::dual_domain(Index j) const { return terms_.slope_range(j, weight(j) > 0 ? kInfinity : 0); }

double Power::entry_threshold(Index j, double loss_curvature) const {
  const double scale = terms_.scale(j), scaled_curvature = loss_curvature / square(scale);
  return scale * scaled_curvature * raise(barrier_ * weight(j) / scaled_curvature, 1 / (2 - power_));
}

}  // namespace proxfit
