#include "fit/path/working_set.hpp"

#include <cmath>

namespace proxfit {
namespace {

// The shares of its threshold at which a coordinate joins the set, and at which an idle one leaves.
constexpr double kJoinAt = 0.95, kLeaveAt = 0.9, kLeaveLateAt = 0.96;

}  // namespace

WorkingSet::WorkingSet(Subproblem& subproblem, Screen& screen, const IndexList& ids, bool everything)
    : subproblem_(&subproblem),
      screen_(&screen),
      everything_(everything),
      place_of_(coordinates().design().cols() * coordinates().outputs(), -1) {
  select({}, ids, false);
}

void WorkingSet::select(const IndexList& kept, const IndexList& added, bool rough) {
  for (const Index id : coordinates().ids()) place_of_[id] = -1;
  subproblem_->select(kept, added, rough);
  for (Index i = 0; i < coordinates().size(); ++i) place_of_[coordinates().ids()[i]] = i;
}

void WorkingSet::advance(Batch& checked, std::span<Task> next) {
  const bool moves_on = count(checked.failed) < count(next);
  IndexList sources = checked.failed;  // the points that the next batch starts from
  if (moves_on && (sources.empty() || sources.back() != checked.last())) sources.push_back(checked.last());

  IndexList kept = first_indices(coordinates().size()), added;
  if (!everything_) {
    score(checked, next.back().strength, moves_on);
    if (count(next) == 1 && checked.failed.empty())
      first_violators_ =
          coordinates().size() == 0 ? count(screen_->violators(checked.last(), next[0].strength)) : 0;
    Vector support = Vector::Zero(coordinates().size());
    for (const Index b : sources) support += checked.coefs.col(b).cwiseAbs();
    added = choose(checked, support, next, kept);
  } else if (!complete_) {
    // A column of zeros keeps its coefficient of zero.
    for (const Index j : screen_->columns_in_use()) {
      for (Index id = j * coordinates().outputs(); id < (j + 1) * coordinates().outputs(); ++id) {
        if (place(id) < 0) added.push_back(id);
      }
    }
    complete_ = true;
  }
  select(kept, added, next[0].rough);

  const Coordinates newcomers(coordinates().design(), coordinates().outputs(), added);
  for (Index k = 0; k < count(sources); ++k) {
    Vector coef = Vector::Zero(coordinates().size());
    coef.head(count(kept)) = checked.coefs(kept, sources[k]);
    LossPoint& loss = checked.losses[sources[k]];
    Vector correlation = screen_->correlations(coordinates().ids(), sources[k]);
    if (screen_->estimates()) correlation.tail(count(added)) = newcomers.correlate(loss.residual);
    next[k].start = {std::move(coef), std::move(correlation), std::move(loss)};
  }
}

// Scores for the failed points and, if the path moves on, for the strengths down to `target`.
void WorkingSet::score(const Batch& checked, double target, bool moves_on) {
  const Vector& strengths = checked.strengths;
  const Index last = checked.last(), earlier = std::max<Index>(last - 3, 0);
  screen_->clear_scores();
  for (const Index b : checked.failed) screen_->score(b, strengths[b]);
  if (!moves_on) return;
  if (strengths.size() == 0) return screen_->score(last, target);
  if (strengths[earlier] > strengths[last] && strengths[last] < 3 * target) {
    screen_->score(last, strengths[last]);
    screen_->score_trend(earlier, strengths[earlier], last, strengths[last], target);
  } else {
    // Over a long jump, the correlations fall nearly as the thresholds do.
    screen_->score(last, std::max(target, 0.8 * strengths[last]));
  }
}

// How many more coordinates the support will take, if each goes on to satisfy as many violators as those so
// far. Far from one apiece, the columns are too correlated to tell.
Index WorkingSet::foresee(Index violators, Index used) const {
  const double each = work(first_violators_ - violators) / work(std::max<Index>(used, 1));
  if (each < 0.7 || each > 3.3) return 0;
  return std::min(static_cast<Index>(work(violators) / std::max(each, 1.0)),
                  coordinates().design().rows() - used);
}

// Returns the ids to add, and takes the idle places out of `kept`. `support` is non-zero where a start is.
IndexList WorkingSet::choose(const Batch& checked, const Vector& support, std::span<Task> next,
                             IndexList& kept) const {
  const Design& design = coordinates().design();
  const Index outputs = coordinates().outputs();
  // The set at most doubles, but may grow by as much as makes its Gram matrix cost about a pass over X.
  // Where it is read by whole rows, a small set saves no passes either.
  const Index cheap = design.contiguous(coordinates().distinct_columns()) ? 4 : 64;
  const auto affordable =
      std::min(static_cast<Index>(std::sqrt(work(cheap, design.cols(), outputs))), 16 + design.rows() / 2);
  const Index used = (support.array() != 0).count();
  const bool retry = count(next) == 1 && count(checked.failed) == 1 && checked.last() == 0;
  const bool easy =
      subproblem_->quadratic() && next[0].budget.used <= Index{8} * next[0].rounds;  // by its sweeps so far
  const Index limit =
      std::max({used, outputs * affordable, retry && easy ? foresee(checked.outside, used) : 0});
  IndexList added =
      screen_->best(coordinates(), kJoinAt,
                    retry ? std::min(limit, checked.outside > 0 ? 3 * checked.outside + 8 : 0) : limit);
  const bool leaps = checked.strengths.size() > 0 && next[0].strength < checked.strengths.minCoeff() / 2;
  if (count(next) == 1 && (count(added) >= limit || (leaps && count(kept) > 1200))) next[0].rough = true;

  // Near the end of a single fit the correlations hardly move, and a Gram matrix is about to be built.
  const bool nearly_done = retry && !next[0].rough && !subproblem_->keeps_model();
  const auto idle = [&](Index i) {
    return support[i] == 0 &&
           screen_->score_of(coordinates().ids()[i]) < (nearly_done ? kLeaveLateAt : kLeaveAt);
  };
  // Without new coordinates the model can stay as it is, unless it is mostly idle and cheap to make anew.
  const Index worth_dropping = subproblem_->keeps_model() ? (added.empty() ? count(kept) : count(kept) / 5)
                                                          : (added.empty() ? count(kept) / 2 : 0);
  if (std::ranges::count_if(kept, idle) > worth_dropping) std::erase_if(kept, idle);
  return added;
}

}  // namespace proxfit
