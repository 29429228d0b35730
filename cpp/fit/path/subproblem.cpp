#include "fit/path/subproblem.hpp"

#include <cmath>

namespace proxfit {
namespace {

constexpr double kRoughShare = 0.06;  // a rough solve ends once a step adds so little to its gains

}  // namespace

Subproblem::Subproblem(const Design& design, const Loss& loss, const Certifier& certifier, bool single)
    : loss_(&loss),
      certifier_(&certifier),
      coordinates_(design, loss.outputs(), {}),
      model_(coordinates_, loss, certifier, single),
      trail_(loss.quadratic() ? 2 : 4) {}

void Subproblem::select(const IndexList& kept, const IndexList& added, bool rough) {
  if (added.empty() && count(kept) == coordinates_.size()) return;
  IndexList ids;
  for (const Index place : kept) ids.push_back(coordinates_.ids()[place]);
  ids.insert(ids.end(), added.begin(), added.end());
  coordinates_ = Coordinates(coordinates_.design(), loss_->outputs(), std::move(ids));
  coordinates_.design().keep_close(coordinates_.distinct_columns());
  trail_.follow(kept, coordinates_.size());
  const bool stale =
      !loss_->quadratic() && (loss_->outputs() > 1 || count(added) * 2 > count(kept) || refresh_due());
  // A coarse matrix goes if it no longer suits the columns. An exact one goes if rounding them all costs less
  // than adding the new, or if a rough set leaps to a size that sweeps may serve.
  const bool leaps = rough && !model_.needs_gram() && count(added) > 2 * count(kept);
  const bool outgrown = model_.coarse() ? !model_.prefers_coarse()
                                        : loss_->quadratic() && count(added) * 2 > count(kept) &&
                                              (model_.prefers_coarse() || leaps);
  if (!model_.has_gram() || stale || outgrown || !model_.prefers_gram(false, rough)) return model_.drop();
  model_.follow(kept);
}

void Subproblem::start_at(Point point) {
  point_ = std::move(point);
  beyond_.resize(0);
  evaluated_ = true;
  if (!loss_->quadratic()) linear_ = coordinates_.multiply(point_.coef);
}

Subproblem::Outcome Subproblem::solve(const Penalty& penalty, double tol, bool rough, Budget& budget) {
  if (coordinates_.size() == 0) return {.exact = true};
  forecast_ = trail_.forecast(penalty.strength());
  beyond_.resize(0);
  const Outcome outcome =
      loss_->quadratic() ? solve_quadratic(penalty, tol, rough, budget) : newton(penalty, tol, rough, budget);
  if (!rough)
    trail_.add(penalty.strength(), coef(),
               beyond_.size() > 0 ? model_.quadratic().correlations() : point_.correlation);
  return outcome;
}

Subproblem::Outcome Subproblem::solve_quadratic(const Penalty& penalty, double tol, bool rough,
                                                Budget& budget) {
  // Too many solves on a coarse matrix show that conditioning is too bad for it.
  if (model_.coarse() && !rough && ++coarse_solves_ > 7) {
    model_.require_precision();
    model_.drop();
  }
  if (!model_.has_gram() && evaluated_) {
    const bool gram = model_.prefers_gram(penalty, rough);
    if (gram || !model_.built())
      model_.build(point_.loss, 0, gram,
                   tol > 1e-9 && penalty.shape() == Shape::kPiecewiseQuadratic && model_.prefers_coarse());
  }
  const double decrease =
      model_.minimize(point_, evaluated_, penalty,
                      {tol, rough ? kRoughShare : 0, rough, forecast_ ? &*forecast_ : nullptr}, budget);
  const Vector& correlation = model_.quadratic().correlations();
  static_cast<LossValue&>(point_.loss) = value_after(point_, model_.quadratic().coef(), correlation);
  point_.coef = model_.quadratic().coef();
  point_.correlation = correlation;
  const bool from_data = std::exchange(evaluated_, false);
  fallen_ = (from_data ? 0 : fallen_) + decrease;
  if (!model_.has_gram()) return {.settled = budget.left()};
  if (!model_.finishes(rough)) return {.settled = false};
  const double objective = point_.loss.value + penalty.total(coordinates_.columns(), point_.coef);
  const double noise = square(4 * certifier_->blur(coordinates_.columns(), point_.coef));
  const bool idle = from_data && decrease <= std::max(1e-3 * tol, 1e-12) * objective + noise;
  if (model_.coarse()) return {.settled = idle && model_.well_conditioned()};
  if (penalty.shape() == Shape::kCurved) return {.settled = idle};
  // The solves are accurate if conditioning is good, unless what is left is dwarfed by what they removed.
  const bool accurate = model_.well_conditioned() && objective > 1e-10 * fallen_;
  return {.exact = true,
          .settled = budget.left() && (idle || accurate),
          .gain = from_data ? decrease : kInfinity};
}

Subproblem::Outcome Subproblem::newton(const Penalty& penalty, double tol, bool rough, Budget& budget) {
  const IndexList& columns = coordinates_.columns();
  const bool may_separate = std::ranges::any_of(columns, [&](Index j) {
    return penalty.free_on_a_side(j) && !(inseparable_ && penalty.terms().factor(j) == 0);
  });
  Outcome outcome;
  double decrease = kInfinity, best_gap = kInfinity, first = 0, last = kInfinity;
  double gap_before = 0;  // zero after a step that tells nothing of the rate
  rate_ *= 1.3;           // the Hessian ages
  for (Index steps = 0, idle = 0;; ++steps) {
    const Certificate certificate =
        certifier_->certify(penalty, columns, point_.coef, point_.correlation, point_.loss, tol);
    const double objective = certificate.objective, blur = certifier_->blur(columns, point_.coef);
    if (steps == 0) first = objective;
    // Only a true Newton step shows that nothing is left to gain, and backward error may rest on that.
    const bool trusted = true_step_ || certificate.plain_gap <= 1e-9 * objective;
    const bool small = decrease <= std::max(1e-3 * tol, kEpsilon) * objective + square(4 * blur);
    outcome.settled = trusted && (small || decrease <= 1e-11 * objective);
    // The loss is uncertain by the share of itself that the linear predictor is.
    const double noise = 8 * kEpsilon + std::min(blur / loss_->response_size(), 0.1);
    idle = certificate.gap < 0.9 * best_gap || objective < last * (1 - noise) ? 0 : idle + 1;
    const bool finished =
        certificate.holds && (certificate.proof == Proof::kDualityGap || (small && trusted));
    // Vanished curvature can also carry the coefficients so far that their rounding excuses any gradient.
    const bool lost = finished ? certificate.gap > std::max(tol, 1e-3) * objective : idle > 6;
    if (lost && saturated_ && may_separate) return {.separable = true};
    if (!budget.left() || (tol > 0 && (finished || idle > 6))) return outcome;
    if (rough && decrease <= kRoughShare * (first - objective)) return outcome;
    if (gap_before > 0) rate_ = std::max(certificate.gap / gap_before, 0.005);
    if (steps > 0 && tol > 1e-9 && !rough && model_.has_gram() &&
        rate_ * certificate.gap < 0.5 * tol * objective) {
      Budget inner = inner_budget();
      model_.minimize(point_, true, penalty, {tol, 0}, inner);
      budget.spend(beyond_ = model_.quadratic().coef());
      return {.settled = false};
    }
    gap_before = steps > 0 ? certificate.gap : 0;
    best_gap = std::min(best_gap, certificate.gap);
    last = std::min(last, objective);

    if (steps == 30) model_.require_precision();
    if (idle > 2) model_.give_up_iterating();
    if (idle > 1 || (small && certificate.holds)) ask_for_true_step();
    // The model is solved only as far as it can be trusted.
    const double share = std::clamp(std::sqrt(decrease / objective) / 10, 1e-5, 0.01);
    const Point before{point_.coef, point_.correlation, {{}, intercept(), {}, {}}};
    decrease = newton_step(penalty, {std::max(0.5 * tol, 1e-3 * certificate.gap / objective), share, rough},
                           decrease);
    if (model_.has_gram() && !refresh_due()) model_.learn(before, point_);
    budget.spend(point_.coef);
    if (may_separate &&
        separates(penalty, before, true_step_ && decrease <= std::clamp(noise, 1e-11, 1e-7) * objective))
      return {.separable = true};
  }
}

void Subproblem::ask_for_true_step() {
  model_.require_precision();
  wasted_steps_ = kInfinity;
  damping_ = 0;
}

// Returns the fall that the model promised.
double Subproblem::newton_step(const Penalty& penalty, Goal goal, double previous) {
  const bool fresh = !model_.has_gram() || refresh_due();
  if (fresh) {
    model_.drop();
    const bool gram = model_.prefers_gram(penalty, goal.rough);
    model_.build(point_.loss, damping_, gram, gram && model_.prefers_coarse());
    wasted_steps_ = 0;
  }
  Budget inner = inner_budget();
  if (forecast_) goal.forecast = &*forecast_;
  const double decrease = model_.minimize(point_, true, penalty, goal, inner);
  true_step_ = fresh && damping_ == 0 && inner.left() && !forecast_;
  forecast_.reset();
  const double length = search_line(penalty, model_.quadratic().coef());
  if (length < 0.5) {
    if (model_.lessons() == 0) damping_ = std::clamp(4 * damping_, 0.1, 1.0);
    wasted_steps_ = kInfinity;
  } else if (length >= 1) {
    damping_ = damping_ > 0.01 ? damping_ / 3 : 0;
    if (length > 1) wasted_steps_ += 8 * length;
  }
  if (length < 1 || decrease > 1e-4 * previous)
    wasted_steps_ += length < 1 || decrease > 0.02 * previous ? 4 : 1;
  return decrease;
}

Budget Subproblem::inner_budget() const {
  return {.limit = 2000 + (model_.has_gram() ? 10 * coordinates_.size() : 0), .observe = {}};
}

bool Subproblem::refresh_due() const {
  return 0.7 * wasted_steps_ + 1 >= model_.gram_cost() || model_.lessons() > 100;
}

// Moves point_ towards `target` as far as the objective falls enough. Returns the share of the way that it
// went.
double Subproblem::search_line(const Penalty& penalty, const Vector& target) {
  const IndexList& columns = coordinates_.columns();
  const Vector direction = target - point_.coef;
  // Dependent columns and vanished curvature can lead so far that Z coef would be mostly rounding.
  if (!(certifier_->blur(columns, direction) < 0.05 * loss_->response_size())) {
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
    loss_->evaluate(linear_ + length * move, trial.loss);
    return trial.loss.value + penalty.total(columns, trial.coef);
  };

  // Where curvature has all but vanished, the model's step can be absurdly long.
  const double longest = move.lpNorm<Eigen::Infinity>();
  double length = longest < 30 ? 1 : std::min(1.0, (30 + linear_.lpNorm<Eigen::Infinity>()) / longest);
  Point best;
  double reached = try_length(length, best);
  for (int round = 0; !(reached <= before * (1 + 1e-13) + 1e-4 * length * slope); ++round) {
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

// About how many times the median each row is, or 1 if less. Without it, the gain of one huge row would make
// the harm to all others pass for rounding.
Vector Subproblem::row_sizes() const {
  const IndexList& columns = coordinates_.distinct_columns();
  const Matrix mixes = Matrix::NullaryExpr(count(columns), 3, [&](Index k, Index mix) {
    const double norm = certifier_->norms()[columns[k]];
    return norm > 0 ? std::sin(work(k + 1, k + 2 + mix)) / norm : 0;
  });
  Matrix mixed(coordinates_.design().rows(), mixes.cols());
  coordinates_.design().multiply(columns, mixes, mixed);
  const Vector sizes = mixed.cwiseAbs().rowwise().sum();
  Vector sorted = sizes;
  std::nth_element(sorted.begin(), sorted.begin() + count(sorted) / 2, sorted.end());
  const double median = sorted[count(sorted) / 2];
  return (sizes / (median > 0 ? median : sizes.maxCoeff())).cwiseMax(1);
}

// Whether the unpenalized part of the coefficients, or of their last step, can grow for ever to the loss's
// gain. A step that is `flat`, and yet long, shows the same: only rows with probabilities of 0 or 1 can have
// moved.
bool Subproblem::separates(const Penalty& penalty, const Point& before, bool flat) const {
  const auto recedes = [&](Vector direction, const Vector& intercept, bool if_long) {
    for (Index i = 0; i < count(direction); ++i) {
      if (penalty.free_towards(coordinates_.columns()[i], direction[i])) continue;
      // Otherwise the penalized part might be what makes up for a long move.
      if_long &= std::abs(direction[i]) * certifier_->norms()[coordinates_.columns()[i]] < 1e-3;
      direction[i] = 0;
    }
    if (direction.isZero(0)) return false;
    Matrix move = coordinates_.multiply(direction).rowwise() + intercept.transpose();
    if (move.cols() > 1) move.colwise() -= Vector(move.col(0));
    if (!if_long && !loss_->recedes(move)) return false;
    move = (loss_->weights().array() > 0).select(row_sizes().cwiseInverse(), 0).matrix().asDiagonal() * move;
    return loss_->recedes(move) || (if_long && move.lpNorm<Eigen::Infinity>() > 0.1);
  };
  return recedes(point_.coef, intercept(), false) ||
         recedes(point_.coef - before.coef, intercept() - before.loss.intercept, flat);
}

}  // namespace proxfit
