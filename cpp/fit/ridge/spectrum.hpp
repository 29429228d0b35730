// One decomposition that serves ridge regression at every lam.
//
// With Z weighted by the roots of the weights and F the penalty's diagonal, the hat matrix is P + B T
// inverse(T + lam I) B'. P projects on the intercept and the unpenalized columns, and B T B' is the rest of
// Z inverse(F) Z', with orthonormal B and tridiagonal T.
#pragma once

#include <cstdint>

#include "design/r_factor.hpp"
#include "linalg/tridiagonal.hpp"
#include "plan/planner.hpp"

namespace proxfit {

struct RidgeData {
  const Design& design;
  const Vector& weights;
  bool centre;
  Vector penalties;  // F; a zero leaves its column unpenalized
  const Planner& planner;

  ThreadPool& threads() const { return design.threads(); }
  // inverse(sqrt(F)), which gives the columns equal penalties; zero for an unpenalized one.
  Vector scales() const { return (penalties.array() > 0).select(penalties.cwiseSqrt().cwiseInverse(), 0); }
};

// What a caller needs of a spectrum, from the cheapest on. An ill-conditioned one always has a diagonal T.
enum class Detail : std::uint8_t { kEigenvalues, kTridiagonal, kEigenvectors };

struct RowSpectrum {
  Matrix basis;       // orthonormal columns: first those that span P, then B; none for kEigenvalues
  Index unpenalized;  // the rank of P
  Tridiagonal t;      // an eigenvalue that the data cannot tell from zero is exactly zero

  auto penalized() const { return basis.rightCols(t.size()); }
};

// Through the Gram matrix of the rows. It keeps about 10 digits of T + lam I for every lam from `weakest` up.
RowSpectrum row_spectrum(const RidgeData& data, double weakest, Detail detail);

// Tall data through its R factor, whose few rows have the same spectrum.
class TallSpectrum {
 public:
  explicit TallSpectrum(const RidgeData& data);

  const RFactor& r_factor() const { return r_factor_; }
  // Of R, as a share of its column's norm.
  double least_pivot() const;
  RowSpectrum of_rows(double weakest, Detail detail) const;
  // Some C with R C = basis. The centred, weighted Z times C is then as orthonormal as the basis.
  Matrix coefficients(const Matrix& basis) const;
  // Takes out of each column what Z maps to zero, which leaves it the least penalty. F has no zeros.
  void minimize_penalty(Matrix& coefs) const;

 private:
  const RidgeData* data_;
  RFactor r_factor_;
};

}  // namespace proxfit
