// What the drivers and the certificate need of a penalty: whole vectors, never one coefficient. Solvers see
// it as separable (separable.hpp), or as a sum over blocks (blocks.hpp).
//
// A penalty is never negative, and zero is its least point. tests/cpp/penalties.cpp checks the rest of this
// contract.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>

#include "runtime/types.hpp"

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
  Interval subdifferential(Index j, double t, Interval own) const {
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
  // A path is a sequence of lams.
  double lam() const { return lam_; }
  void set_lam(double lam) { lam_ = lam; }

  virtual double total(Indices columns, const Vector& coefs) const = 0;
  // Column j takes the step step / scale[j]^2.
  virtual void prox_all(Indices columns, VectorSlot coefs, double step) const = 0;

 protected:
  ColumnTerms terms_;
  double lam_ = 1;
};

// A lam that holds every penalized coefficient as near zero as its bounds allow, on data where the first
// would move at about `telling`.
inline double overwhelming_lam(double telling) { return std::clamp(1e30 * telling, 1e100, 1e300); }

using MakePenalty = std::function<std::unique_ptr<ProximalPenalty>(ColumnTerms)>;

// It decides which solvers apply.
enum class Shape : std::uint8_t { kPiecewiseQuadratic, kCurved, kNonconvex, kBlocks };

// The coefficients that a method is given make up whole blocks, in any order.
class Penalty : public ProximalPenalty {
 public:
  using ProximalPenalty::ProximalPenalty;

  virtual Shape shape() const = 0;
  // Whether it is differentiable everywhere.
  virtual bool smooth() const { return false; }
  // Whether the penalized terms have a constant curvature, and whether they have a kink at zero.
  virtual bool has_ridge() const = 0;
  virtual bool has_kink() const = 0;
  // Whether a coefficient of column j can rise, or fall, for ever at no cost.
  virtual bool free_towards(Index j, double direction) const = 0;
  bool free_on_a_side(Index j) const { return free_towards(j, 1) || free_towards(j, -1); }

  // Adds the rest of each block to a list of coefficient ids, which are column * outputs + output.
  virtual void complete(IndexList& /*ids*/, Index /*outputs*/) const {}
  // A zero coefficient stays so while its entry statistic is within these. They grow with the lam.
  virtual Interval thresholds(Index j) const = 0;
  // Turns correlations, with a column for each output and a row for each column of X, into entry statistics.
  virtual void to_entry_statistics(MatrixSlot /*correlations*/) const {}

  // Where the coefficients go under a loss with these correlations and this diagonal Hessian.
  virtual Vector step(Indices columns, const Vector& coefs, const Vector& correlations,
                      const Vector& curvatures) const = 0;
  // total(from) - total(to), without cancellation.
  virtual double saving(Indices columns, const Vector& from, const Vector& to) const = 0;

  // The subgradient at `coefs` that is nearest to the correlations.
  virtual Vector nearest_subgradient(Indices columns, const Vector& coefs,
                                     const Vector& correlations) const = 0;
  // The largest s <= 1 at which the conjugate of s * correlations is finite or, if `thresholded`, zero.
  virtual double dual_scale(Indices columns, const Vector& correlations, bool thresholded) const = 0;
  // total(coefs) + conjugate(u) - coefs' u at u = scale * correlations, or a part of that which is past
  // `limit`.
  virtual double total_fenchel_gap(Indices columns, const Vector& coefs, const Vector& correlations,
                                   double scale, double limit) const = 0;
};

}  // namespace proxfit
