// A loss with one output that is a sum over the rows. A subclass writes its formulas for a block of rows, and
// this class threads them and finds the intercept.
#pragma once

#include <algorithm>

#include "loss/loss.hpp"

namespace proxfit {

// Cuts a block out of a column.
struct Rows {
  Index begin, size;
  auto operator()(auto&& column) const { return column.segment(begin, size).array(); }
};

class RowwiseLoss : public Loss {
 public:
  RowwiseLoss(Observations data, LossTraits traits, ThreadPool& threads)
      : Loss(std::move(data), traits), threads_(&threads) {}

  void evaluate(MatrixView linear, LossPoint& point) const final {
    double intercept =
        point.intercept.size() > 0 ? point.intercept[0] : (fit_intercept() ? null_intercept() : 0);
    point.residual.resize(linear.rows(), 1);
    point.state.resize(linear.rows(), 1);
    // Newton's method on the intercept, kept inside the bracket that its slopes have shown.
    double low = -kInfinity, high = kInfinity, reach = 4 * traits().scale;
    for (int round = 0; round < 200; ++round) {
      const Sums sums = sum_blocks(8, [&](Rows rows) {
        Block predictor = rows(linear.col(0)) + intercept;
        if (data_.offset.size() > 0) predictor += rows(data_.offset.col(0));
        return evaluate_rows(rows, predictor, point);
      });
      point.value = sums.value;
      point.shrink_cost = sums.shrink_cost;
      if (!fit_intercept() || sums.slope == 0 || !std::isfinite(sums.value)) break;
      const double step = intercept_step(sums);
      if (finish(step, intercept, point)) break;
      (sums.slope > 0 ? low : high) = intercept;
      intercept += std::clamp(step, -reach, reach);
      if (std::abs(step) > reach) reach *= 2;
      if (intercept <= low || intercept >= high) intercept = (low + high) / 2;
    }
    point.intercept.setConstant(1, intercept);
    point.curvature = curvature_bound(point);
  }

 protected:
  static constexpr Index kBlock = 1024;
  static constexpr double kLargestExponent = 300;  // the square of its exponential is still finite
  using Block = Eigen::Array<double, Eigen::Dynamic, 1, 0, kBlock, 1>;

  // Weighted sums. The slope is that of the residuals.
  struct Sums {
    double value, shrink_cost, slope, curvature;
  };

  // Fills these rows of the point's residual and state.
  virtual Sums evaluate_rows(Rows rows, Block& predictor, LossPoint& point) const = 0;
  // For LossValue::curvature.
  virtual double curvature_bound(const LossPoint& point) const = 0;
  virtual double null_intercept() const = 0;
  virtual double intercept_step(const Sums& sums) const { return sums.slope / sums.curvature; }
  // Takes a step that is short enough to need no new evaluation, or returns false.
  virtual bool finish(double step, double& intercept, LossPoint& point) const {
    if (!(std::abs(step) <= 1e-8 * traits().scale)) return false;
    point.residual -= step * curvature(point, 0).diagonal;  // which is exact to rounding level
    intercept += step;
    return true;
  }

  template <class Visit>
  Sums sum_blocks(Index cycles_per_row, const Visit& visit) const {
    const Index rows = count(weights());
    std::vector<Sums> blocks(blocks_of(rows, kBlock));
    threads_->run_blocks(rows, kBlock, work(rows, cycles_per_row), [&](Index begin, Index end) {
      blocks[begin / kBlock] = visit(Rows{begin, end - begin});
    });
    Sums total{};
    for (const Sums& block : blocks)
      total = {total.value + block.value, total.shrink_cost + block.shrink_cost, total.slope + block.slope,
               total.curvature + block.curvature};
    return total;
  }

 private:
  ThreadPool* threads_;
};

}  // namespace proxfit
