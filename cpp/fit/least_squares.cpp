#include "fit/least_squares.hpp"

namespace proxfit {

template <class S>
std::optional<ColumnMoments> centred_gram(const Design& design, const Vector& target, const Vector& weights,
                                          bool centre, Eigen::Ref<MatrixOf<S>> out, Rounding rounding) {
  const Index size = design.cols();
  // Single precision has too little range for a target of any size.
  const double unit = std::is_same_v<S, float> ? std::max(target.lpNorm<Eigen::Infinity>(), 1e-300) : 1;
  const Vector scaled = unit == 1 ? Vector() : target / unit;
  design.add_gram(design.all(), unit == 1 ? target : scaled, weights, 0, out, rounding);
  const Vector squares = out.diagonal().head(size).template cast<double>();
  finish_gram<S>(out, weights.sum(), centre);
  const VectorOf<S> sums = out.row(size + 1).head(size);
  if (std::is_same_v<S, float> &&
      !((squares.array() < 1e30 && squares.array() > 1e-25).all() && sums.allFinite()))
    return {};
  return ColumnMoments(unit * out.row(size).head(size).template cast<double>(), sums.template cast<double>(),
                       squares);
}

template std::optional<ColumnMoments> centred_gram<float>(const Design&, const Vector&, const Vector&, bool,
                                                          Eigen::Ref<MatrixOf<float>>, Rounding);
template std::optional<ColumnMoments> centred_gram<double>(const Design&, const Vector&, const Vector&, bool,
                                                           MatrixSlot, Rounding);

Regression::Regression(const Design& design, const Vector& weights, bool centre, Vector sums)
    : design_(&design), weights_(&weights), share_(centre ? 1 / weights.sum() : 0), sums_(std::move(sums)) {}

double Regression::measure(VectorView coef, VectorView target, VectorSlot residual, VectorSlot correlation) {
  // With the intercept nearly out beforehand, the error of the sums hardly matters.
  const bool known = sums_.size() > 0;
  const double guess = share_ * (weights_->dot(target) - (known ? sums_.dot(coef) : 0)) + intercept_error_;
  Matrix moments(count(coef), known ? 1 : 3);
  design_->regress(coef, (target.array() - guess).matrix(), *weights_, residual, moments);
  correlation = moments.col(0);
  if (!known) sums_ = found_.emplace(moments).sums;
  const double missed = share_ * weights_->dot(residual);
  correlation -= missed * sums_;
  residual.array() -= missed;
  intercept_error_ = known && std::isfinite(missed) ? intercept_error_ + missed : 0;
  return guess + missed;
}

double relative_size(VectorView step, VectorView values, const Vector& scales) {
  if (!std::isfinite(step.sum())) return kInfinity;
  const double size = scales.cwiseProduct(step).lpNorm<Eigen::Infinity>();
  return size == 0 ? 0 : size / std::max(size, scales.cwiseProduct(values).lpNorm<Eigen::Infinity>());
}

// On a large X, two more digits are not worth a pass.
double wanted_error(const Design& design) { return design.entries(design.all()) > 1e7 ? 1e-11 : 1e-13; }

bool refined(double size, double previous, const Design& design) {
  return size * size <=
         wanted_error(design) * previous;  // the next step would be about size * (size / previous)
}

}  // namespace proxfit
