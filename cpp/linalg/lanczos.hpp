// The largest eigenvalue of a positive semidefinite matrix that is known only by its products.
#pragma once

#include <cmath>
#include <functional>

#include "runtime/types.hpp"

namespace proxfit {

// By bisection, for the tridiagonal matrix with this diagonal and these entries left of it.
inline double largest_tridiagonal_eigenvalue(const std::vector<double>& diagonal,
                                             const std::vector<double>& beside, double low) {
  double high = low + diagonal.back() + beside.back();
  while (high - low > 4 * kEpsilon * high) {
    const double middle = (low + high) / 2;
    double pivot = 1;
    for (Index i = 0; i < count(diagonal) && pivot > 0; ++i)
      pivot = middle - diagonal[i] - beside[i] * (beside[i] / pivot);
    (pivot > 0 ? high : low) = middle;
  }
  return high;
}

inline double largest_eigenvalue(const std::function<Vector(const Vector&)>& times, Index size) {
  // A fixed start without symmetries keeps results reproducible.
  Vector basis =
      Vector::NullaryExpr(size, [](Index i) { return 0.3 + std::sin(work(i + 1, i + 2)); }).normalized();
  Vector previous = Vector::Zero(size);
  std::vector<double> diagonal, beside{0};
  double estimate = 0;
  for (int round = 0; round < 300; ++round) {
    Vector next = times(basis) - beside.back() * previous;
    diagonal.push_back(std::max(next.dot(basis), 0.0));
    next -= diagonal.back() * basis;
    const double before = std::exchange(estimate, largest_tridiagonal_eigenvalue(diagonal, beside, estimate));
    beside.push_back(next.stableNorm());
    if (!(estimate - before > 1e-13 * estimate && beside.back() > 1e-13 * estimate)) break;
    previous = std::exchange(basis, next / beside.back());
  }
  return estimate;
}

}  // namespace proxfit
