// Symmetric matrices as Q T Q', with a banded T. Unlike Eigen's, this is blocked and threaded, and can be
// interrupted.
#pragma once

#include "linalg/banded.hpp"

namespace proxfit {

class BandReduction {
 public:
  // A tridiagonal T costs a pass over the matrix for each column. A wide one comes from matrix products
  // alone.
  static constexpr Index kWide = 16;

  // Reads the lower triangle of `a`, and keeps its reflectors there. `width` is 1 or kWide.
  BandReduction(MatrixSlot a, Index width, Team& team);

  const Banded& result() const { return result_; }
  void write_basis(MatrixSlot q) const;

 private:
  void make_reflector(Index k);
  Matrix mixing_matrix(Index first, const Matrix& overlaps) const;
  void reduce_by_columns(Index first, Index steps);
  void reduce_by_blocks();
  Matrix reflect_block(Index first, Index steps);

  MatrixSlot a_;
  Team* team_;
  Vector weights_;  // reflector k is I - weights[k] vv', with v in column k from the band's edge down
  Banded result_;
};

}  // namespace proxfit
