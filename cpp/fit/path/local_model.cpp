#include "fit/path/local_model.hpp"

#include <cmath>

#include "plan/pace.hpp"
#include "solver/block_newton.hpp"
#include "solver/coordinate_descent.hpp"
#include "solver/dual_newton.hpp"

namespace proxfit {

LossValue value_after(const Point& from, const Vector& coef, const Vector& correlation) {
  const double fall = (from.correlation + correlation).dot(coef - from.coef) / 2;
  return {std::max(from.loss.value - fall, 0.0), std::max(from.loss.shrink_cost - fall, 0.0),
          from.loss.curvature};
}

SetShape LocalModel::set() const {
  const IndexList& columns = coordinates_.distinct_columns();
  return {coordinates_.size(), count(columns), entries_, swept_, problem_.design.contiguous(columns)};
}

std::optional<double> LocalModel::df(const Penalty& penalty) {
  if (!active_set_ || progress.low_precision || penalty.shape() != Shape::kPiecewiseQuadratic) return {};
  return active_set_->df(static_cast<const SeparablePenalty&>(penalty));
}

void LocalModel::drop() {
  secants_.clear();
  active_set_.reset();
  gram_.reset();
  residual_.reset();
  progress.has_gram = progress.low_precision = false;
}

void LocalModel::build(const LossPoint& at, double damping, bool gram, bool may_round) {
  drop();
  if (!hessian_ || !problem_.shape.quadratic)
    hessian_.emplace(problem_.loss, at, problem_.design.threads(), damping);
  if (gram) return build_gram(may_round);
  note("residual");
  residual_.emplace(coordinates_, *hessian_);
}

void LocalModel::build_gram(bool may_round) {
  progress.has_gram = true;
  progress.low_precision = may_round && planner_.uses_low_precision(problem_.shape, set(), progress);
  note(progress.low_precision ? Method("low_precision_gram") : Method("gram"));
  active_set_.emplace(gram_.emplace(coordinates_, *hessian_, progress.low_precision));
}

void LocalModel::follow(const IndexList& kept) {
  entries_ = problem_.design.entries(coordinates_.distinct_columns());
  swept_ = coordinates_.outputs() == 1 ? entries_ : problem_.design.entries(coordinates_.columns());
  progress.beyond_single = std::ranges::any_of(coordinates_.distinct_columns(), [&](Index j) {
    const double norm = problem_.certifier.norms()[j];
    return !(norm < 1e12 && (norm > 1e-8 || norm == 0));
  });
  const Index added = coordinates_.size() - count(kept);
  if (!gram_ || !planner_.extends_gram(problem_.shape, set(), progress, count(kept), added)) return drop();
  // New columns would not agree with an updated Gram matrix.
  if (!secants_.empty()) active_set_.emplace(*gram_);
  for (const auto& [up, down] : std::exchange(secants_, {})) gram_->update(down, up);
  gram_->follow(kept);
  active_set_->follow(kept);
}

double LocalModel::minimize(const Point& from, bool evaluated, const Penalty& penalty, Goal goal,
                            StepCounter& counter) {
  if (penalty.shape() == Shape::kCurved) {
    if (gram_ || evaluated) quadratic().anchor(from.coef, from.correlation, from.loss.residual);
    return solve_dual(from, static_cast<const SeparablePenalty&>(penalty), goal.tol, counter);
  }
  double decrease = 0;
  if (gram_ && penalty.smooth() && gram_->pin_output_sums()) active_set_.emplace(*gram_);
  if (residual_) {
    if (evaluated) residual_->anchor(from.coef, from.correlation, from.loss.residual);
    const Iteration plan = planner_.iteration(problem_.shape, set(), shape_of(penalty), progress);
    decrease = iterate(from, penalty, plan, goal, counter);
    if (!progress.inexact && needs_finish(from, penalty, plan.method == "dual_newton", decrease, goal.tol))
      progress.iteration_slow = true;
    if (!progress.iteration_slow || work(coordinates_.size()) > planner_.tuning.largest_gram) return decrease;
    planner_.trace.abandon("residual");
    const Vector reached = residual_->coef(), correlation = residual_->correlations();
    residual_.reset();
    build_gram(!problem_.shape.quadratic);
    if (penalty.smooth()) gram_->pin_output_sums();
    gram_->anchor(reached, correlation, {});
  } else if (goal.forecast != nullptr) {
    // The model is made to agree with the loss near the minimum, and not where it starts.
    note("extrapolation");
    const Vector seen = goal.forecast->correlation + gram_->times(goal.forecast->coef - from.coef);
    gram_->anchor(from.coef, seen.array().isFinite().select(seen, from.correlation), {});
  } else {
    gram_->anchor(from.coef, from.correlation, {});
  }
  if (problem_.shape.blocks) {
    Point anchor = from;
    anchor.correlation = gram_->correlations() + gram_->times(gram_->coef() - from.coef);
    const Iteration plan = planner_.iteration(problem_.shape, set(), shape_of(penalty), progress);
    return decrease + iterate(anchor, penalty, plan, goal, counter);
  }
  return decrease + solve_on_gram(from, static_cast<const SeparablePenalty&>(penalty), goal, counter);
}

double LocalModel::solve_on_gram(const Point& from, const SeparablePenalty& penalty, Goal goal,
                                 StepCounter& counter) {
  if (planner_.finishes_exactly(coordinates_.size(), progress)) {
    note("active_set");
    const double residual_error = problem_.certifier.residual_error(coordinates_.columns(), from.coef);
    return active_set_->minimize(penalty, 4 * kEpsilon * (std::sqrt(2 * from.loss.value) + residual_error),
                                 counter);
  }
  note("gram_sweeps");
  const IndexList all = first_indices(coordinates_.size());
  double total = 0;
  for (int round = 0; round < 30 && counter.left(); ++round) {
    const double gain = sweep(*gram_, penalty, all).decrease;
    counter.spend(gram_->coef());
    total += gain;
    if (gain <= goal.share / 12 * total) break;
  }
  return total;
}

double LocalModel::solve_dual(const Point& from, const SeparablePenalty& penalty, double tol,
                              StepCounter& counter) {
  note("dual_newton");
  return minimize_by_dual(quadratic(), penalty, planner_.row_factoring(problem_.shape, set()), counter,
                          [&](const Vector& coef, const Vector& correlation) {
                            return certify(from, penalty, coef, correlation, tol).holds;
                          });
}

// Near an exact fit, backward error hides more than the exact finish would leave.
bool LocalModel::needs_finish(const Point& from, const Penalty& penalty, bool in_rows, double fall,
                              double tol) {
  const double largest = in_rows ? planner_.tuning.largest_gram : planner_.tuning.huge_set;
  if (!problem_.shape.quadratic || work(coordinates_.size()) > largest) return false;
  const double objective = from.loss.value + penalty.total(coordinates_.columns(), from.coef) - fall;
  return problem_.certifier.near_interpolation(in_rows ? 1e-4 * objective : objective) &&
         certify(from, penalty, residual_->coef(), residual_->correlations(), tol).proof !=
             Proof::kDualityGap;
}

Certificate LocalModel::certify(const Point& from, const Penalty& penalty, const Vector& coef,
                                const Vector& correlation, double tol) const {
  return problem_.certifier.certify(penalty, coordinates_.columns(), coef, correlation,
                                    value_after(from, coef, correlation), tol);
}

// Runs an iterative solver, and tells it when to stop.
double LocalModel::iterate(const Point& from, const Penalty& penalty, const Iteration& plan, Goal goal,
                           StepCounter& counter) {
  const bool by_sweeps = plan.method == "coordinate_descent", trial = plan.trial_steps < kInfinity;
  // A cycle of sweeps leaves only a few thousandths of its gain, which a Newton step can do without.
  if (by_sweeps && !problem_.shape.quadratic) goal.share *= 300;
  const Index first = counter.used;
  double total = 0, check_below = kInfinity;
  // Without a ridge term, the gap is only the root of the gain.
  Pace pace{(penalty.has_ridge() ? 1e-9 : 1e-13) * from.loss.value, first};
  const auto done = [&](double gain, const LazyVector& coef, const LazyVector& correlation) {
    total += gain;
    if (residual_) progress.iteration_slow = work(counter.used - first) > plan.patience;
    progress.sweeps_failed |= trial && pace.steps_left(gain, counter.used) > plan.trial_steps;
    if ((trial && progress.sweeps_failed) || (residual_ && progress.iteration_slow) ||
        gain <= goal.share * total)
      return true;
    // The gap falls no faster than the gains do, and those are far cheaper to watch.
    if (gain > check_below) return false;
    const Certificate certificate = certify(from, penalty, coef(), correlation(), goal.tol);
    check_below = gain / std::clamp(0.1 * certificate.gap / (goal.tol * certificate.objective), 0.1, 100.0);
    return certificate.holds;
  };
  const auto cycle_done = [&](double gain) {
    return done(gain, [&] { return quadratic().coef(); }, [&] { return quadratic().correlations(); });
  };
  if (plan.method == "block_newton") {
    note(plan.method);
    descend_by_blocks(quadratic(), static_cast<const BlockPenalty&>(penalty), counter, cycle_done);
    return total;
  }
  const auto& separable = static_cast<const SeparablePenalty&>(penalty);
  if (plan.method == "dual_newton") {
    const Certificate start = certify(from, penalty, from.coef, from.correlation, goal.tol);
    if (!start.holds || start.proof != Proof::kDualityGap)
      return solve_dual(from, separable, goal.tol, counter);
    counter.spend(from.coef);
    return 0;
  }
  if (by_sweeps && plan.sweeps_first) {
    note("plain_sweeps");
    const bool finished = sweep_while_fast(*residual_, separable, counter, cycle_done);
    if (!finished || (trial && progress.sweeps_failed)) planner_.trace.abandon("plain_sweeps");
    if (finished || (trial && progress.sweeps_failed)) return total;
  }
  note(plan.method);
  if (by_sweeps) {
    if (plan.descent.focus) note("focused_sweeps");
    descend(*residual_, separable, plan.descent, counter, cycle_done);
  } else if (plan.method == "gradient_steps") {
    descend_together(*residual_, separable, plan.descent, counter, cycle_done);
  } else {
    if (plan.descent.kronecker) note("kronecker");
    descend_smoothly(*residual_, separable, plan.descent, counter, 1e-6 * from.loss.value, done);
  }
  return total;
}

void LocalModel::update_bfgs(const Point& before, const Point& after) {
  const Vector step = after.coef - before.coef, seen = before.correlation - after.correlation;
  const Vector expected = gram_->times(step);
  const double seen_energy = seen.dot(step), expected_energy = expected.dot(step);
  if (!(seen_energy > 0.1 * expected_energy && expected_energy > 1e-20 * after.loss.value)) return;
  const auto& [up, down] =
      secants_.emplace_back(seen / std::sqrt(seen_energy), expected / std::sqrt(expected_energy));
  note("bfgs");
  gram_->update(up, down);
  active_set_->update(up, down);
}

}  // namespace proxfit
