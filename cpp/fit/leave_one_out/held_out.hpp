// Leave-one-out residuals of the elastic net, from the fits to all rows.
//
// Both functions fill the entries out(l, i) that are NaN, and leave NaN where they cannot tell the residual.
#pragma once

#include <optional>

#include "fit/leave_one_out/fold_scales.hpp"
#include "penalty/elastic_net.hpp"

namespace proxfit {

struct FullFits {
  const Design& design;
  const Vector& weights;  // all positive
  bool centre;
  Vector target;  // centred, if `centre`
  ElasticNet& penalty;
  Vector lams;
  MatrixView coefs;  // a column for each lam

  Vector ratios;                     // the lam of each fold over that of the full fit
  std::optional<FoldScales> scales;  // if the columns are standardized

  // Whether the coefficient is off its kink and its bounds. Set the penalty's lam first.
  bool is_free(Index j, double value) const {
    const Interval bounds = penalty.terms().bounds(j);
    return value > bounds.low && value < bounds.high && (value != 0 || penalty.l1(j) == 0);
  }
};

// Exact. `finished` is called after each lam.
void exact_loo(const FullFits& fits, MatrixSlot out, const std::function<void()>& finished);

// r / (1 - h), with the leverages h of the free columns: exact for a fold that keeps the signs of the full
// fit.
void approximate_loo(const FullFits& fits, MatrixSlot out);

}  // namespace proxfit
