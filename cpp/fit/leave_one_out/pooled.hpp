// The mean and the standard error of squared held-out residuals, from blocks of rows that need not be kept.
#pragma once

#include <map>
#include <mutex>

#include "runtime/types.hpp"

namespace proxfit {

class PooledLosses {
 public:
  // With `per_target` false, a row's loss is its mean over the targets.
  PooledLosses(Vector weights, Index targets, Index lams, bool per_target);

  // `residuals` has a column for each of `rows`, and holds the places from `top` on, by target and then by
  // lam. A row's batches of targets come in order. Any thread may call this.
  void add(Indices rows, Index top, MatrixView residuals);

  // The weighted mean, and the root of the sum of (weight * (loss - mean))^2 over the total weight.
  std::pair<Vector, Vector> result() const;

 private:
  // Spreads are relative to a mean, since the square of a loss may be out of range.
  struct Part {
    Eigen::ArrayXd sum, centre, spread;
    double mass = 0;
  };

  template <class Losses>
  void pool(Indices rows, Index top, const Losses& losses);

  Vector weights_, masses_;
  Index targets_, lams_;
  bool per_target_;
  Eigen::ArrayXXd pending_;  // each row's losses over its batches so far
  std::mutex mutex_;
  // By top and then by first row, so that threads do not change the order of the sums.
  std::map<Index, std::map<Index, Part>> parts_;
};

}  // namespace proxfit
