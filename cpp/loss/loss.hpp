// A loss on whole vectors. It minimizes over the intercept itself, so no solver sees one.
//
// A loss is convex and never negative: it is a deviance, or half of one. tests/cpp/losses.cpp checks the rest
// of this contract.
#pragma once

#include <memory>

#include "runtime/thread_pool.hpp"
#include "runtime/types.hpp"

namespace proxfit {

// Class labels are 0, 1, ... `offset`, unless empty, is added to the linear predictor.
struct Observations {
  Matrix y;
  Vector weights;
  Matrix offset;
  bool fit_intercept;
  Index outputs = 1;  // the columns of the linear predictor
};

struct LossTraits {
  bool quadratic = false;  // it equals its second-order model
  // Only the differences between the outputs matter. The outputs of any other loss are independent.
  bool shift_invariant = false;
  double max_curvature = kInfinity;  // of a row of unit weight, anywhere
  double scale = 1;  // a move of the linear predictor that changes the curvature e-fold, at most
};

// What the certificate needs to know of the loss at a point.
struct LossValue {
  double value = 0;
  // Scaling the residual by s opens a Fenchel-Young gap of at most (1 - s)^2 * shrink_cost.
  double shrink_cost = 0;
  // Bounds each row's curvature, and its squared residual over twice its loss, per unit of weight.
  double curvature = kInfinity;
};

struct LossPoint : LossValue {
  Vector intercept;  // one per output
  Matrix residual;   // minus the gradient in the linear predictor; it sums to zero if there is an intercept
  Matrix state;      // what the curvature follows from, such as probabilities
};

// In row i, the Hessian in the linear predictor is diag(diagonal.row(i)) - c'c, with c = coupling.row(i).
struct Curvature {
  Matrix diagonal, coupling;  // only a shift-invariant loss has a coupling
};

class Loss {
 public:
  Loss(Observations data, LossTraits traits) : data_(std::move(data)), traits_(traits) {}
  virtual ~Loss() = default;

  const LossTraits& traits() const { return traits_; }
  const Vector& weights() const { return data_.weights; }
  bool fit_intercept() const { return data_.fit_intercept; }
  Index outputs() const { return data_.outputs; }

  // The weighted norm of the terms besides Z coef that a residual is computed from; it sets their rounding.
  virtual double response_size() const { return traits_.scale * std::sqrt(weights().sum()); }

  // Evaluates at the linear predictor Z coef. The intercept in `point`, if any, is the first guess.
  virtual void evaluate(MatrixView linear, LossPoint& point) const = 0;
  // `damping`, from 0 to 1, gives curvature to the rows that have all but lost theirs.
  virtual Curvature curvature(const LossPoint& point, double damping) const = 0;
  // Whether the loss falls for ever as the linear predictor moves along `direction`.
  virtual bool is_recession_direction(MatrixView /*direction*/) const { return false; }

 protected:
  Observations data_;

 private:
  LossTraits traits_;
};

// The sum of the rows' Hessians of a shift-invariant loss. Each sums to zero, which gives the diagonal
// without cancellation.
Matrix summed_hessian(const Matrix& coupling, ThreadPool& threads);

using MakeLoss = std::function<std::unique_ptr<Loss>(Observations, ThreadPool&)>;

// Eigen's log1p is not vectorized. The second term restores what rounding 1 + x loses.
template <class Values>
Values log_one_plus(const Values& x) {
  return (1 + x).log() + (x - ((1 + x) - 1)) / (1 + x);
}

// sum of w (y - eta)^2, over all outputs
std::unique_ptr<Loss> make_squared_loss(Observations data, ThreadPool& threads);
// sum of w log(1 + exp(-sign * eta)), where sign = 2y - 1
std::unique_ptr<Loss> make_logistic_loss(Observations data, ThreadPool& threads);
// sum of w (log(sum of exp(eta_k)) - eta_y)
std::unique_ptr<Loss> make_multinomial_loss(Observations data, ThreadPool& threads);

}  // namespace proxfit
