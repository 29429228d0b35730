// Half the Poisson deviance with the log link: the sum of w (mu - y - y log(mu / y)), where mu = exp(eta).
#pragma once

#include "loss/rowwise.hpp"

namespace proxfit {

// The state is mu.
class PoissonLoss final : public RowwiseLoss {
 public:
  PoissonLoss(Observations data, ThreadPool& threads)
      : RowwiseLoss(std::move(data), {}, threads), log_y_(data_.y.col(0).array().max(1e-300).log()) {}

  // The linear predictor, with its intercept, is about as large as log(y).
  double response_size() const override {
    return std::sqrt((weights().array() * (1 + log_y_.array().max(0).square())).sum());
  }

  // Damping lifts a mean that is far below its count, from where Newton's step would overshoot.
  Curvature curvature(const LossPoint& point, double damping) const override {
    const auto mean = point.state.col(0).array();
    return {weights().array() * (mean + damping / 2 * (data_.y.col(0).array() - mean).max(0)), {}};
  }

  // Only the means of zero counts may fall, and none may rise.
  bool is_recession_direction(MatrixView direction) const override {
    const Eigen::ArrayXd move = (weights().array() > 0).select(direction.col(0).array(), 0);
    const double harm = (data_.y.col(0).array() > 0).select(move.abs(), move).maxCoeff();
    return move.minCoeff() < 0 && harm <= -1e-9 * move.minCoeff();
  }

 private:
  Sums evaluate_rows(Rows rows, Block& predictor, LossPoint& point) const override {
    const auto w = rows(weights());
    const auto y = rows(data_.y.col(0));
    auto mean = rows(point.state.col(0));
    mean = predictor.min(kLargestExponent).max(-kLargestExponent).exp();
    const Block error = y - mean, t = predictor - rows(log_y_);
    rows(point.residual.col(0)) = w * error;
    // The loss is y (exp(t) - 1 - t), whose series keeps its digits where a large count is fitted well.
    const Block series =
        1.0 / 2 + t * (1.0 / 6 + t * (1.0 / 24 + t * (1.0 / 120 + t * (1.0 / 720 + t * (1.0 / 5040)))));
    const Block losses = (t.abs() < 0.02).select(y * t.square() * series, -error - y * t).max(0);
    // The gap of a scaled residual is a Kullback-Leibler divergence, which is at most the chi-squared
    // distance.
    return {(w * losses).sum(), (w * error.square() / mean).sum(), (w * error).sum(), (w * mean).sum()};
  }

  double curvature_bound(const LossPoint& point) const override {
    return (weights().array() > 0)
        .select(point.state.col(0).array().max(data_.y.col(0).array()), 0)
        .maxCoeff();
  }

  double null_intercept() const override { return std::log(weights().dot(data_.y.col(0)) / weights().sum()); }
  // This step is exact.
  double intercept_step(const Sums& sums) const override {
    return std::log1p(std::max(sums.slope / sums.curvature, -1.0));
  }

  Vector log_y_;
};

}  // namespace proxfit
