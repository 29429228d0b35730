#include "fit/ridge/refinement.hpp"

#include <cmath>

#include "linalg/probe.hpp"

namespace proxfit {

RidgeRefinement::RidgeRefinement(const Problem& problem, std::span<const RidgeTask> tasks,
                                 const RidgeInverse& inverse)
    : problem_(problem),
      system_(problem.system),
      data_(system_.data()),
      tasks_(tasks),
      inverse_(inverse),
      coefs_(Matrix::Zero(data_.design.cols(), count(tasks))),
      multipliers_(Matrix::Zero(inverse.dual ? data_.design.rows() : 0, count(tasks))),
      residuals_(data_.design.rows(), count(tasks)),
      correlations_(data_.design.cols(), count(tasks)),
      intercepts_(Vector::Zero(count(tasks))),
      losses_(count(tasks)),
      errors_(Vector::Zero(count(tasks))),
      certificates_(tasks.size()),
      histories_(tasks.size()) {
  steps_.lams = Vector::NullaryExpr(count(tasks), [&](Index k) { return tasks[k].lam; });
  if (inverse.kind == RidgeInverse::Kind::kNone) {
    check_start();
  } else if (inverse.kind == RidgeInverse::Kind::kIterative) {
    refine_iteratively();
  } else {
    refine_directly();
  }
}

void RidgeRefinement::move_to_start() {
  for (Index k = 0; k < count(tasks_); ++k)
    coefs_.col(k) = problem_.settings.start.segment(tasks_[k].target * coefs_.rows(), coefs_.rows());
  at_zero_ = false;
}

// In the penalty's norm, the coefficients are off by at most the gradient over lam.
void RidgeRefinement::check_start() {
  iterations_ = problem_.settings.history ? 0 : 1;  // scikit-learn expects at least one
  move_to_start();
  evaluate();
  find_steps();
  certify();
  const Vector roots = data_.penalties.cwiseSqrt();
  for (Index k = 0; k < count(tasks_); ++k)
    errors_[k] = steps_.values.col(k).cwiseQuotient(roots).norm() /
                 (tasks_[k].lam * coefs_.col(k).cwiseProduct(roots).norm());
}

void RidgeRefinement::refine_directly() {
  // A low-precision inverse that converges slowly is better replaced by a fine one.
  const double slowest = inverse_.kind == RidgeInverse::Kind::kLowPrecision ? 0.05 : 0.7;
  const Vector scales = inverse_.dual ? system_.roots() : Vector(system_.moments().squares.cwiseSqrt());
  for (double previous = 1;; ++iterations_) {
    evaluate();
    find_steps();
    if (steps_.exhausted) return;
    if (iterations_ == 0 && inverse_.of_exact_gram && finish_unrefined(scales)) return;
    for (Index k = 0; k < count(tasks_); ++k) {
      errors_[k] =
          relative_size(steps_.values.col(k), (inverse_.dual ? multipliers_ : coefs_).col(k), scales);
      if (joint())
        errors_[k] = std::max(
            errors_[k], relative_size(steps_.direct.col(k), coefs_.col(k), data_.penalties.cwiseSqrt()));
    }
    const double size = errors_.maxCoeff();
    const bool converged = size == 0 || (iterations_ > 0 && refined(size, previous, data_.design));
    const bool stalled = iterations_ > 1 && !(size < slowest * previous);
    const bool final = size == 0 || stalled || iterations_ >= std::min<Index>(problem_.settings.max_iter, 40);
    const Matrix steps = coefficient_steps(converged || final);
    if (converged || final) {
      const bool holds = certify();
      if ((holds && converged && take_last(steps)) || final) return;
    }
    coefs_ += steps;
    at_zero_ = false;
    previous = size;
  }
}

// The first solve needs no pass over X if the rounding of the Gram matrix is too small to matter. Entry j of
// the gradient is then uncertain by about epsilon * norms[j] * (the size of the terms of the residual).
bool RidgeRefinement::finish_unrefined(const Vector& norms) {
  if (problem_.settings.history || problem_.settings.max_iter == 0 || steps_.lams[0] == 0) return false;
  const Matrix& coefs = steps_.values;
  RidgeSteps probe{probing_vector(count(norms), 0).cwiseProduct(norms), steps_.lams.head(1), {}, {}};
  inverse_.apply(probe);
  const double usual = kEpsilon * (1 + std::sqrt(work(data_.design.rows())) / 200);
  const double wanted = wanted_error(data_.design);
  Vector objectives(count(tasks_));
  for (Index k = 0; k < count(tasks_); ++k) {
    const double squares = losses_[k] + coefs.col(k).cwiseProduct(norms).squaredNorm();
    objectives[k] = losses_[k] - coefs.col(k).dot(correlations_.col(k));
    const double error = relative_size(usual * std::sqrt(squares) * probe.values.col(0), coefs.col(k), norms);
    if (!(error <= wanted && usual * squares <= 1e-13 * objectives[k])) return false;
  }
  for (Index k = 0; k < count(tasks_); ++k) {
    const double size = std::sqrt(losses_[k]) + coefs.col(k).cwiseAbs().dot(norms);
    const double reach = norms.cwiseAbs2().cwiseQuotient(data_.penalties).sum() / tasks_[k].lam;
    certificates_[k] =
        certify_exact_solve(objectives[k], size, reach, data_.design.rows(), problem_.settings.tol);
    if (!certificates_[k].holds) return false;
  }
  coefs_ = coefs;
  for (Index k = 0; data_.centre && k < count(tasks_); ++k)
    intercepts_[k] -= system_.moments().sums.dot(coefs.col(k)) / system_.total_weight();
  iterations_ = 1;
  return true;
}

// Each call of the inverse goes all the way, so another is needed only if rounding has misled it.
void RidgeRefinement::refine_iteratively() {
  if (!system_.wide() && problem_.settings.start.size() > 0 && steps_.lams.minCoeff() > 0) move_to_start();
  evaluate();
  for (int round = 0; round < 6; ++round) {
    steps_.iterations = 0;
    find_steps();
    iterations_ += steps_.iterations;
    coefs_ += coefficient_steps(false);
    at_zero_ = false;
    evaluate();
    if (inverse_.dual) correlate_residuals();
    if (certify() || steps_.exhausted) return;
  }
}

// Residuals, intercepts and losses at coefs_; in the primal form the correlations too. A joint pass
// takes those of lam * multipliers, which tend to the residuals.
void RidgeRefinement::evaluate() {
  const Design& design = data_.design;
  const bool one_pass = !inverse_.dual && count(tasks_) == 1 && !at_zero_;
  if (one_pass) {
    // Checking a start takes just this pass, which then finds the moments too.
    const bool only_pass = inverse_.kind == RidgeInverse::Kind::kNone;
    if (!regression_)
      regression_.emplace(design, data_.weights, data_.centre, only_pass ? Vector() : system_.moments().sums);
    intercepts_[0] = regression_->measure(coefs_.col(0), problem_.targets.col(tasks_[0].target),
                                          residuals_.col(0), correlations_.col(0));
  } else if (joint()) {
    correlations_.setZero();
    for (Index k = 0; k < count(tasks_) && !at_zero_; ++k)
      design.multiply_both_ways(coefs_.col(k),
                                tasks_[k].lam * multipliers_.col(k).cwiseProduct(system_.roots()),
                                residuals_.col(k), correlations_.col(k));
  } else if (!at_zero_) {
    design.multiply(design.all(), coefs_, residuals_);
  }
  steps_.objectives.resize(count(tasks_));
  data_.threads().run(count(tasks_), work(2, residuals_.size() + coefs_.size()), [&](Index k) {
    auto residual = residuals_.col(k);
    if (at_zero_) residual.setZero();
    if (!one_pass) residual = problem_.targets.col(tasks_[k].target) - residual;
    if (data_.centre && !one_pass)
      residual.array() -= intercepts_[k] = data_.weights.dot(residual) / system_.total_weight();
    losses_[k] = data_.weights.cwiseProduct(residual).dot(residual);
    steps_.objectives[k] =
        losses_[k] + tasks_[k].lam * data_.penalties.cwiseProduct(coefs_.col(k)).dot(coefs_.col(k));
    if (problem_.settings.history)
      histories_[k].push_back({nonzeros(design.all(), coefs_.col(k)), steps_.objectives[k]});
  });
  if (inverse_.dual || one_pass) return;
  if (at_zero_ && tasks_.back().target == 0) {
    correlations_.colwise() = system_.moments().correlation;
  } else {
    correlate_residuals();
  }
}

void RidgeRefinement::correlate_residuals() {
  const Design& design = data_.design;
  if (data_.weights.isOnes(0)) return design.correlate(design.all(), residuals_, correlations_);
  design.correlate(design.all(), Matrix(data_.weights.asDiagonal() * residuals_), correlations_);
}

void RidgeRefinement::find_steps() {
  if (!inverse_.dual) {
    steps_.values = correlations_ - data_.penalties.asDiagonal() * coefs_ * steps_.lams.asDiagonal();
    return inverse_.apply(steps_);
  }
  steps_.values = system_.roots().asDiagonal() * residuals_ - multipliers_ * steps_.lams.asDiagonal();
  for (auto column : steps_.values.colwise()) system_.centre(column);
  const IndexList& direct = inverse_.direct_columns;
  steps_.direct = Matrix::NullaryExpr(count(direct), count(tasks_), [&](Index h, Index k) {
    const Index j = direct[h];
    const double wanted = joint() ? correlations_(j, k) / tasks_[k].lam
                                  : data_.design.dot(j, system_.roots().data(), multipliers_.col(k).data());
    return wanted - data_.penalties[j] * coefs_(j, k);
  });
  const Vector fenchel_gaps =
      steps_.direct.cwiseAbs2().transpose().lazyProduct(Vector(data_.penalties(direct).cwiseInverse()));
  mismatches_ = steps_.values.colwise().squaredNorm().transpose() + steps_.lams.cwiseProduct(fenchel_gaps);
  inverse_.apply(steps_);
  for (auto column : steps_.values.colwise()) system_.centre(column);
}

// In the dual form this takes a pass over Z, which can also find the correlations that a certificate needs.
Matrix RidgeRefinement::coefficient_steps(bool and_correlations) {
  if (!inverse_.dual) return steps_.values;
  multipliers_ += steps_.values;
  if (joint()) return steps_.direct;
  const Index width = count(tasks_);
  Matrix by_row(residuals_.rows(), and_correlations ? 2 * width : width),
      by_column(coefs_.rows(), by_row.cols());
  by_row.leftCols(width) = system_.roots().asDiagonal() * steps_.values;
  if (and_correlations) by_row.rightCols(width) = data_.weights.asDiagonal() * residuals_;
  data_.design.correlate(data_.design.all(), by_row, by_column);
  if (and_correlations) correlations_ = by_column.rightCols(width);
  by_column.conservativeResize(Eigen::NoChange, width);
  by_column.array().colwise() /= data_.penalties.array();
  for (Index h = 0; h < count(inverse_.direct_columns); ++h)
    by_column.row(inverse_.direct_columns[h]) = steps_.direct.row(h);
  return by_column;
}

bool RidgeRefinement::certify() {
  const bool measured = regression_ && regression_->found_moments();
  const Vector norms = (measured ? *regression_->found_moments() : system_.moments()).squares.cwiseSqrt();
  data_.threads().run(count(tasks_), work(30, coefs_.size()), [&](Index k) {
    const auto target = problem_.targets.col(tasks_[k].target);
    const double size = std::sqrt(data_.weights.cwiseProduct(target).dot(target));
    ElasticNet penalty = problem_.penalty;
    penalty.set_lam(tasks_[k].multiple);
    const auto certify_with = [&](const Vector& column_sizes) {
      return Certifier(2, size, count(target), column_sizes)
          .certify(penalty, data_.design.all(), coefs_.col(k), 2 * correlations_.col(k),
                   {losses_[k], losses_[k]}, problem_.settings.tol);
    };
    Certificate& found = certificates_[k];
    found = joint() ? Certificate{steps_.objectives[k], steps_.objectives[k]} : certify_with(norms);
    // The other coefficients of a low-precision dual solve are inverse(F) Z' a by construction, and have no
    // Fenchel-Young gap at the dual point lam * a.
    if (!found.holds && inverse_.dual && inverse_.kind == RidgeInverse::Kind::kLowPrecision &&
        system_.dual_point_serves(tasks_[k].lam)) {
      const Certificate other = certify_multipliers(found.objective, mismatches_[k], problem_.settings.tol);
      if (other.holds) found = other;
    }
    // The rank was decided up to the rounding of X's own values, which large means make coarser than Z's.
    if (!certificates_[k].holds && inverse_.decides_rank)
      certificates_[k] =
          certify_with(norms + std::sqrt(system_.total_weight()) * data_.design.shift().cwiseAbs());
  });
  return std::ranges::all_of(certificates_, &Certificate::holds);
}

// If the last step lowers the objective by less than the gap, the certificate stands without another pass. In
// a nearly exact fit it does not, and the step is left to the next round.
bool RidgeRefinement::take_last(const Matrix& steps) {
  const Vector gains = Vector::NullaryExpr(steps.cols(), [&](Index k) {
    return steps.col(k).dot(correlations_.col(k) -
                            tasks_[k].lam * data_.penalties.cwiseProduct(coefs_.col(k)));
  });
  for (Index k = 0; k < steps.cols(); ++k) {
    if (gains[k] > certificates_[k].gap) return false;
  }
  for (Index k = 0; k < steps.cols(); ++k) {
    certificates_[k].objective -= std::max(gains[k], 0.0);
    coefs_.col(k) += steps.col(k);
    if (data_.centre) intercepts_[k] -= system_.moments().sums.dot(steps.col(k)) / system_.total_weight();
    if (problem_.settings.history)
      histories_[k].back() = {nonzeros(data_.design.all(), coefs_.col(k)), certificates_[k].objective};
  }
  errors_.setZero();
  return true;
}

bool RidgeRefinement::succeeded(Index k) const {
  const bool low_precision = inverse_.kind == RidgeInverse::Kind::kLowPrecision;
  return certificates_[k].holds && !steps_.exhausted && errors_[k] <= (low_precision ? 1e-12 : 1e-8);
}

Fit RidgeRefinement::take(Index k) {
  Fit fit;
  attach(certificates_[k], steps_.exhausted ? Status::kOutOfIterations : Status::kStalled, fit);
  fit.coef = nonzeros(data_.design.all(), coefs_.col(k));
  fit.intercept = unshift(data_.design, fit.coef,
                          Vector::Constant(1, problem_.levels[tasks_[k].target] + intercepts_[k]));
  fit.iterations = iterations_;
  fit.solver = inverse_.name;
  fit.history = std::move(histories_[k]);
  return fit;
}

}  // namespace proxfit
