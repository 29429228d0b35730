// The mean and the standard error of squared held-out residuals, from blocks of rows that need not be kept.
#pragma once

#include <map>
#include <mutex>

#include "runtime/types.hpp"

namespace proxfit {

class PooledLosses {
 public:
  // With `per_target` false, a row's loss is its mean over
  // the targets.
  PooledLosses(Vector weights, Index lams, bool per_target);

  // `residuals` has a column for each of `rows`, by target and then by lam. Any thread may call this.
  void add(Indices rows, MatrixView residuals);

  // The weighted mean, and the root of the sum of (weight * (loss - mean))^2 over the total weight.
  std::pair<Vector, Vector> result() const;

 private:
  // Spreads are relative to a mean, since the square of a loss may be out of range.
  struct Part {
    Eigen::ArrayXd sum, centre, spread;
    double mass = 0;
  };

  Vector weights_, masses_;
  Index lams_;
  bool per_target_;
  std::mutex mutex_;
  std::map<Index, Part> parts_;  // by first row, so that threads do not change the order of the sums
};

}  // namespace proxfit
