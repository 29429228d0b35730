// Symmetric matrices as Q T Q', by blocked Householder reflections (Dongarra, Hammarling & Sorensen 1989).
// Unlike Eigen's, this is threaded and can be interrupted.
#pragma once

#include "linalg/tridiagonal.hpp"

namespace proxfit {

class Tridiagonalization {
 public:
  // Reads the lower triangle of `a`, and keeps its reflectors there.
  Tridiagonalization(MatrixSlot a, ThreadPool& threads);

  const Tridiagonal& result() const { return result_; }
  void write_basis(MatrixSlot q) const;

 private:
  void make_reflector(Index k);
  Matrix mixing_matrix(Index first, const Matrix& overlaps) const;
  void reduce_by_columns(Index first, Index steps);

  MatrixSlot a_;
  ThreadPool* threads_;
  Vector weights_;  // reflector k is I - weights[k] vv', with v below the diagonal of column k
  Tridiagonal result_;
};

}  // namespace proxfit
