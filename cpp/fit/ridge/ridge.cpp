// Tries methods from the cheapest to the most accurate. Each passes on the fits that it could not finish.
#include "fit/ridge/ridge.hpp"

#include <cmath>
#include <map>

#include "fit/ridge/iterative.hpp"
#include "fit/ridge/quantized_cg.hpp"
#include "fit/ridge/refinement.hpp"

namespace proxfit {
namespace {

class RidgeSolver {
 public:
  using Tasks = std::vector<RidgeTask>;  // in order of their targets

  RidgeSolver(const RidgeRefinement::Problem& problem, Index lams, RidgeChoice choice, const Report& report)
      : problem_(problem),
        system_(problem.system),
        design_(system_.data().design),
        choice_(choice),
        report_(report),
        planner_(system_.data().planner),
        shape_(shape_of(design_, lams)) {
    shape_.targets = problem.targets.cols();
  }

  void solve(Tasks tasks) {
    const bool automatic = choice_ == RidgeChoice::kAuto;
    if (choice_ == RidgeChoice::kIterative || (automatic && !planner_.has_room_for_gram(shape_)))
      return iterate_to_the_end(tasks);
    if (!planner_.has_room_for_gram(shape_)) {
      throw std::invalid_argument("solver='cholesky' would need a dense matrix of " +
                                  std::to_string(std::lround(square(shape_.shorter()) * 8e-6)) +
                                  " MB for this sparse X; use solver='auto'");
    }
    if (automatic && problem_.settings.start.size() > 0 && shape_.single() &&
        planner_.choose("warm_start", true))
      attempt("warm_start", {[](RidgeSteps& /*steps*/) {}, "start", false, RidgeInverse::Kind::kNone}, tasks);
    if (automatic && !tasks.empty() && std::ranges::min(tasks, {}, &RidgeTask::lam).lam > 0)
      try_iterating(tasks);
    if (automatic && !tasks.empty() && planner_.shares_spectrum(shape_, count(tasks))) {
      const auto [weakest, strongest] = std::ranges::minmax(tasks, {}, &RidgeTask::lam);
      attempt("spectral", system_.spectral(weakest.lam, strongest.lam), tasks);
    }
    std::map<double, Tasks> by_lam;
    for (const RidgeTask& task : tasks) by_lam[task.lam].push_back(task);
    for (auto& [lam, same] : by_lam) factor(lam, same);
  }

 private:
  void factor(double lam, Tasks& tasks) {
    if (planner_.factors_in_low_precision(shape_, count(tasks)))
      attempt("low_precision_cholesky", system_.cholesky<float>(lam), tasks);
    if (!tasks.empty() && planner_.choose("cholesky", true))
      attempt("cholesky", system_.cholesky<double>(lam), tasks);
    if (!tasks.empty() && planner_.tries_spectrum_before_qr(shape_))
      attempt("spectral", system_.spectral(lam, lam), tasks);
    if (tasks.empty()) return;
    if (!planner_.has_room_for_qr(shape_)) return iterate_to_the_end(tasks);
    attempt("qr", system_.orthogonal(lam), tasks, true);
  }

  void iterate_to_the_end(Tasks& tasks) {
    const Settings& settings = problem_.settings;
    attempt("ridge_cg", iterative_inverse(system_, {settings.tol, settings.max_iter, false}), tasks, true);
  }

  void try_iterating(Tasks& tasks) {
    if (const Index steps = planner_.quantized_cg_steps(shape_); steps > 0) {
      const RidgeInverse inverse = quantized_inverse(system_, tasks[0].lam, steps);
      if (inverse.apply) return attempt("quantized_cg", inverse, tasks);
    }
    if (const Index steps = planner_.ridge_cg_steps(shape_); steps > 0) {
      const IterativeGoal goal{problem_.settings.tol, std::min(problem_.settings.max_iter, steps), true,
                               planner_.ridge_cg_is_impatient(shape_)};
      attempt("ridge_cg", iterative_inverse(system_, goal), tasks);
    }
  }

  // Reports the fits that succeed, or all of them if this is the `last` method, and leaves the others.
  void attempt(Method method, const RidgeInverse& inverse, Tasks& tasks, bool last = false) {
    planner_.trace.note(method, design_.cols());
    if (!inverse.apply) return planner_.trace.abandon(method);
    const Index batch = blocks_of(count(tasks), blocks_of(count(tasks), planner_.ridge_batch(shape_)));
    Tasks left;
    std::optional<DegreesOfFreedom> df;  // the same for all targets
    for (Index first = 0; first < count(tasks); first += batch) {
      const auto some = std::span(tasks).subspan(first, std::min(batch, count(tasks) - first));
      if (count(left) >= batch && inverse.kind == RidgeInverse::Kind::kIterative) {
        left.insert(left.end(), some.begin(), some.end());
        continue;
      }
      RidgeRefinement refinement(problem_, some, inverse);
      for (Index k = 0; k < count(some); ++k) {
        if (last || refinement.succeeded(k)) {
          if (problem_.settings.df && inverse.df && !df)
            df = {inverse.df(), inverse.kind == RidgeInverse::Kind::kDouble};
          Fit fit = refinement.take(k);
          fit.df = df.value_or(DegreesOfFreedom());
          report_(some[k].place, std::move(fit));
        } else {
          left.push_back(some[k]);
        }
      }
      design_.threads().poll();
    }
    if (!left.empty()) planner_.trace.abandon(method);
    tasks = std::move(left);
  }

  const RidgeRefinement::Problem& problem_;
  RidgeSystem& system_;
  const Design& design_;
  RidgeChoice choice_;
  const Report& report_;
  const Planner& planner_;
  ProblemShape shape_;
};

}  // namespace

void fit_ridge(const Design& design, Matrix targets, const Vector& weights, bool fit_intercept,
               ElasticNet& penalty, const Vector& multiples, RidgeChoice choice, const Settings& settings,
               const Report& report) {
  const Index width = targets.cols();
  Vector levels = Vector::Zero(width);
  const IndexList typical = typical_rows(weights);
  for (Index t = 0; fit_intercept && t < width; ++t)
    levels[t] = remove_typical_value(targets.col(t), typical);
  Vector first_target = targets.col(0);
  if (fit_intercept) first_target.array() -= weights.dot(first_target) / weights.sum();

  // F leaves out the penalty's own weight, so that a weight of zero still gives the solution of least norm.
  const ColumnTerms& terms = penalty.terms();
  Vector diagonal =
      Vector::NullaryExpr(design.cols(), [&](Index j) { return terms.factor(j) * square(terms.scale(j)); });
  penalty.set_lam(1);
  const double unit = penalty.l2(0) / diagonal[0];
  RidgeSystem system({design, weights, fit_intercept, std::move(diagonal), *settings.planner},
                     std::move(first_target));

  RidgeSolver::Tasks tasks;
  for (Index t = 0; t < width; ++t) {
    for (Index s = 0; s < count(multiples); ++s)
      tasks.push_back({s * width + t, t, multiples[s], multiples[s] * unit});
  }
  const RidgeRefinement::Problem problem{system, targets, levels, penalty, settings};
  RidgeSolver(problem, count(multiples), choice, report).solve(std::move(tasks));
}

}  // namespace proxfit
