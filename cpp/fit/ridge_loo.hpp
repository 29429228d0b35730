// Leave-one-out residuals and degrees of freedom of ridge regression, for all lams from one decomposition.
#pragma once

#include "solver/ridge_spectrum.hpp"

namespace proxfit {

// Row i's fold lacks lacking[i] of its weight, all weights are positive, and the targets are centred if the
// data is. out(t * lams + l, i) becomes the held-out residual of target t, or NaN where only a refit can tell
// it.
//
// For wide data it returns multipliers a(i, t * lams + l), with which inverse(F) Z' a is the fit to all rows.
Matrix ridge_loo(const RidgeData& data, Matrix targets, const Vector& lacking, const Vector& lams,
                 MatrixSlot out);

// The trace of the hat matrix, without the intercept.
Vector ridge_freedom(const RidgeData& data, const Vector& lams);

}  // namespace proxfit
