#include "fit/subproblem.hpp"

#include <cmath>

#include "solver/conjugate_gradient.hpp"
#include "solver/coordinate_descent.hpp"

namespace proxfit {
namespace {

constexpr Index kLargestGram = 8192;  // 512 MB

}  // namespace

Subproblem::Subproblem(const Design& design, const Loss& loss, const Certifier& certifier)
    : loss_(&loss), certifier_(&certifier), coordinates_(design, loss.outputs(), {}) {}

void Subproblem::select(const IndexList& kept, const IndexList& added) {
  if (added.empty() && count(kept) == coordinates_.size()) return;
  IndexList ids;
  for (const Index place : kept) ids.push_back(coordinates_.ids()[place]);
  ids.insert(ids.end(), added.begin(), added.end());
  coordinates_ = Coordinates(coordinates_.design(), loss_->outputs(), std::move(ids));
  coordinates_.design().keep_close(coordinates_.distinct_columns());
  const bool stale =
      !loss_->quadratic() && (loss_->outputs() > 1 || count(added) * 2 > count(kept) || refresh_due());
  if (!gram_ || stale || !prefers_gram(false)) return drop_model();
  forget_curvature();
  gram_->follow(kept);
  active_set_->follow(kept);
}

void Subproblem::start_at(Point point) {
  point_ = std::move(point);
  evaluated_ = true;
  if (!loss_->quadratic()) linear_ = coordinates_.multiply(point_.coef);
}

// Rough cycle counts decide. A Gram model is exact and does not mind correlation, so it has the benefit of
// doubt.
bool Subproblem::prefers_gram(bool smooth) const {
  const Design& design = coordinates_.design();
  const auto size = work(coordinates_.size());
  if (size > kLargestGram) return false;
  if (slow_by_columns_) return true;
  if (rough_ && !gram_ && loss_->quadratic() && !design.sparse() && refresh_cost() > 4) return false;
  if (size <= 256) return true;
  const double entries = design.entries(coordinates_.columns());
  if (smooth) return refresh_cost() < 30;
  return square(size) < entries * (design.sparse() ? (loss_->quadratic() ? 40 : 8) : 6);
}

// The cost of a new Gram matrix and its factor, counted in products with Z and Z'.
double Subproblem::refresh_cost() const {
  const Design& design = coordinates_.design();
  const auto size = work(coordinates_.size()), rows = work(design.rows()), outputs = work(loss_->outputs());
  const double entries = design.entries(coordinates_.distinct_columns());
  const double pairs = square(entries) / rows * outputs * (outputs + 1) / 2;
  const double gram =
      design.sparse() ? pairs + 8 * entries * square(outputs) : pairs / 80 + entries * square(outputs) / 2;
  const double products =
      entries * (design.sparse() ? 2 : 0.25) * (1 + outputs / 4) + 12 * rows * outputs + 3000;
  return (gram + size * size * size / 150 + 3 * square(size)) / (products + square(size));
}

bool Subproblem::refresh_due() const {
  return 0.7 * wasted_steps_ + 1 >= refresh_cost() || count(secants_) > 100;
}

void Subproblem::drop_model() {
  secants_.clear();
  active_set_.reset();
  gram_.reset();
  columns_.reset();
}

void Subproblem::build_model(const Penalty& penalty) {
  drop_model();
  const Design& design = coordinates_.design();
  if (!hessian_ || !loss_->quadratic()) hessian_.emplace(*loss_, point_.loss, design.team());
  wasted_steps_ = 0;
  if (!prefers_gram(penalty.smooth())) {
    columns_.emplace(coordinates_, *hessian_);
    return;
  }

  const auto norms = certifier_->norms().array();
  const bool coarse = !loss_->quadratic() && !needs_precision_ && !design.sparse() &&
                      work(design.rows(), coordinates_.size(), coordinates_.size()) > 3e6 &&
                      (norms < 1e12 && (norms > 1e-8 || norms == 0)).all();
  gram_.emplace(coordinates_, *hessian_, coarse);
  active_set_.emplace(*gram_);
}

Subproblem::Outcome Subproblem::solve(const Penalty& penalty, double tol, bool rough, Budget& budget) {
  rough_ = rough;
  if (columns_ && evaluated_ && prefers_gram(penalty.smooth())) drop_model();
  if (coordinates_.size() == 0) return {.exact = true};
  if (!loss_->quadratic()) return newton(penalty, tol, budget);
  if (!gram_ && !columns_) build_model(penalty);
  const double decrease = minimize_model(penalty, tol, budget);
  Quadratic& model = gram_ ? static_cast<Quadratic&>(*gram_) : *columns_;
  const Vector& correlation = model.correlations();
  point_.loss.value = std::max(
      point_.loss.value - (point_.correlation + correlation).dot(model.coef() - point_.coef) / 2, 0.0);
  point_.loss.shrink_cost = point_.loss.value;
  point_.coef = model.coef();
  point_.correlation = correlation;
  evaluated_ = false;
  if (!gram_) return {};
  const double objective = point_.loss.value + penalty.total(coordinates_.columns(), point_.coef);
  return {
      .exact = true,
      .settled = decrease <= std::max(1e-3 * tol, kEpsilon) * objective || active_set_->well_conditioned()};
}

// Moves the model from point_ to its minimum. Returns the fall in its objective.
double Subproblem::minimize_model(const Penalty& penalty, double tol, Budget& budget) {
  double decrease = 0;
  if (columns_) {
    if (evaluated_) columns_->anchor(point_.coef, point_.correlation, point_.loss.residual);
    decrease = minimize_by_columns(penalty, tol, budget);
    if (!slow_by_columns_ || !prefers_gram(false)) return decrease;
    const Vector reached = columns_->coef(), correlation = columns_->correlations();
    build_model(penalty);
    gram_->anchor(reached, correlation, {});
  } else {
    gram_->anchor(point_.coef, point_.correlation, {});
  }
  return decrease + active_set_->minimize(penalty, 4 * kEpsilon * std::sqrt(2 * point_.loss.value), budget);
}

double Subproblem::minimize_by_columns(const Penalty& penalty, double tol, Budget& budget) {
  ColumnModel& model = *columns_;
  const IndexList& columns = coordinates_.columns();
  // Iterating gives way to a Gram matrix once it has cost more than one would.
  const double patience = coordinates_.size() <= kLargestGram ? 60 + 4 * refresh_cost() : kInfinity;
  const Index first = budget.used;
  const auto give_up = [&] { return slow_by_columns_ = work(budget.used - first) > patience; };
  const auto excess = [&](const Vector& coef, const Vector& correlation) {
    LossValue loss = point_.loss;
    loss.value = std::max(loss.value - (point_.correlation + correlation).dot(coef - point_.coef) / 2, 0.0);
    const Certificate certificate = certifier_->certify(penalty, columns, coef, correlation, loss, tol);
    return certificate.holds ? 0 : certificate.gap / (tol * certificate.objective);
  };
  double decrease = 0;
  if (!penalty.smooth()) {
    descend(model, penalty, budget, [&](double so_far) {
      decrease = so_far;
      return excess(model.coef(), model.correlations()) == 0 || give_up();
    });
    return decrease;
  }
  Vector curvature(coordinates_.size()), slope(coordinates_.size());
  for (Index i = 0; i < coordinates_.size(); ++i) {
    curvature[i] = penalty.curvature(columns[i], point_.coef[i]);
    slope[i] = penalty.slopes(columns[i], point_.coef[i]).low;
  }
  const Vector pull = point_.correlation - slope;
  const auto times = [&](const Vector& v) -> Vector {
    return coordinates_.correlate(hessian_->move(coordinates_, v).weighed) + curvature.cwiseProduct(v);
  };
  // The gap falls as the squared pull does, which is far cheaper to watch.
  const bool forced = !loss_->quadratic() && (curvature.array() == 0).any();
  double check_below = forced ? 1e-4 * pull.squaredNorm() : kInfinity;
  const Vector step =
      conjugate_gradient(times, model.diagonal() + curvature, pull, [&](const Vector& x, const Vector& left) {
        if (budget.observe) budget.observe(point_.coef + x);
        ++budget.used;
        coordinates_.design().team().poll();
        if (left.squaredNorm() <= check_below) {
          const double ratio = forced ? 0 : excess(point_.coef + x, left + slope + curvature.cwiseProduct(x));
          if (ratio == 0) return false;
          check_below = left.squaredNorm() / std::clamp(ratio, 1.5, 1e3);
        }
        return budget.left() && !give_up();
      });
  model.try_move(point_.coef + step, kInfinity);
  return step.dot(pull) / 2;
}

Subproblem::Outcome Subproblem::newton(const Penalty& penalty, double tol, Budget& budget) {
  const bool may_separate = std::ranges::any_of(coordinates_.columns(), [&](Index j) {
    const Interval domain = penalty.dual_domain(j);
    return domain.low == 0 || domain.high == 0;
  });
  double decrease = kInfinity, best_gap = kInfinity;
  for (Index steps = 0, idle = 0; budget.left(); ++steps) {
    const Certificate certificate = certifier_->certify(penalty, coordinates_.columns(), point_.coef,
                                                        point_.correlation, point_.loss, tol);
    const bool settled = decrease <= std::max(1e-3 * tol, kEpsilon) * certificate.objective;
    if (tol > 0 && certificate.holds && (certificate.proof == Proof::kDualityGap || settled)) return {};
    idle = certificate.gap < 0.9 * best_gap || decrease > kEpsilon * certificate.objective ? 0 : idle + 1;
    if (tol > 0 && idle > 6) return {};
    best_gap = std::min(best_gap, certificate.gap);

    if (steps == 12 || idle == 2) needs_precision_ = true;
    const bool fresh = !gram_ || idle > 1 || refresh_due();
    if (fresh) build_model(penalty);
    // The model is solved only as far as it can be trusted.
    const double reached = certificate.gap / certificate.objective;
    Budget inner{.limit = 2000 + 10 * coordinates_.size(), .observe = {}};
    if (columns_) inner.limit = 2000;
    const double previous = std::exchange(
        decrease,
        minimize_model(penalty, std::max(0.5 * tol, reached * std::clamp(reached, 0.01, 0.1)), inner));
    const Point before = point_;
    const bool full = search_line(penalty, gram_ ? gram_->coef() : columns_->coef());
    budget.spend(point_.coef);
    if (may_separate && separates(penalty, before)) return {.separable = true};
    if (!full || (steps > 0 && decrease > 0.02 * previous)) {
      wasted_steps_ += full ? 4 : kInfinity;
    } else if (steps > 0 && decrease > 1e-4 * previous) {
      wasted_steps_ += 1;
    }
    if (gram_ && !refresh_due()) learn_curvature(before);
  }
  return {};
}

// Moves point_ towards `target` as far as the objective falls enough. Returns whether it went all the way.
bool Subproblem::search_line(const Penalty& penalty, const Vector& target) {
  const IndexList& columns = coordinates_.columns();
  const Vector direction = target - point_.coef;
  const Matrix move = coordinates_.multiply(direction);
  const double penalty_before = penalty.total(columns, point_.coef),
               before = point_.loss.value + penalty_before;
  const double slope =
      std::min(penalty.total(columns, target) - penalty_before - point_.correlation.dot(direction), 0.0);
  Vector sums = hessian_->weigh(move).colwise().sum();
  hessian_->whiten(sums);
  const Vector intercept_move = hessian_->intercept_change(sums);
  // Where curvature has all but vanished, the model's step can be absurdly long.
  double length = std::min(1.0, (30 + linear_.lpNorm<Eigen::Infinity>()) / move.lpNorm<Eigen::Infinity>());
  for (int round = 0; round < 40; ++round, length /= 2) {
    Point trial{length == 1 ? target : point_.coef + length * direction, {}, {}};
    Matrix linear = linear_ + length * move;
    trial.loss.intercept = point_.loss.intercept + length * intercept_move;
    loss_->evaluate(linear, trial.loss);
    if (!(trial.loss.value + penalty.total(columns, trial.coef) <=
          before * (1 + 1e-13) + 1e-4 * length * slope))
      continue;
    trial.correlation = coordinates_.correlate(trial.loss.residual);
    point_ = std::move(trial);
    linear_ = std::move(linear);
    return length == 1;
  }
  return false;
}

// The BFGS update, which lets one Gram matrix serve many steps.
void Subproblem::learn_curvature(const Point& before) {
  const Vector step = point_.coef - before.coef, seen = before.correlation - point_.correlation;
  const Vector expected = gram_->times(step);
  const double seen_energy = seen.dot(step), expected_energy = expected.dot(step);
  if (!(seen_energy > 0.1 * expected_energy && expected_energy > 1e-20 * point_.loss.value)) return;
  const auto& [up, down] =
      secants_.emplace_back(seen / std::sqrt(seen_energy), expected / std::sqrt(expected_energy));
  gram_->update(up, down);
  active_set_->update(up, down);
}

// New columns would not agree with an updated Gram matrix.
void Subproblem::forget_curvature() {
  if (secants_.empty()) return;
  for (const auto& [up, down] : std::exchange(secants_, {})) gram_->update(down, up);
  active_set_.emplace(*gram_);
}

// Whether the unpenalized part of the coefficients, or of their last step, can grow for ever to the loss's
// gain.
bool Subproblem::separates(const Penalty& penalty, const Point& before) const {
  const auto recedes = [&](Vector direction, const Vector& intercept) {
    for (Index i = 0; i < count(direction); ++i) {
      const Interval domain = penalty.dual_domain(coordinates_.columns()[i]);
      if ((direction[i] > 0 ? domain.high : domain.low) != 0) direction[i] = 0;
    }
    if (direction.isZero(0)) return false;
    return loss_->recedes(coordinates_.multiply(direction).rowwise() + intercept.transpose());
  };
  return recedes(point_.coef, intercept()) ||
         recedes(point_.coef - before.coef, intercept() - before.loss.intercept);
}

}  // namespace proxfit
