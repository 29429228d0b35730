#include "fit/fit.hpp"

namespace proxfit {

namespace {

Matrix moments_of(const Design& design, const Vector& values, const Vector& weights) {
  Matrix moments(design.cols(), 3);
  design.moments(design.all(), values, weights, moments);
  return moments;
}

}  // namespace

ColumnMoments::ColumnMoments(const Design& design, const Vector& values, const Vector& weights)
    : ColumnMoments(moments_of(design, values, weights)) {}

ColumnMoments::ColumnMoments(const Matrix& table) : ColumnMoments(table.col(0), table.col(1), table.col(2)) {}

ColumnMoments::ColumnMoments(Vector correlation, Vector sums, Vector squares)
    : correlation(std::move(correlation)), sums(std::move(sums)), squares(std::move(squares)) {
  const auto size = this->squares.array();
  if (!(size < 1e290).all() || (size < 1e-290 && this->correlation.array() != 0).any())
    throw UnusableValues();
}

Vector ColumnMoments::spreads(const Vector& weights, bool centre) const {
  return (squares - (centre ? 1 / weights.sum() : 0) * sums.cwiseAbs2()).cwiseMax(0);
}

Coefficients nonzeros(Indices ids, const Vector& values) {
  Coefficients coef{{}, Vector((values.array() != 0).count())};
  coef.ids.reserve(coef.values.size());
  for (Index i = 0; i < count(values); ++i) {
    if (values[i] == 0) continue;
    coef.values[count(coef.ids)] = values[i];
    coef.ids.push_back(ids[i]);
  }
  return coef;
}

Vector unshift(const Design& design, const Coefficients& coef, Vector intercept, const LossTraits& loss) {
  const Index outputs = count(intercept);
  if (outputs == 1) return intercept.array() - design.shift()(coef.ids).dot(coef.values);
  for (Index i = 0; i < count(coef.ids); ++i) {
    intercept[coef.ids[i] % outputs] -= design.shift()[coef.ids[i] / outputs] * coef.values[i];
  }
  return intercept.array() - (loss.shift_invariant ? intercept.mean() : 0);
}

void attach(const Certificate& certificate, Status otherwise, Fit& fit) {
  fit.objective = certificate.objective;
  fit.gap = certificate.gap;
  fit.proof = certificate.proof;
  fit.status = certificate.holds ? Status::kConverged : otherwise;
}

ProblemShape shape_of(const Design& design, Index lams) {
  return {design.rows(), design.cols(), design.entries(design.all()), design.sparse(), 1, lams};
}

ProblemShape shape_of(const Design& design, Index lams, const Loss& loss, const ProximalPenalty& penalty,
                      const Settings& settings) {
  const auto* known = dynamic_cast<const Penalty*>(&penalty);
  ProblemShape shape = shape_of(design, lams);
  shape.quadratic = loss.traits().quadratic;
  shape.outputs = loss.outputs();
  shape.blocks = known != nullptr && known->shape() == Shape::kBlocks;
  shape.warm = settings.start.size() > 0;
  shape.history = settings.history;
  return shape;
}

PenaltyShape shape_of(const Penalty& penalty) {
  return {penalty.smooth(), penalty.has_ridge(), penalty.has_kink(), penalty.shape() == Shape::kCurved};
}

}  // namespace proxfit
