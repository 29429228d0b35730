// Symmetric band matrices T, for which T + shift I is cheap to solve at any shift.
#pragma once

#include "runtime/team.hpp"

namespace proxfit {

struct Banded {
  Vector diagonal;
  Matrix below;  // below(r, k) joins k and k + 1 + r, and is zero past the end

  Index size() const { return count(diagonal); }
  Index width() const { return below.rows(); }
  // A quick upper bound on the eigenvalues, and closer bounds on both sides from a few factors.
  double bound() const;
  std::pair<double, double> spectrum_ends() const;
  Vector times(VectorView x) const;
  // With infinity in place of each zero of a diagonal T, so that solves leave it out.
  Banded without_null_space() const;
};

// T + shift I = L D L', where L has ones on the diagonal and its multipliers laid out as Banded::below.
struct ShiftedFactor {
  Matrix multipliers;
  Vector inverse_pivots;

  ShiftedFactor() = default;
  ShiftedFactor(const Banded& t, double shift);
  bool positive() const { return (inverse_pivots.array() > 0).all() && inverse_pivots.allFinite(); }
  void solve(VectorSlot x) const;
  double inverse_trace() const;
};

// Column l is the diagonal of basis * inverse(the matrix of factors[l]) * basis'.
Matrix inverse_diagonals(const MatrixView& basis, const std::vector<ShiftedFactor>& factors, Team& team);

// Turns a T of width 1 into its eigenvalues, and `basis` into basis * eigenvectors. The basis may have no
// rows.
void diagonalize(Banded& t, MatrixSlot basis, Team& team);

}  // namespace proxfit
