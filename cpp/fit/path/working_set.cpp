#include "fit/path/working_set.hpp"

#include <cmath>

namespace proxfit {

WorkingSet::WorkingSet(const PathProblem& problem, const Penalty& penalty, Subproblem& subproblem,
                       KktCheck& check, const IndexList& ids, bool everything)
    : problem_(problem),
      penalty_(penalty),
      subproblem_(&subproblem),
      check_(&check),
      everything_(everything),
      place_of_(coordinates().design().cols() * coordinates().outputs(), -1) {
  select({}, ids, false);
}

void WorkingSet::select(const IndexList& kept, const IndexList& added, bool inexact) {
  for (const Index id : coordinates().ids()) place_of_[id] = -1;
  subproblem_->select(kept, added, inexact);
  for (Index i = 0; i < coordinates().size(); ++i) place_of_[coordinates().ids()[i]] = i;
}

void WorkingSet::advance(Batch& checked, std::span<Task> next) {
  const bool moves_on = count(checked.failed) < count(next);
  IndexList sources = checked.failed;  // the points that the next batch starts from
  if (moves_on && (sources.empty() || sources.back() != checked.last())) sources.push_back(checked.last());

  IndexList kept = first_indices(coordinates().size()), added;
  if (!everything_) {
    score(checked, next.back().lam, moves_on);
    Vector support = Vector::Zero(coordinates().size());
    for (const Index b : sources) support += checked.coefs.col(b).cwiseAbs();
    added = choose(checked, support, next, kept);
  } else if (!complete_) {
    // A column of zeros keeps its coefficient of zero.
    for (const Index j : check_->columns_in_use()) {
      for (Index id = j * coordinates().outputs(); id < (j + 1) * coordinates().outputs(); ++id) {
        if (place(id) < 0) added.push_back(id);
      }
    }
    penalty_.complete(added, coordinates().outputs());
    complete_ = true;
  }
  select(kept, added, next[0].inexact);
  problem_.planner.trace.note(everything_ ? Method("all_columns") : Method("working_set"),
                              coordinates().size());

  const Coordinates newcomers(coordinates().design(), coordinates().outputs(), added);
  for (Index k = 0; k < count(sources); ++k) {
    Vector coef = Vector::Zero(coordinates().size());
    coef.head(count(kept)) = checked.coefs(kept, sources[k]);
    LossPoint& loss = checked.losses[sources[k]];
    Vector correlation = check_->correlations(coordinates().ids(), sources[k]);
    if (check_->estimates()) correlation.tail(count(added)) = newcomers.correlate(loss.residual);
    next[k].start = {std::move(coef), std::move(correlation), std::move(loss)};
  }
}

// Scores for the failed points and, if the path moves on, for the lams down to `target`.
void WorkingSet::score(const Batch& checked, double target, bool moves_on) {
  const Vector& lams = checked.lams;
  const Index last = checked.last(), earlier = std::max<Index>(last - 3, 0);
  check_->clear_scores();
  for (const Index b : checked.failed) check_->score(b, lams[b]);
  if (!moves_on) return;
  if (lams.size() == 0) return check_->score(last, target);
  if (lams[earlier] > lams[last] && lams[last] < 3 * target) {
    // The strong rule (Tibshirani et al. 2012), with the slope that each correlation has shown.
    check_->score(last, lams[last]);
    check_->score_trend(earlier, lams[earlier], last, lams[last], target);
  } else {
    // Over a long jump, the correlations fall nearly as the thresholds do.
    check_->score(last, std::max(target, 0.8 * lams[last]));
  }
}

// Returns the ids to add, and takes the idle places out of `kept`. `support` is non-zero where a start is.
IndexList WorkingSet::choose(const Batch& checked, const Vector& support, std::span<Task> next,
                             IndexList& kept) const {
  const Planner& planner = problem_.planner;
  const Index used = (support.array() != 0).count();
  const bool retry = count(next) == 1 && count(checked.failed) == 1 && checked.last() == 0;
  const Index limit = planner.growth(problem_.shape, subproblem_->shape(), used);
  const auto needed = static_cast<Index>(planner.tuning.added_per_violator * work(checked.outside)) + 8;
  IndexList added = check_->best(coordinates(), planner.tuning.join_at,
                                 retry ? std::min(limit, checked.outside > 0 ? needed : 0) : limit);
  penalty_.complete(added, coordinates().outputs());
  const double ratio = checked.lams.size() > 0 ? next[0].lam / checked.lams.minCoeff() : 1;
  if (count(next) == 1 && !added.empty() &&
      planner.starts_inexactly(count(added) >= limit, count(kept), ratio))
    next[0].inexact = true;

  // Near the end of a single fit the correlations hardly move, and a Gram matrix is about to be built.
  const bool nearly_done = retry && !next[0].inexact && !subproblem_->keeps_model();
  const double leave_at = nearly_done ? planner.tuning.leave_late_at : planner.tuning.leave_at;
  IndexList busy;
  for (const Index i : kept) {
    if (support[i] != 0 || !(check_->score_of(coordinates().ids()[i]) < leave_at))
      busy.push_back(coordinates().ids()[i]);
  }
  penalty_.complete(busy, coordinates().outputs());
  // Without new coordinates the model can stay as it is, unless it is mostly idle and cheap to make anew.
  const Index worth_dropping = subproblem_->keeps_model() ? (added.empty() ? count(kept) : count(kept) / 5)
                                                          : (added.empty() ? count(kept) / 2 : 0);
  if (count(kept) - count(busy) > worth_dropping) {
    kept.clear();
    for (const Index id : busy) kept.push_back(place(id));
    std::ranges::sort(kept);
  }
  return added;
}

}  // namespace proxfit
