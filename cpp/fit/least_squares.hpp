// What refinement under the squared loss is made of: its two kinds of pass over X, and its stopping rule.
#pragma once

#include <optional>

#include "fit/fit.hpp"

namespace proxfit {

// Turns `out`, which is zero and has two spare rows and columns, into the lower triangle of Z' W Z, with Z
// centred if `centre`. The spare rows take `target` and a column of ones through the same pass, which gives
// the moments, unless single precision lacks the range for them.
template <class S>
std::optional<ColumnMoments> centred_gram(const Design& design, const Vector& target, const Vector& weights,
                                          bool centre, Eigen::Ref<MatrixOf<S>> out, Rounding rounding);

// Residuals and their correlations at a sequence of points, in one pass each.
class Regression {
 public:
  // `sums` is Z' weights. It may be approximate, since its error is measured along the way. If it is
  // empty, the first pass finds it, with the other moments.
  Regression(const Design& design, const Vector& weights, bool centre, Vector sums);

  // residual = target - Z coef - intercept, and correlation = Z' (weights * residual). Returns the best
  // intercept.
  double measure(VectorView coef, VectorView target, VectorSlot residual, VectorSlot correlation);
  const std::optional<ColumnMoments>& found_moments() const { return found_; }

 private:
  const Design* design_;
  const Vector* weights_;
  double share_;  // of a unit of weight in a mean; zero without centring
  Vector sums_;
  std::optional<ColumnMoments> found_;
  double intercept_error_ = 0;  // of the intercept that the sums gave last
};

// The largest entry of a step over that of the values that it belongs to, with both times `scales`.
double relative_size(VectorView step, VectorView values, const Vector& scales);
// The relative error to leave in the coefficients.
double wanted_error(const Design& design);
// Whether a step of this relative size, after one of the `previous`, leaves nothing worth another pass.
bool refined(double size, double previous, const Design& design);

}  // namespace proxfit
