// Folds of ridge regression whose penalty differs a little from the full fit's, as under standardizing.
//
// With P the inverse of a fold's matrix under the full fit's penalty, and D the diagonal that it lacks, its
// coefficients are t - PD t + PDPD t - ... Each term costs one matrix product for many folds at once.
#pragma once

#include "fit/leave_one_out/columns.hpp"

namespace proxfit {

// The fit to all rows at one strength, on columns that are all free.
struct SmoothFit {
  const IndexList& ids;
  const Matrix& inverse;  // of the Gram matrix plus the penalty's diagonal
  Vector coef, residual;
};

// Gives the held-out residual of each row, or NaN where the series is slow or rounding spoils it.
Vector held_out_by_series(const FullFits& fits, const LooColumns& columns, const SmoothFit& fit,
                          Indices rows);

}  // namespace proxfit
