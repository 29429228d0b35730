#include "model/hessian.hpp"

namespace proxfit {

Hessian::Hessian(const Loss& loss, const LossPoint& point, ThreadPool& threads, double damping)
    : rows_(loss.curvature(point, damping)) {
  if (!loss.fit_intercept()) return;
  // Coupled outputs depend only on the differences of their intercepts, so the last one stays fixed.
  const Index free = coupled() ? loss.outputs() - 1 : loss.outputs();
  auto sums = intercepts_.grow(free);
  for (Index k = 0; k < free; ++k) {
    threads.poll();
    for (Index l = 0; l <= k; ++l) sums(k, l) = pair_weights(k, l).sum();
  }
  intercepts_.factor(1e-13 * sums.diagonal(), threads);
}

Vector Hessian::pair_weights(Index k, Index l) const {
  if (!coupled()) return k == l ? Vector(rows_.diagonal.col(k)) : Vector::Zero(rows_.diagonal.rows());
  const Matrix& c = rows_.coupling;
  if (k != l) return -c.col(k).cwiseProduct(c.col(l));
  // Each row's Hessian sums to zero. Subtracting from the diagonal would cancel where a probability is
  // near 1.
  return c.col(k).cwiseProduct(c.leftCols(k).rowwise().sum() + c.rightCols(c.cols() - k - 1).rowwise().sum());
}

void Hessian::whiten(VectorSlot sums) const {
  intercepts_.solve_lower(sums.head(intercepts_.size()));
  sums.tail(count(sums) - intercepts_.size()).setZero();
}

Vector Hessian::intercept_change(Vector whitened) const {
  intercepts_.solve_upper(whitened.head(intercepts_.size()));
  return -whitened;
}

Vector Hessian::intercept_response(const Matrix& linear) const {
  const Vector shared = shared_part(linear);
  Vector sums = Vector::NullaryExpr(linear.cols(), [&](Index k) {
    const auto own = rows_.diagonal.col(k).cwiseProduct(linear.col(k));
    return coupled() ? (own - rows_.coupling.col(k).cwiseProduct(shared)).sum() : own.sum();
  });
  whiten(sums);
  return intercept_change(sums);
}

// Each row of the coupling times that row of `linear`.
Vector Hessian::shared_part(const Matrix& linear) const {
  Vector shared = Vector::Zero(rows_.coupling.rows());
  for (Index k = 0; k < rows_.coupling.cols(); ++k)
    shared += rows_.coupling.col(k).cwiseProduct(linear.col(k));
  return shared;
}

Matrix Hessian::weigh(const Matrix& linear) const {
  if (!coupled()) return rows_.diagonal.cwiseProduct(linear);
  const Vector shared = shared_part(linear);
  Matrix weighed(linear.rows(), linear.cols());
  for (Index k = 0; k < linear.cols(); ++k)
    weighed.col(k) =
        rows_.diagonal.col(k).cwiseProduct(linear.col(k)) - rows_.coupling.col(k).cwiseProduct(shared);
  return weighed;
}

Hessian::Move Hessian::move(const Coordinates& coordinates, const Vector& direction, int centrings) const {
  Matrix linear = coordinates.multiply(direction);
  // What all outputs share has no effect, and would only cancel.
  if (coupled()) linear.colwise() -= Vector(linear.col(0));
  for (int round = 0; centred() && round < centrings; ++round)
    linear.rowwise() += intercept_response(linear).transpose();
  Matrix weighed = weigh(linear);
  const double energy = std::max(weighed.cwiseProduct(linear).sum(), 0.0);
  return {std::move(linear), std::move(weighed), energy};
}

}  // namespace proxfit
