// The last few solutions of a path, which predict the next (Park & Hastie 2007).
#pragma once

#include <optional>

#include "runtime/types.hpp"

namespace proxfit {

// Coefficients on the working set, with the correlations there; NaN where a coordinate is too new to tell.
struct PathPoint {
  double lam;
  Vector coef, correlation;
};

class Predictor {
 public:
  // A lam that was solved before replaces its point.
  void add(double lam, const Vector& coef, const Vector& correlation);
  // Follows the coordinates after they became those at the places `kept`, and then new ones, `size` in all.
  void follow(const IndexList& kept, Index size);

  // Extrapolates in the logarithm of the lam, unless that is a long way. Even across kinks, the
  // correlations then belong to the coefficients up to terms of second order.
  std::optional<PathPoint> forecast(double lam) const;

 private:
  std::vector<PathPoint> points_;  // by decreasing lam
};

}  // namespace proxfit
