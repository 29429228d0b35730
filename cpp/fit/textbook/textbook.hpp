// The named algorithms on all coefficients at once, iterate for iterate as the textbooks give them.
#pragma once

#include "fit/fit.hpp"
#include "penalty/penalty.hpp"

namespace proxfit {

enum class Recurrence : std::uint8_t {
  kProximalGradient,
  kFista,
  kWeightDecay,  // gradient descent on the loss and a smooth penalty together
  kCoordinateDescent,
};

// Weight decay and coordinate descent need a SeparablePenalty, and a duality gap needs a convex Penalty.
Fit fit_textbook(const Design& design, const Loss& loss, ProximalPenalty& penalty, double lam,
                 Recurrence recurrence, const Settings& settings);

}  // namespace proxfit
