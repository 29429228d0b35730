#include "fit/path/recession.hpp"

namespace proxfit {
namespace {

// About how many times the median each row is, or 1 if less. Without it, the gain of one huge row would make
// the harm to all others pass for rounding.
Vector row_sizes(const PathProblem& problem, const Coordinates& coordinates) {
  const IndexList& columns = coordinates.distinct_columns();
  const Matrix mixes = Matrix::NullaryExpr(count(columns), 3, [&](Index k, Index mix) {
    const double norm = problem.certifier.norms()[columns[k]];
    return norm > 0 ? std::sin(work(k + 1, k + 2 + mix)) / norm : 0;
  });
  Matrix mixed(coordinates.design().rows(), mixes.cols());
  coordinates.design().multiply(columns, mixes, mixed);
  const Vector sizes = mixed.cwiseAbs().rowwise().sum();
  Vector sorted = sizes;
  std::nth_element(sorted.begin(), sorted.begin() + count(sorted) / 2, sorted.end());
  const double median = sorted[count(sorted) / 2];
  return (sizes / (median > 0 ? median : sizes.maxCoeff())).cwiseMax(1);
}

}  // namespace

bool has_no_minimum(const PathProblem& problem, const Coordinates& coordinates, const Penalty& penalty,
                    const Point& before, const Point& after, bool flat) {
  const LossTraits& traits = problem.loss.traits();
  const auto is_recession_direction = [&](Vector direction, const Vector& intercept, bool if_long) {
    for (Index i = 0; i < count(direction); ++i) {
      if (penalty.free_towards(coordinates.columns()[i], direction[i])) continue;
      // Otherwise the penalized part might be what makes up for a long move.
      if_long &=
          std::abs(direction[i]) * problem.certifier.norms()[coordinates.columns()[i]] < 1e-3 * traits.scale;
      direction[i] = 0;
    }
    if (direction.isZero(0)) return false;
    Matrix move = coordinates.multiply(direction).rowwise() + intercept.transpose();
    if (traits.shift_invariant) move.colwise() -= Vector(move.col(0));
    if (!if_long && !problem.loss.is_recession_direction(move)) return false;
    move = (problem.loss.weights().array() > 0)
               .select(row_sizes(problem, coordinates).cwiseInverse(), 0)
               .matrix()
               .asDiagonal() *
           move;
    return problem.loss.is_recession_direction(move) ||
           (if_long && move.lpNorm<Eigen::Infinity>() > traits.scale / 10);
  };
  return is_recession_direction(after.coef, after.loss.intercept, false) ||
         is_recession_direction(after.coef - before.coef, after.loss.intercept - before.loss.intercept, flat);
}

}  // namespace proxfit
