// Householder QR with column pivoting, A P = Q R. Unlike Eigen's, it is threaded and can be interrupted.
#pragma once

#include "runtime/thread_pool.hpp"

namespace proxfit {

class Householder {
 public:
  // Stops once what is left of every column has a norm of at most `floor`.
  Householder(Matrix a, double floor, ThreadPool& threads);

  Index rank() const { return rank_; }
  // R P': rank() rows, with the columns in A's order.
  Matrix reduced() const;

  Vector times_q(const Vector& x) const;             // from rank() values
  Vector times_q_transposed(const Vector& x) const;  // to rank() values
  // x <- Q x with the square Q, and x <- Q' x.
  void apply_q(MatrixSlot x, ThreadPool& threads) const;
  void apply_q_transposed(MatrixSlot x, ThreadPool& threads) const;
  // Turns the lower triangle of S into that of Q' S Q, from row and column rank() on.
  void transform_symmetric(MatrixSlot s, ThreadPool& threads) const;
  // inverse(A'A) x, for an A of full column rank.
  Vector solve_normal(const Vector& x) const;

 private:
  void reflect(Index step, VectorSlot x) const;

  Matrix factors_;
  Vector weights_;
  IndexList order_;
  Index rank_ = 0;
};

}  // namespace proxfit
