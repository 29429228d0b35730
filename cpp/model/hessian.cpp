#include "model/hessian.hpp"

namespace proxfit {

Hessian::Hessian(const Loss& loss, const LossPoint& point, ThreadPool& threads, double damping)
    : rows_(loss.curvature(point, damping)), threads_(&threads) {
  if (!loss.fit_intercept()) return;
  // Coupled outputs depend only on the differences of their intercepts, so the last one stays fixed.
  const Index free = loss.outputs() - (coupled() ? 1 : 0);
  auto sums = intercepts_.grow(free);
  if (coupled()) {
    sums = summed_hessian(rows_.coupling, threads).topLeftCorner(free, free);
  } else {
    sums.setZero();
    for (Index k = 0; k < free; ++k) sums(k, k) = pair_weights(k, k).sum();
  }
  intercepts_.factor(1e-13 * sums.diagonal(), threads);
}

Vector Hessian::pair_weights(Index k, Index l) const {
  if (!coupled()) return k == l ? Vector(rows_.diagonal.col(k)) : Vector::Zero(rows_.diagonal.rows());
  const Matrix& c = rows_.coupling;
  if (k != l) return -c.col(k).cwiseProduct(c.col(l));
  if (own_.size() > 0) return own_.col(k);
  // Each row's Hessian sums to zero. Subtracting from the diagonal would cancel where a probability is
  // near 1.
  own_.resizeLike(c);
  Vector others = Vector::Zero(c.rows());
  for (Index m = 0; m < c.cols(); others += c.col(m++)) own_.col(m) = others;
  others.setZero();
  for (Index m = c.cols() - 1; m >= 0; others += c.col(m--))
    own_.col(m) = c.col(m).cwiseProduct(own_.col(m) + others);
  return own_.col(k);
}

void Hessian::whiten(VectorSlot sums) const {
  intercepts_.solve_lower(sums.head(intercepts_.size()));
  sums.tail(count(sums) - intercepts_.size()).setZero();
}

Vector Hessian::intercept_change(Vector whitened) const {
  intercepts_.solve_upper(whitened.head(intercepts_.size()));
  return -whitened;
}

// Calls visit(part, rows, shared) on blocks of rows in cache, where `rows` cuts the block out of a column,
// and `shared` holds each row of the coupling times that row of `linear`.
template <class Visit>
void Hessian::by_blocks(const Matrix& linear, const Visit& visit) const {
  threads_->run_blocks(
      linear.rows(), block(), work(linear.size(), coupled() ? 4 : 1), [&](Index begin, Index end) {
        const auto rows = [&](auto&& column) { return column.segment(begin, end - begin).array(); };
        Eigen::ArrayXd shared = Eigen::ArrayXd::Zero(coupled() ? end - begin : 0);
        for (Index k = 0; k < rows_.coupling.cols(); ++k)
          shared += rows(rows_.coupling.col(k)) * rows(linear.col(k));
        visit(begin / block(), rows, shared);
      });
}

Vector Hessian::intercept_response(const Matrix& linear) const {
  Matrix parts(linear.cols(), blocks_of(linear.rows(), block()));
  by_blocks(linear, [&](Index part, const auto& rows, const Eigen::ArrayXd& shared) {
    for (Index k = 0; k < linear.cols(); ++k) {
      const auto own = rows(rows_.diagonal.col(k)) * rows(linear.col(k));
      parts(k, part) = coupled() ? (own - rows(rows_.coupling.col(k)) * shared).sum() : own.sum();
    }
  });
  Vector sums = parts.rowwise().sum();
  whiten(sums);
  return intercept_change(sums);
}

Matrix Hessian::weigh(const Matrix& linear) const {
  Matrix weighed(linear.rows(), linear.cols());
  by_blocks(linear, [&](Index /*part*/, const auto& rows, const Eigen::ArrayXd& shared) {
    for (Index k = 0; k < linear.cols(); ++k) {
      rows(weighed.col(k)) = rows(rows_.diagonal.col(k)) * rows(linear.col(k));
      if (coupled()) rows(weighed.col(k)) -= rows(rows_.coupling.col(k)) * shared;
    }
  });
  return weighed;
}

Hessian::Move Hessian::move(const Coordinates& coordinates, const Vector& direction, int centrings) const {
  Matrix linear = coordinates.multiply(direction);
  // What all outputs share has no effect, and would only cancel.
  if (coupled()) linear.colwise() -= Vector(linear.col(0));
  for (int round = 0; centred() && round < centrings; ++round) {
    const Vector response = intercept_response(linear);
    for (Index k = 0; k < linear.cols(); ++k) linear.col(k).array() += response[k];
  }
  Matrix weighed = weigh(linear);
  const double energy = std::max(weighed.cwiseProduct(linear).sum(), 0.0);
  return {std::move(linear), std::move(weighed), energy};
}

}  // namespace proxfit
