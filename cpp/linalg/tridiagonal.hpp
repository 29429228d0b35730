// Symmetric matrices as Q T Q', with T tridiagonal. Unlike Eigen's, this is blocked and threaded, and can be
// interrupted.
#pragma once

#include "runtime/team.hpp"

namespace proxfit {

struct Tridiagonal {
  Vector diagonal, beside;  // beside[k] joins k - 1 and k, and beside[0] is 0

  Index size() const { return count(diagonal); }
  // An upper bound on the eigenvalues.
  double bound() const;
  Vector times(VectorView x) const;
  // With infinity in place of each row of zeros, so that solves leave it out.
  Tridiagonal without_null_space() const;

  // Turns T into its eigenvalues, and `basis` into basis * eigenvectors. The basis may have no rows.
  void diagonalize(MatrixSlot basis, Team& team);
};

// T + shift I = L D L', where L has ones on the diagonal and multipliers[k] to the left of the k-th.
struct ShiftedFactor {
  Vector multipliers, inverse_pivots;

  ShiftedFactor(const Tridiagonal& t, double shift);
  bool positive() const { return (inverse_pivots.array() > 0).all() && inverse_pivots.allFinite(); }
  void solve(VectorSlot x) const;
  double inverse_trace() const;
};

class Tridiagonalization {
 public:
  // Reads the lower triangle of `a`, and keeps its reflectors there.
  Tridiagonalization(MatrixSlot a, Team& team);

  const Tridiagonal& result() const { return result_; }
  void write_basis(MatrixSlot q) const;

 private:
  void reduce_panel(Index first, Index width);

  MatrixSlot a_;
  Team* team_;
  Vector weights_;  // reflector k is I - weights[k] vv', with v below the diagonal in column k
  Tridiagonal result_;
};

}  // namespace proxfit
