#include "fit/leave_one_out/fold_scales.hpp"

namespace proxfit {

FoldScales::FoldScales(const Design& design, const Vector& weights, bool centre, const Vector& variances)
    : design_(design), weights_(weights), centre_(centre), means_(design.cols()) {
  const double total = weights.sum();
  growths_ = total / (total - weights.array());
  design.correlate(design.all(), Vector(weights / total), means_);
  inverse_totals_ = (variances.array() > 0).select((total * variances).cwiseInverse(), 0);
}

// A column that the intercept absorbs in a fold has no coefficient there, whatever its scale.
bool FoldScales::absorbed(Index i, Index j) const {
  const Vector column = design_.read_column(j);
  const double other = column[(i + 1) % count(column)];
  return (column.array() == other).count() == count(column) - 1 && (centre_ || other == 0);
}

}  // namespace proxfit
