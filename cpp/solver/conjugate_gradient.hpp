// Conjugate gradients for A x = b, with A positive semidefinite and known only by its products.
#pragma once

#include <functional>

#include "linalg/types.hpp"

namespace proxfit {

// `proceed` sees x and b - A x after each step. Returns x, which starts from zero.
inline Vector conjugate_gradient(const std::function<Vector(const Vector&)>& times, const Vector& diagonal,
                                 Vector residual,
                                 const std::function<bool(const Vector&, const Vector&)>& proceed) {
  const Vector inverse = (diagonal.array() > 0).select(diagonal.cwiseInverse(), 0);
  Vector x = Vector::Zero(count(residual)), direction = inverse.cwiseProduct(residual);
  double size = residual.dot(direction);
  while (size > 0) {
    const Vector image = times(direction);
    const double energy = direction.dot(image);
    // Past this, only rounding in the null space of A is left to chase.
    if (!(energy > 1e-26 * direction.cwiseProduct(diagonal).dot(direction))) break;
    x += (size / energy) * direction;
    residual -= (size / energy) * image;
    if (!proceed(x, residual)) break;
    const double next = residual.cwiseProduct(inverse).dot(residual);
    direction = inverse.cwiseProduct(residual) + (next / size) * direction;
    size = next;
  }
  return x;
}

}  // namespace proxfit
