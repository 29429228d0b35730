// Finds directions of recession, along which a loss falls for ever at no cost, as it does on separable
// classes.
#pragma once

#include "fit/path/local_model.hpp"

namespace proxfit {

// Whether the unpenalized part of the coefficients, or of their last step, is such a direction. A step that
// is `flat`, and yet long, shows the same: only rows that have no curvature left can have moved.
bool has_no_minimum(const PathProblem& problem, const Coordinates& coordinates, const Penalty& penalty,
                    const Point& before, const Point& after, bool flat);

}  // namespace proxfit
