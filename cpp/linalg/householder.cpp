#include "linalg/householder.hpp"

#include <cmath>

#include "linalg/product.hpp"

namespace proxfit {

Householder::Householder(Matrix a, double floor, ThreadPool& threads)
    : factors_(std::move(a)), weights_(factors_.cols()), order_(first_indices(factors_.cols())) {
  const Index rows = factors_.rows(), cols = factors_.cols();
  Vector left = factors_.colwise().squaredNorm();
  for (; rank_ < std::min(rows, cols); ++rank_) {
    const Index step = rank_;
    Index best = 0;
    const double norm = std::sqrt(left.tail(cols - step).maxCoeff(&best));
    if (!(norm > floor)) break;
    best += step;
    factors_.col(step).swap(factors_.col(best));
    std::swap(left[step], left[best]);
    std::swap(order_[step], order_[best]);

    // The reflector is I - weight * vv', with v = (1, the entries below the diagonal).
    const double head = factors_(step, step), pivot = -std::copysign(norm, head);
    factors_.col(step).tail(rows - step - 1) /= head - pivot;
    factors_(step, step) = pivot;
    weights_[step] = (pivot - head) / pivot;
    threads.run_blocks(cols - step - 1, 16, work(rows - step, cols - step), [&](Index begin, Index end) {
      for (Index j = step + 1 + begin; j < step + 1 + end; ++j) {
        reflect(step, factors_.col(j));
        left[j] = factors_.col(j).tail(rows - step - 1).squaredNorm();
      }
    });
  }
}

void Householder::reflect(Index step, VectorSlot x) const {
  const Index below = factors_.rows() - step - 1;
  const auto v = factors_.col(step).tail(below);
  const double amount = weights_[step] * (x[step] + v.dot(x.tail(below)));
  x[step] -= amount;
  x.tail(below) -= amount * v;
}

Matrix Householder::reduced() const {
  Matrix r = Matrix::Zero(rank_, factors_.cols());
  for (Index j = 0; j < r.cols(); ++j) {
    const Index height = std::min(j + 1, rank_);
    r.col(order_[j]).head(height) = factors_.col(j).head(height);
  }
  return r;
}

Vector Householder::times_q(const Vector& x) const {
  Vector y = Vector::Zero(factors_.rows());
  y.head(rank_) = x;
  for (Index step = rank_ - 1; step >= 0; --step) reflect(step, y);
  return y;
}

Vector Householder::times_q_transposed(const Vector& x) const {
  Vector y = x;
  for (Index step = 0; step < rank_; ++step) reflect(step, y);
  return y.head(rank_);
}

void Householder::apply_q(MatrixSlot x, ThreadPool& threads) const {
  threads.run_blocks(x.cols(), 8, work(x.size(), rank_), [&](Index begin, Index end) {
    for (Index step = rank_ - 1; step >= 0; --step) {
      for (Index j = begin; j < end; ++j) reflect(step, x.col(j));
    }
  });
}

void Householder::apply_q_transposed(MatrixSlot x, ThreadPool& threads) const {
  threads.run_blocks(x.cols(), 8, work(x.size(), rank_), [&](Index begin, Index end) {
    for (Index step = 0; step < rank_; ++step) {
      for (Index j = begin; j < end; ++j) reflect(step, x.col(j));
    }
  });
}

void Householder::transform_symmetric(MatrixSlot s, ThreadPool& threads) const {
  for (Index step = 0; step < rank_; ++step) {
    const Index size = s.rows() - step;
    auto rest = s.bottomRightCorner(size, size);
    Vector v = factors_.col(step).tail(size);
    v[0] = 1;
    Vector w = weights_[step] * symmetric_times(rest, v, threads);
    w -= (weights_[step] / 2 * w.dot(v)) * v;
    threads.run(size, work(size, size), [&](Index j) {
      rest.col(j).tail(size - j) -= v[j] * w.tail(size - j) + w[j] * v.tail(size - j);
    });
  }
}

Vector Householder::solve_normal(const Vector& x) const {
  Vector y(rank_), solution = Vector::Zero(count(x));
  for (Index j = 0; j < rank_; ++j)
    y[j] = (x[order_[j]] - factors_.col(j).head(j).dot(y.head(j))) / factors_(j, j);
  for (Index j = rank_ - 1; j >= 0; --j) {
    solution[order_[j]] = y[j] / factors_(j, j);
    y.head(j) -= solution[order_[j]] * factors_.col(j).head(j);
  }
  return solution;
}

}  // namespace proxfit
