// Ridge regression for many targets: a factor of the cheapest kind that is accurate enough, refined on the
// data.
#pragma once

#include "fit/fit.hpp"
#include "penalty/elastic_net.hpp"

namespace proxfit {

enum class RidgeChoice : std::uint8_t { kAuto, kDirect, kIterative };

// The penalty has no L1 part, no bounds and no zero factors. Target t at lam s is reported at the place
// s * targets + t.
void fit_ridge(const Design& design, Matrix targets, const Vector& weights, bool fit_intercept,
               ElasticNet& penalty, const Vector& multiples, RidgeChoice choice, const Settings& settings,
               const Report& report);

}  // namespace proxfit
