// The duality gap, for every convex fit.
//
// The dual point is the residual times some s <= 1. The gap is then a sum of Fenchel-Young slacks, one for
// the loss and one per coefficient. None is negative, so nothing cancels.
#pragma once

#include "fit/fit.hpp"
#include "penalty/penalty.hpp"

namespace proxfit {

struct Certificate {
  double objective = 0;
  double gap = 0;  // bounds objective minus the optimum
  Proof proof = Proof::kDualityGap;
  bool holds = false;      // within the tolerance that was asked for
  double plain_gap = gap;  // without any allowance for rounding
};

// What may excuse a gap that is too wide.
struct Leeway {
  bool rounding = true;  // each correlation may move by its own rounding error
  // These two are for a solver that can get no further.
  double coarseness = 0;   // and by this share of its bound: see Certifier::coarseness
  bool exact_fit = false;  // a squared loss that rounding alone could explain is as good as any
};

class Certifier {
 public:
  // `norms` holds the weighted norm of every column of Z.
  Certifier(const Loss& loss, Vector norms);
  Certifier(double max_curvature, double response_size, Index rows, Vector norms);

  const Vector& norms() const { return norms_; }

  // The rounding error in the residual, as a weighted norm.
  double blur(Indices columns, const Vector& coef) const;

  // `correlation` is Z' residual. Zero coefficients that are within their entry thresholds may be left out.
  Certificate certify(const Penalty& penalty, Indices columns, const Vector& coef, const Vector& correlation,
                      const LossValue& loss, double tol, Leeway leeway = {}) const;

  // The rounding of X's own values, as a share of the worst of these columns of Z. Large means make it
  // coarse.
  double coarseness(const Design& design, double total_weight, Indices columns) const;

  // For the squared loss: whether a fit leaves next to nothing of the response, and whether what it leaves is
  // no more than the rounding in its residual.
  bool nearly_exact(double objective) const;
  bool only_rounding(double objective, Indices columns, const Vector& coef) const;
  // Whether a fit leaves so little of the response that backward error proves little.
  bool near_interpolation(double objective) const { return objective <= 1e-10 * square(response_size_); }

 private:
  Certificate certify_all(const Penalty& penalty, Indices columns, const Vector& coef,
                          const Vector& correlation, const LossValue& loss, double tol, Leeway leeway) const;

  double max_curvature_, response_size_, rounding_;
  Vector norms_;
};

// Ridge regression has two more dual points, which need no pass over X.
//
// The first is the residual of a solve on an exact Gram matrix, whose gradient is only rounding. `size`
// bounds the terms of that residual, and `reach` is the sum of the columns' squared norms over their
// penalties.
Certificate certify_exact_solve(double objective, double size, double reach, Index rows, double tol);
// The second is lam times the multipliers of a dual solve, at which the slacks sum to `mismatch`.
Certificate certify_multipliers(double objective, double mismatch, double tol);

// Copies a certificate into a fit.
void attach(const Certificate& certificate, Status otherwise, Fit& fit);

}  // namespace proxfit
