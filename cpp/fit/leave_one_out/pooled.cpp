#include "fit/leave_one_out/pooled.hpp"

namespace proxfit {

PooledLosses::PooledLosses(Vector weights, Index targets, Index lams, bool per_target)
    : weights_(std::move(weights)), targets_(targets), lams_(lams), per_target_(per_target || targets == 1) {
  weights_ /= weights_.sum();
  masses_ = weights_.cwiseAbs2();
}

template <class Losses>
void PooledLosses::pool(Indices rows, Index top, const Losses& losses) {
  const Eigen::ArrayXd zero = Eigen::ArrayXd::Zero(losses.rows());
  Part part{zero, zero, zero, masses_(rows).sum()};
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
  parts_[top].emplace(rows[0], std::move(part));
}

void PooledLosses::add(Indices rows, Index top, MatrixView residuals) {
  if (per_target_) return pool(rows, top, residuals.array().square());
  Eigen::ArrayXXd losses = Eigen::ArrayXXd::Zero(lams_, count(rows));
  for (Index s = 0; s < count(rows); ++s) {
    if (top > 0) losses.col(s) = pending_.col(rows[s]);
    for (Index first = 0; first < residuals.rows(); first += lams_)
      losses.col(s) += residuals.col(s).segment(first, lams_).array().square();
  }
  if (top + residuals.rows() == targets_ * lams_) return pool(rows, 0, losses /= work(targets_));
  const std::scoped_lock lock(mutex_);
  if (pending_.size() == 0) pending_.resize(lams_, count(weights_));
  for (Index s = 0; s < count(rows); ++s) pending_.col(rows[s]) = losses.col(s);
}

std::pair<Vector, Vector> PooledLosses::result() const {
  Vector means(per_target_ ? targets_ * lams_ : lams_), errors(count(means));
  for (const auto& [top, parts] : parts_) {
    Eigen::ArrayXd mean = Eigen::ArrayXd::Zero(parts.begin()->second.sum.size()), spread = mean;
    for (const auto& [first, part] : parts) mean += part.sum;
    const Eigen::ArrayXd inverse = mean.max(1e-300).inverse();
    for (const auto& [first, part] : parts)
      spread += part.spread * (part.centre * inverse).square() +
                part.mass * ((part.centre - mean) * inverse).square();
    means.segment(top, count(mean)) = mean;
    errors.segment(top, count(mean)) = mean * spread.sqrt();
  }
  return {means, errors};
}

}  // namespace proxfit
