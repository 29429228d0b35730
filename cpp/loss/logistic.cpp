#include <algorithm>
#include <cmath>

#include "loss/loss.hpp"

namespace proxfit {
namespace {

using Array = Eigen::ArrayXd;

constexpr double kLargestExponent = 300;  // the square of its exponential is still finite
constexpr Index kBlock = 1024;

using Block = Eigen::Array<double, Eigen::Dynamic, 1, 0, kBlock, 1>;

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
        intercept += finish_step(step, point);
        break;
      }
      (slope > 0 ? low : high) = intercept;
      intercept += std::clamp(step, -reach, reach);
      if (std::abs(step) > reach) reach *= 2;
      if (intercept <= low || intercept >= high) intercept = (low + high) / 2;
    }
    point.intercept.setConstant(1, intercept);
    point.curvature = (weights().array() > 0).select(point.probability.col(0).array(), 0).maxCoeff();
  }

  // Damping moves each probability towards the row's label and, by less, towards one half.
  Curvature curvature(const LossPoint& point, double damping) const override {
    const double flatten = square(damping) / 4;
    const auto wrong = point.probability.col(0).array() * (1 - damping / 2 - flatten) + flatten / 2;
    return {weights().array() * variance(wrong).max(1e-30), {}};
  }

  bool recedes(MatrixView direction) const override {
    const Array gain = (weights().array() > 0).select(sign_.array() * direction.col(0).array(), 0);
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

  // `visit` is given a function that cuts its block out of a column.
  template <class Visit>
  Sums sum_blocks(Index cycles_per_row, const Visit& visit) const {
    std::vector<Sums> blocks(blocks_of(count(sign_), kBlock));
    team_->run_blocks(count(sign_), kBlock, work(count(sign_), cycles_per_row), [&](Index begin, Index end) {
      blocks[begin / kBlock] = visit([&](auto&& all) { return all.segment(begin, end - begin).array(); });
    });
    Sums total{};
    for (const Sums& block : blocks)
      total = {total.value + block.value, total.shrink_cost + block.shrink_cost, total.slope + block.slope,
               total.curvature + block.curvature};
    return total;
  }

  // point.probability holds the probability of the wrong class.
  Sums evaluate_at(const VectorView& linear, double intercept, LossPoint& point) const {
    return sum_blocks(8, [&](const auto& part) -> Sums {
      const auto w = part(weights()), sign = part(sign_);
      Block against = part(linear) + intercept;
      if (data_.offset.size() > 0) against += part(data_.offset.col(0));
      against *= -sign;
      const Block odds = against.min(kLargestExponent).max(-kLargestExponent).exp(), right = 1 / (1 + odds);
      auto wrong = part(point.probability.col(0));
      wrong = odds * right;
      part(point.residual.col(0)) = w * sign * wrong;
      const Block losses = log_one_plus(odds) + (against - kLargestExponent).max(0);
      return {(w * losses).sum(), (w * odds).sum(), part(point.residual.col(0)).sum(),
              (w * wrong * right).sum()};
    });
  }

  // Finishes a short move of the intercept without new exponentials. Returns its length.
  double finish_step(double step, LossPoint& point) const {
    double total = 0;
    for (int round = 0; round < 8 && std::abs(step) > 1e-8; ++round) {
      const Sums after = shift(step, point);
      point.value += after.value;
      total += std::exchange(step, after.curvature > 0 ? after.slope / after.curvature : 0);
    }
    // What is left is linear to rounding level.
    point.residual.col(0).array() -= step * weights().array() * variance(point.probability.col(0).array());
    point.shrink_cost *= std::exp(std::abs(total));
    return total + step;
  }

  // A step t turns the probability q of the wrong class into (q + x) / (1 + x), and adds log(1 + x) to the
  // loss, where x = q (exp(-sign t) - 1).
  Sums shift(double step, LossPoint& point) const {
    const double up = std::expm1(step), down = std::expm1(-step);
    return sum_blocks(4, [&](const auto& part) -> Sums {
      const auto w = part(weights()), sign = part(sign_);
      auto wrong = part(point.probability.col(0));
      const Block x = wrong * ((up + down) / 2 + sign * ((down - up) / 2));
      const Block inverse = 1 / ((1 + x) * (2 + x));
      const Block z = x * (1 + x) * inverse;  // log(1 + x) = 2 artanh(z)
      const auto zz = z.square();
      const double rise =
          2 * (w * z * (1 + zz * (1.0 / 3 + zz * (1.0 / 5 + zz * (1.0 / 7 + zz * (1.0 / 9)))))).sum();
      wrong = (wrong + x) * (2 + x) * inverse;
      part(point.residual.col(0)) = w * sign * wrong;
      return {rise, 0, part(point.residual.col(0)).sum(), (w * variance(wrong)).sum()};
    });
  }

  Team* team_;
  Vector sign_;
  double log_odds_;
};

}  // namespace

std::unique_ptr<Loss> make_logistic_loss(Observations data, Team& team) {
  return std::make_unique<LogisticLoss>(std::move(data), team);
}

}  // namespace proxfit
