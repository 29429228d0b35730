// The linear system of ridge regression, and approximate inverses of it that iterative refinement makes
// exact.
//
// With Z centred and weighted, and F the diagonal of the penalty at unit strength, the primal matrix is
// Z'Z + lam F and the dual one is Z inverse(F) Z' + lam I.
#pragma once

#include <optional>

#include "fit/fit.hpp"
#include "linalg/cholesky.hpp"
#include "solver/quadratic.hpp"

namespace proxfit {

// From the cheapest to the most accurate.
enum class RidgeMethod : std::uint8_t { kConjugateGradient, kCoarseCholesky, kCholesky, kQr };

class RidgeSystem {
 public:
  // Solves for a right-hand side in place. Conjugate gradients stop at a squared residual of `enough`.
  using Inverse = std::function<void(VectorSlot, double enough)>;

  // `target` is only correlated with Z, during a pass that is made anyway.
  RidgeSystem(const Design& design, const Vector& weights, bool centre, Vector diagonal,
              const Vector& target);

  bool dual(RidgeMethod method) const { return wide_ && method != RidgeMethod::kQr; }
  const Vector& diagonal() const { return diagonal_; }
  const Vector& roots() const { return roots_; }
  const ColumnMoments& moments();

  // Empty if the method is too coarse for this matrix. `budget` counts the steps of conjugate gradients.
  Inverse inverse(RidgeMethod method, double strength, Budget& budget);

  // Takes the weighted mean out of values that are already scaled by roots().
  void centre(VectorSlot values) const;

 private:
  template <class S>
  void primal_gram(Eigen::Ref<MatrixOf<S>> out);
  template <class S>
  void dual_gram(Eigen::Ref<MatrixOf<S>> out);
  template <class S>
  Inverse cholesky(double strength, double doubtful);
  Inverse iterative(double strength, Budget& budget);
  Inverse orthogonal(double strength);
  Matrix independent_rows();

  const Design* design_;
  const Vector* weights_;
  const Vector* target_;
  bool centre_, wide_;
  double total_weight_;
  Vector diagonal_, roots_;
  std::optional<ColumnMoments> moments_;
  std::optional<Matrix> rows_;  // independent_rows, kept along a path
  Matrix gram_;                 // in double precision, kept along a path
  int grams_computed_ = 0;
};

}  // namespace proxfit
