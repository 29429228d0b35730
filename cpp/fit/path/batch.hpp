// The lams of a path on their way to a certificate.
#pragma once

#include "fit/path/subproblem.hpp"

namespace proxfit {

struct Task {
  Index place = -1;  // in the caller's path; negative for a continuation step, which is not reported
  double lam = 0;
  StepCounter counter;
  std::optional<Point> start;  // where it resumes; without one, it follows the task before it
  bool inexact = false;        // solved loosely, while the working set is far from complete
  bool above_tol = false;      // last solved only to a wider tolerance
  Subproblem::Outcome outcome;
  std::vector<Iterate> history;

  // These end a fit that rounding keeps from making progress.
  int rounds = 0, idle_rounds = 0;
  double least_objective = kInfinity;

  bool in_last_round() const {
    return !counter.left() || outcome.separable || idle_rounds >= 8 || rounds >= 500;
  }
};

// Tasks that were solved on one working set and checked in one pass. The first batch holds only the start.
struct Batch {
  Vector lams;
  Matrix coefs;  // on the working set, a column per point
  std::vector<LossPoint> losses;
  IndexList failed;
  Index outside = 0;  // how many violators the last point had outside the working set

  Index last() const { return coefs.cols() - 1; }
};

}  // namespace proxfit
