// Conjugate gradients on the quantized copy of wide data, as a low-precision inverse. A step reads one byte a
// value, and a solve gains two digits or more.
#pragma once

#include "fit/ridge/system.hpp"

namespace proxfit {

// Empty if the data does not suit. It gives up if the first solve would take more than `limit` steps.
RidgeInverse quantized_inverse(RidgeSystem& system, double lam, Index limit);

}  // namespace proxfit
