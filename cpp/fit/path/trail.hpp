// The last few solutions of a path, which foretell the next.
#pragma once

#include <optional>

#include "runtime/types.hpp"

namespace proxfit {

// Coefficients on the working set, with the correlations there; NaN where a coordinate is too new to tell.
struct Waypoint {
  double strength;
  Vector coef, correlation;
};

class Trail {
 public:
  explicit Trail(Index length) : length_(length) {}

  // A strength that was solved before replaces its waypoint.
  void add(double strength, const Vector& coef, const Vector& correlation);
  // Follows the coordinates after they became those at the places `kept`, and then new ones, `size` in all.
  void follow(const IndexList& kept, Index size);

  // Extrapolates in the logarithm of the strength, unless that is a long way. Even across kinks, the
  // correlations then belong to the coefficients up to terms of second order.
  std::optional<Waypoint> forecast(double strength) const;

 private:
  Index length_;
  std::vector<Waypoint> points_;  // by decreasing strength
};

}  // namespace proxfit
