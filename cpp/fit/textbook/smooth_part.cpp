#include "fit/textbook/smooth_part.hpp"

#include "linalg/lanczos.hpp"

namespace proxfit {

SmoothPart::SmoothPart(const Design& design, const Loss& loss, bool on_gram)
    : loss_(&loss), all_(design, loss.outputs(), first_indices(design.cols() * loss.outputs())) {
  loss.evaluate(Matrix::Zero(design.rows(), loss.outputs()), zero_);
  ColumnMoments moments(design, zero_.residual.col(0), loss.weights());
  correlation_at_zero_ = std::move(moments.correlation);
  spreads_ = moments.spreads(loss.weights(), loss.fit_intercept());
  regression_.emplace(design, loss.weights(), loss.fit_intercept(), std::move(moments.sums));
  certifier_.emplace(loss, moments.squares.cwiseSqrt());
  if (!loss.traits().quadratic) return;
  const auto w = loss.weights().array();
  target_ = (w > 0).select(zero_.residual.col(0).array() / (2 * w), 0);
  hessian_.emplace(loss, zero_, design.threads());
  if (on_gram) gram_.emplace(all_, *hessian_);
}

// The weighted sum of squares of target - Z coef about its mean, and the correlation of that residual.
// `neg_gradient` becomes the residual as a LossPoint holds it.
double SmoothPart::regress(const Vector& coef, const Vector& target, Vector& correlation,
                           Matrix& neg_gradient) const {
  const Vector& weights = loss_->weights();
  Vector residual(count(target));
  correlation.resize(count(coef));
  regression_->measure(coef, target, residual, correlation);
  neg_gradient = 2 * weights.cwiseProduct(residual);
  return neg_gradient.col(0).dot(residual) / 2;
}

double SmoothPart::evaluate(const Vector& coef, Vector* gradient, bool inexact) {
  if (gram_) {
    const Vector image = gram_->times(coef);
    if (gradient != nullptr) *gradient = image - correlation_at_zero_;
    const double value = zero_.value - coef.dot(correlation_at_zero_ - image / 2);
    if (inexact || value > 1e-4 * zero_.value) return value;  // otherwise too much has cancelled
    gradient = nullptr;
  }
  const bool planned = gradient != nullptr && pass_;
  if (planned) pass_->plan(coef);
  // One pass by rows beats two, unless columns serve better.
  const bool by_columns = planned ? pass_->by_columns() : (coef.array() != 0).count() * 16 <= count(coef);
  double value = 0;
  if (gradient != nullptr && loss_->traits().quadratic && loss_->outputs() == 1 && !by_columns) {
    value = regress(coef, target_, *gradient, point_.residual);
    *gradient *= -2;
  } else {
    loss_->evaluate(planned ? pass_->multiply(coef) : all_.multiply(coef), point_);
    value = point_.value;
    if (planned) {
      pass_->differentiate(coef, point_.residual, *gradient);
    } else if (gradient != nullptr) {
      *gradient = -all_.correlate(point_.residual);
    }
  }
  if (planned) pass_->review(coef, point_.residual, *gradient);
  return value;
}

void SmoothPart::screen_steps(const Penalty& penalty, double step) {
  pass_.emplace(all_.design(), loss_->weights(), certifier_->norms(), penalty, step);
}

double SmoothPart::curvature() const {
  const double bound = loss_->traits().max_curvature;
  return std::isinf(bound) ? (point_.residual.size() > 0 ? point_ : zero_).curvature : bound;
}

Vector SmoothPart::evaluate_exactly(const Vector& coef, LossPoint& point) const {
  loss_->evaluate(all_.multiply(coef), point);
  return all_.correlate(point.residual);
}

double SmoothPart::lipschitz(const Vector& scales) const {
  const Design& design = all_.design();
  const Vector inverse = scales.size() > 0 ? Vector(scales.cwiseInverse()) : Vector::Ones(design.cols());
  const Vector nothing = Vector::Zero(design.rows());
  const auto times = [&](const Vector& v) -> Vector {
    design.threads().poll();
    if (gram_) return inverse.cwiseProduct(gram_->times(inverse.cwiseProduct(v)));
    Vector correlation;
    Matrix neg_gradient;
    regress(inverse.cwiseProduct(v), nothing, correlation, neg_gradient);
    return -curvature() * inverse.cwiseProduct(correlation);
  };
  return largest_eigenvalue(times, design.cols());
}

Quadratic& SmoothPart::model_at(const Vector& coef) {
  if (!gram_) all_.design().keep_close(all_.columns());
  Quadratic& model = gram_ ? static_cast<Quadratic&>(*gram_) : columns_.emplace(all_, *hessian_);
  const Vector correlation = evaluate_exactly(coef, point_);
  model.anchor(coef, correlation, point_.residual);
  return model;
}

}  // namespace proxfit
