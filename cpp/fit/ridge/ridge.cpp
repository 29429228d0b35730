// Tries methods from the cheapest to the most accurate. Each passes on the fits that it could not finish.
#include "fit/ridge/ridge.hpp"

#include <cmath>
#include <map>

#include "fit/ridge/iterative.hpp"
#include "fit/ridge/refinement.hpp"
#include "fit/ridge/sketched.hpp"
#include "linalg/integers.hpp"

namespace proxfit {
namespace {

constexpr Index kLargestSparseGram = 12000;  // 1.2 GB
constexpr double kLargestDenseCopy = 5e7;    // values; 400 MB
constexpr double kAmpleSteps = 60;           // for conjugate gradients on most sparse data
constexpr Index kShortestSpectralPath = 8;   // a spectrum costs about as much as this many Cholesky factors

class RidgeSolver {
 public:
  using Tasks = std::vector<RidgeTask>;  // in order of their targets

  RidgeSolver(const RidgeRefinement::Problem& problem, RidgeChoice choice, const Report& report)
      : problem_(problem),
        system_(problem.system),
        design_(system_.data().design),
        choice_(choice),
        report_(report),
        entries_(design_.entries(design_.all())),
        shorter_(work(std::min(design_.rows(), design_.cols()))),
        longer_(work(std::max(design_.rows(), design_.cols()))) {}

  void solve(Tasks tasks, Index lams) {
    const bool fits = !design_.sparse() || shorter_ <= kLargestSparseGram;
    if (choice_ == RidgeChoice::kIterative || (choice_ == RidgeChoice::kAuto && !fits))
      return iterate_to_the_end(tasks);
    if (!fits) {
      throw std::invalid_argument("solver='cholesky' would need a dense matrix of " +
                                  std::to_string(std::lround(square(shorter_) * 8e-6)) +
                                  " MB for this sparse X; use solver='auto'");
    }
    if (choice_ == RidgeChoice::kAuto && problem_.settings.start.size() > 0 && lams == 1)
      attempt({[](RidgeSteps& /*steps*/) {}, "start", false, RidgeInverse::Kind::kNone}, tasks, false);
    if (choice_ == RidgeChoice::kAuto && !tasks.empty() &&
        std::ranges::min(tasks, {}, &RidgeTask::lam).lam > 0) {
      if (design_.sparse()) {
        try_sparse_iteration(tasks, lams);
      } else {
        try_dense_iteration(tasks, lams);
      }
    }
    if (choice_ == RidgeChoice::kAuto && count(tasks) >= kShortestSpectralPath * problem_.targets.cols()) {
      const auto [weakest, strongest] = std::ranges::minmax(tasks, {}, &RidgeTask::lam);
      attempt(system_.spectral(weakest.lam, strongest.lam), tasks, false);
    }
    std::map<double, Tasks> by_lam;
    for (const RidgeTask& task : tasks) by_lam[task.lam].push_back(task);
    for (auto& [lam, same] : by_lam) factor(lam, same, lams == 1);
  }

 private:
  void factor(double lam, Tasks& tasks, bool only_lam) {
    if (only_lam && !design_.sparse() && shorter_ > work(96 + 12 * count(tasks)) && entries_ > 1e5)
      attempt(system_.cholesky<float>(lam), tasks, false);
    if (!tasks.empty()) attempt(system_.cholesky<double>(lam), tasks, false);
    if (!tasks.empty() && shorter_ * shorter_ * longer_ > 3e6)
      attempt(system_.spectral(lam, lam), tasks, false);
    if (tasks.empty()) return;
    if (design_.sparse() && system_.wide() && shorter_ * longer_ > kLargestDenseCopy)
      return iterate_to_the_end(tasks);
    attempt(system_.orthogonal(lam), tasks, true);
  }

  void iterate_to_the_end(Tasks& tasks) {
    attempt(iterative_inverse(system_, {problem_.settings.tol, problem_.settings.max_iter, false}), tasks,
            true);
  }

  // Conjugate gradients get as many steps as would pay for the factors. Costs are in entries read.
  double affordable_steps(double gram, double step, Index lams) const {
    const double factors =
        work(std::min<Index>(lams, 3 * kShortestSpectralPath)) * (shorter_ / 200 + 2) * square(shorter_);
    return (gram + factors) / (step * work(problem_.targets.cols()));
  }

