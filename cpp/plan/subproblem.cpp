// The form of a subproblem's quadratic model, and its solver.
#include "plan/planner.hpp"

namespace proxfit {
namespace {

// One product then serves all outputs, and costs a small part of a sweep.
bool shares_products(const ProblemShape& problem) { return problem.outputs > 1 && !problem.sparse; }

}  // namespace

double Planner::product_cost(const ProblemShape& problem, const SetShape& set) const {
  const auto outputs = work(problem.outputs);
  return set.entries * (problem.sparse ? tuning.sparse_entry : tuning.dense_entry) * (1 + outputs / 4) +
         tuning.row_overhead * work(problem.rows) * outputs + tuning.call_overhead;
}

double Planner::factor_cost(const SetShape& set) const {
  const auto size = work(set.size);
  return size * size * size / tuning.cubes_per_cycle + 3 * square(size);
}

// Of a new Gram matrix and its factor, counted in products with Z and Z'.
double Planner::gram_cost(const ProblemShape& problem, const SetShape& set, const Progress& progress) const {
  const auto outputs = work(problem.outputs);
  const double pairs = square(set.entries) / work(problem.rows) * outputs * (outputs + 1) / 2;
  const double packed = set.entries * square(outputs);
  const double gram = problem.sparse ? pairs + tuning.sparse_packing * packed
                                     : pairs / tuning.dense_pairs_per_cycle + packed * tuning.dense_packing;
  return (gram + factor_cost(set)) /
         (product_cost(problem, set) + (progress.has_gram ? square(work(set.size)) : 0));
}

// Well-conditioned dense columns need only a few sweeps, however many they are.
bool Planner::tries_sweeps(const ProblemShape& problem, const Progress& progress) const {
  return problem.quadratic && !problem.blocks && !progress.sweeps_failed && !progress.iteration_slow &&
         !progress.has_gram && choose("plain_sweeps", problem.single() && !problem.sparse);
}

// Under a ridge term the support can far outnumber the rows, and Newton steps are then cheaper in those.
bool Planner::solves_in_rows(const ProblemShape& problem, const SetShape& set, const PenaltyShape& penalty,
                             const Progress& progress) const {
  const double least = std::max(tuning.wide_ratio * work(problem.rows), tuning.largest_inexact_factor);
  return penalty.ridge && !penalty.smooth && !progress.iteration_slow && problem.outputs == 1 &&
         !problem.blocks &&
         choose("dual_newton", !tries_sweeps(problem, progress) && !problem.sparse && work(set.size) > least);
}

// One Gram matrix of the columns serves all outputs. That of wide data is singular, and its rounding can
// swamp the penalty.
bool Planner::factors_kronecker(const ProblemShape& problem, const SetShape& set) const {
  ProblemShape single = problem;
  SetShape columns = set;
  single.outputs = 1;
  columns.size = set.columns;
  const double cycles = gram_cost(single, columns, {}) * product_cost(single, columns);
  return problem.outputs > 1 && work(set.columns) <= tuning.largest_gram &&
         choose("kronecker",
                set.columns < problem.rows && cycles < tuning.kronecker_cost * product_cost(problem, set));
}

// A Gram matrix is exact and does not mind correlation, so it has the benefit of the doubt.
bool Planner::gram_is_faster(const ProblemShape& problem, const SetShape& set, bool smooth,
                             const Progress& progress) const {
  const double size = work(set.size), cost = gram_cost(problem, set, progress);
  const bool small = size <= tuning.small_set;
  // The inexact sets of wide data lose most of their columns again.
  const bool inexact = progress.inexact && (!progress.sweeps_failed || is_wide(problem));
  if (problem.blocks) return small;
  if (!smooth && size > tuning.largest_inexact_factor && tries_sweeps(problem, progress)) return false;
  if (shares_products(problem))
    return small || cost < (smooth ? tuning.smooth_outputs_gram_cost : tuning.multi_output_gram_cost);
  if (!smooth && size < tuning.wide_ratio * work(problem.rows) && !set.contiguous) return true;
  if (inexact && size > tuning.huge_set) return false;
  if (inexact && !progress.has_gram && problem.quadratic && !problem.sparse &&
      cost > tuning.inexact_gram_cost)
    return false;
  if (small) return true;
  if (problem.single() && problem.sparse && size > tuning.largest_sparse_factor &&
      factor_cost(set) > tuning.sparse_factor_cost * product_cost(problem, set))
    return false;
  if (smooth) return cost < tuning.smooth_gram_cost;
  return square(size) < set.swept * (problem.sparse && problem.quadratic ? tuning.sparse_gram_per_entry
                                                                         : tuning.gram_per_entry);
}

bool Planner::uses_gram(const ProblemShape& problem, const SetShape& set, const PenaltyShape& penalty,
                        const Progress& progress) const {
  const double size = work(set.size);
  if (size > tuning.largest_gram || solves_in_rows(problem, set, penalty, progress)) return false;
  if (!penalty.curved) {
    const bool needed = progress.iteration_slow && !(progress.inexact && size > tuning.huge_set);
    return needed || choose("gram", gram_is_faster(problem, set, penalty.smooth, progress));
  }
  // Its Newton steps can solve in the rows instead.
  const double largest =
      problem.outputs == 1 ? work(std::max<Index>(problem.rows * 3 / 2, 32)) : tuning.largest_curved_gram;
  Progress exact = progress;
  exact.inexact = false;
  return choose("gram",
                size <= largest && (progress.iteration_slow || gram_is_faster(problem, set, true, exact)));
}

// Under a quadratic loss, each solve on such a matrix adds about three digits and needs a pass over X.
bool Planner::uses_low_precision(const ProblemShape& problem, const SetShape& set,
                                 const Progress& progress) const {
  const auto size = work(set.size);
  const bool repays = problem.quadratic
                          ? problem.single() && !problem.sparse && size > tuning.largest_inexact_factor &&
                                square(size) > tuning.low_precision_passes * work(problem.cols)
                          : work(problem.rows) * square(size) > tuning.least_low_precision_hessian;
  return !progress.needs_precision && !progress.beyond_single && choose("low_precision_gram", repays);
}

// A Hessian is too stale for many new columns. An exact Gram matrix goes if rounding all its columns costs
// less than adding the new, or if an inexact set leaps to a size that sweeps may serve.
bool Planner::extends_gram(const ProblemShape& problem, const SetShape& set, const Progress& progress,
                           Index kept, Index added) const {
  const bool many = added * 2 > kept;
  const bool leaps = progress.inexact && (!progress.sweeps_failed || is_wide(problem)) && added > 2 * kept;
  const bool rounds = uses_low_precision(problem, set, progress);
  if (!problem.quadratic && (many || problem.outputs > 1)) return false;
  if (progress.low_precision ? !rounds : many && (leaps || rounds)) return false;
  return uses_gram(problem, set, {}, progress);
}

bool Planner::finishes_exactly(Index set_size, const Progress& progress) const {
  const bool large = work(set_size) > tuning.largest_inexact_factor;
  return progress.has_gram && !(progress.inexact && choose("gram_sweeps", large && !progress.sweeps_failed));
}

bool Planner::renews_hessian(double gram_cost, double wasted, Index bfgs_updates) const {
  if (std::isinf(wasted) || work(bfgs_updates) > tuning.most_bfgs_updates) return true;
  return !choose("bfgs", tuning.step_per_product * wasted + 1 < gram_cost);
}

// Under bad conditioning each model's iteration may stop at once, so that only the Newton steps add up. One
// costs at least four products.
bool Planner::newton_is_slow(double gram_cost, Index steps) const {
  return work(4, steps) > 2 * tuning.patience + gram_cost;
}

Iteration Planner::iteration(const ProblemShape& problem, const SetShape& set, const PenaltyShape& penalty,
                             const Progress& progress) const {
  const bool sweeps = tries_sweeps(problem, progress), strided = sweeps && !set.contiguous;
  const bool together = choose("gradient_steps", shares_products(problem) || strided);
  const Method method = problem.blocks ? Method("block_newton")
                        : penalty.curved || solves_in_rows(problem, set, penalty, progress)
                            ? Method("dual_newton")
                        : penalty.smooth ? Method("conjugate_gradient")
                        : together       ? Method("gradient_steps")
                                         : Method("coordinate_descent");
  // Iterating gives way to a Gram matrix once it has cost more than one would. Gradient steps that start
  // slowly stay slow, so they get less time.
  const double cost = gram_cost(problem, set, progress), size = work(set.size);
  const double patience = size > tuning.largest_gram ? kInfinity
                          : method == Method("gradient_steps") && !strided
                              ? tuning.gradient_patience + cost / tuning.gradient_step_cost
                              : tuning.patience + 2 * cost;
  const bool trial = sweeps && !penalty.smooth && !forced[Method("plain_sweeps").index()] &&
                     (strided || !progress.inexact || !is_wide(problem));
  const double rival = std::min(tuning.step_per_product * cost, work(problem.rows) / tuning.rows_per_sweep);
  DescentOptions options = descent(problem, set.columns);
  options.kronecker = method == "conjugate_gradient" && factors_kronecker(problem, set);
  return {.method = method,
          .patience = patience,
          .sweeps_first = sweeps && choose("plain_sweeps", trial || penalty.ridge),
          .trial_steps = trial ? rival * (strided ? size / work(problem.cols) : 1) : kInfinity,
          .descent = options};
}

// In wide data most directions have only the penalty's curvature, and the whole diagonal would scatter them.
DescentOptions Planner::descent(const ProblemShape& problem, Index columns) const {
  return {choose("focused_sweeps", problem.sparse), columns > problem.rows ? tuning.wide_diagonal_share : 1};
}

Factoring Planner::row_factoring(const ProblemShape& problem, const SetShape& set) const {
  const double rows = work(problem.rows);
  if (problem.outputs > 1 || rows > std::min(tuning.most_rows_factored, work(set.size)))
    return Factoring::kNever;
  return rows <= tuning.rows_factored_at_once ? Factoring::kAlways : Factoring::kIfIterationIsSlow;
}

}  // namespace proxfit
