// Ridge tries methods from the cheapest to the most accurate. These say which are worth trying.
#include "plan/planner.hpp"

namespace proxfit {
namespace {

// A register's floats, and how many Gram entries each yields in the time that it takes to read a value.
constexpr double kFloats = Eigen::internal::packet_traits<float>::size;
constexpr double kGramRate = (kFloats >= 8 ? 12 : 8) * kFloats;

// For dense data of independent entries, each step cuts the squared error by the ratio of the sides.
double fewest_steps(const ProblemShape& problem, double squared_error) {
  return std::log(squared_error) / std::log(std::min(problem.shorter() / problem.longer(), 0.6)) + 1;
}

}  // namespace

bool Planner::has_room_for_gram(const ProblemShape& problem) const {
  return !problem.sparse || problem.shorter() <= tuning.largest_sparse_gram;
}

bool Planner::has_room_for_qr(const ProblemShape& problem) const {
  return !problem.sparse || problem.cols <= problem.rows ||
         work(problem.rows, problem.cols) <= tuning.largest_dense_copy;
}

// As many as would pay for the factors.
double Planner::affordable_cg_steps(const ProblemShape& problem) const {
  const double entries = problem.entries, side = problem.shorter(), lams = work(problem.lams);
  const double gram =
      problem.sparse ? square(entries) / problem.longer() + 8 * entries : entries * (side / kGramRate + 1);
  const double step = problem.sparse ? 3 * entries + (12 + lams) * side : entries;
  const double factors = std::min(lams, 3 * tuning.factors_per_spectrum) *
                         (side / tuning.ridge_cubes_per_read + 2) * square(side);
  return (gram + factors) / (step * work(problem.targets));
}

Index Planner::ridge_cg_steps(const ProblemShape& problem) const {
  const double steps = affordable_cg_steps(problem);
  const double least = !problem.sparse
                           ? 2 * fewest_steps(problem, 1e-14)  // otherwise a factor gives more digits
                       : problem.shorter() > tuning.large_sparse_gram ? tuning.fewest_cg_steps
                                                                      : tuning.ample_cg_steps;
  const bool faster = steps >= least && (problem.sparse || problem.entries >= tuning.beyond_cache);
  return choose("ridge_cg", faster) ? static_cast<Index>(faster ? steps : 10 * problem.shorter()) : 0;
}

bool Planner::ridge_cg_is_impatient(const ProblemShape& problem) const {
  return !forced[Method("ridge_cg").index()] &&
         (!problem.sparse || affordable_cg_steps(problem) < tuning.ample_cg_steps);
}

// The copy and its passes over X cost a few steps more than a factor's. About six solves follow, of cheap
// steps.
Index Planner::quantized_cg_steps(const ProblemShape& problem) const {
  const double steps = (affordable_cg_steps(problem) - 2.6) / std::max(5 / kFloats, 0.45);
  const bool faster = problem.entries >= tuning.beyond_cache && steps >= fewest_steps(problem, 4e-5) + 1;
  const bool applies = !problem.sparse && problem.single() && problem.cols > problem.rows;
  return applies && choose("quantized_cg", faster)
             ? static_cast<Index>(faster ? steps : 10 * problem.shorter())
             : 0;
}

bool Planner::shares_spectrum(const ProblemShape& problem, Index fits) const {
  return choose("spectral", work(fits) >= tuning.factors_per_spectrum * work(problem.targets));
}

bool Planner::factors_in_low_precision(const ProblemShape& problem, Index fits) const {
  const double least = tuning.least_low_precision_side + tuning.side_per_target * work(fits);
  return choose("low_precision_cholesky", problem.single() && !problem.sparse && problem.shorter() > least &&
                                              problem.entries > tuning.least_low_precision_values);
}

bool Planner::tries_spectrum_before_qr(const ProblemShape& problem) const {
  return choose("spectral", square(problem.shorter()) * problem.longer() > tuning.cheap_qr);
}

// The tables of a batch stay well below the size of a large X.
Index Planner::ridge_batch(const ProblemShape& problem) const {
  const double room = std::max(problem.entries / tuning.ridge_batch_share, tuning.ridge_batch_room);
  return std::clamp<Index>(static_cast<Index>(room / work(problem.rows + problem.cols)), 16, 256);
}

// Whether a Gram matrix of the rows for each fold beats correcting all folds from one. The corrections need a
// dense table of X's shape.
bool Planner::loo_by_rows(const ProblemShape& problem) const {
  const double rows = work(problem.rows), cols = work(problem.cols);
  const bool has_table = rows * cols <= tuning.loo_table_room &&
                         (!problem.sparse || tuning.sparse_loo_table_cost * cols <= square(rows));
  const bool few = rows < tuning.rows_per_correction * work(std::min<Index>(problem.lams, 12));
  return choose("loo_by_rows", cols > rows && (few || !has_table));
}

// Eigenvectors take the lams out of the cost of each row, which only many rows repay.
bool Planner::loo_by_eigenvectors(const ProblemShape& problem) const {
  const auto size = work(problem.cols);
  return choose("loo_by_eigenvectors", work(problem.rows, problem.lams * (problem.targets + 2) - 40) >
                                           tuning.eigenvector_cost * size * (110 + size / 3));
}

// A spectrum of the rows takes rows^3 operations, and each refit that it spares at least rows cols^2.
bool Planner::loo_by_row_spectrum(const ProblemShape& problem, Index refits) const {
  const double rows = work(problem.rows);
  return rows <= tuning.largest_gram &&
         choose("loo_by_row_spectrum", square(rows) < work(refits, problem.cols, problem.cols));
}

Index Planner::loo_batch(const ProblemShape& problem) const {
  return std::max<Index>(static_cast<Index>(tuning.loo_batch_room) / problem.lams, 1);
}

// The rows in an orthonormal basis take as much memory as X, and each batch of targets needs them.
bool Planner::keeps_loo_basis(const ProblemShape& problem) const {
  return problem.targets > loo_batch(problem) &&
         work(problem.cols) <= tuning.basis_per_target * work(problem.targets);
}

// Too few solves at each lam do not repay a choice of nodes.
bool Planner::interpolates(Index lams, Index solves, Index size) const {
  return choose("rational_interpolation", work(lams) > tuning.fewest_interpolated &&
                                              work(solves, size) >= tuning.interpolation_cost * work(lams));
}

}  // namespace proxfit
