// All that the planner knows of a problem.
#pragma once

#include <algorithm>

#include "runtime/types.hpp"

namespace proxfit {

struct ProblemShape {
  Index rows = 0, cols = 0;
  double entries = 0;  // stored values
  bool sparse = false;
  Index targets = 1, lams = 1;  // each pair is a fit; no lams stands for the null model
  bool quadratic = true;        // the loss
  Index outputs = 1;            // of one fit
  bool blocks = false;          // whether the penalty ties coefficients together
  bool warm = false, history = false;

  bool single() const { return lams <= 1; }
  double shorter() const { return work(std::min(rows, cols)); }
  double longer() const { return work(std::max(rows, cols)); }
};

// At one lam. The default is the Lasso's.
struct PenaltyShape {
  bool smooth = false, ridge = false, kink = true;
  bool curved = false;  // convex, but not piecewise quadratic
};

// A working set.
struct SetShape {
  Index size, columns;  // coefficients, and their distinct columns
  double entries;       // stored in those
  double swept;         // the same, once for each coefficient
  bool contiguous;      // whether each column can be read by itself at full speed
};

// What a path has shown so far.
struct Progress {
  bool inexact = false;  // the set is far from complete, and will soon change much
  bool has_gram = false, low_precision = false;
  bool beyond_single = false;   // some column is out of the range of single precision
  bool sweeps_failed = false;   // plain sweeps were slower than a Gram matrix would be
  bool iteration_slow = false;  // so was every iterative solver
  bool needs_precision = false;
};

}  // namespace proxfit
