// One fit to tall, well-conditioned data under the squared loss, without an exact Gram matrix.
//
// The factor R of a rounded one gives a few rows with nearly the loss's curvature. Their target is chosen to
// give them the true gradient at the last solution, so that each pass over X adds about four digits.
#pragma once

#include <optional>

#include "fit/fit.hpp"
#include "penalty/penalty.hpp"

namespace proxfit {

// Returns nothing if the columns are too nearly dependent for that.
std::optional<Fit> fit_by_rounded_gram(const Design& design, Vector target, const Vector& weights,
                                       bool centre, Penalty& penalty, double lam, Settings settings);

}  // namespace proxfit
