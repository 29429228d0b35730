#include "solver/proximal_gradient.hpp"

#include <cmath>
#include <stdexcept>

namespace proxfit {

ProximalGradient::ProximalGradient(Composite problem, Vector start, bool accelerate, bool backtrack)
    : problem_(std::move(problem)),
      accelerate_(accelerate),
      backtrack_(backtrack),
      x_(std::move(start)),
      ahead_(x_) {}

double ProximalGradient::advance(double step) {
  const Vector& from = accelerate_ ? ahead_ : x_;
  const double value = problem_.smooth(from, &gradient_);
  for (;; step /= 2) {
    if (step == 0)
      throw std::invalid_argument(
          "backtracking found no step: the value is not finite, or the gradient is not its own");
    if (problem_.scales.size() == 0) {
      next_ = from - step * gradient_;
    } else {
      next_ = from - (step / problem_.scales.array().square() * gradient_.array()).matrix();
    }
    problem_.prox(next_, step);
    move_ = next_ - from;
    if (!backtrack_ || bound_holds(value, step)) break;
  }
  if (accelerate_) {
    ahead_ = next_ - x_;
    if (dot(move_, ahead_) < 0) momentum_ = 1;
    const double following = (1 + std::sqrt(1 + 4 * square(momentum_))) / 2;
    ahead_ = next_ + ((momentum_ - 1) / following) * ahead_;
    momentum_ = following;
  }
  x_.swap(next_);
  return step;
}

double ProximalGradient::moved() const { return std::sqrt(dot(move_, move_)); }

double ProximalGradient::dot(const Vector& a, const Vector& b) const {
  return problem_.scales.size() == 0 ? a.dot(b) : a.cwiseProduct(problem_.scales.cwiseAbs2()).dot(b);
}

// f(next) <= f(from) + gradient . move + |move|^2 / (2 step)
bool ProximalGradient::bound_holds(double value, double step) {
  const double allowed = dot(move_, move_) / (2 * step);
  const double excess = problem_.smooth(next_, nullptr) - value - gradient_.dot(move_);
  if (!(std::abs(excess - allowed) <= 1e-10 * std::abs(value))) return excess <= allowed;
  // Rounding hides the difference of the values, but not that of the gradients.
  Vector later;
  problem_.smooth(next_, &later);
  return (later - gradient_).dot(move_) / 2 <= allowed;
}

}  // namespace proxfit