  void try_iterating(Tasks& tasks, double steps, bool impatient) {
    const Index limit = std::min(problem_.settings.max_iter, static_cast<Index>(steps));
    attempt(iterative_inverse(system_, {problem_.settings.tol, limit, true, impatient}), tasks, false);
  }

  void try_sparse_iteration(Tasks& tasks, Index lams) {
    const double affordable = affordable_steps(square(entries_) / longer_ + 8 * entries_,
                                               3 * entries_ + (12 + work(lams)) * shorter_, lams);
    if (affordable >= (shorter_ > 2000 ? 15 : kAmpleSteps))
      try_iterating(tasks, affordable, affordable < kAmpleSteps);
  }

  void try_dense_iteration(Tasks& tasks, Index lams) {
    const double gram = entries_ * (shorter_ / work(simd::kFastShorts ? 12 : 8, simd::kLanes<float>) + 1);
    const double affordable = affordable_steps(gram, entries_, lams);
    if (entries_ < 4e6 || (lams == 1 && system_.wide() && try_sketch(tasks, affordable))) return;
    // Otherwise a factor gives more digits.
    if (affordable >= 2 * fewest_steps(1e-14)) try_iterating(tasks, affordable, true);
  }

  // The sketch and its passes over X cost a few steps more than a factor's. About six solves follow, of cheap
  // steps.
  bool try_sketch(Tasks& tasks, double affordable) {
    const double limit = (affordable - 2.6) / std::max(5 / work(simd::kLanes<float>), 0.45);
    if (limit < fewest_steps(4e-5) + 1) return false;
    const RidgeInverse inverse = sketched_inverse(system_, tasks[0].lam, static_cast<Index>(limit));
    attempt(inverse, tasks, false);
    return static_cast<bool>(inverse.apply);
  }

  // For dense data of independent entries, each step cuts the squared error by the ratio of the sides.
  double fewest_steps(double squared_error) const {
    return std::log(squared_error) / std::log(std::min(shorter_ / longer_, 0.6)) + 1;
  }

  // Reports the fits that succeed, or all of them if this is the `last` method, and leaves the others.
  void attempt(const RidgeInverse& inverse, Tasks& tasks, bool last) {
    if (!inverse.apply) return;
    // The tables of a batch stay well below the size of a large X.
    const auto room = static_cast<Index>(std::max(entries_ / 24, 2e6) / (shorter_ + longer_));
    const Index batch = blocks_of(count(tasks), blocks_of(count(tasks), std::clamp<Index>(room, 16, 256)));
    Tasks left;
    std::optional<Freedom> freedom;  // the same for all targets
    for (Index first = 0; first < count(tasks); first += batch) {
      const auto some = std::span(tasks).subspan(first, std::min(batch, count(tasks) - first));
      if (count(left) >= batch && inverse.kind == RidgeInverse::Kind::kIterative) {
        left.insert(left.end(), some.begin(), some.end());
        continue;
      }
      RidgeRefinement refinement(problem_, some, inverse);
      for (Index k = 0; k < count(some); ++k) {
        if (last || refinement.succeeded(k)) {
          if (problem_.settings.freedom && inverse.freedom && !freedom)
            freedom = {inverse.freedom(), inverse.kind == RidgeInverse::Kind::kFine};
          Fit fit = refinement.take(k);
          fit.freedom = freedom.value_or(Freedom());
          report_(some[k].place, std::move(fit));
        } else {
          left.push_back(some[k]);
        }
      }
      design_.team().poll();
    }
    tasks = std::move(left);
  }

  const RidgeRefinement::Problem& problem_;
  RidgeSystem& system_;
  const Design& design_;
  RidgeChoice choice_;
  const Report& report_;
  double entries_, shorter_, longer_;
};

}  // namespace

void fit_ridge(const Design& design, Matrix targets, const Vector& weights, bool fit_intercept,
               ElasticNet& penalty, const Vector& strengths, RidgeChoice choice, const Settings& settings,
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
  penalty.set_strength(1);
  const double unit = penalty.l2(0) / diagonal[0];
  RidgeSystem system({design, weights, fit_intercept, std::move(diagonal)}, std::move(first_target));

  RidgeSolver::Tasks tasks;
  for (Index t = 0; t < width; ++t) {
    for (Index s = 0; s < count(strengths); ++s)
      tasks.push_back({s * width + t, t, strengths[s], strengths[s] * unit});
  }
  const RidgeRefinement::Problem problem{system, targets, levels, penalty, settings};
  RidgeSolver(problem, choice, report).solve(std::move(tasks), count(strengths));
}

}  // namespace proxfit
