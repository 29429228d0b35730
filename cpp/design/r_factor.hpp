// A few rows that stand for many: R with |R v| = |sqrt(w) (A - means) v| for every v, where A = [Z, extra].
//
// R is the triangular factor of A's QR decomposition, with its columns back in A's order. It comes from a
// Gram matrix in one pass. Columns that nearly depend on others, whose digits a Gram matrix loses, are
// projected off those others and compressed again.
#pragma once

#include "design/design.hpp"

namespace proxfit {

struct RFactor {
  Matrix factor;          // one row per independent column
  Vector means;           // of A; zero without centring
  double distortion = 0;  // estimates the relative error of |R v|^2
  IndexList pivots;       // these columns of the factor form an upper triangle
  // Entry (i, j) of R'R is off by at most `rounding` times the norms of columns i and j.
  double rounding = 0;
  // What is left of each column after projection on all the others; infinite for a dependent one.
  Vector partial_norms;
};

// Squared pivots below `doubtful` times their diagonal are recomputed. A column counts as dependent where all
// that is left of it could be the rounding of its stored values, which `levels` were added to.
RFactor r_factor(const Design& design, const Matrix& extra, const Vector& weights, bool centre,
                 const Vector& levels, double doubtful);

}  // namespace proxfit
