// Vectors that stand in for rounding errors.
#pragma once

#include <random>

#include "runtime/types.hpp"

namespace proxfit {

// Values of unit variance without a pattern. They depend only on `which`, so results stay reproducible.
inline Vector probing_vector(Index size, int which) {
  std::minstd_rand random(123456789 + 1000003 * which);  // NOLINT(*-seed,cert-*)
  Vector values(size);
  for (double& value : values) value = work(random()) * (3.5 / work(std::minstd_rand::max())) - 1.75;
  return values;
}

}  // namespace proxfit
