#include "model/quadratic.hpp"

namespace proxfit {

ResidualModel::ResidualModel(const Coordinates& coordinates, const Hessian& hessian)
    : Quadratic(coordinates, hessian), sums_(hessian.coupled() ? 0 : 1, coordinates.size()) {
  if (!hessian.coupled()) ResidualModel::find_diagonal();  // which also gives the sums
  const Matrix& curvature = hessian.rows().diagonal;
  if (!hessian.coupled() && (curvature.array() == curvature(0, 0)).all()) uniform_ = curvature(0, 0);
}

void ResidualModel::find_diagonal() const {
  const Design& design = coordinates_->design();
  diagonal_.resize(coordinates_->size());
  for (Index k = 0; k < coordinates_->outputs(); ++k) {
    design.threads().poll();
    const Vector weights = hessian_->pair_weights(k, k);
    const auto [places, columns] = coordinates_->of_output(k);
    Matrix moments(count(columns), 3);
    design.moments(columns, weights, weights, moments);
    // Only the output's own intercept is minimized out. Among several, that leaves an upper bound.
    const double total = weights.sum();
    const Vector sums = moments.col(1) * (hessian_->centred() && total > 0 ? 1 / std::sqrt(total) : 0);
    diagonal_(places) = (moments.col(2) - sums.cwiseAbs2()).cwiseMax(0);
    if (!hessian_->coupled()) sums_(0, places) = sums.transpose();
  }
}

// Coupled outputs need a product for each, so their sums wait for the first move of a single coordinate.
const Matrix& ResidualModel::sums() const {
  if (sums_.rows() > 0) return sums_;
  const Design& design = coordinates_->design();
  const Index outputs = coordinates_->outputs();
  Matrix pairs(design.rows(), outputs), all(outputs, coordinates_->size());
  for (Index k = 0; k < outputs; ++k) {
    design.threads().poll();
    for (Index l = 0; l < outputs; ++l) pairs.col(l) = hessian_->pair_weights(k, l);
    const auto [places, columns] = coordinates_->of_output(k);
    Matrix some(count(columns), outputs);
    design.correlate(columns, pairs, some);
    all(Eigen::placeholders::all, places) = some.transpose();
  }
  for (auto column : all.colwise()) hessian_->whiten(column);
  return sums_ = std::move(all);
}

void ResidualModel::anchor(const Vector& coef, const Vector& /*correlation*/, const Matrix& residual) {
  coef_ = coef;
  residual_ = residual;
  shared_.setZero(hessian_->rows().coupling.rows());
  drift_.setZero(residual.cols());
}

double ResidualModel::correlation(Index i) const {
  const Design& design = coordinates_->design();
  const Index j = coordinates_->columns()[i], k = coordinates_->output(i);
  if (!hessian_->coupled()) return design.dot(j, nullptr, residual_.col(k).data()) + sums_(0, i) * drift_[k];
  return design.dot(j, nullptr, residual_.col(k).data()) + sums().col(i).dot(drift_) +
         design.dot(j, hessian_->rows().coupling.col(k).data(), shared_.data());
}

void ResidualModel::set(Index i, double value) {
  const Design& design = coordinates_->design();
  const Curvature& rows = hessian_->rows();
  const Index j = coordinates_->columns()[i], k = coordinates_->output(i);
  const double step = value - std::exchange(coef_[i], value);
  if (uniform_ != 0) {
    design.add(j, -step * uniform_, nullptr, residual_.col(k).data());
  } else {
    design.add(j, -step, rows.diagonal.col(k).data(), residual_.col(k).data());
  }
  if (!hessian_->coupled()) {
    drift_[k] += step * sums_(0, i);
    return;
  }
  design.add(j, step, rows.coupling.col(k).data(), shared_.data());
  const double* own = sums().col(i).data();
  for (Index l = 0; l < count(drift_); ++l) drift_[l] += step * own[l];
}

// Folds the deferred terms into residual_.
void ResidualModel::apply_deferred() {
  if (hessian_->coupled()) residual_.array() += hessian_->rows().coupling.array().colwise() * shared_.array();
  if (hessian_->centred()) {
    residual_ -=
        hessian_->weigh(hessian_->intercept_change(drift_).transpose().replicate(residual_.rows(), 1));
  }
  shared_.setZero();
  drift_.setZero();
}

const Vector& ResidualModel::correlations() {
  apply_deferred();
  return correlation_ = coordinates_->correlate(residual_);
}

double ResidualModel::try_move(const Vector& coef, double allowed) {
  apply_deferred();
  const Hessian::Move move = hessian_->move(*coordinates_, coef - coef_);
  const double change = move.energy / 2 - residual_.cwiseProduct(move.linear).sum();
  if (!(change < allowed)) return kInfinity;
  residual_ -= move.weighed;
  coef_ = coef;
  return change;
}

}  // namespace proxfit
