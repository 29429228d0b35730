#include "design/design.hpp"

namespace proxfit {

Design::Design(Index rows, Index cols, ThreadPool& threads) : rows_(rows), threads_(&threads) {
  shift_.setZero(cols);
  all_ = first_indices(cols);
}

bool Design::has_narrow_column(const Vector& weights, double resolution) const {
  return std::ranges::any_of(all_, [&](Index j) {
    const double limit = resolution * std::abs(shift_[j]), found = limit > 0 ? extent(j, limit, weights) : 0;
    return found > 0 && found <= limit;
  });
}

Vector Design::read_column(Index j) const {
  Vector column = Vector::Zero(rows());
  add(j, 1, nullptr, column.data());
  return column;
}

void Design::regress(VectorView coefs, VectorView target, const Vector& weights, VectorSlot residual,
                     MatrixSlot correlation) const {
  multiply(all(), coefs, residual);
  residual = target - residual;
  const Vector weighted = weights.cwiseProduct(residual);
  if (correlation.cols() > 1) return moments(all(), weighted, weights, correlation);
  correlate(all(), weighted, correlation);
}

void Design::multiply_both_ways(VectorView coefs, VectorView values, VectorSlot fitted,
                                VectorSlot correlation) const {
  multiply(all(), coefs, fitted);
  correlate(all(), values, correlation);
}

}  // namespace proxfit
