// Symmetric tridiagonal matrices T, for which T + shift I is cheap to solve at any shift.
#pragma once

#include "runtime/thread_pool.hpp"

namespace proxfit {

struct Tridiagonal {
  Vector diagonal;
  Vector below;  // below[k] joins k and k + 1; empty if T is diagonal

  Index size() const { return count(diagonal); }
  bool is_diagonal() const { return below.size() == 0; }
  // A quick upper bound on the eigenvalues, and closer bounds on both sides from a few factors.
  double bound() const;
  std::pair<double, double> spectrum_ends() const;
  Vector times(VectorView x) const;
  // With infinity in place of each zero of a diagonal T, so that solves leave it out.
  Tridiagonal without_null_space() const;
};

// T + shift I = L D L', where L has ones on the diagonal and the multipliers below them.
struct ShiftedFactor {
  Vector multipliers, inverse_pivots;

  ShiftedFactor() = default;
  ShiftedFactor(const Tridiagonal& t, double shift);
  bool positive() const { return (inverse_pivots.array() > 0).all() && inverse_pivots.allFinite(); }
  void solve(VectorSlot x) const;
  double inverse_trace() const;
};

// Column l is the diagonal of basis * inverse(the matrix of factors[l]) * basis'.
Matrix inverse_diagonals(const MatrixView& basis, const std::vector<ShiftedFactor>& factors,
                         ThreadPool& threads);

// Turns T into its eigenvalues, and `basis` into basis * eigenvectors. The basis may have no rows.
void diagonalize(Tridiagonal& t, MatrixSlot basis, ThreadPool& threads);

}  // namespace proxfit
