#include "fit/textbook/step_pass.hpp"

#include <cmath>

namespace proxfit {
namespace {

constexpr Index kPatience = 4;   // full passes between attempts to choose fewer columns
constexpr Index kLifetime = 24;  // the evaluations that a choice is meant to last

}  // namespace

StepPass::StepPass(const Design& design, const Vector& weights, const Vector& norms, const Penalty& penalty,
                   double step)
    : design_(design),
      penalty_(penalty),
      step_(step),
      inverse_roots_((weights.array() > 0).select(weights.cwiseSqrt().cwiseInverse(), 0)),
      inverse_norms_(norms.cwiseMax(1e-300).cwiseInverse()),
      low_(design.cols()),
      high_(design.cols()),
      steps_(design.cols()) {
  for (Index j = 0; j < design.cols(); ++j) {
    const Interval thresholds = penalty.thresholds(j);
    low_[j] = thresholds.low;
    high_[j] = thresholds.high;
    steps_[j] = step / square(penalty.terms().scale(j));
  }
  watch_all();
}

double StepPass::distance(const Matrix& residual, const Vector& from) const {
  return (residual.col(0) - from).cwiseProduct(inverse_roots_).norm();
}

void StepPass::plan(const Vector& coef) {
  if (!screening()) return;
  Index covered = 0;
  for (const Index j : watched_) covered += coef[j] != 0 ? 1 : 0;
  if (age_ < kLifetime && covered == (coef.array() != 0).count()) return;
  watch_all();
  age_ = kPatience;
}

Matrix StepPass::multiply(const Vector& coef) {
  Matrix product(design_.rows(), 1);
  // The step itself may round in another way.
  if (std::exchange(predicted_, false) &&
      ((coef - expected_).array().abs() <= 4 * kEpsilon * coef.array().abs()).all())
    return expected_product_;
  IndexList used(watched_.size());
  Vector values(count(used));
  Index size = 0;
  for (const Index j : watched_) {
    used[size] = j;
    values[size] = coef[j];
    size += coef[j] != 0 ? 1 : 0;
  }
  design_.multiply(Indices(used).first(size), values.head(size), product);
  return product;
}

void StepPass::differentiate(const Vector& coef, const Matrix& residual, Vector& gradient) {
  if (screening() && distance(residual, old_residual_) > radius_) {
    watch_all();
    age_ = kPatience;
  }
  Vector correlation(count(watched_));
  if (step_ > 0 && !design_.sparse() && by_columns() && (coef.array() != 0).count() * 4 > count(watched_)) {
    read_ahead(coef, residual, correlation);
  } else {
    design_.correlate(watched_, residual, correlation);
  }
  if (!screening()) {
    gradient = -correlation;
    return;
  }
  gradient = old_gradient_;
  for (Index k = 0; k < count(watched_); ++k) gradient[watched_[k]] = -correlation[k];
}

void StepPass::read_ahead(const Vector& coef, const Matrix& residual, Vector& correlation) {
  const Index size = count(watched_), rows = design_.rows();
  const double entries = design_.entries(watched_);
  const Index parts = entries > work(32, rows) && entries > 1e5 ? 4 : 1;
  const Index block = round_up(blocks_of(1 << 14, rows), 8);
  expected_.setZero(count(coef));
  products_.setZero(rows, parts);
  design_.threads().run(parts, entries / 2, [&](Index part) {
    Vector next(block), product(rows);
    for (Index begin = part * size / parts, end = (part + 1) * size / parts; begin < end; begin += block) {
      const Indices columns = Indices(watched_).subspan(begin, std::min(block, end - begin));
      const Index width = count(columns);
      design_.correlate(columns, residual, correlation.segment(begin, width));
      for (Index k = 0; k < width; ++k)
        next[k] = coef[columns[k]] + steps_[columns[k]] * correlation[begin + k];
      penalty_.prox_all(columns, next.head(width), step_);
      design_.multiply(columns, next.head(width), product);
      products_.col(part) += product;
      for (Index k = 0; k < width; ++k) expected_[columns[k]] = next[k];
    }
  });
  expected_product_ = products_.col(0);
  for (Index part = 1; part < parts; ++part) expected_product_ += products_.col(part);
  predicted_ = true;
}

void StepPass::review(const Vector& coef, const Matrix& residual, const Vector& gradient) {
  const Vector before = std::exchange(last_residual_, residual.col(0));
  if (++age_ < kPatience || screening()) return;
  age_ = 0;
  radius_ = work(kLifetime) / 2 * distance(residual, before);
  const Vector margins =
      (high_ + gradient).cwiseMin(-gradient - low_).cwiseProduct(inverse_norms_) * (1 - 1e-9);
  const auto needed = coef.array() != 0 || margins.array() <= radius_;
  // Columns that have to be copied out of rows must save more.
  if (needed.count() * 10 > design_.cols() * (by_columns() ? 9 : 6)) return;
  std::erase_if(watched_, [&](Index j) { return !needed[j]; });
  design_.keep_close(watched_);
  if (!by_columns()) return watch_all();
  old_gradient_ = gradient;
  old_residual_ = residual.col(0);
}

}  // namespace proxfit
