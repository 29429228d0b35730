#include "fit/ridge/iterative.hpp"

#include <cmath>

#include "fit/ridge/sparse_dual.hpp"
#include "solver/conjugate_gradient.hpp"

namespace proxfit {
namespace {

// Works on A + lam I, where A is the dual matrix or the primal one with its columns scaled to equal
// penalties.
class IterativeSolver {
 public:
  IterativeSolver(RidgeSystem& system, const IterativeGoal& goal)
      : system_(system), data_(system.data()), goal_(goal), scales_(data_.scales()) {
    const Design& design = data_.design;
    // The objective gets 14 digits, or far more where that is cheap.
    digits_ = design.entries(design.all()) < 3e4 ? 1e-26 : std::clamp(1e-8 * goal.tol, 1e-28, 1e-14);
    diagonal_ = system.spreads().cwiseQuotient(data_.penalties);
    typical_ = dual() ? typical_dual_diagonal(system) : diagonal_.mean();
  }

  bool dual() const { return data_.design.sparse() && system_.wide(); }

  void solve(RidgeSteps& steps) {
    if (!dual()) steps.values.array().colwise() *= scales_.array();
    for (Index first = 0, end = 0; first < steps.values.cols() && !(steps.exhausted && goal_.optional);
         first = end) {
      const auto shares = [&](Index k) {
        return steps.lams[k] > 0 && steps.values.col(k) == steps.values.col(first);
      };
      for (end = first + 1; end < steps.values.cols() && shares(end);) ++end;
      if (end - first > 2) {
        solve_shifted(steps, first, end - first);
      } else {
        for (Index k = first; k < end; ++k) solve_one(steps, k);
      }
    }
    if (!dual()) steps.values.array().colwise() *= scales_.array();
  }

 private:
  Vector times(Vector v) {
    data_.threads().poll();
    if (dual()) {
      if (!outer_) outer_.emplace(data_, system_.roots(), data_.design.all());
      system_.centre(v);
      v = outer_->times(v);
      system_.centre(v);
      return v;
    }
    v.array() *= scales_.array();
    const double mean = data_.centre ? system_.moments().sums.dot(v) / system_.total_weight() : 0;
    const Index rows = data_.design.rows();
    Vector residual(rows), correlation(count(v));
    data_.design.regress(v, Vector(Vector::Constant(rows, mean)), data_.weights, residual, correlation);
    return -correlation.cwiseProduct(scales_);
  }

  // A lower estimate of the optimum, given the start's objective and x'b.
  double optimum(double start, double lam, double gain) const {
    return std::max(
        dual() ? (gain * lam > 1e-12 * start ? std::min(lam * gain, start) : start) : start - gain,
        1e-16 * start);
  }
  // The duality gap that goes with a squared residual.
  double gap(double squares, double lam) const { return dual() ? squares : squares / lam; }

  // The product with A + lam I, and its preconditioner.
  std::pair<LinearMap, LinearMap> maps(double lam) {
    const Index size = dual() ? data_.design.rows() : data_.design.cols();
    // Only a constant preconditioner keeps a primal solution in the span of the rows.
    // The dual one would cancel along a huge column.
    const bool constant =
        lam < 1e-8 * typical_ || (dual() ? diagonal_.maxCoeff() > 1e12 * (typical_ + lam) : system_.wide());
    if (constant || !dual()) {
      return {[this, lam](const Vector& v) -> Vector { return times(v) + lam * v; },
              by_diagonal((constant ? Vector(Vector::Constant(size, typical_)) : diagonal_).array() + lam)};
    }
    if (!split_ || split_->lam() != lam) split_.emplace(system_, typical_, lam);
    return {std::bind_front(&SplitDual::times, &*split_),
            std::bind_front(&SplitDual::precondition, &*split_)};
  }

