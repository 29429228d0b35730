// Conjugate gradients (Hestenes & Stiefel 1952) for A x = b, with A positive semidefinite and known only by
// its products.
#pragma once

#include <functional>

#include "runtime/types.hpp"

namespace proxfit {

using LinearMap = std::function<Vector(const Vector&)>;

// The preconditioner that divides by a diagonal, and leaves out the places where that is zero.
inline LinearMap by_diagonal(const Vector& diagonal) {
  return [inverse = Vector((diagonal.array() > 0).select(diagonal.cwiseInverse(), 0))](
             const Vector& v) -> Vector { return inverse.cwiseProduct(v); };
}

// `precondition` is near the inverse of A, and `proceed` sees x and b - A x after each step. Returns x, which
// starts from zero. Entries that `precondition` appends to its result are combined like the others, and reach
// `times`.
inline Vector conjugate_gradient(const LinearMap& times, const LinearMap& precondition, Vector residual,
                                 const std::function<bool(const Vector&, const Vector&)>& proceed) {
  Vector x = Vector::Zero(count(residual)), direction = precondition(residual);
  const auto own = Eigen::seqN(0, count(x));
  // `length` is the direction's squared norm in the preconditioner's approximation of A.
  for (double size = residual.dot(direction(own)), length = size; size > 0;) {
    const Vector image = times(direction);
    const double energy = image.dot(direction(own));
    // Past this, only rounding in the null space of A is left to chase.
    if (!(energy > 1e-26 * length)) break;
    x += (size / energy) * direction(own);
    residual -= (size / energy) * image;
    if (!proceed(x, residual)) break;
    const Vector preconditioned = precondition(residual);
    const double next = residual.dot(preconditioned(own)), turn = next / std::exchange(size, next);
    direction = preconditioned + turn * direction;
    length = size + square(turn) * length;
  }
  return x;
}

}  // namespace proxfit
