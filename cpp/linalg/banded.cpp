#include "linalg/banded.hpp"

#include <bit>
#include <cmath>

#include "linalg/simd.hpp"

namespace proxfit {
namespace {

// How many entries of column k lie below the diagonal.
Index reach(const Matrix& below, Index k) { return std::min(below.rows(), below.cols() - 1 - k); }

constexpr int kSolvedRegisters = simd::kRegisters * 3 / 16;
constexpr Index kSolvedRows = kSolvedRegisters * simd::kLanes<double>;
using SolvedRows = Eigen::Matrix<double, kSolvedRows, Eigen::Dynamic>;

// Two columns of the solution advance together, to share the loads of those before them. `recent` is a ring
// of those, and `rows` ends in a spare column of zeros.
[[gnu::noinline]] Eigen::Vector<double, kSolvedRows> solved_norms(const SolvedRows& rows,
                                                                  const ShiftedFactor& factor,
                                                                  SolvedRows& recent) {
  using simd::broadcast, simd::pmadd, simd::pnmadd;
  static constexpr double kNothing = 0;
  constexpr Index kStep = simd::kLanes<double>;
  const Index size = rows.cols() - 1, width = factor.multipliers.rows(), mask = recent.cols() - 1;
  const double *multipliers = factor.multipliers.data(), *weights = factor.inverse_pivots.data(),
               *from = rows.data();
  double* ring = recent.data();
  simd::Packet<double> sums[kSolvedRegisters], second[kSolvedRegisters];
  simd::unroll<kSolvedRegisters>([&](auto v) { sums[v] = second[v] = broadcast(0.0); });
  // Entry (k + 1 + r, k) of L.
  const auto multiplier = [&](Index r, Index k) {
    return broadcast(*(r < width && k >= 0 ? multipliers + k * width + r : &kNothing));
  };
  for (Index k = 0; k < size; k += 2, from += 2 * kSolvedRows) {
    simd::Packet<double> first[kSolvedRegisters];
    auto near = multiplier(0, k - 1), far = multiplier(1, k - 1);
    simd::unroll<kSolvedRegisters>([&](auto v) {
      first[v] = pnmadd(near, second[v], simd::load<double>(from + v * kStep));
      second[v] = pnmadd(far, second[v], simd::load<double>(from + kSolvedRows + v * kStep));
    });
    for (Index r = std::min(width, k); r > 1; --r) {
      const double* earlier = ring + ((k - r) & mask) * kSolvedRows;
      near = broadcast(multipliers[(k - r) * width + r - 1]);
      far = multiplier(r, k - r);
      simd::unroll<kSolvedRegisters>([&](auto v) {
        const auto known = simd::load<double>(earlier + v * kStep);
        first[v] = pnmadd(near, known, first[v]);
        second[v] = pnmadd(far, known, second[v]);
      });
    }
    near = multiplier(0, k);
    const auto weight = broadcast(weights[k]), next_weight = broadcast(k + 1 < size ? weights[k + 1] : 0);
    simd::unroll<kSolvedRegisters>([&](auto v) {
      second[v] = pnmadd(near, first[v], second[v]);
      sums[v] = pmadd(simd::pmul(weight, first[v]), first[v], sums[v]);
      sums[v] = pmadd(simd::pmul(next_weight, second[v]), second[v], sums[v]);
    });
    if (width < 2) continue;
    simd::unroll<kSolvedRegisters>([&](auto v) {
      simd::pstoreu(ring + (k & mask) * kSolvedRows + v * kStep, first[v]);
      simd::pstoreu(ring + ((k + 1) & mask) * kSolvedRows + v * kStep, second[v]);
    });
  }
  Eigen::Vector<double, kSolvedRows> norms;
  simd::unroll<kSolvedRegisters>([&](auto v) { simd::pstoreu(norms.data() + v * kStep, sums[v]); });
  return norms;
}

}  // namespace

double Banded::bound() const {
  Vector sums = diagonal.cwiseAbs();
  for (Index k = 0; k < size(); ++k) {
    for (Index r = 0; r < reach(below, k); ++r) {
      sums[k] += std::abs(below(r, k));
      sums[k + 1 + r] += std::abs(below(r, k));
    }
  }
  return size() == 0 ? 0 : sums.maxCoeff();
}

std::pair<double, double> Banded::spectrum_ends() const {
  double low = diagonal.minCoeff() / 2, high = bound();
  for (int step = 0; low > 0 && !ShiftedFactor(*this, -low).positive(); ++step)
    low = step < 3 ? low / 2 : step < 9 ? low / 8 : 0;
  while (high > 0 && (ShiftedFactor(*this, -0.7 * high).inverse_pivots.array() < 0).all()) high *= 0.7;
  return {std::max(low, 0.0), high};
}

Vector Banded::times(VectorView x) const {
  Vector y = diagonal.cwiseProduct(x);
  for (Index k = 0; k < size(); ++k) {
    for (Index r = 0; r < reach(below, k); ++r) {
      y[k + 1 + r] += below(r, k) * x[k];
      y[k] += below(r, k) * x[k + 1 + r];
    }
  }
  return y;
}

Banded Banded::without_null_space() const {
  if (width() > 0) return *this;
  return {(diagonal.array() == 0).select(kInfinity, diagonal), below};
}

ShiftedFactor::ShiftedFactor(const Banded& t, double shift)
    : multipliers(t.below), inverse_pivots(t.diagonal.array() + shift) {
  for (Index k = 0; k < t.size(); ++k) {
    const double inverse = inverse_pivots[k] = 1 / inverse_pivots[k];
    const Index height = reach(multipliers, k);
    double* __restrict column = multipliers.col(k).data();
    for (Index r = 0; r < height; ++r) {
      const double multiplier = column[r] * inverse;
      inverse_pivots[k + 1 + r] -= multiplier * std::exchange(column[r], multiplier);
      double* __restrict later = multipliers.col(k + 1 + r).data();
      for (Index s = r + 1; s < height; ++s) later[s - r - 1] -= multiplier * column[s];
    }
  }
}

void ShiftedFactor::solve(VectorSlot x) const {
  for (Index k = 0; k < count(x); ++k) {
    double sum = x[k];
    for (Index r = std::min(multipliers.rows(), k); r > 0; --r) sum -= multipliers(r - 1, k - r) * x[k - r];
    x[k] = sum;
  }
  for (Index k = count(x) - 1; k >= 0; --k) {
    double sum = x[k] * inverse_pivots[k];
    for (Index r = reach(multipliers, k); r > 0; --r) sum -= multipliers(r - 1, k) * x[k + r];
    x[k] = sum;
  }
}

// Within the band, each column of the inverse follows from those after it.
double ShiftedFactor::inverse_trace() const {
  Matrix band(multipliers.rows() + 1, multipliers.cols());  // band(r, k) is entry (k + r, k) of the inverse
  for (Index k = band.cols() - 1; k >= 0; --k) {
    const Index height = reach(multipliers, k);
    band(0, k) = inverse_pivots[k];
    for (Index r = 0; r < height; ++r) {
      double sum = 0;
      for (Index s = 0; s < height; ++s)
        sum += multipliers(s, k) * band(std::abs(r - s), k + 1 + std::min(r, s));
      band(r + 1, k) = -sum;
      band(0, k) += multipliers(r, k) * sum;
    }
  }
  return band.row(0).sum();
}

// That needs no eigenvectors: for a row b it is the squared norm of inverse(L) b, weighted by the inverse
// pivots.
Matrix inverse_diagonals(const MatrixView& basis, const std::vector<ShiftedFactor>& factors, Team& team) {
  const Index width = factors[0].multipliers.rows();
  Matrix out(basis.rows(), count(factors));
  const double cycles = work(basis.size(), count(factors), width + 2) / 12;
  team.run_blocks(basis.rows(), kSolvedRows, cycles, [&](Index begin, Index end) {
    SolvedRows rows = SolvedRows::Zero(kSolvedRows, basis.cols() + 1);
    SolvedRows recent(kSolvedRows, std::bit_ceil(static_cast<std::size_t>(width)));
    rows.topLeftCorner(end - begin, basis.cols()) = basis.middleRows(begin, end - begin);
    for (Index l = 0; l < count(factors); ++l)
      out.col(l).segment(begin, end - begin) = solved_norms(rows, factors[l], recent).head(end - begin);
  });
  return out;
}

}  // namespace proxfit