  void solve_one(RidgeSteps& steps, Index k) {
    const double lam = steps.lams[k];
    const Vector right = steps.values.col(k);
    const double floor = (lam == 0 ? 1e-14 : 1e-28) * right.squaredNorm();
    Index used = 0;
    Progress progress{Vector::Zero(count(right)), right};
    const auto proceed = [&](const Vector& x, const Vector& left) {
      ++used;
      const double squares = left.squaredNorm(), least = optimum(steps.objectives[k], lam, x.dot(right));
      if (squares <= floor || gap(squares, lam) <= digits_ * least) return false;
      bool hopeless = false;
      if (!data_.design.sparse() || (goal_.impatient && !dual())) {
        // Where the gains fall fast, they tell the excess long before the gap does.
        const double excess = progress.excess(x, left);
        if (excess <= digits_ * least && gap(squares, lam) <= goal_.tol / 4 * least) return false;
        hopeless = goal_.impatient && used >= (data_.design.sparse() ? goal_.limit / 3 : 3) &&
                   progress.gain * std::pow(progress.rate, work(goal_.limit - used)) > digits_ * least;
      }
      steps.exhausted |= hopeless || used >= goal_.limit;
      return !hopeless && used < goal_.limit;
    };
    const auto [multiply, precondition] = maps(lam);
    steps.values.col(k) = conjugate_gradient(multiply, precondition, right, proceed);
    steps.iterations = std::max(steps.iterations, used);
  }

  struct Progress {
    Vector x, left;
    double gain = kInfinity, rate = 1;

    double excess(const Vector& new_x, const Vector& new_left) {
      const double new_gain = (new_x - x).dot(left), previous_rate = rate;
      rate = new_gain / std::exchange(gain, new_gain);
      x = new_x;
      left = new_left;
      const double slower = std::max(rate, previous_rate);
      return slower < 0.5 ? gain * slower / (1 - slower) : kInfinity;
    }
  };

  // The residuals of all the shifted systems are multiples of that of the weakest lam, so one sequence of
  // products serves them all.
  void solve_shifted(RidgeSteps& steps, Index first, Index width) {
    const auto lams = steps.lams.segment(first, width);
    const double weakest = lams.minCoeff();
    auto solutions = steps.values.middleCols(first, width);
    Vector left = solutions.col(0), direction = left;
    Matrix directions = solutions;
    solutions.setZero();
    Vector multiples = Vector::Ones(width), earlier = multiples, gains = Vector::Zero(width);
    IndexList open = first_indices(width);
    double squares = left.squaredNorm(), last_length = 1, last_turn = 0;
    const double floor = 1e-28 * squares;
    Index used = 0;
    for (; !open.empty() && squares > 0 && used < goal_.limit; ++used) {
      const Vector image = times(direction) + weakest * direction;
      const double length = squares / direction.dot(image);
      left -= length * image;
      const double turn = left.squaredNorm() / squares;
      data_.threads().run(count(open), work(count(open), count(left)), [&](Index place) {
        const Index k = open[place];
        const double ratio = 1 / (1 + length * (lams[k] - weakest) +
                                  length * last_turn / last_length * (1 - multiples[k] / earlier[k]));
        gains[k] += length * ratio * square(multiples[k]) * squares;
        earlier[k] = std::exchange(multiples[k], ratio * multiples[k]);
        solutions.col(k) += (length * ratio) * directions.col(k);
        directions.col(k) = multiples[k] * left + (turn * ratio * ratio) * directions.col(k);
      });
      direction = left + turn * direction;
      squares *= turn;
      last_length = length;
      last_turn = turn;
      std::erase_if(open, [&](Index k) {
        const double own = square(multiples[k]) * squares;
        return own <= floor ||
               gap(own, lams[k]) <= digits_ * optimum(steps.objectives[first + k], lams[k], gains[k]);
      });
    }
    steps.exhausted |= used == goal_.limit;
    steps.iterations = std::max(steps.iterations, used);
  }

  RidgeSystem& system_;
  const RidgeData& data_;
  IterativeGoal goal_;
  Vector scales_, diagonal_;  // the diagonal is that of the primal matrix
  double digits_, typical_;
  std::optional<OuterGram> outer_;
  std::optional<SplitDual> split_;
};

}  // namespace

RidgeInverse iterative_inverse(RidgeSystem& system, const IterativeGoal& goal) {
  const auto solver = std::make_shared<IterativeSolver>(system, goal);
  return {[solver](RidgeSteps& steps) { solver->solve(steps); }, "cg", solver->dual(),
          RidgeInverse::Kind::kIterative};
}

}  // namespace proxfit
