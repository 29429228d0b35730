// Conjugate gradients on the sketch of wide data, as a coarse inverse. A step reads one byte a value, and a
// solve gains two digits or more.
#pragma once

#include "fit/ridge/system.hpp"

namespace proxfit {

// Empty if the data does not suit. It gives up if the first solve would take more than `limit` steps.
RidgeInverse sketched_inverse(RidgeSystem& system, double lam, Index limit);

}  // namespace proxfit
