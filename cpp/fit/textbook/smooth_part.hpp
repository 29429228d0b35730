// The loss as a function of all the coefficients, evaluated by the cheapest exact route.
#pragma once

#include <optional>

#include "fit/fit.hpp"
#include "fit/least_squares.hpp"
#include "fit/textbook/step_pass.hpp"
#include "model/quadratic.hpp"

namespace proxfit {

class SmoothPart {
 public:
  SmoothPart(const Design& design, const Loss& loss, bool on_gram);
  SmoothPart(const SmoothPart&) = delete;
  SmoothPart& operator=(const SmoothPart&) = delete;

  const Coordinates& coordinates() const { return all_; }
  const Certifier& certifier() const { return *certifier_; }

  // The sum of squares of each column, about its mean if there is an intercept.
  const Vector& spreads() const { return spreads_; }

  // Promises that gradients serve only proximal steps on this convex penalty; see StepPass.
  void screen_steps(const Penalty& penalty, double step);
  // The value, and the gradient unless that is null.
  // An `inexact` value may have lost its digits to cancellation.
  double evaluate(const Vector& coef, Vector* gradient, bool inexact = false);
  // The same from the data itself, free of a Gram matrix's rounding. Returns Z' residual.
  Vector evaluate_exactly(const Vector& coef, LossPoint& point) const;
  // Bounds the rows' curvature; only near the last point, if the loss has no bound of its own.
  double curvature() const;
  // The gradient's Lipschitz constant in the coefficients times `scales` (empty for ones).
  double lipschitz(const Vector& scales) const;

  // For a quadratic loss: the loss itself as a model, placed at `coef`.
  Quadratic& model_at(const Vector& coef);

 private:
  double regress(const Vector& coef, const Vector& target, Vector& correlation, Matrix& neg_gradient) const;

  const Loss* loss_;
  Coordinates all_;
  LossPoint zero_, point_;
  Vector correlation_at_zero_, spreads_, target_;
  mutable std::optional<Regression> regression_;
  std::optional<Certifier> certifier_;
  std::optional<Hessian> hessian_;
  std::optional<GramModel> gram_;
  std::optional<ResidualModel> columns_;
  std::optional<StepPass> pass_;
};

}  // namespace proxfit
