#include "loss/rowwise.hpp"

namespace proxfit {
namespace {

template <class Probability>
auto variance(const Probability& p) -> decltype(p * (1 - p)) {
  return p * (1 - p);
}

// The state is the probability of the wrong class.
class LogisticLoss final : public RowwiseLoss {
 public:
  LogisticLoss(Observations data, ThreadPool& threads)
      : RowwiseLoss(std::move(data), {.max_curvature = 0.25}, threads),
        sign_(2 * data_.y.col(0).array() - 1) {}

  // Damping moves each probability towards the row's label and, by less, towards one half.
  Curvature curvature(const LossPoint& point, double damping) const override {
    const double flatten = square(damping) / 4;
    const auto wrong = point.state.col(0).array() * (1 - damping / 2 - flatten) + flatten / 2;
    return {weights().array() * variance(wrong).max(1e-30), {}};
  }

  bool is_recession_direction(MatrixView direction) const override {
    const Eigen::ArrayXd gain = (weights().array() > 0).select(sign_.array() * direction.col(0).array(), 0);
    return gain.maxCoeff() > 0 && gain.minCoeff() >= -1e-9 * gain.maxCoeff();
  }

 private:
  Sums evaluate_rows(Rows rows, Block& against, LossPoint& point) const override {
    const auto w = rows(weights()), sign = rows(sign_);
    against *= -sign;
    const Block odds = against.min(kLargestExponent).max(-kLargestExponent).exp(), right = 1 / (1 + odds);
    auto wrong = rows(point.state.col(0));
    wrong = odds * right;
    rows(point.residual.col(0)) = w * sign * wrong;
    const Block losses = log_one_plus(odds) + (against - kLargestExponent).max(0);
    return {(w * losses).sum(), (w * odds).sum(), rows(point.residual.col(0)).sum(),
            (w * wrong * right).sum()};
  }

  double curvature_bound(const LossPoint& point) const override {
    return (weights().array() > 0).select(point.state.col(0).array(), 0).maxCoeff();
  }

  double null_intercept() const override {
    const auto y = data_.y.col(0);
    return std::log(weights().dot(y) / (weights().array() * (1 - y.array())).sum());
  }

  // A short move of the intercept needs no new exponentials.
  bool finish(double step, double& intercept, LossPoint& point) const override {
    if (!(std::abs(step) < 0.05)) return false;
    double total = 0;
    for (int round = 0; round < 8 && std::abs(step) > 1e-8; ++round) {
      const Sums after = shift(step, point);
      point.value += after.value;
      total += std::exchange(step, after.curvature > 0 ? after.slope / after.curvature : 0);
    }
    // What is left is linear to rounding level.
    point.residual.col(0).array() -= step * weights().array() * variance(point.state.col(0).array());
    point.shrink_cost *= std::exp(std::abs(total));
    intercept += total + step;
    return true;
  }

  // A step t turns the probability q of the wrong class into (q + x) / (1 + x), and adds log(1 + x) to the
  // loss, where x = q (exp(-sign t) - 1).
  Sums shift(double step, LossPoint& point) const {
    const double up = std::expm1(step), down = std::expm1(-step);
    return sum_blocks(4, [&](Rows rows) -> Sums {
      const auto w = rows(weights()), sign = rows(sign_);
      auto wrong = rows(point.state.col(0));
      const Block x = wrong * ((up + down) / 2 + sign * ((down - up) / 2));
      const Block inverse = 1 / ((1 + x) * (2 + x));
      const Block z = x * (1 + x) * inverse;  // log(1 + x) = 2 artanh(z)
      const auto zz = z.square();
      const double rise =
          2 * (w * z * (1 + zz * (1.0 / 3 + zz * (1.0 / 5 + zz * (1.0 / 7 + zz * (1.0 / 9)))))).sum();
      wrong = (wrong + x) * (2 + x) * inverse;
      rows(point.residual.col(0)) = w * sign * wrong;
      return {rise, 0, rows(point.residual.col(0)).sum(), (w * variance(wrong)).sum()};
    });
  }

  Vector sign_;
};

}  // namespace

std::unique_ptr<Loss> make_logistic_loss(Observations data, ThreadPool& threads) {
  return std::make_unique<LogisticLoss>(std::move(data), threads);
}

}  // namespace proxfit
