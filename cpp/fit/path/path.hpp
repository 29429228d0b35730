// Fits a convex penalty at decreasing lams, with warm starts and working sets. A single fit is a short
// path.
#pragma once

#include "fit/fit.hpp"
#include "penalty/penalty.hpp"

namespace proxfit {

void fit_path(const Design& design, const Loss& loss, Penalty& penalty, const Vector& lams,
              const Settings& settings, const Report& report);

// The least lam at which no penalized coefficient leaves zero.
double entry_lam(const Design& design, const Loss& loss, Penalty& penalty, const Settings& settings);

}  // namespace proxfit
