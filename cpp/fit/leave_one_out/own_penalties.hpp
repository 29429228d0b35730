// Folds of ridge regression whose penalty differs a little from the full fit's, as under standardizing.
//
// Scale the columns to equal penalties, and let a fold's be lam (I + D). If t is its solution at D = 0, and Q
// is lam times the inverse of its matrix there, its true solution is the c with c + Q D c = t. Conjugate
// gradients find that in a few steps, each one matrix product for many folds. They run only at a few lams,
// since the change of a residual is a smooth function of lam.
#pragma once

#include <optional>

#include "fit/leave_one_out/fold_scales.hpp"
#include "linalg/rational_interpolation.hpp"

namespace proxfit {

struct FoldPenalties {
  Vector ratios;                     // the lam of each fold over that of the full fit
  std::optional<FoldScales> scales;  // if the columns are standardized
};

// Some folds under the full fit's penalty, one in each column.
struct PlainFolds {
  Indices rows;
  Matrix basis;       // their rows of B
  Matrix inflations;  // by lam: lam / (1 - leverage)
};

class OwnPenalties {
 public:
  // With A the weighted, scaled data and B the eigenvectors of A A', `loadings` is A'B, and `components` is
  // B' times the weighted targets.
  struct Spectrum {
    Vector eigenvalues;
    Matrix loadings, components;
    Index penalized;  // the number of such columns
  };
  OwnPenalties(const Design& design, const FoldPenalties& penalties, Spectrum spectrum, const Vector& roots,
               const Vector& lams);

  // Turns held-out residuals, by target and then by lam, into those under each fold's own penalty, or NaN.
  void correct(const PlainFolds& folds, MatrixSlot residuals) const;

 private:
  class Block;

  Vector resolvent(Index node) const;
  Matrix shrink(Index node, const MatrixView& values) const;

  const Design& design_;
  const FoldPenalties& penalties_;
  Spectrum spectrum_;
  const Vector &roots_, &lams_;
  NewtonForm form_;
  std::vector<Matrix> shrinkers_;  // the full fit's Q at the first nodes, if that is cheaper than its factors
};

}  // namespace proxfit
