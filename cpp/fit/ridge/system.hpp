// The linear system of ridge regression, and approximate inverses of it that iterative refinement makes
// exact.
//
// With Z centred and weighted, and F the diagonal of the penalty at unit lam, the primal matrix is
// Z'Z + lam F and the dual one is Z inverse(F) Z' + lam I.
#pragma once

#include <optional>

#include "fit/fit.hpp"
#include "fit/ridge/spectrum.hpp"

namespace proxfit {

// Right-hand sides, each with its own lam. An inverse replaces them by the solutions.
struct RidgeSteps {
  Matrix values;
  Vector lams, objectives;  // the objectives tell an iterative method how far to go
  Matrix direct;           // for RidgeInverse::direct_columns: Z' multipliers - F coefs, and then their steps
  Index iterations = 0;    // for each right-hand side, of an iterative method
  bool exhausted = false;  // that method gave up
};

struct RidgeInverse {
  // kNone only checks the caller's start.
  enum class Kind : std::uint8_t { kLowPrecision, kDouble, kIterative, kNone };

  std::function<void(RidgeSteps&)> apply;  // empty if the method is too coarse for this matrix
  const char* name = "";
  bool dual = false;
  Kind kind = Kind::kDouble;
  IndexList direct_columns = {};    // in the dual form, those whose steps cannot be read from Z' values
  std::function<double()> df = {};  // set where the method has it at about the cost of its factor
  bool of_exact_gram = false;       // the primal matrix was factored as it is, in double precision
  bool decides_rank = false;        // it leaves out what rounding of X's own values could explain
};

class RidgeSystem {
 public:
  // F has no zeros. `target` is only correlated with Z, during a pass that is made anyway.
  RidgeSystem(RidgeData data, Vector target);

  const RidgeData& data() const { return data_; }
  const Vector& roots() const { return roots_; }  // of the weights; only for wide data
  double total_weight() const { return total_weight_; }
  bool wide() const { return data_.design.cols() > data_.design.rows(); }
  const ColumnMoments& moments();
  Vector spreads() { return moments().spreads(data_.weights, data_.centre); }  // the diagonal of Z'Z

  // The few columns that would drown all the others in the dual matrix.
  const IndexList& heavy_columns();
  // Whether lam times the multipliers of a dual solve is a dual point that rounding leaves usable.
  bool dual_point_serves(double lam) {
    return lam > 1e-10 * moments().squares.cwiseQuotient(data_.penalties).sum();
  }

  // Takes the weighted mean out of values that are already scaled by roots().
  void centre(VectorSlot values) const;

  // From the cheapest to the most accurate. A spectrum serves every lam from `weakest` up.
  template <class S>
  RidgeInverse cholesky(double lam);
  RidgeInverse spectral(double weakest, double strongest);
  RidgeInverse orthogonal(double lam);

 private:
  Rounding rounding() const;
  template <class S>
  void dual_gram(Eigen::Ref<MatrixOf<S>> out);
  RidgeInverse with_heavy_columns(RidgeInverse light, double lam);
  Matrix weighted_columns(Indices columns) const;
  const TallSpectrum& tall();
  Matrix independent_rows();

  RidgeData data_;
  Vector target_, roots_;
  double total_weight_;
  // Found on demand, and kept along a path.
  std::optional<ColumnMoments> moments_;
  std::optional<IndexList> heavy_;
  std::optional<TallSpectrum> tall_;
  std::optional<Matrix> rows_;
  Matrix gram_;
  int grams_computed_ = 0;
};

}  // namespace proxfit
