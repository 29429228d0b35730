// Proximal gradient descent, x <- prox(x - step * gradient(x), step), one step at a time.
#pragma once

#include <functional>

#include "runtime/types.hpp"

namespace proxfit {

struct Composite {
  // Returns the smooth part's value at x, and its gradient too unless that is null. Only backtracking needs
  // the value.
  std::function<double(const Vector& x, Vector* gradient)> smooth;
  std::function<void(Vector& v, double step)> prox;
  Vector scales;  // coordinate i takes steps of step / scales[i]^2; empty for ones
};

class ProximalGradient {
 public:
  // `accelerate` gives FISTA (Beck & Teboulle 2009), restarted whenever its momentum points uphill
  // (O'Donoghue & Candès 2015).
  ProximalGradient(Composite problem, Vector start, bool accelerate, bool backtrack);

  // Takes one step. Returns its size, which backtracking halves until the quadratic bound holds.
  double advance(double step);

  const Vector& x() const { return x_; }
  // The length of the last move from the point where the gradient was taken.
  double moved() const;

 private:
  double dot(const Vector& a, const Vector& b) const;
  bool bound_holds(double value, double step);

  Composite problem_;
  bool accelerate_, backtrack_;
  Vector x_, ahead_, next_, gradient_, move_;
  double momentum_ = 1;
};

}  // namespace proxfit
