// Leave-one-out residuals and degrees of freedom of ridge regression, for all lams from one decomposition.
#pragma once

#include "fit/ridge/spectrum.hpp"

namespace proxfit {

// What the same decomposition tells of the fits to all rows.
struct WholeFits {
  // For one target, a column per lam: the coefficients or, if `dual`, the a that makes them inverse(F) Z' a.
  Matrix values;
  bool dual = false;
  Vector freedom;  // by lam
};

// Row i's fold lacks lacking[i] of its weight, all weights are positive, and the targets are centred if the
// data is. out(t * lams + l, i) becomes the held-out residual of target t, or NaN where only a refit can tell
// it.
WholeFits ridge_loo(const RidgeData& data, Matrix targets, const Vector& lacking, const Vector& lams,
                    MatrixSlot out);

// The trace of the hat matrix, without the intercept.
Vector ridge_freedom(const RidgeData& data, const Vector& lams);

}  // namespace proxfit
