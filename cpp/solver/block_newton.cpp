#include "solver/block_newton.hpp"

#include "solver/conjugate_gradient.hpp"
#include "solver/coordinate_descent.hpp"

namespace proxfit {
namespace {

// The objective on the smooth piece that holds the model's point.
class BlockNewton {
 public:
  BlockNewton(Quadratic& model, const BlockPenalty& penalty)
      : model_(model),
        penalty_(penalty),
        columns_(model.coordinates().columns()),
        blocks_(penalty.blocks(columns_)),
        own_(penalty.differentiate(columns_, model.coef())) {
    const auto free = own_.diagonal.array() < kInfinity;
    neg_gradient_ = free.select(model.correlations() - own_.gradient, 0);
    metric_ = free.select(model.diagonal() + own_.diagonal, 0);
    // The damping makes a step along dependent columns long, but finite.
    own_.diagonal = free.select(own_.diagonal + 1e-19 * metric_, 0);
  }

  // One Newton step. Returns the fall in the objective, and whether some coefficient met a kink.
  std::pair<double, bool> improve(StepCounter& counter) {
    const auto* gram = dynamic_cast<const GramModel*>(&model_);
    const Vector start = model_.coef(), step = gram != nullptr ? factor(*gram) : iterate(counter);
    if (!step.allFinite()) return {0, false};
    const Vector distances = penalty_.distances_to_kinks(columns_, start, step);
    const double nearest = distances.minCoeff(), slope = neg_gradient_.dot(step);
    // Halving never passes over the first kink, where a coefficient can leave with sure gain.
    double length = 1;
    while (length > 1e-9 * std::min(nearest, 1.0)) {
      const Vector target = (distances.array() <= length).select(0, start + length * step);
      const double saved = penalty_.saving(columns_, start, target);
      const double gain = saved - model_.try_move(target, saved - 1e-4 * std::min(length, nearest) * slope);
      if (gain > 0) return {gain, length >= nearest};
      length = length > nearest ? (length > 0.1 ? std::max(length / 2, nearest) : nearest) : length / 2;
    }
    return {0, false};
  }

 private:
  Vector factor(const GramModel& model) const {
    IndexList free, row_of(neg_gradient_.size(), -1);
    for (Index i = 0; i < count(neg_gradient_); ++i) {
      if (metric_[i] > 0) row_of[i] = count(free), free.push_back(i);
    }
    Cholesky<double> factor;
    auto system = factor.grow(count(free));
    system = model.matrix()(free, free);
    system.diagonal() += own_.diagonal(free) + 1e-13 * metric_(free);
    for (const Indices block : blocks_) {
      for (const Index j : block) {
        if (own_.outer[j] == 0 || row_of[j] < 0) continue;
        for (const Index i : block) {
          if (row_of[i] >= 0) system(row_of[i], row_of[j]) -= own_.outer[i] * own_.outer[j];
        }
      }
    }
    factor.factor(Vector::Zero(count(free)), model.coordinates().design().threads());
    const auto solve = [&](const Vector& right) {
      Vector solved = right(free), step = Vector::Zero(count(right));
      factor.solve(solved);
      step(free) = solved;
      return step;
    };
    Vector plain = solve(neg_gradient_);
    if ((system.diagonal().array().square() > 1e-9 * metric_(free).array()).all() ||
        penalty_.distances_to_kinks(columns_, model.coef(), plain).minCoeff() < 1)
      return plain;
    // The columns themselves hold twice the digits that their Gram matrix does.
    Index steps = 0;
    const double enough = 1e-20 * plain.dot(neg_gradient_);
    return conjugate_gradient(
        [&](const Vector& v) { return with_penalty(model.times_by_columns(v).first, v); }, solve,
        neg_gradient_,
        [&](const Vector& /*step*/, const Vector& left) {
          return ++steps < 12 && solve(left).dot(left) > enough;
        });
  }

