// The choices that the Python layer asks for, before a driver starts.
#include "plan/planner.hpp"

namespace proxfit {

// Whether one Gram matrix is cheaper than the passes over the rows that it would save these fits.
bool Planner::is_tall(const ProblemShape& problem, double fits) const {
  const double rows = work(problem.rows), width = work(problem.cols + problem.targets);
  fits *= work(problem.targets);
  const double widest = fits == 1                               ? tuning.widest_for_one_fit
                        : rows < tuning.very_tall_ratio * width ? tuning.widest_for_path
                                                                : tuning.widest_if_very_tall;
  return rows >= tuning.tall_ratio * width && width <= widest &&
         rows * width * fits >= tuning.least_compressed;
}

bool Planner::compresses(const ProblemShape& problem, bool many_solves, bool local_search) const {
  const bool few_passes =
      local_search && problem.single() && work(problem.cols) > tuning.widest_for_local_search;
  const double fits = work(problem.lams) * (many_solves ? tuning.fits_per_search : 1);
  return problem.quadratic && choose("r_factor", !few_passes && is_tall(problem, fits));
}

// The merges must cost less than a pass over X for each fold.
bool Planner::compresses_folds(const ProblemShape& problem) const {
  const double width = work(problem.cols + problem.targets), values = work(problem.rows) * width;
  return problem.quadratic &&
         choose("fold_r_factors",
                is_tall(problem, work(problem.lams)) && values >= tuning.least_fold_factors &&
                    work(problem.lams, width, width) <= std::max(values, tuning.fold_factor_room));
}

bool Planner::threads_folds(const ProblemShape& problem) const {
  const double fits = work(problem.lams, problem.targets) * (problem.quadratic ? 1 : tuning.newton_fit_cost);
  return problem.entries * fits > tuning.least_threaded_folds;
}

bool Planner::rounds_gram(const ProblemShape& problem) const {
  const double widest = std::min(work(problem.rows) / tuning.rounded_ratio, tuning.widest_rounded);
  return problem.single() && !problem.sparse &&
         choose("rounded_gram", problem.entries >= tuning.least_rounded &&
                                    work(problem.cols) >= tuning.narrowest_rounded &&
                                    work(problem.cols) <= widest);
}

bool Planner::splits_ridge(const ProblemShape& problem, Index unpenalized) const {
  const double narrowest = problem.sparse ? tuning.narrowest_sparse_split_ridge : work(problem.rows);
  return choose("ridge_of_unpenalized", problem.entries >= tuning.least_split_ridge &&
                                            work(problem.cols) > narrowest &&
                                            work(unpenalized) <= tuning.most_split_columns);
}

}  // namespace proxfit
