// Every loss's derivatives, traits and bounds must agree with its own values.
#include "check.hpp"
#include "loss/poisson.hpp"
#include "model/hessian.hpp"

namespace proxfit::testing {
namespace {

LossPoint at(const Loss& loss, const Matrix& linear) {
  LossPoint point;
  loss.evaluate(linear, point);
  return point;
}

void check_point(const Loss& loss, const Matrix& linear, ThreadPool& threads) {
  const LossPoint point = at(loss, linear);
  check(point.value >= 0 && count(point.intercept) == loss.outputs());
  check(loss.fit_intercept() ? point.residual.colwise().sum().norm() < 1e-10 : point.intercept.isZero(0));

  constexpr double kStep = 1e-5;
  Matrix move = random(linear.rows(), linear.cols());
  const LossPoint ahead = at(loss, linear + kStep * move), behind = at(loss, linear - kStep * move);
  check(near((behind.value - ahead.value) / (2 * kStep), point.residual.cwiseProduct(move).sum(), 1e-6));
  const Hessian hessian(loss, point, threads);
  move.rowwise() += hessian.intercept_response(move).transpose();
  const Matrix image = hessian.weigh(move);
  check(near((behind.residual - ahead.residual) / (2 * kStep), image, 1e-6));

  const LossTraits& traits = loss.traits();
  const Eigen::ArrayXd bound = std::min(traits.max_curvature, point.curvature) * (1 + 1e-9) * loss.weights();
  check((image.cwiseProduct(move).rowwise().sum().array() <=
         bound * move.rowwise().squaredNorm().array() + 1e-15)
            .all());
  const double model = point.value + (image / 2 - point.residual).cwiseProduct(move).sum();
  check(near(at(loss, linear + move).value, model) == traits.quadratic);
  check(near(at(loss, linear.colwise() + move.col(0)).value, point.value) == traits.shift_invariant);
  check(hessian.coupled() == traits.shift_invariant &&
        (loss.curvature(point, 1).diagonal.array() >= 0).all());

  // The Fenchel-Young gap at s times the residual is the most that loss + s residual' eta can fall. Damped
  // steps come near that.
  for (const double s : {0.3, 0.9}) {
    Matrix there = linear;
    double gap = 0;
    for (int round = 0; round < 200; ++round) {
      const LossPoint other = at(loss, there);
      gap = std::max(gap, point.value - other.value - s * point.residual.cwiseProduct(there - linear).sum());
      there += (other.residual - s * point.residual) / (2 * bound.maxCoeff());
    }
    check(gap > 0 && gap <= square(1 - s) * point.shrink_cost * (1 + 1e-9));
  }
}

void check_loss(const std::string& name, const MakeLoss& make, const Matrix& y, Index outputs,
                ThreadPool& threads) {
  subject = name;
  const Vector weights = (random(y.rows(), 1).array() + 1.5).max(0);
  for (const bool intercept : {false, true}) {
    const auto loss =
        make({y, weights, intercept ? random(y.rows(), outputs) : Matrix(), intercept, outputs}, threads);
    check_point(*loss, random(y.rows(), outputs), threads);
    check(!loss->is_recession_direction(random(y.rows(), outputs)));
  }
}

}  // namespace

void check_losses(ThreadPool& threads) {
  constexpr Index kRows = 1100;  // more than one block
  const auto labels = [](double classes) -> Matrix {
    return (1.5 * random(kRows, 1).array().abs()).floor().min(classes - 1);
  };
  check_loss("the squared loss", make_squared_loss, random(kRows, 1), 1, threads);
  check_loss("the squared loss of three targets", make_squared_loss, random(kRows, 3), 3, threads);
  check_loss("the logistic loss", make_logistic_loss, labels(2), 1, threads);
  check_loss("the multinomial loss", make_multinomial_loss, labels(3), 3, threads);
  check_loss(
      "the Poisson loss",
      [](Observations data, ThreadPool& own) { return std::make_unique<PoissonLoss>(std::move(data), own); },
      labels(9), 1, threads);
}

}  // namespace proxfit::testing
