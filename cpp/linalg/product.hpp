// General matrix products, threaded. Eigen's own run on one thread and are slow to compile.
#pragma once

#include "runtime/thread_pool.hpp"

namespace proxfit {

// A view of a matrix, a block or a transpose.
struct Operand {
  const double* data;
  Index rows, cols, row_step, col_step;

  template <class Dense>
  Operand(const Dense& matrix)  // NOLINT(google-explicit-constructor)
      : data(matrix.data()),
        rows(matrix.rows()),
        cols(matrix.cols()),
        row_step(matrix.rowStride()),
        col_step(matrix.colStride()) {}

  const double* at(Index row, Index col) const { return data + row * row_step + col * col_step; }
};

// out = a b, and out += factor * a b.
void set_product(const Operand& a, const Operand& b, MatrixSlot out, ThreadPool& threads);
void add_product(double factor, const Operand& a, const Operand& b, MatrixSlot out, ThreadPool& threads);

Matrix product(const Operand& a, const Operand& b, ThreadPool& threads);

// A x, from A's lower triangle.
Vector symmetric_times(const MatrixView& a, VectorView x, ThreadPool& threads);

// x <- inverse(upper) x, for an upper triangle.
void solve_upper(const Matrix& upper, MatrixSlot x, ThreadPool& threads);

}  // namespace proxfit
