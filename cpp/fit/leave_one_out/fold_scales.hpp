// How leaving out a row changes the variance of each column, which standardizing makes part of the penalty.
#pragma once

#include "design/design.hpp"

namespace proxfit {

class FoldScales {
 public:
  // `variances` are those of all rows, and exactly zero for a constant column.
  FoldScales(const Design& design, const Vector& weights, bool centre, const Vector& variances);

  // Column j's variance in row i's fold over that in all rows, given Z(i, j). It is zero if the row is so far
  // out that its fold cannot be reached from the full fit.
  double ratio(Index i, Index j, double value) const {
    if (inverse_totals_[j] == 0) return 1;
    const double kept = 1 - weights_[i] * growths_[i] * square(value - means_[j]) * inverse_totals_[j];
    return kept > 1e-4 ? growths_[i] * kept : absorbed(i, j) ? 1 : 0;
  }

 private:
  bool absorbed(Index i, Index j) const;

  const Design& design_;
  const Vector& weights_;
  bool centre_;
  Vector growths_;  // by row: the total weight over that of its fold
  Vector means_, inverse_totals_;
};

}  // namespace proxfit
