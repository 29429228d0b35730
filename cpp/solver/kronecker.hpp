// A preconditioner for coupled outputs, after Böhning (1992): output k gets the matrix b_k Z' diag(c) Z +
// ridge, where b_k c_i stands for row i's curvature in that output. It is blind to the columns' units and
// correlation.
#pragma once

#include "model/hessian.hpp"
#include "solver/conjugate_gradient.hpp"

namespace proxfit {

// The coordinates hold all outputs of their columns, and `ridge` is the penalty's curvature in each. Unless
// it may `factor`, it keeps only the matrices' diagonals. Either way, a column's steps sum to zero over the
// outputs but for what the ridge term asks, since the loss ignores that sum.
LinearMap kronecker_preconditioner(const Coordinates& coordinates, const Hessian& hessian,
                                   const Vector& ridge, bool factor, double diagonal_share);

}  // namespace proxfit
