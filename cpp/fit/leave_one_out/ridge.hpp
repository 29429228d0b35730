// Leave-one-out residuals and degrees of freedom of ridge regression, for all lams from one decomposition.
#pragma once

#include "fit/leave_one_out/own_penalties.hpp"
#include "fit/ridge/spectrum.hpp"

namespace proxfit {

// What the same decomposition tells of the fits to all rows.
struct WholeFits {
  // For one target, a column per lam: the coefficients or, if `dual`, the a that makes them inverse(F) Z' a.
  Matrix values;
  bool dual = false;
  Vector df;  // by lam
};

// Receives each row once for each batch of targets, from any thread. residuals(t * lams + l - top, s) is the
// held-out residual of target t in rows[s], or NaN where only a refit can tell it.
using ResidualSink = std::function<void(Indices rows, Index top, MatrixView residuals)>;

// All weights are positive, and the targets are centred if the data is. If `own` is null, every fold has the
// full fit's penalty.
WholeFits ridge_loo(const RidgeData& data, Matrix targets, const Vector& lams, const FoldPenalties* own,
                    const ResidualSink& sink);

// The trace of the hat matrix, without the intercept.
Vector ridge_df(const RidgeData& data, const Vector& lams);

}  // namespace proxfit
