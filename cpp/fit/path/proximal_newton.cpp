// Proximal Newton steps with a line search (Lee, Sun & Saunders 2014). One Hessian serves many steps through
// BFGS updates, until a fresh one is cheaper than the steps that it would save.
#include <cmath>

#include "fit/path/recession.hpp"
#include "fit/path/subproblem.hpp"

namespace proxfit {
namespace {

class ProximalNewton final : public Subproblem {
 public:
  ProximalNewton(const PathProblem& problem, bool bounded) : Subproblem(problem), bounded_(bounded) {}

  const Vector& coef() const override { return beyond_.size() > 0 ? beyond_ : point_.coef; }

  void select(const IndexList& kept, const IndexList& added, bool inexact) override {
    if (added.empty() && count(kept) == coordinates_.size()) return;
    if (model_.progress.has_gram && refresh_due()) model_.drop();
    Subproblem::select(kept, added, inexact);
    predictor_.follow(kept, coordinates_.size());
  }

  void start_at(Point point) override {
    point_ = std::move(point);
    beyond_.resize(0);
    linear_ = coordinates_.multiply(point_.coef);
  }

 private:
  Outcome minimize(const Penalty& penalty, double tol, StepCounter& counter) override {
    forecast_ = problem_.planner.extrapolates() ? predictor_.forecast(penalty.lam()) : std::nullopt;
    const Outcome outcome = descend(penalty, tol, counter);
    if (!model_.progress.inexact)
      predictor_.add(penalty.lam(), coef(),
                     beyond_.size() > 0 ? model_.quadratic().correlations() : point_.correlation);
    return outcome;
  }

  Outcome descend(const Penalty& penalty, double tol, StepCounter& counter) {
    const bool inexact = model_.progress.inexact;
    beyond_.resize(0);
    const IndexList& columns = coordinates_.columns();
    const bool may_separate = std::ranges::any_of(columns, [&](Index j) {
      return penalty.free_on_a_side(j) && !(bounded_ && penalty.terms().factor(j) == 0);
    });
    Outcome outcome;
    double decrease = kInfinity, best_gap = kInfinity, first = 0, last = kInfinity;
    double gap_before = 0;  // zero after a step that tells nothing of the rate
    rate_ *= 1.3;           // the Hessian ages
    for (Index steps = 0, idle = 0;; ++steps) {
      const Certificate certificate =
          problem_.certifier.certify(penalty, columns, point_.coef, point_.correlation, point_.loss, tol);
      const double objective = certificate.objective,
                   residual_error = problem_.certifier.residual_error(columns, point_.coef);
      if (steps == 0) first = objective;
      // Only a true Newton step shows that nothing is left to gain, and backward error may rest on that.
      const bool trusted = true_step_ || certificate.plain_gap <= 1e-9 * objective;
      const bool small = decrease <= std::max(1e-3 * tol, kEpsilon) * objective + square(4 * residual_error);
      outcome.stationary = trusted && (small || decrease <= 1e-11 * objective);
      // The loss is uncertain by the share of itself that the linear predictor is.
      const double noise = 8 * kEpsilon + std::min(residual_error / problem_.loss.response_size(), 0.1);
      idle = certificate.gap < 0.9 * best_gap || objective < last * (1 - noise) ? 0 : idle + 1;
      const bool finished =
          certificate.holds && (certificate.proof == Proof::kDualityGap || (small && trusted));
      // Vanished curvature can also carry the coefficients so far that their rounding excuses any gradient.
      const bool lost = finished ? certificate.gap > std::max(tol, 1e-3) * objective : idle > 6;
      if (lost && saturated_ && may_separate) return {.separable = true};
      if (!counter.left() || (tol > 0 && (finished || idle > 6))) return outcome;
      if (inexact && decrease <= kInexactShare * (first - objective)) return outcome;
      if (gap_before > 0) rate_ = std::max(certificate.gap / gap_before, 0.005);
      if (steps > 0 && tol > 1e-9 && !inexact && model_.progress.has_gram &&
          rate_ * certificate.gap < 0.5 * tol * objective) {
        StepCounter inner = inner_counter();
        model_.minimize(point_, true, penalty, {tol, 0}, inner);
        counter.spend(beyond_ = model_.quadratic().coef());
        return {.stationary = false};
      }
      gap_before = steps > 0 ? certificate.gap : 0;
      best_gap = std::min(best_gap, certificate.gap);
      last = std::min(last, objective);

      if (steps == 30) model_.progress.needs_precision = true;
      if (idle > 2 || problem_.planner.newton_is_slow(model_.gram_cost(), steps))
        model_.progress.iteration_slow = true;
      if (idle > 1 || (small && certificate.holds)) ask_for_true_step();
      // The model is solved only as far as it can be trusted.
      const double share = std::clamp(std::sqrt(decrease / objective) / 10, 1e-5, 0.01);
      const Point before{point_.coef, point_.correlation, {{}, intercept(), {}, {}}};
      decrease =
          newton_step(penalty, {std::max(0.5 * tol, 1e-3 * certificate.gap / objective), share}, decrease);
      if (model_.progress.has_gram && !refresh_due()) model_.update_bfgs(before, point_);
      counter.spend(point_.coef);
      const bool flat = true_step_ && decrease <= std::clamp(noise, 1e-11, 1e-7) * objective;
      if (may_separate && has_no_minimum(problem_, coordinates_, penalty, before, point_, flat))
        return {.separable = true};
    }
  }

