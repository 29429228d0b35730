#include "design/design.hpp"
#include "loss/loss.hpp"

namespace proxfit {
namespace {

class SquaredLoss final : public Loss {
 public:
  explicit SquaredLoss(Observations data) : Loss(std::move(data)), total_weight_(weights().sum()) {
    if (fit_intercept()) level_ = remove_typical_value(data_.y, typical_rows(weights()));
  }

  bool quadratic() const override { return true; }
  double max_curvature() const override { return 2; }
  double response_size() const override { return std::sqrt(weights().cwiseProduct(data_.y).dot(data_.y)); }

  void evaluate(MatrixView linear, LossPoint& point) const override {
    const double mean = fit_intercept() ? weights().dot(data_.y - linear.col(0)) / total_weight_ : 0;
    const auto error = data_.y.array() - linear.col(0).array() - mean;
    point.intercept.setConstant(1, level_ + mean);
    point.residual.resize(linear.rows(), 1);
    point.residual.col(0) = 2 * weights().array() * error;
    point.value = point.shrink_cost = (point.residual.col(0).array() * error).sum() / 2;
  }

  Curvature curvature(const LossPoint& /*point*/, double /*damping*/) const override {
    return {2 * weights(), {}};
  }

 private:
  double total_weight_;
  double level_ = 0;  // taken out of y, so that a large mean does not cancel
};

}  // namespace

std::unique_ptr<Loss> make_squared_loss(Observations data) {
  return std::make_unique<SquaredLoss>(std::move(data));
}

}  // namespace proxfit
