#include "fit/path/local_model.hpp"

#include <cmath>

#include "solver/coordinate_descent.hpp"
#include "solver/dual_newton.hpp"
#include "solver/pace.hpp"

namespace proxfit {
namespace {

constexpr Index kLargestModelGram = 8192;  // 512 MB
constexpr Index kLargestRoughFactor = 600;

}  // namespace

LossValue value_after(const Point& from, const Vector& coef, const Vector& correlation) {
  const double fall = (from.correlation + correlation).dot(coef - from.coef) / 2;
  return {std::max(from.loss.value - fall, 0.0), std::max(from.loss.shrink_cost - fall, 0.0),
          from.loss.curvature};
}

// These two and the cost of a Gram matrix are rough counts of cycles.
double LocalModel::product_cost() const {
  const Design& design = coordinates_->design();
  const auto outputs = work(loss_->outputs());
  return design.entries(coordinates_->distinct_columns()) * (design.sparse() ? 2 : 0.25) * (1 + outputs / 4) +
         12 * work(design.rows()) * outputs + 3000;
}

double LocalModel::factor_cost() const {
  const auto size = work(coordinates_->size());
  return size * size * size / 150 + 3 * square(size);
}

double LocalModel::gram_cost() const {
  const Design& design = coordinates_->design();
  const auto outputs = work(loss_->outputs());
  const double entries = design.entries(coordinates_->distinct_columns());
  const double pairs = square(entries) / work(design.rows()) * outputs * (outputs + 1) / 2;
  const double gram =
      design.sparse() ? pairs + 6 * entries * square(outputs) : pairs / 80 + entries * square(outputs) * 0.7;
  return (gram + factor_cost()) / (product_cost() + (gram_ ? square(work(coordinates_->size())) : 0));
}

// Under a quadratic loss, each solve on a coarse matrix adds about three digits and needs a pass over X.
bool LocalModel::prefers_coarse() const {
  const Design& design = coordinates_->design();
  const auto size = work(coordinates_->size());
  const bool repays =
      loss_->quadratic() ? single_ && !design.sparse() && size > 600 && square(size) > work(50, design.cols())
                         : work(design.rows()) * square(size) > 3e6;
  return repays && !precise_ && std::ranges::all_of(coordinates_->distinct_columns(), [&](Index j) {
           const double norm = certifier_->norms()[j];
           return norm < 1e12 && (norm > 1e-8 || norm == 0);  // the range of single precision
         });
}

// Well-conditioned dense columns need only a few sweeps, however many they are.
bool LocalModel::tries_sweeps() const {
  const Design& design = coordinates_->design();
  return single_ && !hard_ && !slow_by_columns_ && !gram_ && loss_->quadratic() && !design.sparse();
}

// A Gram model is exact and does not mind correlation, so it has the benefit of the doubt.
bool LocalModel::prefers_gram(bool smooth, bool rough) const {
  const Design& design = coordinates_->design();
  const auto size = work(coordinates_->size());
  if (size > kLargestModelGram || (!smooth && size > kLargestRoughFactor && tries_sweeps())) return false;
  rough &= !needs_gram();
  if (by_products()) return size <= 256 || slow_by_columns_ || gram_cost() < (smooth ? 150 : 80);
  if (!smooth && size < work(2, design.rows()) && !design.contiguous(coordinates_->columns())) return true;
  if (rough && size > 2500) return false;
  if (slow_by_columns_) return true;
  if (rough && !gram_ && loss_->quadratic() && !design.sparse() && gram_cost() > 8) return false;
  if (size <= 256) return true;
  if (single_ && design.sparse() && size > 900 && factor_cost() > 10 * product_cost()) return false;
  if (smooth) return gram_cost() < 150;
  const double entries = design.entries(coordinates_->columns());
  return square(size) < entries * (design.sparse() ? (loss_->quadratic() ? 20 : 4) : 4);
}

// Under a ridge term the support can far outnumber the rows, and Newton steps are then cheaper in those.
bool LocalModel::prefers_rows(const Penalty& penalty) const {
  const Design& design = coordinates_->design();
  return penalty.has_ridge() && !penalty.smooth() && !slow_by_columns_ && !tries_sweeps() &&
         loss_->outputs() == 1 && !design.sparse() &&
         coordinates_->size() > std::max<Index>(2 * design.rows(), 600);
}

bool LocalModel::prefers_gram(const Penalty& penalty, bool rough) const {
  if (prefers_rows(penalty)) return false;
  if (penalty.shape() != Shape::kCurved) return prefers_gram(penalty.smooth(), rough);
  // Its Newton steps can solve in the rows instead.
  const Index rows = coordinates_->design().rows() * loss_->outputs(), size = coordinates_->size();
  return size <= (loss_->outputs() == 1 ? std::max<Index>(rows * 3 / 2, 32) : 2048) &&
         prefers_gram(true, false);
}

bool LocalModel::finishes(bool rough) const {
  return gram_ && !(rough && !hard_ && coordinates_->size() > kLargestRoughFactor);
}

void LocalModel::drop() {
  secants_.clear();
  active_set_.reset();
  gram_.reset();
  columns_.reset();
}

void LocalModel::build(const LossPoint& at, double damping, bool gram, bool coarse) {
  drop();
  const Design& design = coordinates_->design();
  if (!hessian_ || !loss_->quadratic()) hessian_.emplace(*loss_, at, design.team(), damping);
  if (!gram) {
    columns_.emplace(*coordinates_, *hessian_);
    return;
  }
  gram_.emplace(*coordinates_, *hessian_, coarse);
  active_set_.emplace(*gram_);
}

void LocalModel::follow(const IndexList& kept) {
  // New columns would not agree with an updated Gram matrix.
  if (!secants_.empty()) active_set_.emplace(*gram_);
  for (const auto& [up, down] : std::exchange(secants_, {})) gram_->update(down, up);
  gram_->follow(kept);
  active_set_->follow(kept);
}

double LocalModel::minimize(const Point& from, bool evaluated, const Penalty& penalty, Goal goal,
                            Budget& budget) {
  if (penalty.shape() == Shape::kCurved) {
    if (gram_ || evaluated) quadratic().anchor(from.coef, from.correlation, from.loss.residual);
    return solve_dual(from, penalty, goal.tol, budget);
  }
  double decrease = 0;
  if (gram_ && penalty.smooth() && gram_->pin_output_sums()) active_set_.emplace(*gram_);
  if (columns_) {
    if (evaluated) columns_->anchor(from.coef, from.correlation, from.loss.residual);
    decrease = prefers_rows(penalty) ? solve_in_rows(from, penalty, goal.tol, budget)
                                     : descend_by_columns(from, penalty, goal, budget);
    if (!goal.rough && needs_finish(from, penalty, decrease, goal.tol)) give_up_iterating();
    if (!slow_by_columns_ || !prefers_gram(false, false)) return decrease;
    const Vector reached = columns_->coef(), correlation = columns_->correlations();
    columns_.reset();
    active_set_.emplace(gram_.emplace(*coordinates_, *hessian_, !loss_->quadratic() && prefers_coarse()));
    if (penalty.smooth()) gram_->pin_output_sums();
    gram_->anchor(reached, correlation, {});
  } else if (goal.forecast != nullptr && !loss_->quadratic()) {
    // The model is made to agree with the loss near the minimum, and not where it starts.
    const Vector seen = goal.forecast->correlation + gram_->times(goal.forecast->coef - from.coef);
    gram_->anchor(from.coef, seen.array().isFinite().select(seen, from.correlation), {});
  } else {
    gram_->anchor(from.coef, from.correlation, {});
  }
  const double length = std::sqrt(2 * from.loss.value) + certifier_->blur(coordinates_->columns(), from.coef);
  if (!finishes(goal.rough)) return decrease + sweep_roughly(penalty, goal.share, budget);

  const double gain = active_set_->minimize(penalty, 4 * kEpsilon * length, budget,
                                            goal.forecast != nullptr ? &goal.forecast->correlation : nullptr);
  return decrease + gain;
}

double LocalModel::solve_dual(const Point& from, const Penalty& penalty, double tol, Budget& budget) {
  return minimize_by_dual(quadratic(), penalty, budget, [&](const Vector& coef, const Vector& correlation) {
    return certify(from, penalty, coef, correlation, tol).holds;
  });
}

double LocalModel::solve_in_rows(const Point& from, const Penalty& penalty, double tol, Budget& budget) {
  const Certificate start = certify(from, penalty, from.coef, from.correlation, tol);
  if (start.holds && start.proof == Proof::kDualityGap) {
    budget.spend(from.coef);
    return 0;
  }
  return solve_dual(from, penalty, tol, budget);
}

// Near an exact fit, backward error hides more than the exact finish would leave.
bool LocalModel::needs_finish(const Point& from, const Penalty& penalty, double fall, double tol) {
  const bool in_rows = prefers_rows(penalty);
  if (!loss_->quadratic() || coordinates_->size() > (in_rows ? kLargestModelGram : 2500)) return false;
  const double objective = from.loss.value + penalty.total(coordinates_->columns(), from.coef) - fall;
  return certifier_->near_interpolation(in_rows ? 1e-4 * objective : objective) &&
         certify(from, penalty, columns_->coef(), columns_->correlations(), tol).proof != Proof::kDualityGap;
}

double LocalModel::sweep_roughly(const Penalty& penalty, double share, Budget& budget) {
  const IndexList all = first_indices(coordinates_->size());
  double total = 0;
  for (int round = 0; round < 30 && budget.left(); ++round) {
    const double gain = sweep(*gram_, penalty, all).decrease;
    budget.spend(gram_->coef());
    total += gain;
    if (gain <= share / 12 * total) break;
  }
  return total;
}

Certificate LocalModel::certify(const Point& from, const Penalty& penalty, const Vector& coef,
                                const Vector& correlation, double tol) const {
  return certifier_->certify(penalty, coordinates_->columns(), coef, correlation,
                             value_after(from, coef, correlation), tol);
}

double LocalModel::descend_by_columns(const Point& from, const Penalty& penalty, Goal goal, Budget& budget) {
  ColumnModel& model = *columns_;
  // Iterating gives way to a Gram matrix once it has cost more than one would.
  // Gradient steps that start slowly stay slow, so they get less time.
  const double patience = coordinates_->size() > kLargestModelGram ? kInfinity
                          : by_products() && !penalty.smooth()     ? 32 + gram_cost() / 12
                                                                   : 60 + 2 * gram_cost();
  // A cycle of sweeps leaves only a few thousandths of its gain, which a Newton step can do without.
  if (!penalty.smooth() && !by_products() && !loss_->quadratic()) goal.share *= 300;
  const Index first = budget.used;
  double total = 0, check_below = kInfinity;
  // A trial ends once its pace shows that a Gram matrix would be quicker. Without a ridge term, the gap is
  // only the root of the gain.
  const Design& design = coordinates_->design();
  const bool strided = tries_sweeps() && !design.contiguous(coordinates_->columns());
  const bool trial = tries_sweeps() && !penalty.smooth() && (strided || !goal.rough || !wide());
  const double rival = std::min(0.7 * gram_cost(), work(design.rows()) / 8);  // the second solves in the rows
  const double affordable = rival * (strided ? work(coordinates_->size()) / work(design.cols()) : 1);
  Pace pace{(penalty.has_ridge() ? 1e-9 : 1e-13) * from.loss.value, first};
  const auto done = [&](double gain, const LazyVector& coef, const LazyVector& correlation) {
    total += gain;
    slow_by_columns_ = work(budget.used - first) > patience;
    hard_ |= trial && pace.steps_left(gain, budget.used) > affordable;
    if (trial && hard_) return true;
    if (slow_by_columns_ || gain <= goal.share * total) return true;
    // The gap falls no faster than the gains do, and those are far cheaper to watch.
    if (gain > check_below) return false;
    const Certificate certificate = certify(from, penalty, coef(), correlation(), goal.tol);
    check_below = gain / std::clamp(0.1 * certificate.gap / (goal.tol * certificate.objective), 0.1, 100.0);
    return certificate.holds;
  };
  const auto cycle_done = [&](double gain) {
    return done(gain, [&] { return model.coef(); }, [&] { return model.correlations(); });
  };
  const bool eager = trial || (tries_sweeps() && penalty.has_ridge());
  if (penalty.smooth()) {
    descend_smoothly(model, penalty, budget, 1e-6 * from.loss.value, done);
  } else if (by_products() || strided) {
    descend_together(model, penalty, budget, cycle_done);
  } else if (!(eager && sweep_while_fast(model, penalty, budget, cycle_done)) && !(trial && hard_)) {
    descend(model, penalty, budget, cycle_done);
  }
  return total;
}

void LocalModel::learn(const Point& before, const Point& after) {
  const Vector step = after.coef - before.coef, seen = before.correlation - after.correlation;
  const Vector expected = gram_->times(step);
  const double seen_energy = seen.dot(step), expected_energy = expected.dot(step);
  if (!(seen_energy > 0.1 * expected_energy && expected_energy > 1e-20 * after.loss.value)) return;
  const auto& [up, down] =
      secants_.emplace_back(seen / std::sqrt(seen_energy), expected / std::sqrt(expected_energy));
  gram_->update(up, down);
  active_set_->update(up, down);
}

}  // namespace proxfit
