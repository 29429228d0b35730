#include "solver/active_set.hpp"

#include <cmath>

#include "penalty/elastic_net.hpp"
#include "solver/coordinate_descent.hpp"

namespace proxfit {

double ActiveSet::minimize(const SeparablePenalty& penalty, double noise, Budget& budget) {
  const Vector norms = model_->diagonal().cwiseSqrt();
  double decrease = 0;
  bool stuck = false;
  const double first_noise = noise;
  survey(penalty, noise);
  if (count(entering_) > 12 + count(free_) / 2) {
    decrease += propose(penalty, budget);
    survey(penalty, noise);
  }
  // Which coordinates should enter shows only once the others are at their optimum.
  if (!free_.empty()) entering_.clear();
  // Rounding can make dependent columns trade places for ever, by gains that the objective cannot show.
  const double loss = square(noise / (4 * kEpsilon)) / 2;  // about
  const double negligible =
      kEpsilon / 64 * (loss + penalty.total(model_->coordinates().columns(), model_->coef()));
  for (Index idle = 0, round = 0; budget.left() && idle < 8 && round < 20 + 5 * count(norms); ++round) {
    coef_ = model_->coef();
    lost_.setZero(count(coef_));
    double gain = 0;
    for (const Member& member : append(align(free_))) gain += admit_dependent(member, noise);
    const auto gains_more = [&](const Member& a, const Member& b) {
      return square(a.pull) * (model_->diagonal()[b.at] + b.curvature) >
             square(b.pull) * (model_->diagonal()[a.at] + a.curvature);
    };
    std::ranges::sort(entering_, gains_more);
    // After a round without gain, the best coordinate enters alone, which cannot fail.
    entering_.resize(std::min<Index>(count(entering_), stuck ? 1 : 8 + count(free_) / 4));
    const std::vector<Member> dependent = append(entering_);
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
    budget.spend(coef_);
    model_->coordinates().design().team().poll();

    survey(penalty, noise);
    if (entering_.empty()) break;
  }
  return decrease;
}

// Finds the coordinates that are off their kinks, and those that gain by leaving one.
void ActiveSet::survey(const SeparablePenalty& penalty, double noise) {
  const IndexList& columns = model_->coordinates().columns();
  free_.clear();
  entering_.clear();
  const double *coef = model_->coef().data(), *correlations = model_->correlations().data();
  with_known_type(penalty, [&](const auto& known) {
    for (Index i = 0; i < count(columns); ++i) {
      const double t = coef[i], correlation = correlations[i];
      const Interval slopes = known.slopes(columns[i], t);
      const double pull = correlation - slopes.clamp(correlation);
      const bool at_kink = slopes.low < slopes.high;
      if (at_kink && std::abs(pull) <= 4 * kEpsilon * std::abs(correlation)) continue;
      if (at_kink && square(pull / noise) <= model_->diagonal()[i]) continue;
      Member& member = (at_kink ? entering_ : free_).emplace_back();
      member.at = i;
      member.pull = pull;
      member.curvature = known.curvature(columns[i], t);
      member.room = known.kinks(columns[i], t);
      if (at_kink) (pull > 0 ? member.room.low : member.room.high) = t;
    }
  });
}

// Sweeps while the support changes fast enough to repay them.
double ActiveSet::propose(const SeparablePenalty& penalty, Budget& budget) {
  const IndexList all = first_indices(model_->coordinates().size());
  double decrease = 0;
  for (Index round = 0; round < 8 + count(all) / 16 && budget.left(); ++round) {
    const Sweep done = sweep(*model_, penalty, all);
    budget.spend(model_->coef());
    decrease += done.decrease;
    if (done.switched <= 1) break;
  }
  return decrease;
}

// Brings the members up to date, drops those that are not free, and returns the free ones that are missing.
std::vector<ActiveSet::Member> ActiveSet::align(const std::vector<Member>& free) {
  IndexList found(model_->coordinates().size(), -1), stale;
  for (Index k = 0; k < count(free); ++k) found[free[k].at] = k;
  double removal_cost = 0;
  for (Index row = 0; row < count(members_); ++row) {
    const Index k = found[members_[row].at];
    if (k >= 0 && free[k].curvature == members_[row].curvature) {
      members_[row] = free[k];
    } else {
      stale.push_back(row);
      removal_cost += work(count(members_), count(members_) - row);
    }
  }
  // Factoring afresh runs at the speed of a matrix product, and beats many removals.
  if (!stale.empty() &&
      removal_cost > work(count(members_), count(members_) - stale[0], 4 + count(members_) / 32)) {
    members_.resize(stale[0]);
    factor_.truncate(stale[0]);
    stale.clear();
  }
  for (Index k = count(stale) - 1; k >= 0; --k) remove(stale[k]);
  for (const Member& member : members_) found[member.at] = -1;
  std::vector<Member> missing;
  std::ranges::copy_if(free, std::back_inserter(missing),
                       [&](const Member& member) { return found[member.at] >= 0; });
  // The small coefficients are the likeliest to leave, and leaving is cheapest from the end.
  const auto size = [&](const Member& member) {
    return square(coef_[member.at]) * model_->diagonal()[member.at];
  };
  std::ranges::sort(missing, std::ranges::greater(), size);
  return missing;
}

// Returns those of `added` that were left out because they seem to depend on the members.
std::vector<ActiveSet::Member> ActiveSet::append(const std::vector<Member>& added) {
  if (added.empty()) return {};
  // After a doubtful pivot, errors grow enough that each new row needs its own check.
  double least = least_pivot();
  if (least < kDoubtfulPivot) return added;
  const Index known = count(members_);
  members_.insert(members_.end(), added.begin(), added.end());
  const GramModel::View gram = model_->matrix();
  auto lower = factor_.grow(count(added));
  Vector floors(count(added));
  for (Index top = known; top < count(members_); top += 8) {
    const Index bottom = std::min(top + 8, count(members_));
    for (Index j = 0; j < bottom; ++j) {
      for (Index i = std::max(top, j); i < bottom; ++i) lower(i, j) = gram(members_[j].at, members_[i].at);
    }
  }
  for (Index i = known; i < count(members_); ++i)
    floors[i - known] = kDoubtfulPivot * (lower(i, i) += members_[i].curvature);
  IndexList aside = factor_.factor(floors, model_->coordinates().design().team());
  // A small pivot magnifies the rounding in those after it.
  for (Index row = known; row < count(members_); ++row) {
    if (std::isinf(lower(row, row))) continue;
    const double pivot = square(lower(row, row)) * kDoubtfulPivot / floors[row - known];
    if (pivot * least < 1e-12) aside.push_back(row);
    least = std::min(least, pivot);
  }
  std::ranges::sort(aside);
  std::vector<Member> dependent;
  for (const Index row : aside) dependent.push_back(members_[row]);
  for (Index k = count(aside) - 1; k >= 0; --k) remove(aside[k]);
  return dependent;
}

void ActiveSet::remove(Index row) {
  factor_.remove(row);
  members_.erase(members_.begin() + row);
}

// How far, up to `limit`, the members can go before one meets a kink, and its row (or -1).
std::pair<double, Index> ActiveSet::longest_step(const Vector& direction, double limit) const {
  Index blocker = -1;
  for (Index k = 0; k < count(members_); ++k) {
    const Member& member = members_[k];
    const double room = std::abs((direction[k] > 0 ? member.room.high : member.room.low) - coef_[member.at]);
    if (direction[k] != 0 && room < limit * std::abs(direction[k])) {
      limit = room / std::abs(direction[k]);
      blocker = k;
    }
  }
  return {limit, blocker};
}

void ActiveSet::advance(const Vector& direction, double length, Index blocker) {
  for (Index k = 0; k < count(members_); ++k) {
    const Member& member = members_[k];
    coef_[member.at] = member.room.clamp(coef_[member.at] + length * direction[k]);
  }
  if (blocker < 0) return;
  coef_[members_[blocker].at] =
      direction[blocker] > 0 ? members_[blocker].room.high : members_[blocker].room.low;
  remove(blocker);
}

// Where a Newton step meets many kinks, tries to go on with each of those members stopped at its own. Returns
// the fall in the objective, or zero if that gains less than stopping at the first.
double ActiveSet::cross_many(const Vector& direction, double blocked_gain) {
  for (double length : {1.0, 0.3}) {
    Vector move = Vector::Zero(count(coef_)), reached(count(members_));
    Index stopped = 0;
    for (Index k = 0; k < count(members_); ++k) {
      const double wanted = coef_[members_[k].at] + length * direction[k];
      reached[k] = members_[k].room.clamp(wanted);
      move[members_[k].at] = reached[k] - coef_[members_[k].at];
      stopped += reached[k] != wanted ? 1 : 0;
    }
    if (stopped < 5) return 0;
    Vector image = model_->times(move);
    double gain = 0;
    for (const Member& member : members_) {
      image[member.at] += member.curvature * move[member.at];
      gain += move[member.at] * (member.pull - image[member.at] / 2);
    }
    if (!(gain > blocked_gain)) continue;
    std::vector<Member> free;
    for (Index k = 0; k < count(members_); ++k) {
      Member member = members_[k];
      coef_[member.at] = reached[k];
      member.pull -= image[member.at];
      if (member.room.low < reached[k] && reached[k] < member.room.high) free.push_back(member);
    }
    append(align(free));
    return gain;
  }
  return 0;
}

// Minimizes over the members, dropping each that meets a kink on the way. Returns the fall in the objective.
double ActiveSet::newton() {
  double decrease = 0;
  int pause = 0;
  for (Vector direction;;) {
    direction.resize(count(members_));
    for (Index k = 0; k < count(members_); ++k) direction[k] = members_[k].pull;
    factor_.solve_lower(direction);
    const double energy = direction.squaredNorm();
    factor_.solve_upper(direction);
    if (!std::isfinite(energy)) return decrease;
    const auto [length, blocker] = longest_step(direction, 1);
    if (length == 0) {
      // Newcomers that would step backwards leave together.
      for (Index k = count(direction) - 1; k >= 0; --k) {
        const Interval room = members_[k].room;
        if (k == blocker || coef_[members_[k].at] == (direction[k] > 0 ? room.high : room.low)) remove(k);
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
    for (Member& member : members_) member.pull *= 1 - length;
    for (Index k = 0; blocker < 0 && k < count(members_); ++k) {
      const double t = coef_[members_[k].at];
      lost_[members_[k].at] = direction[k] - ((t + direction[k]) - t);
    }
    advance(direction, length, blocker);
    if (blocker < 0) return decrease;
    if (count(members_) > 256) model_->coordinates().design().team().poll();
  }
}

void ActiveSet::follow(const IndexList& kept) {
  for (Index row = count(members_) - 1; row >= 0; --row) {
    const auto place = std::ranges::lower_bound(kept, members_[row].at);
    if (place == kept.end() || *place != members_[row].at) {
      remove(row);
    } else {
      members_[row].at = place - kept.begin();
    }
  }
}

void ActiveSet::update(const Vector& up, const Vector& down) {
  const auto part = [&](const Vector& v) -> Vector {
    return Vector::NullaryExpr(count(members_), [&](Index k) { return v[members_[k].at]; });
  };
  if (factor_.update(part(up), 1) && factor_.update(part(down), -1)) return;
  members_.clear();
  factor_.truncate(0);
}

std::optional<double> ActiveSet::freedom(const SeparablePenalty& penalty) {
  survey(penalty, kInfinity);
  coef_ = model_->coef();
  if (!append(align(free_)).empty()) return {};
  const Vector curvatures =
      Vector::NullaryExpr(count(members_), [&](Index k) { return members_[k].curvature; });
  Team& team = model_->coordinates().design().team();
  return work(count(members_)) - (curvatures.isZero(0) ? 0 : curvatures.dot(factor_.inverse_diagonal(team)));
}

// The least squared pivot as a share of its diagonal.
double ActiveSet::least_pivot() const {
  double least = 1;
  for (Index k = 0; k < count(members_); ++k) {
    least = std::min(
        least, square(factor_.lower()(k, k)) / (model_->diagonal()[members_[k].at] + members_[k].curvature));
  }
  return least;
}

}  // namespace proxfit
