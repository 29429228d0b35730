#include "solver/coordinate_descent.hpp"

namespace proxfit {
namespace {

constexpr Index kMemory = 6;

// The affine combination of the iterates (the columns) whose steps cancel best.
Vector extrapolate(const Matrix& iterates, const Vector& metric, Team& team) {
  const Index size = iterates.cols() - 1;
  const Matrix steps = metric.asDiagonal() * (iterates.rightCols(size) - iterates.leftCols(size));
  Cholesky<double> factor;
  auto gram = factor.grow(size);
  for (Index a = 0; a < size; ++a) {
    for (Index b = 0; b <= a; ++b) gram(a, b) = steps.col(a).dot(steps.col(b));
  }
  gram.diagonal() *= 1 + 1e-12;
  factor.factor(Vector::Zero(size), team);
  Vector weights = Vector::Ones(size), point = iterates.col(size);
  factor.solve(weights);
  weights /= weights.sum();
  for (Index a = 0; a + 1 < size; ++a) point += weights[a] * (iterates.col(a + 1) - iterates.col(size));
  return point;
}

// Tries the extrapolated point, stopped at the penalty's kinks. Returns the fall in the objective.
double accelerate(ColumnModel& model, const Penalty& penalty, const IndexList& active,
                  const Matrix& iterates) {
  const IndexList& columns = model.coordinates().columns();
  const Vector point =
      extrapolate(iterates, model.diagonal()(active).cwiseSqrt(), model.coordinates().design().team());
  if (!point.allFinite()) return 0;
  Vector coef = model.coef();
  double saved = 0;
  for (Index a = 0; a < count(active); ++a) {
    const Index i = active[a], j = columns[i];
    if (coef[i] == 0) continue;
    const double moved = penalty.kinks(j, coef[i]).clamp(point[a]);
    saved += penalty.value(j, coef[i]) - penalty.value(j, moved);
    coef[i] = moved;
  }
  return std::max(saved - model.try_move(coef, saved), 0.0);
}

}  // namespace

Sweep sweep(Quadratic& model, const Penalty& penalty, Indices which) {
  const IndexList& columns = model.coordinates().columns();
  Team& team = model.coordinates().design().team();
  Sweep result;
  Index visited = 0;
  for (const Index i : which) {
    if (++visited % 256 == 0) team.poll();
    const double old = model.coef()[i], curvature = model.diagonal()[i];
    // A column without spread leaves the penalty alone to decide.
    const double step = curvature > 0 ? 1 / curvature : 1e300;
    const double value =
        penalty.prox(columns[i], curvature > 0 ? old + model.correlation(i) * step : old, step);
    if (value == old) continue;
    model.set(i, value);
    result.decrease += curvature * square(value - old) / 2;
    result.switched += (old == 0) != (value == 0) ? 1 : 0;
  }
  team.poll();
  return result;
}

void descend(ColumnModel& model, const Penalty& penalty, Budget& budget,
             const std::function<bool(double)>& done) {
  const IndexList all = first_indices(model.coordinates().size());
  double decrease = 0;
  while (budget.left()) {
    const double first = sweep(model, penalty, all).decrease;
    decrease += first;
    budget.spend(model.coef());
    IndexList active, unpenalized;
    for (const Index i : all) {
      if (model.coef()[i] != 0) active.push_back(i);
      const Interval domain = penalty.dual_domain(model.coordinates().columns()[i]);
      if (domain.low == 0 || domain.high == 0) unpenalized.push_back(i);
    }
    Matrix iterates(count(active), kMemory);
    Index stored = 0;
    for (; stored < kMemory && budget.left(); ++stored) {
      if (stored > 0) {
        decrease += sweep(model, penalty, active).decrease;
        budget.spend(model.coef());
      }
      iterates.col(stored) = model.coef()(active);
    }
    if (stored == kMemory) decrease += accelerate(model, penalty, active, iterates);
    // A certificate needs the unpenalized coordinates at their optimum to rounding level.
    for (Index round = 0; round * count(unpenalized) < std::max<Index>(count(all), 200); ++round) {
      if (sweep(model, penalty, unpenalized).decrease <= 1e-32 * decrease) break;
    }
    if (done(decrease) || first == 0) return;
  }
}

}  // namespace proxfit
