#include "fit/leave_one_out/fold_homotopy.hpp"

#include <cmath>

namespace proxfit {
namespace {

// A column that depends on the free ones enters with this share of its diagonal as pivot. The path then runs
// steeply along the dependence until another coefficient leaves.
constexpr double kLeastPivot = 1e-11;
constexpr double kFixed = std::numeric_limits<double>::quiet_NaN();

// The values that a free coefficient can take without crossing a kink or a bound.
Interval smooth_piece(const FoldTableau& tableau, Index j, double sign) {
  const bool kinked = tableau.smooth_piece[j] > 0;
  return {kinked && sign > 0 ? std::max(tableau.lower[j], 0.0) : tableau.lower[j],
          kinked && sign < 0 ? std::min(tableau.upper[j], 0.0) : tableau.upper[j]};
}

double sign_beside(double value, bool upward) { return value > 0 || (value == 0 && upward) ? 1 : -1; }

// Infinite on a side where a bound holds a fixed coefficient, else zero.
Interval walls(const FoldTableau& tableau, Index j, double value) {
  return {value <= tableau.lower[j] ? -kInfinity : 0, value >= tableau.upper[j] ? kInfinity : 0};
}

}  // namespace

FoldHomotopy::FoldHomotopy(const FoldTableau& tableau) : tableau_(tableau), inverse_(8, 8) {
  const Index size = count(tableau.coef);
  for (Vector* v : {&first_now_, &first_signs_, &first_one_minus_h_, &floor_, &ceiling_, &floor_sign_,
                    &ceiling_sign_, &tilted_}) {
    v->setZero(size);
  }
  inputs_.resize(size + 1);
  scratch_.resize(size + 1);
  for (Index j = 0; j < size; ++j) {
    const double value = tableau.coef[j];
    const bool free = j < tableau.free;
    first_now_[j] = free ? value : tableau.correlation[j];
    first_signs_[j] = free ? sign_beside(value, true) : kFixed;
    first_one_minus_h_[j] = free ? tableau.noise / tableau.norms[j] : tableau.noise * tableau.norms[j];
    const Interval room = free ? smooth_piece(tableau, j, first_signs_[j]) : walls(tableau, j, value);
    floor_[j] = room.low;
    ceiling_[j] = room.high;
    if (free) continue;
    floor_sign_[j] = sign_beside(value, false);
    ceiling_sign_[j] = sign_beside(value, true);
    tilted_[j] = 1;
  }
}

std::optional<double> FoldHomotopy::solve(const Fold& fold, const Vector& guess) {
  fold_ = &fold;
  if (guess.size() > 0) {
    start();
    jump_to(guess);
    if (const std::optional<double> found = follow()) return found;
  }
  start();
  return follow();
}

// Takes over which coefficients are zero. Those that leave go first, so that no support on the way is
// singular.
void FoldHomotopy::jump_to(const Vector& guess) {
  for (Index j = 0; j < tableau_.free; ++j) {
    if (guess[j] * signs_[j] > 0 || (low_[j] != 0 && high_[j] != 0)) continue;
    fix(j, 0);
    now_[j] *= 0.9;
  }
  for (Index j = 0; j < count(guess); ++j) {
    if (guess[j] == 0 || guess[j] <= tableau_.lower[j] || guess[j] >= tableau_.upper[j]) continue;
    if (std::isnan(signs_[j]) && held_[j] == 0) release(j, guess[j] > 0);
    if (!std::isnan(signs_[j])) now_[j] = std::clamp(guess[j], low_[j], high_[j]);
  }
}

std::optional<double> FoldHomotopy::follow() {
  for (Index step = 0; step < 50 + 4 * count(now_); ++step) {
    const bool accurate = aim();
    const std::optional<Event> event = next_event();
    if (!event) {
      if (!accurate || !(inverse_(0, 0) * fold_->inverse_weight < 1e7)) break;
      return inputs_[0];
    }
    now_ += event->fraction * (goal_ - now_);
    if (std::isnan(signs_[event->at])) {
      release(event->at, event->upward);
    } else {
      fix(event->at, event->upward ? high_[event->at] : low_[event->at]);
    }
  }
  return std::nullopt;
}

void FoldHomotopy::write_coef(VectorSlot coef) const {
  for (Index j = 0; j < count(coef); ++j) coef[j] = std::isnan(signs_[j]) ? held_[j] : goal_[j];
}

void FoldHomotopy::start() {
  const Fold& fold = *fold_;
  signs_ = first_signs_;
  one_minus_h_ = first_one_minus_h_;
  held_ = tableau_.coef;
  held_.head(tableau_.free) = (signs_.cwiseProduct(fold.smooth_piece) + fold.tilts).head(tableau_.free);
  low_ = floor_ + floor_sign_.cwiseProduct(fold.smooth_piece) + tilted_.cwiseProduct(fold.tilts);
  high_ = ceiling_ + ceiling_sign_.cwiseProduct(fold.smooth_piece) + tilted_.cwiseProduct(fold.tilts);
  now_ = first_now_.cwiseMax(low_).cwiseMin(high_);
  outputs_ = fold.outputs;
  residual_ = fold.residual;
  changes_.assign(1, {-1, 0, 0});
  singular_ = false;
  inverse_(0, 0) = 1 / clamp_pivot(fold.pivot, kLeastPivot * fold.inverse_weight);
}

// Finds where the present states lead once the row is gone. Returns whether the prescribed outputs are met.
bool FoldHomotopy::aim() {
  const Index size = count(changes_);
  auto inputs = inputs_.head(size);
  inputs = residual_ * inverse_.col(0).head(size);
  for (Index a = 1; a < size; ++a)
    inputs += (outputs_[changes_[a].at] - changes_[a].output) * inverse_.col(a).head(size);
  goal_ = outputs_ - inputs[0] * fold_->coupling;
  const auto column = [&](Index a) { return inputs[a] * tableau_.matrix.col(changes_[a].at); };
  Index done = 1;
  for (; done + 4 <= size; done += 4)
    goal_ -= column(done) + column(done + 1) + column(done + 2) + column(done + 3);
  for (; done < size; ++done) goal_ -= column(done);

  bool accurate = std::isfinite(inputs[0]);
  for (Index a = 1; a < size; ++a) {
    const auto [j, output, baseline] = changes_[a];
    accurate &= std::abs(goal_[j] - output) <= 100 * first_one_minus_h_[j];
    goal_[j] = j < tableau_.free ? baseline - inputs[a] : baseline + inputs[a];
  }
  return accurate;
}

std::optional<FoldHomotopy::Event> FoldHomotopy::next_event() const {
  constexpr Index kRun = 32;
  std::optional<Event> first;
  for (Index begin = 0; begin < count(goal_); begin += kRun) {
    const Index length = std::min(kRun, count(goal_) - begin);
    const auto excess = (goal_ - high_).cwiseMax(low_ - goal_) - one_minus_h_;
    if (excess.segment(begin, length).maxCoeff() <= 0) continue;
    for (Index j = begin; j < begin + length; ++j) {
      if (!(excess[j] > 0)) continue;
      const bool upward = goal_[j] > high_[j];
      const double limit = upward ? high_[j] : low_[j];
      const double room = std::max(upward ? limit - now_[j] : now_[j] - limit, 0.0);
      const double fraction = room / (room + std::abs(goal_[j] - limit));
      if (!first || fraction < first->fraction) first = {j, fraction, upward};
    }
  }
  return first;
}

void FoldHomotopy::fix(Index j, double value) {
  const Interval room = walls(tableau_, j, value);
  now_[j] = held_[j];
  signs_[j] = kFixed;
  low_[j] = room.low + sign_beside(value, false) * fold_->smooth_piece[j] + fold_->tilts[j];
  high_[j] = room.high + sign_beside(value, true) * fold_->smooth_piece[j] + fold_->tilts[j];
  one_minus_h_[j] = tableau_.noise * tableau_.norms[j];
  const bool was_singular = std::exchange(singular_, false);
  toggle(j, value, std::exchange(held_[j], value));
  if (was_singular) rebuild();
}

void FoldHomotopy::release(Index j, bool upward) {
  const double correlation = upward ? high_[j] : low_[j];
  now_[j] = held_[j];
  signs_[j] = sign_beside(held_[j], upward);
  const Interval room = smooth_piece(tableau_, j, signs_[j]);
  low_[j] = room.low;
  high_[j] = room.high;
  one_minus_h_[j] = tableau_.noise / tableau_.norms[j];
  toggle(j, correlation, std::exchange(held_[j], correlation));
}

void FoldHomotopy::toggle(Index j, double prescribed, double previous) {
  const Index place = std::ranges::find(changes_, j, &Change::at) - changes_.begin();
  if (place == count(changes_)) return append({j, prescribed, previous});
  // Back in its first state, though perhaps with the other sign or at another bound.
  const double input = (j < tableau_.free ? -1 : 1) * (prescribed - changes_[place].baseline);
  if (input != 0) {
    outputs_ -= input * tableau_.matrix.col(j);
    residual_ -= input * fold_->coupling[j];
  }
  remove(place);
}

double FoldHomotopy::entry(Index a, Index b) const {
  if (a > 0 && b > 0) return tableau_.matrix(changes_[a].at, changes_[b].at);
  return a + b == 0 ? fold_->pivot : fold_->coupling[changes_[a + b].at];
}

double FoldHomotopy::clamp_pivot(double pivot, double least) {
  singular_ |= pivot < 1e6 * least;
  return std::max(pivot, least);
}

void FoldHomotopy::append(const Change& change) {
  const Index size = count(changes_), j = change.at;
  changes_.push_back(change);
  if (size == inverse_.rows()) inverse_.conservativeResize(2 * size, 2 * size);
  auto solved = scratch_.head(size);
  solved.setZero();
  for (Index a = 0; a < size; ++a) solved += entry(a, size) * inverse_.col(a).head(size);
  double pivot = entry(size, size);
  for (Index a = 0; a < size; ++a) pivot -= entry(a, size) * solved[a];
  if (j >= tableau_.free) pivot = clamp_pivot(pivot, kLeastPivot * square(tableau_.norms[j]));
  for (Index a = 0; a < size; ++a) {
    inverse_.col(a).head(size) += (solved[a] / pivot) * solved;
    inverse_(size, a) = inverse_(a, size) = -solved[a] / pivot;
  }
  inverse_(size, size) = 1 / pivot;
}

void FoldHomotopy::remove(Index place) {
  const Index last = count(changes_) - 1, j = changes_[place].at;
  inverse_.col(place).head(last + 1).swap(inverse_.col(last).head(last + 1));
  inverse_.row(place).head(last + 1).swap(inverse_.row(last).head(last + 1));
  changes_[place] = changes_.back();
  changes_.pop_back();
  double pivot = inverse_(last, last);
  if (j < tableau_.free) pivot = -clamp_pivot(-pivot, kLeastPivot * square(tableau_.norms[j]));
  for (Index a = 0; a < last; ++a)
    inverse_.col(a).head(last) -= (inverse_(a, last) / pivot) * inverse_.col(last).head(last);
}

// Passing through a tiny pivot spoils the inverse. Pivots on the coefficients that left come first: no set of
// columns on the way is then larger than the final one, so none is singular.
void FoldHomotopy::rebuild() {
  const Index size = count(changes_);
  auto table = inverse_.topLeftCorner(size, size);
  table = Matrix::NullaryExpr(size, size, [&](Index a, Index b) { return entry(a, b); });
  IndexList order = first_indices(size);
  std::ranges::stable_partition(order, [&](Index a) { return a > 0 && changes_[a].at < tableau_.free; });
  for (const Index a : order) {
    const Index j = changes_[a].at;
    const double scale = a == 0 ? fold_->inverse_weight : square(tableau_.norms[j]);
    const double pivot =
        a > 0 && j < tableau_.free ? table(a, a) : clamp_pivot(table(a, a), kLeastPivot * scale);
    auto column = scratch_.head(size);
    column = table.col(a);
    for (Index b = 0; b < size; ++b) table.col(b) -= (column[b] / pivot) * column;
    table.col(a) = column / pivot;
    table.row(a) = column / pivot;
    table(a, a) = -1 / pivot;
  }
  table = -table;
}

}  // namespace proxfit
