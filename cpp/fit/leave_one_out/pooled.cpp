#include "fit/leave_one_out/pooled.hpp"

namespace proxfit {

PooledLosses::PooledLosses(Vector weights, Index lams, bool per_target)
    : weights_(std::move(weights)), lams_(lams), per_target_(per_target) {
  weights_ /= weights_.sum();
  masses_ = weights_.cwiseAbs2();
}

void PooledLosses::add(Indices rows, MatrixView residuals) {
  const Index size = per_target_ ? residuals.rows() : lams_;
  Eigen::ArrayXXd losses = residuals.topRows(size).array().square();
  for (Index top = size; top < residuals.rows(); top += size)
    losses += residuals.middleRows(top, size).array().square();
  if (size < residuals.rows()) losses *= work(size) / work(residuals.rows());
  Part part{Eigen::ArrayXd::Zero(size), Eigen::ArrayXd::Zero(size), Eigen::ArrayXd::Zero(size),
            masses_(rows).sum()};
  if (part.mass == 0) return;
  for (Index s = 0; s < count(rows); ++s) {
    part.sum += weights_[rows[s]] * losses.col(s);
    part.centre += masses_[rows[s]] / part.mass * losses.col(s);
  }
  const Eigen::ArrayXd inverse = part.centre.max(1e-300).inverse();
  for (Index s = 0; s < count(rows); ++s) {
    if (masses_[rows[s]] > 0)
      part.spread += masses_[rows[s]] * ((losses.col(s) - part.centre) * inverse).square();
  }
  const std::scoped_lock lock(mutex_);
  parts_.emplace(rows[0], std::move(part));
}

std::pair<Vector, Vector> PooledLosses::result() const {
  Eigen::ArrayXd mean = Eigen::ArrayXd::Zero(parts_.begin()->second.sum.size()), spread = mean;
  for (const auto& [first, part] : parts_) mean += part.sum;
  const Eigen::ArrayXd inverse = mean.max(1e-300).inverse();
  for (const auto& [first, part] : parts_)
    spread += part.spread * (part.centre * inverse).square() +
              part.mass * ((part.centre - mean) * inverse).square();
  return {mean, mean * spread.sqrt()};
}

}  // namespace proxfit
