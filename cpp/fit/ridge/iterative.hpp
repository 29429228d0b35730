// Ridge regression by conjugate gradients: in the dual form for wide sparse data, and otherwise in the
// primal.
#pragma once

#include "fit/ridge/system.hpp"

namespace proxfit {

struct IterativeGoal {
  double tol;              // the certificate's
  Index limit;             // of the steps for each right-hand side, in one call
  bool optional;           // whether another method follows
  bool impatient = false;  // whether a slow start is reason to give up
};

// Adjacent right-hand sides that differ only in lam share their products with Z.
RidgeInverse iterative_inverse(RidgeSystem& system, const IterativeGoal& goal);

}  // namespace proxfit