  void ask_for_true_step() {
    model_.progress.needs_precision = true;
    wasted_steps_ = kInfinity;
    damping_ = 0;
  }

  // Returns the fall that the model promised.
  double newton_step(const Penalty& penalty, Goal goal, double previous) {
    problem_.planner.trace.note("proximal_newton", coordinates_.size());
    const bool fresh = !model_.progress.has_gram || refresh_due();
    if (fresh) {
      model_.drop();
      model_.build(point_.loss, damping_, model_.wants_gram(shape_of(penalty)), true);
      wasted_steps_ = 0;
    }
    StepCounter inner = inner_counter();
    if (forecast_) goal.forecast = &*forecast_;
    const double decrease = model_.minimize(point_, true, penalty, goal, inner);
    true_step_ = fresh && damping_ == 0 && inner.left() && !forecast_;
    forecast_.reset();
    const double length = search_line(penalty, model_.quadratic().coef());
    if (length < 0.5) {
      if (model_.bfgs_updates() == 0) damping_ = std::clamp(4 * damping_, 0.1, 1.0);
      wasted_steps_ = kInfinity;
    } else if (length >= 1) {
      damping_ = damping_ > 0.01 ? damping_ / 3 : 0;
      if (length > 1) wasted_steps_ += 8 * length;
    }
    if (length < 1 || decrease > 1e-4 * previous)
      wasted_steps_ += length < 1 || decrease > 0.02 * previous ? 4 : 1;
    return decrease;
  }

  StepCounter inner_counter() const {
    return {.limit = 2000 + (model_.progress.has_gram ? 10 * coordinates_.size() : 0), .observe = {}};
  }

  bool refresh_due() const {
    return problem_.planner.renews_hessian(model_.gram_cost(), wasted_steps_, model_.bfgs_updates());
  }

  // Moves point_ towards `target` as far as the objective falls enough. Returns the share of the way that it
  // went.
  double search_line(const Penalty& penalty, const Vector& target) {
    const IndexList& columns = coordinates_.columns();
    const Vector direction = target - point_.coef;
    // Dependent columns and vanished curvature can lead so far that Z coef would be mostly rounding.
    if (!(problem_.certifier.residual_error(columns, direction) < 0.05 * problem_.loss.response_size())) {
      saturated_ = true;
      return 0;
    }
    const Matrix move = coordinates_.multiply(direction);
    const double penalty_before = penalty.total(columns, point_.coef),
                 before = point_.loss.value + penalty_before;
    const double slope =
        std::min(penalty.total(columns, target) - penalty_before - point_.correlation.dot(direction), 0.0);
    const Vector intercept_move = model_.hessian().intercept_response(move);
    const auto try_length = [&](double length, Point& trial) {
      trial.coef = length == 1 ? target : point_.coef + length * direction;
      trial.loss.intercept = point_.loss.intercept + length * intercept_move;
      problem_.loss.evaluate(linear_ + length * move, trial.loss);
      return trial.loss.value + penalty.total(columns, trial.coef);
    };

    // Where curvature has all but vanished, the model's step can be absurdly long.
    const double longest = move.lpNorm<Eigen::Infinity>(), safe = 30 * problem_.loss.traits().scale;
    double length = longest < safe ? 1 : std::min(1.0, (safe + linear_.lpNorm<Eigen::Infinity>()) / longest);
    Point best;
    double reached = try_length(length, best);
    const double noise =
        problem_.certifier.rounding_error(point_.loss, kEpsilon * problem_.loss.response_size());
    for (int round = 0;
         !(reached <= before + std::clamp(noise, 1e-13 * before, 1e-7 * before) + 1e-4 * length * slope);
         ++round) {
      if (round == 40) return 0;
      reached = try_length(length /= 2, best);
    }
    // Far from the minimum the curvature falls along the way, and Newton's steps are too short.
    const bool falls_on = length == 1 && slope < -1e-3 * before && reached - before < 0.55 * slope;
    Point further;
    for (int round = 0; falls_on && penalty.smooth() && round < 3; ++round) {
      const double lower = try_length(2 * length, further);
      if (!(lower < reached)) break;
      reached = lower;
      length *= 2;
      std::swap(best, further);
    }
    best.correlation = coordinates_.correlate(best.loss.residual);
    point_ = std::move(best);
    linear_ += length * move;
    return length;
  }

  bool bounded_;
  Predictor predictor_;
  std::optional<PathPoint> forecast_;  // for the first step at a lam
  Vector beyond_;            // a last Newton step from point_, which is left to the caller to evaluate
  double rate_ = 1;          // what a Newton step is expected to leave of the gap
  Matrix linear_;            // Z coef
  double wasted_steps_ = 0;  // Newton steps that a fresh Hessian would have saved
  bool true_step_ = false;   // whether the last step used the undamped Hessian at its own start
  bool saturated_ = false;   // some direction has moved only rows that have no curvature left
  double damping_ = 0;       // rises when Newton steps are too long
};

}  // namespace

std::unique_ptr<Subproblem> make_proximal_newton(const PathProblem& problem, bool bounded) {
  return std::make_unique<ProximalNewton>(problem, bounded);
}

}  // namespace proxfit
