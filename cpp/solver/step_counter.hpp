#pragma once

#include <functional>

#include "runtime/types.hpp"

namespace proxfit {

// Counts a solver's iterations against a limit, and shows each iterate to whoever keeps a history.
struct StepCounter {
  Index limit = 0, used = 0;
  std::function<void(const Vector&)> observe;

  bool left() const { return used < limit; }
  void spend(const Vector& coef) {
    ++used;
    if (observe) observe(coef);
  }
};

}  // namespace proxfit
