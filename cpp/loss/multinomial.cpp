#include <algorithm>
#include <cmath>

#include "linalg/cholesky.hpp"
#include "loss/loss.hpp"

namespace proxfit {
namespace {

using Array = Eigen::ArrayXd;
constexpr Index kRows = 512;
using Rows = Eigen::Array<double, Eigen::Dynamic, 1, 0, kRows, 1>;

// The state is the probability of each class.
class MultinomialLoss final : public Loss {
 public:
  MultinomialLoss(Observations data, ThreadPool& threads)
      : Loss(std::move(data), {.shift_invariant = true, .max_curvature = 0.5}),
        threads_(&threads),
        class_weight_(Vector::Zero(outputs())) {
    for (Index i = 0; i < count(weights()); ++i) class_weight_[label(i)] += weights()[i];
  }

  void evaluate(MatrixView linear, LossPoint& point) const override {
    if (point.intercept.size() == 0) {
      point.intercept = fit_intercept() ? Vector(class_weight_.array().log()) : Vector::Zero(outputs());
    }
    evaluate_at(linear, point);
    double reach = 2;
    for (int round = 0; fit_intercept() && round < 100 && std::isfinite(point.value); ++round) {
      Vector step = intercept_step(point);
      const double size = step.lpNorm<Eigen::Infinity>();
      if (size < 1e-8) return finish_step(step, point);
      const Vector from = point.intercept;
      const double before = point.value;
      step *= std::min(1.0, reach / size);
      reach *= 2;
      // A short Newton step always descends, even where rounding hides that.
      for (bool again = true; again; step /= 2) {
        point.intercept = from + step;
        evaluate_at(linear, point);
        again = point.value > before && step.lpNorm<Eigen::Infinity>() > 0.1;
      }
    }
  }

  // Damping moves each row's probabilities towards its label and, by less, towards uniform.
  Curvature curvature(const LossPoint& point, double damping) const override {
    const double flatten = square(damping) / 4;
    Matrix p = point.state.array() * (1 - damping / 2 - flatten) + flatten / work(outputs());
    for (Index i = 0; i < p.rows(); ++i) p(i, label(i)) += damping / 2;
    const Vector roots = weights().cwiseSqrt();
    return {weights().asDiagonal() * p, roots.asDiagonal() * p};
  }

  bool is_recession_direction(MatrixView direction) const override {
    double best = 0, worst = 0;
    for (Index i = 0; i < direction.rows(); ++i) {
      if (weights()[i] == 0) continue;
      best = std::max(best, direction(i, label(i)) - direction.row(i).minCoeff());
      worst = std::min(worst, direction(i, label(i)) - direction.row(i).maxCoeff());
    }
    return best > 0 && worst >= -1e-9 * best;
  }

 private:
  Index label(Index i) const { return static_cast<Index>(data_.y(i, 0)); }

  void evaluate_at(const MatrixView& linear, LossPoint& point) const {
    point.residual.resize(linear.rows(), outputs());
    point.state.resize(linear.rows(), outputs());
    Eigen::Array3Xd sums(3, blocks_of(linear.rows(), kRows));
    threads_->run_blocks(linear.rows(), kRows, work(linear.size(), 8), [&](Index begin, Index end) {
      const Index size = end - begin;
      auto p = point.state.middleRows(begin, size).array();
      auto residual = point.residual.middleRows(begin, size).array();
      const auto w = weights().segment(begin, size).array();
      // Eigen vectorizes only along columns.
      Rows top = Rows::Constant(size, -kInfinity), others = Rows::Zero(size), deficit(size), own(size);
      for (Index k = 0; k < outputs(); ++k) {
        p.col(k) = linear.col(k).segment(begin, size).array() + point.intercept[k];
        if (data_.offset.size() > 0) p.col(k) += data_.offset.col(k).segment(begin, size).array();
        top = top.max(p.col(k));
      }
      for (Index i = 0; i < size; ++i) deficit[i] = top[i] - p(i, label(begin + i));
      for (auto column : p.colwise()) column = (column - top).max(-300).exp();
      // The other classes are summed apart, so that a probability near 1 loses no digits.
      for (Index i = 0; i < size; ++i) own[i] = std::exchange(p(i, label(begin + i)), 0);
      for (const auto column : p.colwise()) others += column;
      const Rows inverse = 1 / (own + others);
      for (Index k = 0; k < outputs(); ++k) residual.col(k) = -w * (p.col(k) *= inverse);
      for (Index i = 0; i < size; ++i) {
        p(i, label(begin + i)) = own[i] * inverse[i];
        residual(i, label(begin + i)) = w[i] * others[i] * inverse[i];
      }
      sums.col(begin / kRows) << (w * (deficit + log_one_plus(Rows((own - 1) + others)))).sum(),
          (w * others / own).sum(), (w > 0).select(2 * others * inverse, 0).maxCoeff();
    });
    point.value = sums.row(0).sum();
    point.shrink_cost = sums.row(1).sum();
    point.curvature = sums.row(2).maxCoeff();
  }

  // The last class keeps its intercept, since only differences matter.
  Vector intercept_step(const LossPoint& point) const {
    const Index free = outputs() - 1;
    Cholesky<double> factor;
    auto hessian = factor.grow(free);
    hessian =
        summed_hessian(weights().cwiseSqrt().asDiagonal() * point.state, *threads_).topLeftCorner(free, free);
    hessian.diagonal() *= 1 + 1e-12;
    factor.factor(Vector::Zero(free), *threads_);
    Vector step = point.residual.colwise().sum();
    step[free] = 0;
    factor.solve(step.head(free));
    return step;
  }

  // So short a step is linear to rounding level.
  void finish_step(const Vector& step, LossPoint& point) const {
    Array mean = Array::Zero(point.residual.rows());
    for (Index k = 0; k < outputs(); ++k) mean += step[k] * point.state.col(k).array();
    for (Index k = 0; k < outputs(); ++k) {
      point.residual.col(k).array() -= weights().array() * point.state.col(k).array() * (step[k] - mean);
    }
    point.intercept += step;
  }

  ThreadPool* threads_;
  Vector class_weight_;
};

}  // namespace

Matrix summed_hessian(const Matrix& coupling, ThreadPool& threads) {
  Matrix sum = -gram_of(coupling, threads);
  sum.diagonal().setZero();
  sum.diagonal() = -sum.colwise().sum().eval();
  return sum;
}

std::unique_ptr<Loss> make_multinomial_loss(Observations data, ThreadPool& threads) {
  return std::make_unique<MultinomialLoss>(std::move(data), threads);
}

}  // namespace proxfit
