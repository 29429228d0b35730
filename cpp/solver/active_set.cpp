#include "solver/active_set.hpp"

#include <cmath>

#include "penalty/elastic_net.hpp"
#include "solver/coordinate_descent.hpp"

namespace proxfit {

double ActiveSet::minimize(const SeparablePenalty& penalty, double noise, StepCounter& counter) {
  const Vector norms = model_->diagonal().cwiseSqrt();
  double decrease = 0;
  bool stuck = false;
  const double first_noise = noise;
  check_kkt(penalty, noise);
  if (count(entering_) > 12 + count(free_) / 2) {
    decrease += propose(penalty, counter);
    check_kkt(penalty, noise);
  }
  // Which coordinates should enter shows only once the others are at their optimum.
  if (!free_.empty()) entering_.clear();
  // Rounding can make dependent columns trade places for ever, by gains that the objective cannot show.
  const double loss = square(noise / (4 * kEpsilon)) / 2;  // about
  const double negligible =
      kEpsilon / 64 * (loss + penalty.total(model_->coordinates().columns(), model_->coef()));
  for (Index idle = 0, round = 0; counter.left() && idle < 8 && round < 20 + 5 * count(norms); ++round) {
    coef_ = model_->coef();
    lost_.setZero(count(coef_));
    double gain = 0;
    for (const Variable& variable : append(align(free_))) gain += admit_dependent(variable, noise);
    const auto gains_more = [&](const Variable& a, const Variable& b) {
      return square(a.neg_gradient) * (model_->diagonal()[b.at] + b.curvature) >
             square(b.neg_gradient) * (model_->diagonal()[a.at] + a.curvature);
    };
    std::ranges::sort(entering_, gains_more);
    // After a round without gain, the best coordinate enters alone, which cannot fail.
    entering_.resize(std::min<Index>(count(entering_), stuck ? 1 : 8 + count(free_) / 4));
    const std::vector<Variable> dependent = append(entering_);
    if (!dependent.empty() && dependent.size() == entering_.size()) {
      gain += admit_dependent(dependent.front(), noise);
    }
    gain += newton();
    const Vector step = coef_ - model_->coef() + lost_;
    const double rounding = 4 * kEpsilon * step.cwiseAbs().dot(norms);
    if (least_pivot() < kDoubtfulPivot || rounding > 1e4 * first_noise) {
      noise += 4 * kEpsilon * model_->move_by_columns(coef_, step);
    } else {
      noise += rounding;
      model_->move(coef_, step);
    }
    stuck = gain <= square(noise) && !entering_.empty();
    idle += gain <= square(noise) + negligible ? 1 : 0;
    decrease += gain;
    counter.spend(coef_);
    model_->coordinates().design().threads().poll();

    check_kkt(penalty, noise);
    if (entering_.empty()) break;
  }
  return decrease;
}

// Finds the coordinates that are off their kinks, and those that gain by leaving one.
void ActiveSet::check_kkt(const SeparablePenalty& penalty, double noise) {
  const IndexList& columns = model_->coordinates().columns();
  free_.clear();
  entering_.clear();
  const double *coef = model_->coef().data(), *correlations = model_->correlations().data();
  with_known_type(penalty, [&](const auto& known) {
    for (Index i = 0; i < count(columns); ++i) {
      const double t = coef[i], correlation = correlations[i];
      const Interval subdifferential = known.subdifferential(columns[i], t);
      const double neg_gradient = correlation - subdifferential.clamp(correlation);
      const bool at_kink = subdifferential.low < subdifferential.high;
      if (at_kink && std::abs(neg_gradient) <= 4 * kEpsilon * std::abs(correlation)) continue;
      if (at_kink && square(neg_gradient / noise) <= model_->diagonal()[i]) continue;
      Variable& variable = (at_kink ? entering_ : free_).emplace_back();
      variable.at = i;
      variable.neg_gradient = neg_gradient;
      variable.curvature = known.curvature(columns[i], t);
      variable.piece = known.smooth_piece(columns[i], t);
      if (at_kink) (neg_gradient > 0 ? variable.piece.low : variable.piece.high) = t;
    }
  });
}

// Sweeps while the support changes fast enough to repay them.
double ActiveSet::propose(const SeparablePenalty& penalty, StepCounter& counter) {
  const IndexList all = first_indices(model_->coordinates().size());
  double decrease = 0;
  for (Index round = 0; round < 8 + count(all) / 16 && counter.left(); ++round) {
    const Sweep done = sweep(*model_, penalty, all);
    counter.spend(model_->coef());
    decrease += done.decrease;
    if (done.switched <= 1) break;
  }
  return decrease;
}

// Brings the active variables up to date, drops those that are not free, and returns the free ones that are
// missing.
std::vector<ActiveSet::Variable> ActiveSet::align(const std::vector<Variable>& free) {
  IndexList found(model_->coordinates().size(), -1), stale;
  for (Index k = 0; k < count(free); ++k) found[free[k].at] = k;
  double removal_cost = 0;
  for (Index row = 0; row < count(active_); ++row) {
    const Index k = found[active_[row].at];
    if (k >= 0 && free[k].curvature == active_[row].curvature) {
      active_[row] = free[k];
    } else {
      stale.push_back(row);
      removal_cost += work(count(active_), count(active_) - row);
    }
  }
  // Factoring afresh runs at the speed of a matrix product, and beats many removals.
  if (!stale.empty() &&
      removal_cost > work(count(active_), count(active_) - stale[0], 4 + count(active_) / 32)) {
    active_.resize(stale[0]);
    factor_.truncate(stale[0]);
    stale.clear();
  }
  for (Index k = count(stale) - 1; k >= 0; --k) remove(stale[k]);
  for (const Variable& variable : active_) found[variable.at] = -1;
  std::vector<Variable> missing;
  std::ranges::copy_if(free, std::back_inserter(missing),
                       [&](const Variable& variable) { return found[variable.at] >= 0; });
  // The small coefficients are the likeliest to leave, and leaving is cheapest from the end.
  const auto size = [&](const Variable& variable) {
    return square(coef_[variable.at]) * model_->diagonal()[variable.at];
  };
  std::ranges::sort(missing, std::ranges::greater(), size);
  return missing;
}

// Returns those of `added` that were left out because they seem to depend on the active variables.
std::vector<ActiveSet::Variable> ActiveSet::append(const std::vector<Variable>& added) {
  if (added.empty()) return {};
  // After a doubtful pivot, errors grow enough that each new row needs its own check.
  double least = least_pivot();
  if (least < kDoubtfulPivot) return added;
  const Index known = count(active_);
  active_.insert(active_.end(), added.begin(), added.end());
  const GramModel::View gram = model_->matrix();
  auto lower = factor_.grow(count(added));
  Vector floors(count(added));
  for (Index top = known; top < count(active_); top += 8) {
    const Index bottom = std::min(top + 8, count(active_));
    for (Index j = 0; j < bottom; ++j) {
      for (Index i = std::max(top, j); i < bottom; ++i) lower(i, j) = gram(active_[j].at, active_[i].at);
    }
  }
  for (Index i = known; i < count(active_); ++i)
    floors[i - known] = kDoubtfulPivot * (lower(i, i) += active_[i].curvature);
  IndexList aside = factor_.factor(floors, model_->coordinates().design().threads());
  // A small pivot magnifies the rounding in those after it.
  for (Index row = known; row < count(active_); ++row) {
    if (std::isinf(lower(row, row))) continue;
    const double pivot = square(lower(row, row)) * kDoubtfulPivot / floors[row - known];
    if (pivot * least < 1e-12) aside.push_back(row);
    least = std::min(least, pivot);
  }
  std::ranges::sort(aside);
  std::vector<Variable> dependent;
  for (const Index row : aside) dependent.push_back(active_[row]);
  for (Index k = count(aside) - 1; k >= 0; --k) remove(aside[k]);
  return dependent;
}

void ActiveSet::remove(Index row) {
  factor_.remove(row);
  active_.erase(active_.begin() + row);
}

// How far, up to `limit`, the active variables can go before one meets a kink, and its row (or -1).
std::pair<double, Index> ActiveSet::longest_step(const Vector& direction, double limit) const {
  Index blocker = -1;
  for (Index k = 0; k < count(active_); ++k) {
    const Variable& variable = active_[k];
    const double piece =
        std::abs((direction[k] > 0 ? variable.piece.high : variable.piece.low) - coef_[variable.at]);
    if (direction[k] != 0 && piece < limit * std::abs(direction[k])) {
      limit = piece / std::abs(direction[k]);
      blocker = k;
    }
  }
  return {limit, blocker};
}

void ActiveSet::advance(const Vector& direction, double length, Index blocker) {
  for (Index k = 0; k < count(active_); ++k) {
    const Variable& variable = active_[k];
    coef_[variable.at] = variable.piece.clamp(coef_[variable.at] + length * direction[k]);
  }
  if (blocker < 0) return;
  coef_[active_[blocker].at] =
      direction[blocker] > 0 ? active_[blocker].piece.high : active_[blocker].piece.low;
  remove(blocker);
}

// Where a Newton step meets many kinks, tries to go on with each of those active variables stopped at its
// own. Returns the fall in the objective, or zero if that gains less than stopping at the first.
double ActiveSet::cross_many(const Vector& direction, double blocked_gain) {
  for (double length : {1.0, 0.3}) {
    Vector move = Vector::Zero(count(coef_)), reached(count(active_));
    Index stopped = 0;
    for (Index k = 0; k < count(active_); ++k) {
      const double wanted = coef_[active_[k].at] + length * direction[k];
      reached[k] = active_[k].piece.clamp(wanted);
      move[active_[k].at] = reached[k] - coef_[active_[k].at];
      stopped += reached[k] != wanted ? 1 : 0;
    }
    if (stopped < 5) return 0;
    Vector image = model_->times(move);
    double gain = 0;
    for (const Variable& variable : active_) {
      image[variable.at] += variable.curvature * move[variable.at];
      gain += move[variable.at] * (variable.neg_gradient - image[variable.at] / 2);
    }
    if (!(gain > blocked_gain)) continue;
    std::vector<Variable> free;
    for (Index k = 0; k < count(active_); ++k) {
      Variable variable = active_[k];
      coef_[variable.at] = reached[k];
      variable.neg_gradient -= image[variable.at];
      if (variable.piece.low < reached[k] && reached[k] < variable.piece.high) free.push_back(variable);
    }
    append(align(free));
    return gain;
  }
  return 0;
}

// Minimizes over the active variables, dropping each that meets a kink on the way. Returns the fall in the
// objective.
double ActiveSet::newton() {
  double decrease = 0;
  int pause = 0;
  for (Vector direction;;) {
    direction.resize(count(active_));
    for (Index k = 0; k < count(active_); ++k) direction[k] = active_[k].neg_gradient;
    factor_.solve_lower(direction);
    const double energy = direction.squaredNorm();
    factor_.solve_upper(direction);
    if (!std::isfinite(energy)) return decrease;
    const auto [length, blocker] = longest_step(direction, 1);
    if (length == 0) {
      // Newcomers that would step backwards leave together.
      for (Index k = count(direction) - 1; k >= 0; --k) {
        const Interval piece = active_[k].piece;
        if (k == blocker || coef_[active_[k].at] == (direction[k] > 0 ? piece.high : piece.low)) remove(k);
      }
      continue;
    }
    const double gain = length * (1 - length / 2) * energy;
    if (blocker >= 0 && --pause < 0 && well_conditioned()) {
      const double more = cross_many(direction, gain);
      decrease += more;
      if (more > 0) continue;
      pause = 4;
    }
    decrease += gain;
    for (Variable& variable : active_) variable.neg_gradient *= 1 - length;
    for (Index k = 0; blocker < 0 && k < count(active_); ++k) {
      const double t = coef_[active_[k].at];
      lost_[active_[k].at] = direction[k] - ((t + direction[k]) - t);
    }
    advance(direction, length, blocker);
    if (blocker < 0) return decrease;
    if (count(active_) > 256) model_->coordinates().design().threads().poll();
  }
}

void ActiveSet::follow(const IndexList& kept) {
  for (Index row = count(active_) - 1; row >= 0; --row) {
    const auto place = std::ranges::lower_bound(kept, active_[row].at);
    if (place == kept.end() || *place != active_[row].at) {
      remove(row);
    } else {
      active_[row].at = place - kept.begin();
    }
  }
}

void ActiveSet::update(const Vector& up, const Vector& down) {
  const auto part = [&](const Vector& v) -> Vector {
    return Vector::NullaryExpr(count(active_), [&](Index k) { return v[active_[k].at]; });
  };
  if (factor_.update(part(up), 1) && factor_.update(part(down), -1)) return;
  active_.clear();
  factor_.truncate(0);
}

std::optional<double> ActiveSet::df(const SeparablePenalty& penalty) {
  check_kkt(penalty, kInfinity);
  coef_ = model_->coef();
  if (!append(align(free_)).empty()) return {};
  const Vector curvatures =
      Vector::NullaryExpr(count(active_), [&](Index k) { return active_[k].curvature; });
  ThreadPool& threads = model_->coordinates().design().threads();
  return work(count(active_)) -
         (curvatures.isZero(0) ? 0 : curvatures.dot(factor_.inverse_diagonal(threads)));
}

// The least squared pivot as a share of its diagonal.
double ActiveSet::least_pivot() const {
  double least = 1;
  for (Index k = 0; k < count(active_); ++k) {
    least = std::min(
        least, square(factor_.lower()(k, k)) / (model_->diagonal()[active_[k].at] + active_[k].curvature));
  }
  return least;
}

}  // namespace proxfit
