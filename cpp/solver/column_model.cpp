#include "solver/quadratic.hpp"

namespace proxfit {

ColumnModel::ColumnModel(const Coordinates& coordinates, const Hessian& hessian)
    : Quadratic(coordinates, hessian), sums_(coordinates.outputs(), coordinates.size()) {
  const Design& design = coordinates.design();
  const IndexList& columns = coordinates.distinct_columns();
  const Index outputs = coordinates.outputs();
  diagonal_.resize(coordinates.size());
  Matrix moments(count(columns), 3), pairs(design.rows(), outputs), sums(count(columns), outputs);
  for (Index k = 0; k < outputs; ++k) {
    design.team().poll();
    for (Index l = 0; l < outputs; ++l) pairs.col(l) = hessian.pair_weights(k, l);
    design.moments(columns, pairs.col(k), pairs.col(k), moments);
    if (outputs > 1) design.correlate(columns, pairs, sums);
    for (Index i = 0; i < coordinates.size(); ++i) {
      if (coordinates.output(i) != k) continue;
      const Index place = coordinates.place(i);
      sums_.col(i) = (outputs > 1 ? sums : moments).row(place).head(outputs);
      hessian.whiten(sums_.col(i));
      diagonal_[i] = std::max(moments(place, 2) - sums_.col(i).squaredNorm(), 0.0);
    }
  }
  const Matrix& curvature = hessian.rows().diagonal;
  if (outputs == 1 && (curvature.array() == curvature(0, 0)).all()) uniform_ = curvature(0, 0);
}

void ColumnModel::anchor(const Vector& coef, const Vector& /*correlation*/, const Matrix& residual) {
  coef_ = coef;
  residual_ = residual;
  shared_.setZero(hessian_->rows().coupling.rows());
  drift_.setZero(residual.cols());
}

double ColumnModel::correlation(Index i) const {
  const Design& design = coordinates_->design();
  const Index j = coordinates_->columns()[i], k = coordinates_->output(i);
  if (!hessian_->coupled()) return design.dot(j, nullptr, residual_.data()) + sums_(0, i) * drift_[0];
  return design.dot(j, nullptr, residual_.col(k).data()) + sums_.col(i).dot(drift_) +
         design.dot(j, hessian_->rows().coupling.col(k).data(), shared_.data());
}

void ColumnModel::set(Index i, double value) {
  const Design& design = coordinates_->design();
  const Curvature& rows = hessian_->rows();
  const Index j = coordinates_->columns()[i], k = coordinates_->output(i);
  const double step = value - std::exchange(coef_[i], value);
  if (uniform_ != 0) {
    design.add(j, -step * uniform_, nullptr, residual_.data());
  } else {
    design.add(j, -step, rows.diagonal.col(k).data(), residual_.col(k).data());
  }
  if (hessian_->coupled()) design.add(j, step, rows.coupling.col(k).data(), shared_.data());
  for (Index l = 0; l < count(drift_); ++l) drift_[l] += step * sums_(l, i);
}

// Folds the deferred terms into residual_.
void ColumnModel::settle() {
  if (hessian_->coupled()) residual_.array() += hessian_->rows().coupling.array().colwise() * shared_.array();
  if (hessian_->centred()) {
    residual_ -=
        hessian_->weigh(hessian_->intercept_change(drift_).transpose().replicate(residual_.rows(), 1));
  }
  shared_.setZero();
  drift_.setZero();
}

const Vector& ColumnModel::correlations() {
  settle();
  return correlation_ = coordinates_->correlate(residual_);
}

double ColumnModel::try_move(const Vector& coef, double allowed) {
  settle();
  const Hessian::Move move = hessian_->move(*coordinates_, coef - coef_);
  const double change = move.energy / 2 - residual_.cwiseProduct(move.linear).sum();
  if (!(change < allowed)) return kInfinity;
  residual_ -= move.weighed;
  coef_ = coef;
  return change;
}

}  // namespace proxfit
