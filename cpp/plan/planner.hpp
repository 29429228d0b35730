// Every choice of method, as a pure function of a problem's shape and progress. No choice weakens a
// convex fit's certificate.
#pragma once

#include <bitset>
#include <cstdint>

#include "plan/shapes.hpp"
#include "plan/trace.hpp"

namespace proxfit {

struct Tuning {
#define THRESHOLD(name, value, source) double name = value;
#include "plan/thresholds.hpp"
#undef THRESHOLD

  // Calls visit(name, value) for each threshold.
  template <class Visit>
  void for_each(const Visit& visit) {
#define THRESHOLD(name, value, source) visit(#name, name);
#include "plan/thresholds.hpp"
#undef THRESHOLD
  }
};

// The options of the solvers on a residual.
struct DescentOptions {
  bool focus;              // extra sweeps for the few coordinates that still move
  double diagonal_share;   // of the loss's diagonal in the preconditioner, where the penalty has curvature
  bool kronecker = false;  // coupled outputs are preconditioned by a Gram matrix of the columns
};

// How to solve a model that is held as a residual.
struct Iteration {
  Method method;
  double patience;     // the steps after which a Gram matrix takes over
  bool sweeps_first;   // plain sweeps, for as long as they are fast
  double trial_steps;  // they fail if their pace needs more; infinite without a trial
  DescentOptions descent;
};

// For Newton systems in the rows.
enum class Factoring : std::uint8_t { kNever, kIfIterationIsSlow, kAlways };

class Planner {
 public:
  Tuning tuning;
  // For tests and ablations. A forced method runs wherever it can, and a forbidden one only where no other
  // can.
  std::bitset<kMethods.size()> forced, forbidden;
  mutable Trace trace;  // the drivers write it, and no choice reads it

  // What stands for the rows: rows.cpp
  bool compresses(const ProblemShape& problem, bool many_solves, bool local_search) const;
  bool compresses_folds(const ProblemShape& problem) const;  // with a lam for each fold
  bool threads_folds(const ProblemShape& problem) const;
  bool rounds_gram(const ProblemShape& problem) const;
  bool splits_ridge(const ProblemShape& problem, Index unpenalized) const;

  // Paths: path.cpp
  bool takes_all_columns(const ProblemShape& problem, const PenaltyShape& penalty, double tol) const;
  // The lams to pass through on the way from one to another, as multiples of the first.
  std::vector<double> continuation(const ProblemShape& problem, double ratio) const;
  bool extrapolates() const { return choose("extrapolation", true); }
  bool quantizes(const ProblemShape& problem) const;
  bool keeps_quantized(const ProblemShape& problem, Index set_size, bool inexact) const;
  bool screens_short_columns(const ProblemShape& problem) const;
  Index batch_limit(const ProblemShape& problem, bool complete) const;
  double inner_tol(const ProblemShape& problem, const SetShape& set, double tol, bool growing,
                   int idle_rounds) const;
  // The most coefficients to add to a set in which `used` are not zero.
  Index growth(const ProblemShape& problem, const SetShape& set, Index used) const;
  // A set is far from complete if it lacks many violators for its support, or has grown by all that it may. A
  // large one changes much over a jump of half the lam.
  bool solves_inexactly(Index violators, Index support) const;
  bool starts_inexactly(bool at_limit, Index kept, double lam_ratio) const;

  // The model of a subproblem, and its solver: subproblem.cpp
  double gram_cost(const ProblemShape& problem, const SetShape& set, const Progress& progress) const;
  bool uses_gram(const ProblemShape& problem, const SetShape& set, const PenaltyShape& penalty,
                 const Progress& progress) const;
  bool uses_low_precision(const ProblemShape& problem, const SetShape& set, const Progress& progress) const;
  // Whether a Gram matrix is extended to a new set, in which `added` coefficients join those `kept`.
  bool extends_gram(const ProblemShape& problem, const SetShape& set, const Progress& progress, Index kept,
                    Index added) const;
  bool finishes_exactly(Index set_size, const Progress& progress) const;
  // `wasted` counts the Newton steps that a fresh Hessian would have saved.
  bool renews_hessian(double gram_cost, double wasted, Index bfgs_updates) const;
  bool newton_is_slow(double gram_cost, Index steps) const;
  Iteration iteration(const ProblemShape& problem, const SetShape& set, const PenaltyShape& penalty,
                      const Progress& progress) const;
  DescentOptions descent(const ProblemShape& problem, Index columns) const;
  Factoring row_factoring(const ProblemShape& problem, const SetShape& set) const;

  // Ridge and leave-one-out: ridge.cpp. A limit of no steps rules the method out.
  bool has_room_for_gram(const ProblemShape& problem) const;
  bool has_room_for_qr(const ProblemShape& problem) const;
  Index ridge_cg_steps(const ProblemShape& problem) const;
  // Whether they give up as soon as their pace looks too slow.
  bool ridge_cg_is_impatient(const ProblemShape& problem) const;
  Index quantized_cg_steps(const ProblemShape& problem) const;
  bool shares_spectrum(const ProblemShape& problem, Index fits) const;
  bool factors_in_low_precision(const ProblemShape& problem, Index fits) const;
  bool tries_spectrum_before_qr(const ProblemShape& problem) const;
  Index ridge_batch(const ProblemShape& problem) const;
  bool loo_by_rows(const ProblemShape& problem) const;
  bool loo_by_eigenvectors(const ProblemShape& problem) const;
  bool loo_by_row_spectrum(const ProblemShape& problem, Index refits) const;
  Index loo_batch(const ProblemShape& problem) const;  // of targets
  bool keeps_loo_basis(const ProblemShape& problem) const;
  bool interpolates(Index lams, Index solves, Index size) const;

  // The textbook's solvers, and local search: path.cpp
  bool steps_on_gram(const ProblemShape& problem, double tol, Index max_iter) const;
  bool screens_steps(const ProblemShape& problem) const;
  // Above power 0, sweeps by columns beat a Gram matrix from about this size on.
  Index swept_gram(const ProblemShape& problem) const {
    return static_cast<Index>(problem.sparse ? tuning.swept_sparse_gram : tuning.swept_dense_gram);
  }
  bool starts_from_lasso(const ProblemShape& problem) const {
    return !problem.single() || problem.entries < tuning.cheap_lasso;
  }

  bool choose(Choice method, bool faster) const {
    return !forbidden[method.index()] && (faster || forced[method.index()]);
  }

 private:
  bool is_tall(const ProblemShape& problem, double fits) const;
  bool is_wide(const ProblemShape& problem) const {
    return work(problem.cols) > tuning.wide_ratio * work(problem.rows);
  }
  double product_cost(const ProblemShape& problem, const SetShape& set) const;
  double factor_cost(const SetShape& set) const;
  bool factors_kronecker(const ProblemShape& problem, const SetShape& set) const;
  bool gram_is_faster(const ProblemShape& problem, const SetShape& set, bool smooth,
                      const Progress& progress) const;
  bool tries_sweeps(const ProblemShape& problem, const Progress& progress) const;
  bool solves_in_rows(const ProblemShape& problem, const SetShape& set, const PenaltyShape& penalty,
                      const Progress& progress) const;
  double affordable_cg_steps(const ProblemShape& problem) const;
};

}  // namespace proxfit
