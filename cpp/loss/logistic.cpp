#include <algorithm>
#include <cmath>

#include "loss/loss.hpp"

namespace proxfit {
namespace {

using Array = Eigen::ArrayXd;

constexpr double kLargestExponent = 300;  // the square of its exponential is still finite
constexpr Index kBlock = 2048;

// log(1 + x), for x > -1. The second term restores what rounding 1 + x loses; Eigen's own is not vectorized.
template <class Values>
auto log_one_plus(const Values& x) {
  return (1 + x).log() + (x - ((1 + x) - 1)) / (1 + x);
}

class LogisticLoss final : public Loss {
 public:
  LogisticLoss(Observations data, Team& team)
      : Loss(std::move(data)), team_(&team), sign_(2 * data_.y.array() - 1) {
    const double positive = weights().dot(data_.y);
    log_odds_ = std::log(positive / (weights().array() * (1 - data_.y.array())).sum());
  }

  double max_curvature() const override { return 0.25; }

  void evaluate(MatrixView linear, LossPoint& point) const override {
    double intercept = point.intercept.size() > 0 ? point.intercept[0] : (fit_intercept() ? log_odds_ : 0);
    point.residual.resize(linear.rows(), 1);
    point.probability.resize(linear.rows(), 1);
    // Newton's method on the intercept, kept inside the bracket that its slopes have shown.
    double low = -kInfinity, high = kInfinity, reach = 4;
    for (int round = 0; round < 200; ++round) {
      const auto [value, shrink_cost, slope, curvature] = evaluate_at(linear.col(0), intercept, point);
      point.value = value;
      point.shrink_cost = shrink_cost;
      if (!fit_intercept() || slope == 0 || !std::isfinite(value)) break;
      const double step = slope / curvature;
      if (std::abs(step) < kSmallStep) {
        finish_step(step, slope, point);
        intercept += point.intercept[0];
        break;
      }
      (slope > 0 ? low : high) = intercept;
      intercept += std::clamp(step, -reach, reach);
      if (std::abs(step) > reach) reach *= 2;
      if (intercept <= low || intercept >= high) intercept = (low + high) / 2;
    }
    point.intercept.setConstant(1, intercept);
  }

  // Damping moves each probability towards the row's label and, by less, towards one half.
  Curvature curvature(const LossPoint& point, double damping) const override {
    const double flatten = square(damping) / 4;
    const auto wrong = point.probability.col(0).array() * (1 - damping / 2 - flatten) + flatten / 2;
    return {weights().array() * variance(wrong).max(1e-30), {}};
  }

  bool recedes(MatrixView direction) const override {
    const Array gain = (weights().array() > 0).select(sign_ * direction.col(0).array(), 0);
    return gain.maxCoeff() > 0 && gain.minCoeff() >= -1e-9 * gain.maxCoeff();
  }

 private:
  static constexpr double kSmallStep = 0.05;

  struct Sums {
    double value, shrink_cost, slope, curvature;
  };

  template <class Probability>
  static auto variance(const Probability& p) -> decltype(p * (1 - p)) {
    return p * (1 - p);
  }

  // point.probability holds the probability of the wrong class.
  Sums evaluate_at(const VectorView& linear, double intercept, LossPoint& point) const {
    Eigen::Array4Xd sums(4, blocks_of(linear.rows(), kBlock));
    team_->run_blocks(linear.rows(), kBlock, work(linear.rows(), 8), [&](Index begin, Index end) {
      using Block = Eigen::Array<double, Eigen::Dynamic, 1, 0, kBlock, 1>;
      const auto part = [&](auto&& all) { return all.segment(begin, end - begin).array(); };
      const auto w = part(weights());
      Block against = part(linear) + intercept;
      if (data_.offset.size() > 0) against += part(data_.offset.col(0));
      const auto sign = sign_.segment(begin, end - begin);
      against *= -sign;
      const Block odds = against.min(kLargestExponent).max(-kLargestExponent).exp();
      auto wrong = part(point.probability.col(0));
      wrong = odds / (1 + odds);
      part(point.residual.col(0)) = w * sign * wrong;
      sums.col(begin / kBlock) << (w * (log_one_plus(odds) + (against - kLargestExponent).max(0))).sum(),
          (w * odds).sum(), part(point.residual.col(0)).sum(), (w * wrong / (1 + odds)).sum();
    });
    return {sums.row(0).sum(), sums.row(1).sum(), sums.row(2).sum(), sums.row(3).sum()};
  }

  // Finishes a short move of the intercept without new exponentials: a step t turns the probability q of the
  // wrong class into q (1 + g) / (1 + q g), where g = exp(-sign t) - 1. Leaves the step in point.intercept.
  void finish_step(double step, double slope, LossPoint& point) const {
    auto wrong = point.probability.col(0).array();
    auto residual = point.residual.col(0).array();
    double total = 0, curvature = slope / step;
    for (int round = 0; round < 8 && std::abs(step) > 1e-8; ++round) {
      const double up = std::expm1(step), down = std::expm1(-step);
      const auto growth = (up + down) / 2 + sign_ * ((down - up) / 2);
      const Array x = wrong * growth;
      point.value += (weights().array() * log_one_plus(x)).sum();
      wrong = (wrong + x) / (1 + x);
      residual = weights().array() * sign_ * wrong;
      curvature = (weights().array() * variance(wrong)).sum();
      total += step;
      step = curvature > 0 ? residual.sum() / curvature : 0;
    }
    // What is left is linear to rounding level.
    residual -= step * weights().array() * variance(wrong);
    point.shrink_cost *= std::exp(std::abs(total));
    point.intercept.setConstant(1, total + step);
  }

  Team* team_;
  Array sign_;
  double log_odds_;
};

}  // namespace

std::unique_ptr<Loss> make_logistic_loss(Observations data, Team& team) {
  return std::make_unique<LogisticLoss>(std::move(data), team);
}

}  // namespace proxfit
