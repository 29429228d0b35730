// The active set's treatment of a column that seems to depend on its active variables.
#include <cmath>

#include "solver/active_set.hpp"

namespace proxfit {

// The pivot that `variable` would have. Also gives its row of the factor, and the active variables' share of
// the direction that moves it by 1 at the least curvature.
ActiveSet::Pivot ActiveSet::measure_pivot(const Variable& variable, Vector& row, Vector& direction) const {
  const Index size = count(active_);
  const Vector& diagonal = model_->diagonal();
  row.resize(size);
  for (Index k = 0; k < size; ++k) row[k] = model_->matrix()(active_[k].at, variable.at);
  factor_.solve_lower(row);
  double pivot = diagonal[variable.at] + variable.curvature - row.squaredNorm();
  direction = -row;
  factor_.solve_upper(direction);
  const Coordinates& coordinates = model_->coordinates();
  const Index rank =
      (coordinates.design().rows() - (model_->hessian().centred() ? 1 : 0)) * coordinates.outputs();
  const auto flat = [](const Variable& other) { return other.curvature == 0; };
  const bool surplus = size >= rank && flat(variable) && std::ranges::all_of(active_, flat);
  if (surplus && least_pivot() >= kDoubtfulPivot) return {0, false};
  const auto magnitude = [&] {
    double sum = std::sqrt(diagonal[variable.at]);
    for (Index k = 0; k < size; ++k) sum += std::abs(direction[k]) * std::sqrt(diagonal[active_[k].at]);
    return sum;
  };
  if (!surplus && pivot > std::max(1e-11, 1e-22 / least_pivot()) * square(magnitude())) return {pivot, true};

  // The columns themselves hold twice the digits that their Gram matrix does.
  for (int round = 0;; ++round) {
    Vector move = Vector::Zero(coordinates.size());
    move[variable.at] = 1;
    double penalized = variable.curvature;
    for (Index k = 0; k < size; ++k) {
      const double share = square(direction[k]) * diagonal[active_[k].at];
      if (round == 0 && share < 1e-22 * diagonal[variable.at]) direction[k] = 0;
      move[active_[k].at] = direction[k];
      penalized += active_[k].curvature * square(direction[k]);
    }
    const auto [slope, energy] = model_->times_by_columns(move);
    // What is left may be only the rounding of X's own values, which large means make coarser than Z's.
    const double stored = std::sqrt(model_->hessian().rows().diagonal.sum()) *
                          coordinates.design().shift()(coordinates.columns()).cwiseAbs().dot(move.cwiseAbs());
    const double floor = square(kEpsilon * (256 * magnitude() + stored));
    if (energy + penalized <= floor || round == 8) return {energy + penalized, false};
    Vector error(size);
    for (Index k = 0; k < size; ++k) error[k] = slope[active_[k].at] + active_[k].curvature * direction[k];
    factor_.solve_lower(error);
    const double excess = error.squaredNorm();
    pivot = energy + penalized - excess;
    factor_.solve_upper(error);
    direction -= error;
    if (!surplus && pivot > std::max(floor, round >= 2 ? excess : 100 * excess)) {
      const auto lower = factor_.lower();
      for (Index k = 0; k < size; ++k) row[k] = -lower.col(k).tail(size - k).dot(direction.tail(size - k));
      return {pivot, true};
    }
  }
}

// Along a dependent column the objective is linear, so it is followed downhill until some coordinate meets a
// kink and leaves. Returns the fall in the objective.
double ActiveSet::admit_dependent(Variable variable, double noise) {
  double decrease = 0;
  for (Vector row, direction;;) {
    model_->coordinates().design().threads().poll();
    const Pivot pivot = measure_pivot(variable, row, direction);
    const Index size = count(active_);
    if (pivot.real) {
      factor_.grow(1).row(size) << row.transpose(), std::sqrt(pivot.squared);
      active_.push_back(variable);
      return decrease;
    }
    double neg_gradient = variable.neg_gradient, rounding_error = std::sqrt(model_->diagonal()[variable.at]);
    for (Index k = 0; k < size; ++k) {
      neg_gradient += direction[k] * active_[k].neg_gradient;
      rounding_error += std::abs(direction[k]) * std::sqrt(model_->diagonal()[active_[k].at]);
    }
    double& t = coef_[variable.at];
    // Where it makes no difference, the newcomer goes back to its nearer kink, unless that is a lone bound
    // away from zero, which would drive the others ever further.
    const bool up = std::abs(neg_gradient) > noise * rounding_error
                        ? neg_gradient > 0
                        : variable.piece.high - t < t - variable.piece.low;
    const double edge = up ? variable.piece.high : variable.piece.low, sign = up ? 1 : -1;
    if (edge != 0 && std::isinf(variable.piece.high - variable.piece.low) &&
        std::abs(neg_gradient) <= noise * rounding_error)
      return decrease;
    direction *= sign;
    const auto [length, blocker] = longest_step(direction, std::abs(edge - t));
    // Over a long enough way, even a curvature at rounding level undoes the gain.
    if (std::isinf(length) ||
        length * pivot.squared > 2 * std::max(sign * neg_gradient, noise * rounding_error))
      return decrease;
    advance(direction, length, blocker);
    t = blocker < 0 ? edge : variable.piece.clamp(t + sign * length);
    decrease += std::max(sign * neg_gradient * length, 0.0);
    if (blocker < 0) return decrease;
  }
}

}  // namespace proxfit
