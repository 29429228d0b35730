// Gradients for proximal steps that read less of X, and leave the iterates as they are.
//
// A zero coefficient stays zero while its correlation is within its thresholds. The correlation moves by at
// most the column's norm times the move of the residual, so an old value serves until the residual has gone
// too far. And where the next point follows from the gradient alone, its product is taken while each column
// is in cache.
#pragma once

#include "design/design.hpp"
#include "penalty/penalty.hpp"

namespace proxfit {

class StepPass {
 public:
  // `step` leads from each point to the next, or is 0 if momentum or backtracking has a say.
  StepPass(const Design& design, const Vector& weights, const Vector& norms, const Penalty& penalty,
           double step);

  // Each evaluation calls plan first and review last. Between them it may compute everything itself, unless
  // by_columns().
  void plan(const Vector& coef);
  bool by_columns() const { return design_.contiguous(watched_); }
  Matrix multiply(const Vector& coef);
  void differentiate(const Vector& coef, const Matrix& residual, Vector& gradient);
  void review(const Vector& coef, const Matrix& residual, const Vector& gradient);

 private:
  bool screening() const { return count(watched_) < design_.cols(); }
  void watch_all() { watched_.assign(design_.all().begin(), design_.all().end()); }
  double distance(const Matrix& residual, const Vector& from) const;
  void read_ahead(const Vector& coef, const Matrix& residual, Vector& correlation);

  const Design& design_;
  const Penalty& penalty_;
  double step_;
  Vector inverse_roots_, inverse_norms_, low_, high_, steps_;
  IndexList watched_;                   // the columns that are read
  Vector old_gradient_, old_residual_;  // from when the others were last read
  double radius_ = 0;                   // how far the residual may move from there
  Index age_ = 0;                       // evaluations since the columns were chosen
  Vector last_residual_;
  Vector expected_, expected_product_;  // the next point and Z times it, if predicted_
  bool predicted_ = false;
  Matrix products_;
};

}  // namespace proxfit
