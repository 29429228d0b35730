// Which columns a path works on, how it checks the others, and how far it solves.
#include "plan/planner.hpp"

namespace proxfit {

// Whether a working set of everything is needed, or too cheap to be worth choosing from.
bool Planner::takes_all_columns(const ProblemShape& problem, const PenaltyShape& penalty, double tol) const {
  // Under a pure ridge term, only bounds keep a coefficient at zero.
  if (tol == 0 || penalty.smooth || (penalty.ridge && !penalty.kink)) return true;
  const double size = work(problem.cols, problem.outputs), rows = work(problem.rows);
  const bool few = !problem.sparse && size <= std::min(tuning.most_all_columns, rows);
  const bool repaid = (!problem.single() && problem.quadratic) || rows * size * size < tuning.cheap_gram;
  return choose("all_columns", size <= tuning.always_all_columns || (few && repaid));
}

// Near interpolation, a long jump costs more than a few short ones.
std::vector<double> Planner::continuation(const ProblemShape& problem, double ratio) const {
  const bool interpolates = problem.quadratic && problem.cols > problem.rows;
  if (problem.warm || problem.history || !(ratio > 0) ||
      !choose("continuation", interpolates && ratio < tuning.long_jump))
    return {};
  std::vector<double> stops;
  double stop = tuning.first_continuation;
  while (count(stops) < 12 && ratio < stop)
    stops.push_back(std::exchange(stop, stop * tuning.next_continuation));
  return stops;
}

// The copy costs about two passes from memory, or many from cache.
bool Planner::quantizes(const ProblemShape& problem) const {
  const double rows = work(problem.rows);
  const bool wide = work(problem.cols) >= std::max(tuning.wide_ratio * rows, tuning.narrowest_quantized) &&
                    rows <= tuning.tallest_quantized;
  const bool large = problem.entries > tuning.beyond_cache && !problem.warm;
  return !problem.sparse && !problem.blocks && problem.lams > 0 &&
         choose("quantized_check", wide && (large || work(problem.lams) > tuning.lams_for_quantizing));
}

// The last Gram matrix of a single fit needs the copy's memory, and few passes are left to save.
bool Planner::keeps_quantized(const ProblemShape& problem, Index set_size, bool inexact) const {
  return choose("quantized_check", !problem.single() || (inexact && problem.quadratic) ||
                                       work(set_size, set_size, tuning.quantized_room) <= problem.entries);
}

bool Planner::screens_short_columns(const ProblemShape& problem) const {
  return problem.sparse && !problem.blocks && choose("short_column_screening", true);
}

// Neighbouring lams share a working set, and a pass over X costs little more for many than for one.
Index Planner::batch_limit(const ProblemShape& problem, bool complete) const {
  const double room = std::max(problem.entries / tuning.batch_share, tuning.batch_room) /
                      work(2 * problem.rows + problem.cols, problem.outputs);
  const double most = tuning.lams_per_batch * (complete && !problem.sparse ? 2 : 1);
  return choose("batched_check", true) ? static_cast<Index>(std::clamp(room, 1.0, most)) : 1;
}

double Planner::inner_tol(const ProblemShape& problem, const SetShape& set, double tol, bool growing,
                          int idle_rounds) const {
  // The last digits of a long iteration are wasted on a set that may still grow.
  if (growing && problem.single() && work(set.size) > tuning.huge_set)
    return std::max(tol, tuning.growing_tol);
  const double cost = problem.single() ? set.swept : tuning.path_iterations * problem.entries;
  const bool cheap =
      cost < (work(set.size) <= tuning.small_set ? tuning.cheap_small_iteration : tuning.cheap_iteration);
  return tol * (cheap ? 1e-10 : 0.5) * std::pow(0.1, idle_rounds);
}

// The set at most doubles, but may grow by as much as makes its Gram matrix cost about a pass over X. Where
// it is read by whole rows, a small set saves no passes either.
Index Planner::growth(const ProblemShape& problem, const SetShape& set, Index used) const {
  const double cheap = set.contiguous ? tuning.first_set_by_columns : tuning.first_set_by_rows;
  const auto affordable = static_cast<Index>(std::sqrt(work(cheap, problem.cols, problem.outputs)));
  return std::max(used, problem.outputs * std::min(affordable, 16 + problem.rows / 2));
}

bool Planner::solves_inexactly(Index violators, Index support) const {
  return choose("inexact_solve", work(violators - 1) * tuning.support_per_violator > work(support));
}

bool Planner::starts_inexactly(bool at_limit, Index kept, double lam_ratio) const {
  return choose("inexact_solve",
                at_limit || (lam_ratio < tuning.batch_span && work(kept) > tuning.large_set));
}

bool Planner::steps_on_gram(const ProblemShape& problem, double tol, Index max_iter) const {
  const double iterations = tol > 0 ? std::min(work(max_iter), tuning.usual_steps) : work(max_iter);
  const double size = work(problem.cols), entry = problem.sparse ? 4 : 1;
  const double passes_to_build =
      problem.sparse ? problem.entries / work(problem.rows) : size / tuning.gram_columns_per_pass;
  const double saving = 1 - square(size) / (problem.entries * entry + tuning.pass_overhead);
  return problem.quadratic && problem.outputs == 1 && choose("gram", saving * iterations > passes_to_build);
}

bool Planner::screens_steps(const ProblemShape& problem) const {
  return problem.outputs == 1 && !problem.blocks &&
         choose("step_screening", problem.entries > tuning.least_step_screening);
}

}  // namespace proxfit
