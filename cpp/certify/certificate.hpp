// The duality gap, for every convex fit.
//
// The dual point is the residual times some s <= 1. The gap is then a sum of Fenchel-Young gaps, one for
// the loss and one per block. None is negative, so nothing cancels. Ndiaye, Fercoq, Gramfort and Salmon
// (2017) give this dual point for any such loss and penalty.
#pragma once

#include "design/design.hpp"
#include "loss/loss.hpp"
#include "penalty/penalty.hpp"

namespace proxfit {

enum class Proof : std::uint8_t { kDualityGap, kBackwardError, kFixedPoint, kExhaustive };

struct Certificate {
  double objective = 0;
  double gap = 0;  // bounds objective minus the optimum
  Proof proof = Proof::kDualityGap;
  bool holds = false;      // within the tolerance that was asked for
  double plain_gap = gap;  // without any allowance for rounding
};

// What may excuse a gap that is too wide.
struct Allowance {
  bool rounding = true;  // each correlation may move by its own rounding error
  // The rest are for a solver that can get no further.
  double storage_error = 0;  // and by this share of its bound: see Certifier::storage_error
  bool exact_fit = false;    // a squared loss that rounding alone could explain is as good as any
  double gain = 0;           // what a further solve found by rounding alone, which counts towards the gap
};

class Certifier {
 public:
  // `norms` holds the weighted norm of every column of Z.
  Certifier(const Loss& loss, Vector norms);
  Certifier(double max_curvature, double response_size, Index rows, Vector norms);

  const Vector& norms() const { return norms_; }

  // The rounding error in the residual, as a weighted norm.
  double residual_error(Indices columns, const Vector& coef) const;
  // What that does to the value of the loss.
  double rounding_error(const LossValue& loss, double residual_error) const;

  // `correlation` is Z' residual. Zero coefficients that are within their entry thresholds may be left out.
  Certificate certify(const Penalty& penalty, Indices columns, const Vector& coef, const Vector& correlation,
                      const LossValue& loss, double tol, Allowance allowance = {}) const;

  // The rounding of X's own values, as a share of the worst of these columns of Z. Large means make it
  // coarse.
  double storage_error(const Design& design, double total_weight, Indices columns) const;

  // For the squared loss: whether a fit leaves next to nothing of the response, and whether what it leaves is
  // no more than the rounding in its residual.
  bool nearly_exact(double objective) const;
  bool only_rounding(double objective, Indices columns, const Vector& coef) const;
  // Whether a fit leaves so little of the response that backward error proves little.
  bool near_interpolation(double objective) const { return objective <= 1e-10 * square(response_size_); }

 private:
  Certificate certify_all(const Penalty& penalty, Indices columns, const Vector& coef,
                          const Vector& correlation, const LossValue& loss, double tol,
                          Allowance allowance) const;

  double max_curvature_, response_size_, rounding_;
  Vector norms_;
};

// Ridge regression has two more dual points, which need no pass over X.
//
// The first is the residual of a solve on an exact Gram matrix, whose gradient is only rounding. `size`
// bounds the terms of that residual, and `reach` is the sum of the columns' squared norms over their
// penalties.
Certificate certify_exact_solve(double objective, double size, double reach, Index rows, double tol);
// The second is lam times the multipliers of a dual solve, at which the Fenchel-Young gaps sum to `mismatch`.
Certificate certify_multipliers(double objective, double mismatch, double tol);

// For a penalty without a dual: the gap that a linear model of the objective gives, if the optimum is no
// further off than zero is. The model is that of a proximal gradient step of this size.
Certificate certify_fixed_point(const ProximalPenalty& penalty, Indices columns, const Vector& coef,
                                const Vector& correlation, double loss, double step, double tol);
// Takes into account a lower bound on the optimum, which is `sharp` if it comes from an exact solver.
Certificate with_lower_bound(Certificate certificate, double bound, bool sharp, double tol);

}  // namespace proxfit
