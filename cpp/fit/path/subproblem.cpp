#include "fit/path/subproblem.hpp"

#include <cmath>

namespace proxfit {

Subproblem::Subproblem(const PathProblem& problem)
    : problem_(problem),
      coordinates_(problem.design, problem.loss.outputs(), {}),
      model_(problem, coordinates_) {}

void Subproblem::select(const IndexList& kept, const IndexList& added, bool inexact) {
  if (added.empty() && count(kept) == coordinates_.size()) return;
  IndexList ids;
  for (const Index place : kept) ids.push_back(coordinates_.ids()[place]);
  ids.insert(ids.end(), added.begin(), added.end());
  coordinates_ = Coordinates(problem_.design, problem_.loss.outputs(), std::move(ids));
  problem_.design.keep_close(coordinates_.distinct_columns());
  model_.progress.inexact = inexact;
  model_.follow(kept);
}

Subproblem::Outcome Subproblem::solve(const Penalty& penalty, double tol, bool inexact,
                                      StepCounter& counter) {
  if (coordinates_.size() == 0) return {.exact = true};
  if (inexact) problem_.planner.trace.note("inexact_solve", coordinates_.size());
  model_.progress.inexact = inexact;
  return minimize(penalty, tol, counter);
}

namespace {

class LeastSquares final : public Subproblem {
 public:
  explicit LeastSquares(const PathProblem& problem) : Subproblem(problem) {}

  void start_at(Point point) override {
    point_ = std::move(point);
    evaluated_ = true;
  }

 private:
  Outcome minimize(const Penalty& penalty, double tol, StepCounter& counter) override {
    Progress& progress = model_.progress;
    const bool piecewise = penalty.shape() == Shape::kPiecewiseQuadratic;
    // Too many solves in low precision show that conditioning is too bad for it.
    if (progress.low_precision && !progress.inexact &&
        work(++low_precision_solves_) > problem_.planner.tuning.most_low_precision_solves) {
      problem_.planner.trace.abandon("low_precision_gram");
      progress.needs_precision = true;
      model_.drop();
    }
    if (!progress.has_gram && evaluated_) {
      const bool gram = model_.wants_gram(shape_of(penalty));
      if (gram || !model_.built()) model_.build(point_.loss, 0, gram, tol > 1e-9 && piecewise);
    }
    const Goal goal{tol, progress.inexact ? kInexactShare : 0};
    const double decrease = model_.minimize(point_, evaluated_, penalty, goal, counter);
    const Vector& correlation = model_.quadratic().correlations();
    static_cast<LossValue&>(point_.loss) = value_after(point_, model_.quadratic().coef(), correlation);
    point_.coef = model_.quadratic().coef();
    point_.correlation = correlation;
    const bool from_data = std::exchange(evaluated_, false);
    fallen_ = (from_data ? 0 : fallen_) + decrease;
    if (!progress.has_gram) return {.stationary = counter.left()};
    if (!problem_.planner.finishes_exactly(coordinates_.size(), progress)) return {.stationary = false};
    const double objective = point_.loss.value + penalty.total(coordinates_.columns(), point_.coef);
    const double noise = square(4 * problem_.certifier.residual_error(coordinates_.columns(), point_.coef));
    const bool idle = from_data && decrease <= std::max(1e-3 * tol, 1e-12) * objective + noise;
    if (progress.low_precision) return {.stationary = idle && model_.well_conditioned()};
    if (!piecewise) return {.stationary = idle};
    // The solves are accurate if conditioning is good, unless what is left is dwarfed by what they removed.
    const bool accurate = model_.well_conditioned() && objective > 1e-10 * fallen_;
    return {.exact = true,
            .stationary = counter.left() && (idle || accurate),
            .gain = from_data ? decrease : kInfinity};
  }

  int low_precision_solves_ = 0;
  bool evaluated_ = true;  // whether point_.loss.residual is current
  double fallen_ = 0;      // the fall in the objective since it last was
};

}  // namespace

std::unique_ptr<Subproblem> make_least_squares(const PathProblem& problem) {
  return std::make_unique<LeastSquares>(problem);
}

}  // namespace proxfit
