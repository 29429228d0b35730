#include "fit/ridge/iterative.hpp"

#include <cmath>

#include "solver/conjugate_gradient.hpp"

namespace proxfit {
namespace {

// Z inverse(F) Z' for a sparse Z, weighted but not centred. A column with one entry only adds to the
// diagonal. The others are copied in order of length, which makes the end of each short loop predictable.
class OuterGram {
 public:
  OuterGram(const RidgeData& data, const Vector& roots)
      : team_(&data.team()), singles_(Vector::Zero(count(roots))), diagonal_(singles_) {
    constexpr Index kLong = 32;
    std::vector<IndexList> by_length(kLong + 1);
    for (const Index j : data.design.all())
      by_length[std::min(count(data.design.stored(j).rows), kLong)].push_back(j);
    const auto stored = static_cast<Index>(data.design.entries(data.design.all()));
    parts_.resize(stored > 8 * count(roots) + 20000 ? (stored > 2000000 ? 8 : 2) : 1);
    for (Part& part : parts_) {
      part.rows.reserve(stored / count(parts_));
      part.values.reserve(stored / count(parts_));
    }
    for (Index length = 1; length <= kLong; ++length) {
      for (const Index j : by_length[length]) {
        const StoredColumn z = data.design.stored(j);
        const double scale = 1 / std::sqrt(data.penalties[j]);
        Part& part = *std::ranges::min_element(parts_, {}, [](const Part& p) { return p.rows.size(); });
        for (Index e = 0; e < count(z.rows); ++e) {
          const double value = scale * roots[z.rows[e]] * z.values[e];
          (length == 1 ? singles_ : diagonal_)[z.rows[e]] += square(value);
          if (length == 1) continue;
          part.rows.push_back(z.rows[e]);
          part.values.push_back(value);
        }
        if (length > 1) part.ends.push_back(count(part.rows));
      }
      team_->poll();
    }
    diagonal_ += singles_;
    cycles_ = work(5, stored);
  }

  const Vector& diagonal() const { return diagonal_; }

  Vector times(const Vector& v) const {
    Matrix sums(count(v), count(parts_));
    team_->run(count(parts_), cycles_, [&](Index p) {
      sums.col(p).setZero();
      parts_[p].add_times(v.data(), sums.col(p).data());
    });
    Vector total = singles_.cwiseProduct(v);
    for (const auto sum : sums.colwise()) total += sum;
    return total;
  }

 private:
  struct Part {
    IndexList ends;
    std::vector<std::int32_t> rows;
    std::vector<double> values;

    void add_times(const double* __restrict v, double* __restrict out) const {
      Index begin = 0;
      for (const Index end : ends) {
        double even = 0, odd = 0;
        Index e = begin;
        for (; e + 1 < end; e += 2) {
          even += values[e] * v[rows[e]];
          odd += values[e + 1] * v[rows[e + 1]];
        }
        const double amount = even + odd + (e < end ? values[e] * v[rows[e]] : 0);
        for (; begin < end; ++begin) out[rows[begin]] += amount * values[begin];
      }
    }
  };

  Team* team_;
  Vector singles_, diagonal_;
  std::vector<Part> parts_;
  double cycles_ = 0;
};

// Works on A + lam I, where A is the dual matrix or the primal one with its columns scaled to equal
// penalties.
class IterativeSolver {
 public:
  IterativeSolver(RidgeSystem& system, const IterativeGoal& goal)
      : system_(system),
        data_(system.data()),
        goal_(goal),
        scales_(data_.penalties.cwiseSqrt().cwiseInverse()) {
    const Design& design = data_.design;
    // The objective gets 14 digits, or far more where that is cheap.
    digits_ = design.entries(design.all()) < 3e4 ? 1e-26 : std::clamp(1e-8 * goal.tol, 1e-28, 1e-14);
    diagonal_ = system.spreads().cwiseQuotient(data_.penalties);
    if (!design.sparse() || !system.wide()) return;
    // A long row owes much of its length to columns that all rows share, so its own diagonal overstates it.
    const Vector& lengths = outer_.emplace(data_, system.roots()).diagonal();
    const Vector shares = data_.weights / system.total_weight();
    diagonal_ = (lengths.sum() * lengths.cwiseProduct(shares)).cwiseSqrt();
  }

  bool dual() const { return outer_.has_value(); }

  void solve(RidgeSteps& steps) const {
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
  Vector times(Vector v) const {
    data_.team().poll();
    if (dual()) {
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

  void solve_one(RidgeSteps& steps, Index k) const {
    const double lam = steps.lams[k];
    const Vector right = steps.values.col(k);
    // Only a constant preconditioner keeps a primal solution in the span of the rows.
    const bool constant = lam < 1e-8 * diagonal_.mean() || (system_.wide() && !dual());
    const Vector preconditioner =
        (constant ? Vector(Vector::Constant(count(right), diagonal_.mean())) : diagonal_).array() + lam;
    const double floor = (lam == 0 ? 1e-14 : 1e-28) * right.squaredNorm();
    Index used = 0;
    Progress progress{Vector::Zero(count(right)), right};
    const auto proceed = [&](const Vector& x, const Vector& left) {
      ++used;
      const double squares = left.squaredNorm(), least = optimum(steps.objectives[k], lam, x.dot(right));
      if (squares <= floor || gap(squares, lam) <= digits_ * least) return false;
      bool hopeless = false;
      if (!data_.design.sparse()) {
        // Where the gains fall fast, they tell the excess long before the gap does.
        const double excess = progress.excess(x, left);
        if (excess <= digits_ * least && gap(squares, lam) <= goal_.tol / 4 * least) return false;
        hopeless = goal_.optional && used >= 3 &&
                   progress.gain * std::pow(progress.rate, work(goal_.limit - used)) > digits_ * least;
      }
      steps.exhausted |= hopeless || used >= goal_.limit;
      return !hopeless && used < goal_.limit;
    };
    steps.values.col(k) = conjugate_gradient([&](const Vector& v) -> Vector { return times(v) + lam * v; },
                                             preconditioner, right, proceed);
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
  void solve_shifted(RidgeSteps& steps, Index first, Index width) const {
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
      data_.team().run(count(open), work(count(open), count(left)), [&](Index place) {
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
  Vector scales_, diagonal_;
  double digits_;
  std::optional<OuterGram> outer_;
};

}  // namespace

RidgeInverse iterative_inverse(RidgeSystem& system, const IterativeGoal& goal) {
  const auto solver = std::make_shared<IterativeSolver>(system, goal);
  return {[solver](RidgeSteps& steps) { solver->solve(steps); }, "cg", solver->dual(),
          RidgeInverse::Kind::kIterative};
}

}  // namespace proxfit
