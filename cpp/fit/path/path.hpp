// Fits a convex penalty at decreasing strengths, with warm starts and working sets. A single fit is a short
// path.
#pragma once

#include "fit/fit.hpp"
#include "penalty/penalty.hpp"

namespace proxfit {

void fit_path(const Design& design, const Loss& loss, Penalty& penalty, const Vector& strengths,
              const Settings& settings, const Report& report);

// The least strength at which no penalized coefficient leaves zero.
double entry_strength(const Design& design, const Loss& loss, Penalty& penalty, const Settings& settings);

}  // namespace proxfit