  // Adds the penalty's Hessian times v.
  Vector with_penalty(Vector image, const Vector& v) const {
    image += own_.diagonal.cwiseProduct(v);
    for (const Indices block : blocks_) image(block) -= own_.outer(block).dot(v(block)) * own_.outer(block);
    return image;
  }

  Vector iterate(StepCounter& counter) const {
    const auto times = [&](const Vector& v) { return with_penalty(model_.times(v), v); };
    // Sherman and Morrison's formula inverts the penalty's Hessian plus the diagonal of the loss's.
    const Vector inverse = (metric_.array() > 0).select(metric_.cwiseInverse(), 0);
    const Vector scaled = inverse.cwiseProduct(own_.outer);
    const auto precondition = [&](const Vector& v) {
      Vector image = inverse.cwiseProduct(v);
      for (const Indices block : blocks_) {
        const double pivot = std::max(1 - scaled(block).dot(own_.outer(block)), 1e-12);
        image(block) += scaled(block).dot(v(block)) / pivot * scaled(block);
      }
      return image;
    };
    double reached = 0;
    return conjugate_gradient(
        times, precondition, neg_gradient_, [&](const Vector& step, const Vector& /*left*/) {
          counter.spend(model_.coef());
          model_.coordinates().design().threads().poll();
          const double energy = step.dot(neg_gradient_);
          return energy - std::exchange(reached, energy) > 1e-4 * energy && counter.left();
        });
  }

  Quadratic& model_;
  const BlockPenalty& penalty_;
  const IndexList& columns_;
  const std::vector<Indices>& blocks_;
  BlockPenalty::Derivatives own_;
  Vector neg_gradient_;
  Vector metric_;  // about the Hessian's diagonal; zero off the piece
};

// Of the blocks at zero that would move, the coordinates of all but the `room` that promise most. Also
// returns how many may enter.
std::pair<IndexList, Index> hold_back(Quadratic& model, const BlockPenalty& penalty, Index room) {
  const IndexList& columns = model.coordinates().columns();
  const Vector correlation = model.correlations();
  const Vector excess = correlation - penalty.nearest_subgradient(columns, model.coef(), correlation);
  std::vector<std::pair<double, Indices>> waiting;
  for (const Indices block : penalty.blocks(columns)) {
    const double promise = excess(block).squaredNorm() / model.diagonal()(block).sum();
    if (promise > 0 && model.coef()(block).isZero(0)) waiting.emplace_back(-promise, block);
  }
  std::ranges::sort(waiting, {}, [](const auto& entry) { return entry.first; });
  IndexList held;
  for (Index k = room; k < count(waiting); ++k)
    held.insert(held.end(), waiting[k].second.begin(), waiting[k].second.end());
  return {held, std::min(room, count(waiting))};
}

}  // namespace

void descend_by_blocks(Quadratic& model, const BlockPenalty& penalty, StepCounter& counter,
                       const std::function<bool(double)>& done) {
  const bool factored = dynamic_cast<const GramModel*>(&model) != nullptr;
  Index room = factored ? 32 : model.coordinates().size();
  for (double share = 0.5; counter.left();) {
    const auto [held, entering] = hold_back(model, penalty, room);
    double gain = step_together(model, penalty, share, held);
    Index kinks = 0;
    counter.spend(model.coef());
    // What leaves stays out until the others have settled, or it might come and go for ever.
    for (bool blocked = true; blocked && counter.left();) {
      const auto [fall, met_kink] = BlockNewton(model, penalty).improve(counter);
      counter.spend(model.coef());
      model.coordinates().design().threads().poll();
      gain += fall;
      kinks += met_kink ? 1 : 0;
      blocked = met_kink && (factored || kinks < 4);  // slow iterations must be able to give way
    }
    // Each that leaves costs a Newton step, so fewer may enter while many leave.
    room = 2 * kinks > entering ? entering / 4 + 1 : 2 * entering + 1;
    if (done(gain) || gain == 0) return;
  }
}

}  // namespace proxfit
