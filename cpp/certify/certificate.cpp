#include "certify/certificate.hpp"

#include <cmath>

namespace proxfit {
namespace {

constexpr double kExactFit = 1e-10;  // a residual within this share of the response counts as none

Certificate from_gap(double objective, double gap, double tol) {
  return {objective, gap, Proof::kDualityGap, gap <= tol * objective};
}

// A gap within `aim.low` needs no better dual point, and one beyond `aim.high` is not summed to its end.
double duality_gap(const Penalty& penalty, Indices columns, const Vector& coef, const Vector& correlation,
                   const LossValue& loss, Interval aim) {
  const auto gap_at = [&](double scale) {
    double gap = scale < 1 ? std::min(square(1 - scale) * loss.shrink_cost, (1 - scale) * loss.value) : 0;
    return gap + penalty.total_fenchel_gap(columns, coef, correlation, scale, aim.high - gap);
  };
  const double feasible = penalty.dual_scale(columns, correlation, false), gap = gap_at(feasible);
  if (gap <= aim.low) return gap;
  // Where the conjugate is finite but steep, as under a tiny ridge term, it is better to shrink further.
  const double thresholded = penalty.dual_scale(columns, correlation, true);
  const bool helps = thresholded < feasible && (thresholded > 0 || penalty.terms().bounded());
  return helps ? std::min(gap, gap_at(thresholded)) : gap;
}

}  // namespace

Certifier::Certifier(const Loss& loss, Vector norms)
    : Certifier(loss.traits().max_curvature, loss.response_size(), count(loss.weights()), std::move(norms)) {}

Certifier::Certifier(double max_curvature, double response_size, Index rows, Vector norms)
    : max_curvature_(max_curvature),
      response_size_(response_size),
      rounding_(sum_rounding(rows)),
      norms_(std::move(norms)) {
  if (!(response_size < 1e145) || (response_size > 0 && response_size < 1e-145)) throw UnusableValues();
}

double Certifier::residual_error(Indices columns, const Vector& coef) const {
  return kEpsilon * (response_size_ + coef.cwiseAbs().dot(norms_(columns)));
}

double Certifier::rounding_error(const LossValue& loss, double residual_error) const {
  const double steepest = std::isinf(max_curvature_) ? loss.curvature : max_curvature_;
  return std::sqrt(2 * steepest * loss.value) * residual_error + steepest * square(residual_error);
}

Certificate Certifier::certify(const Penalty& penalty, Indices all_columns, const Vector& all_coef,
                               const Vector& all_correlation, const LossValue& loss, double tol,
                               Allowance allowance) const {
  if (penalty.smooth() || penalty.shape() == Shape::kBlocks)
    return certify_all(penalty, all_columns, all_coef, all_correlation, loss, tol, allowance);
  // A zero within its thresholds has no Fenchel-Young gap at any scale.
  IndexList columns(all_columns.size());
  Vector coef(count(columns)), correlation(count(columns));
  Index kept = 0;
  const Vector nearest = penalty.nearest_subgradient(all_columns, all_coef, all_correlation);
  for (Index i = 0; i < count(all_coef); ++i) {
    columns[kept] = all_columns[i];
    coef[kept] = all_coef[i];
    correlation[kept] = all_correlation[i];
    kept += std::abs(all_coef[i]) + std::abs(nearest[i] - all_correlation[i]) != 0 ? 1 : 0;
  }
  columns.resize(kept);
  coef.conservativeResize(kept);
  correlation.conservativeResize(kept);
  return certify_all(penalty, columns, coef, correlation, loss, tol, allowance);
}

Certificate Certifier::certify_all(const Penalty& penalty, Indices columns, const Vector& coef,
                                   const Vector& correlation, const LossValue& loss, double tol,
                                   Allowance allowance) const {
  const double objective = loss.value + penalty.total(columns, coef);
  const double residual_error = this->residual_error(columns, coef);
  const double rounding_error = std::min(this->rounding_error(loss, residual_error), objective);

  const double gap = std::min(
      duality_gap(penalty, columns, coef, correlation, loss, {tol * objective, objective}) + rounding_error,
      objective);
  if (gap <= tol * objective) return {objective, gap, Proof::kDualityGap, true};
  const double noise =
      std::clamp(rounding_ * residual_error, kExactFit * response_size_, 1e-7 * response_size_);
  if (allowance.exact_fit && objective <= square(noise))
    return {objective, objective, Proof::kBackwardError, true};
  if (!allowance.rounding) return {objective, gap, Proof::kDualityGap, false};

  const double curvature = std::min(max_curvature_, loss.curvature);
  const double share = rounding_ * curvature * residual_error +
                       allowance.storage_error * std::sqrt(2 * curvature * loss.value);
  const Vector errors = share * norms_(columns), low = correlation - errors, high = correlation + errors;
  // A block of zeros is best served by the least correlations.
  const Vector wanted = (coef.array() == 0).select(low.cwiseMax(0).cwiseMin(high), correlation);
  const Vector nearby = penalty.nearest_subgradient(columns, coef, wanted).cwiseMax(low).cwiseMin(high);
  const double least = std::max(tol, 16 * kEpsilon) * objective;
  const double nearby_gap = duality_gap(penalty, columns, coef, nearby, loss, {least, least});
  if (nearby_gap <= least)
    return {objective, std::min(nearby_gap + rounding_error, gap) + allowance.gain, Proof::kBackwardError,
            true, gap};
  return {objective, gap, Proof::kDualityGap, false};
}

bool Certifier::nearly_exact(double objective) const {
  return objective <= square(kExactFit * response_size_);
}

bool Certifier::only_rounding(double objective, Indices columns, const Vector& coef) const {
  return nearly_exact(objective) && objective <= square(residual_error(columns, coef));
}

double Certifier::storage_error(const Design& design, double total_weight, Indices columns) const {
  double worst = 0;
  for (const Index j : columns) {
    if (norms_[j] > 0) worst = std::max(worst, std::abs(design.shift()[j]) / norms_[j]);
  }
  return std::min(4 * kEpsilon * std::sqrt(total_weight) * worst, 1e-6);
}

Certificate certify_exact_solve(double objective, double size, double reach, Index rows, double tol) {
  const double rounding = kEpsilon * sum_rounding(rows);
  return from_gap(objective, square(rounding * size) * reach + rounding * square(size), tol);
}

// Doubling covers the rounding of the coefficients that were constructed from the multipliers.
Certificate certify_multipliers(double objective, double mismatch, double tol) {
  return from_gap(objective, 2 * mismatch + 1e-13 * objective, tol);
}

Certificate certify_fixed_point(const ProximalPenalty& penalty, Indices columns, const Vector& coef,
                                const Vector& correlation, double loss, double step, double tol) {
  const Vector& by_column = penalty.terms().scales;
  const Vector scales = by_column.size() > 0 ? Vector(by_column(columns)) : Vector::Ones(count(coef));
  Vector next = coef + step * correlation.cwiseQuotient(scales.cwiseAbs2());
  penalty.prox_all(columns, next, step);
  const double moved = (next - coef).cwiseProduct(scales).norm();
  const double size = std::max(next.cwiseProduct(scales).norm(), coef.cwiseProduct(scales).norm());
  const double total = penalty.total(columns, coef), gap = moved * size / step;
  const bool holds = gap <= tol * (loss + std::abs(total)) || moved <= 4 * kEpsilon * size;
  return {loss + total, gap, Proof::kFixedPoint, holds && std::isfinite(total)};
}

Certificate with_lower_bound(Certificate certificate, double bound, bool sharp, double tol) {
  // A first-order method can pass for converged by backward error while it is still well above the optimum.
  if (certificate.proof == Proof::kBackwardError && sharp)
    certificate.gap = std::max(certificate.gap, certificate.objective - bound);
  if (certificate.holds) return certificate;
  certificate.gap = std::clamp(certificate.objective - bound, 0.0, certificate.gap);
  certificate.holds = certificate.gap <= tol * certificate.objective;
  return certificate;
}

}  // namespace proxfit
