#include "linalg/typical.hpp"
#include "loss/loss.hpp"

namespace proxfit {
namespace {

class SquaredLoss final : public Loss {
 public:
  explicit SquaredLoss(Observations data)
      : Loss(std::move(data), {.quadratic = true, .max_curvature = 2}),
        total_weight_(weights().sum()),
        levels_(Vector::Zero(outputs())) {
    if (data_.offset.size() > 0) data_.y -= data_.offset;
    for (Index k = 0; fit_intercept() && k < outputs(); ++k)
      levels_[k] = remove_typical_value(data_.y.col(k), typical_rows(weights()));
  }

  double response_size() const override {
    double squares = 0;
    for (const auto y : data_.y.colwise()) squares += weights().cwiseProduct(y).dot(y);
    return std::sqrt(squares);
  }

  void evaluate(MatrixView linear, LossPoint& point) const override {
    point.intercept = levels_;
    point.residual.resize(linear.rows(), outputs());
    point.value = 0;
    for (Index k = 0; k < outputs(); ++k) {
      const double mean = fit_intercept() ? weights().dot(data_.y.col(k) - linear.col(k)) / total_weight_ : 0;
      const auto error = data_.y.col(k).array() - linear.col(k).array() - mean;
      point.intercept[k] += mean;
      point.residual.col(k) = 2 * weights().array() * error;
      point.value += (point.residual.col(k).array() * error).sum() / 2;
    }
    point.shrink_cost = point.value;
    point.curvature = 2;
  }

  Curvature curvature(const LossPoint& /*point*/, double /*damping*/) const override {
    Matrix rows(count(weights()), outputs());
    for (auto column : rows.colwise()) column = 2 * weights();
    return {std::move(rows), {}};
  }

 private:
  double total_weight_;
  Vector levels_;  // taken out of y, so that a large mean does not cancel
};

}  // namespace

std::unique_ptr<Loss> make_squared_loss(Observations data, ThreadPool& /*threads*/) {
  return std::make_unique<SquaredLoss>(std::move(data));
}

}  // namespace proxfit
