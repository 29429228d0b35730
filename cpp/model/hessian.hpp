// The Hessian of a loss in the linear predictor, with the intercept minimized out.
#pragma once

#include "linalg/cholesky.hpp"
#include "loss/loss.hpp"
#include "model/coordinates.hpp"

namespace proxfit {

class Hessian {
 public:
  Hessian(const Loss& loss, const LossPoint& point, ThreadPool& threads, double damping = 0);

  const Curvature& rows() const { return rows_; }
  bool coupled() const { return rows_.coupling.size() > 0; }
  bool centred() const { return intercepts_.size() > 0; }
  // Entry (k, l) of each row's Hessian.
  Vector pair_weights(Index k, Index l) const;

  // Minimizing out the intercept takes s_i . s_j from the Hessian in the coefficients, where s_i is the
  // whitened form of coefficient i's sums Z[:, j]' pair_weights(k, l) over the outputs l.
  void whiten(VectorSlot sums) const;
  // The change in the intercept that goes with moving the coefficients by d, given sum of d_i s_i.
  Vector intercept_change(Vector whitened) const;
  // The same, given the move of the linear predictor.
  Vector intercept_response(const Matrix& linear) const;

  // Each row's Hessian times that row of `linear`.
  Matrix weigh(const Matrix& linear) const;

  // A move of the coefficients as the rows see it.
  struct Move {
    Matrix linear, weighed;  // the intercept's response included
    double energy;           // d' H d, without cancellation
  };
  // A second round of centring matters only where the move is all but null.
  Move move(const Coordinates& coordinates, const Vector& direction, int centrings = 1) const;

 private:
  Index block() const { return std::max<Index>(round_up((1 << 14) / rows_.diagonal.cols(), 8), 128); }
  template <class Visit>
  void by_blocks(const Matrix& linear, const Visit& visit) const;

  Curvature rows_;
  ThreadPool* threads_;
  Cholesky<double> intercepts_;
  mutable Matrix own_;  // the diagonals of coupled rows, once asked for
};

}  // namespace proxfit
