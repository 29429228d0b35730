#include "linalg/tridiagonal.hpp"

#include "linalg/simd.hpp"

namespace proxfit {

double Tridiagonal::bound() const {
  return size() == 0
             ? 0
             : Tridiagonal{diagonal.cwiseAbs(), below.cwiseAbs()}.times(Vector::Ones(size())).maxCoeff();
}

std::pair<double, double> Tridiagonal::spectrum_ends() const {
  double low = diagonal.minCoeff() / 2, high = bound();
  for (int step = 0; low > 0 && !ShiftedFactor(*this, -low).positive(); ++step)
    low = step < 3 ? low / 2 : step < 9 ? low / 8 : 0;
  while (high > 0 && (ShiftedFactor(*this, -0.7 * high).inverse_pivots.array() < 0).all()) high *= 0.7;
  return {std::max(low, 0.0), high};
}

Vector Tridiagonal::times(VectorView x) const {
  Vector y = diagonal.cwiseProduct(x);
  for (Index k = 0; k < count(below); ++k) {
    y[k + 1] += below[k] * x[k];
    y[k] += below[k] * x[k + 1];
  }
  return y;
}

Tridiagonal Tridiagonal::without_null_space() const {
  if (!is_diagonal()) return *this;
  return {(diagonal.array() == 0).select(kInfinity, diagonal), below};
}

ShiftedFactor::ShiftedFactor(const Tridiagonal& t, double shift)
    : multipliers(t.below), inverse_pivots(t.diagonal.array() + shift) {
  for (Index k = 0; k < t.size(); ++k) {
    inverse_pivots[k] = 1 / inverse_pivots[k];
    if (k < count(multipliers)) inverse_pivots[k + 1] -= (multipliers[k] *= inverse_pivots[k]) * t.below[k];
  }
}

void ShiftedFactor::solve(VectorSlot x) const {
  for (Index k = 0; k < count(multipliers); ++k) x[k + 1] -= multipliers[k] * x[k];
  x.array() *= inverse_pivots.array();
  for (Index k = count(multipliers) - 1; k >= 0; --k) x[k] -= multipliers[k] * x[k + 1];
}

// Each diagonal entry of the inverse follows from the next.
double ShiftedFactor::inverse_trace() const {
  Vector entries = inverse_pivots;
  for (Index k = count(multipliers) - 1; k >= 0; --k) entries[k] += square(multipliers[k]) * entries[k + 1];
  return entries.sum();
}

// That needs no eigenvectors: for a row b it is the squared norm of inverse(L) b, weighted by the inverse
// pivots.
Matrix inverse_diagonals(const MatrixView& basis, const std::vector<ShiftedFactor>& factors,
                         ThreadPool& threads) {
  constexpr Index kRows = 6 * simd::kLanes<double>;  // enough registers to hide the recurrence's latency
  using Rows = Eigen::Array<double, kRows, 1>;
  Matrix out(basis.rows(), count(factors));
  threads.run_blocks(
      basis.rows(), kRows, work(basis.size(), count(factors)) / 4, [&](Index begin, Index end) {
        Eigen::Array<double, kRows, Eigen::Dynamic> rows;
        rows.setZero(kRows, basis.cols());
        rows.topRows(end - begin) = basis.middleRows(begin, end - begin);
        for (Index l = 0; l < count(factors); ++l) {
          const auto& [multipliers, weights] = factors[l];
          Rows solved = Rows::Zero(), sums = solved;
          for (Index k = 0; k < rows.cols(); ++k) {
            solved = rows.col(k) - (k > 0 && k <= count(multipliers) ? multipliers[k - 1] : 0) * solved;
            sums += weights[k] * solved * solved;
          }
          out.col(l).segment(begin, end - begin) = Rows(sums).head(end - begin);
        }
      });
  return out;
}

}  // namespace proxfit
