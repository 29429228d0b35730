// A loss on whole vectors. It minimizes over the intercept itself, so no solver sees one.
#pragma once

#include <memory>

#include "linalg/types.hpp"
#include "runtime/team.hpp"

namespace proxfit {

// The response. Class labels are 0, 1, ... A classifier adds `offset`, unless empty, to its linear predictor.
struct Observations {
  Vector y, weights;
  Matrix offset;
  bool fit_intercept;
};

// What the certificate needs to know of the loss at a point.
struct LossValue {
  double value = 0;
  // Scaling the residual by s opens a Fenchel-Young gap of at most (1 - s)^2 * shrink_cost.
  double shrink_cost = 0;
  // Bounds the curvature of every row per unit of weight. Near separation it is far below the loss's own
  // bound.
  double curvature = kInfinity;
};

struct LossPoint : LossValue {
  Vector intercept;    // one per output
  Matrix residual;     // minus the gradient in the linear predictor; it sums to zero if there is an intercept
  Matrix probability;  // for the losses whose curvature needs it
};

// In row i, the Hessian in the linear predictor is diag(diagonal.row(i)) - c'c, with c = coupling.row(i).
struct Curvature {
  Matrix diagonal, coupling;  // coupling is empty for one output
};

class Loss {
 public:
  explicit Loss(Observations data) : data_(std::move(data)) {}
  virtual ~Loss() = default;

  const Vector& weights() const { return data_.weights; }
  bool fit_intercept() const { return data_.fit_intercept; }

  virtual Index outputs() const { return 1; }
  // Whether the loss equals its second-order model.
  virtual bool quadratic() const { return false; }
  // The largest curvature of a row of unit weight.
  virtual double max_curvature() const = 0;
  // The weighted norm of the terms besides Z coef that a residual is computed from; it sets their rounding.
  virtual double response_size() const { return std::sqrt(weights().sum()); }

  // Evaluates at the linear predictor Z coef. The intercept in `point`, if any, is the first guess.
  virtual void evaluate(MatrixView linear, LossPoint& point) const = 0;
  // `damping`, from 0 to 1, gives curvature to the rows whose probabilities are near 0 or 1.
  virtual Curvature curvature(const LossPoint& point, double damping) const = 0;
  // Whether the loss falls for ever as the linear predictor moves along `direction`.
  virtual bool recedes(MatrixView /*direction*/) const { return false; }

 protected:
  Observations data_;
};

// Eigen's log1p is not vectorized. The second term restores what rounding 1 + x loses.
template <class Values>
Values log_one_plus(const Values& x) {
  return (1 + x).log() + (x - ((1 + x) - 1)) / (1 + x);
}

// sum of w (y - eta)^2
std::unique_ptr<Loss> make_squared_loss(Observations data);
// sum of w log(1 + exp(-sign * eta)), where sign = 2y - 1
std::unique_ptr<Loss> make_logistic_loss(Observations data, Team& team);
// sum of w (log(sum of exp(eta_k)) - eta_y)
std::unique_ptr<Loss> make_multinomial_loss(Observations data, Team& team);

}  // namespace proxfit
