// Two faster forms of a tile of A'A. Both need the columns of each packed panel scaled to about equal norms.
#pragma once

#include <bit>

#include "linalg/integers.hpp"

namespace proxfit::simd {

// For each column: what undoes its scaling and, in double precision, the sum that ScaledTile has in excess.
template <class S>
struct ColumnNotes {
  S *steps, *excess;
};

// The first column of one register, or of a strip, in a panel.
template <class S>
struct ScaledColumns {
  const S *values, *steps, *excess;
};

template <class S, int V>
struct ScaledTile;

// Floats are rounded to 16-bit integers, with two rows in each word. Equal norms of 32700 leave about 2e-4 of
// a typical value as error, whatever the outliers, and by Cauchy-Schwarz no sum overflows.
inline void scale_panel(float* panel, Index rows, ColumnNotes<float> notes) {
  constexpr Index kWidth = kPanel<float>;
  using Row = Eigen::Array<float, kWidth, 1>;
  Row squares = Row::Constant(1e-36F);
  for (Index k = 0; k < rows; ++k) squares += Eigen::Map<const Row>(panel + k * kWidth).square();
  const Row inverses = 32700 / squares.sqrt();
  Eigen::Map<Row>{notes.steps} = inverses.inverse();
  for (Index k = 0; k < rows; k += 2) {
    unroll<3>([&](auto v) {
      const Index first = v * kLanes<float>;
      const auto rounded = [&](Index row) {
        return Bits(read<Floats>(panel + row * kWidth + first) * read<Floats>(inverses.data() + first) +
                    kRounder);
      };
      const Bits high = k + 1 < rows ? rounded(k + 1) << 16 : Bits{};
      write(panel + k / 2 * kWidth + first, (rounded(k) & 0xFFFFU) | high);
    });
  }
}

template <int V>
struct ScaledTile<float, V> {
  Packet<float> sums[kStrip][V];

  EIGEN_ALWAYS_INLINE ScaledTile(const ScaledColumns<float> (&a)[V], ScaledColumns<float> b, Index depth) {
    Words whole[kStrip][V];
    unroll<kStrip * V>([&](auto i) { whole[i / V][i % V] = Words{}; });
    for (Index k = 0; k < (depth + 1) / 2 * kPanel<float>; k += kPanel<float>) {
      Words left[V];
      unroll<V>([&](auto v) { left[v] = read<Words>(a[v].values + k); });
      unroll<kStrip>([&](auto j) {
        const Words right = Words{} + read<std::int32_t>(b.values + k + j);
        unroll<V>([&](auto v) { whole[j][v] = add_short_products(whole[j][v], left[v], right); });
      });
    }
    unroll<kStrip * V>([&](auto i) {
      const Floats steps = read<Floats>(a[i % V].steps) * b.steps[i / V];
      write(&sums[i / V][i % V], __builtin_convertvector(whole[i / V][i % V], Floats) * steps);
    });
  }
};

// Doubles use Winograd's a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1 on two rows of every three, which
// gives work to adders that would otherwise idle. At equal norms the rounding error is of the usual size, and
// scaling by powers of two adds none.
inline bool has_spare_adders() {
#ifdef EIGEN_VECTORIZE_AVX512
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

inline void scale_panel(double* panel, Index rows, ColumnNotes<double> notes) {
  using Row = Eigen::Array<double, kPanel<double>, 1>;
  const auto row = [&](Index k) { return Eigen::Map<Row>(panel + k * kPanel<double>); };
  Row squares = Row::Zero(), largest = Row::Zero(), excess = Row::Zero();
  for (Index k = 0; k < rows; ++k) {
    squares += row(k).square();
    largest = largest.max(row(k).abs());
  }
  Row steps = squares.sqrt().max(largest).max(1e-300).min(1e300);
  for (double& step : steps) step = std::bit_cast<double>(std::bit_cast<std::uint64_t>(step) >> 52 << 52);
  const Row inverses = steps.inverse();
  for (Index k = 0; k < rows; ++k) {
    row(k) *= inverses;
    if (k % 3 == 2) excess += row(k - 2) * row(k - 1);
  }
  Eigen::Map<Row>{notes.steps} = (largest == 0).select(0, steps);  // a column of zeros gives exact zeros
  Eigen::Map<Row>{notes.excess} = excess;
}

template <int V>
struct ScaledTile<double, V> {
  Packet<double> sums[kStrip][V];

  EIGEN_ALWAYS_INLINE ScaledTile(const ScaledColumns<double> (&a)[V], ScaledColumns<double> b, Index depth) {
    constexpr Index kRow = kPanel<double>;
    const auto add_row = [&](Index k) {
      Packet<double> left[V];
      unroll<V>([&](auto v) { left[v] = load<double>(a[v].values + k); });
      unroll<kStrip>([&](auto j) {
        const auto right = broadcast(b.values[k + j]);
        unroll<V>([&](auto v) { sums[j][v] = pmadd(left[v], right, sums[j][v]); });
      });
    };
    unroll<kStrip * V>([&](auto i) { sums[i / V][i % V] = broadcast(0.0); });
    Index k = 0;
    for (; k + 3 * kRow <= depth * kRow; k += 3 * kRow) {
      Packet<double> left[3][V];
      unroll<3 * V>([&](auto i) { left[i / V][i % V] = load<double>(a[i % V].values + k + i / V * kRow); });
      unroll<kStrip>([&](auto j) {
        const double* right = b.values + k + j;
        const auto first = broadcast(right[0]), second = broadcast(right[kRow]),
                   third = broadcast(right[2 * kRow]);
        unroll<V>([&](auto v) {
          sums[j][v] = pmadd(padd(left[0][v], second), padd(left[1][v], first), sums[j][v]);
          sums[j][v] = pmadd(left[2][v], third, sums[j][v]);
        });
      });
    }
    for (; k < depth * kRow; k += kRow) add_row(k);
    unroll<kStrip * V>([&](auto i) {
      auto& sum = sums[i / V][i % V];
      sum = psub(sum, padd(load<double>(a[i % V].excess), broadcast(b.excess[i / V])));
      sum = pmul(pmul(sum, load<double>(a[i % V].steps)), broadcast(b.steps[i / V]));
    });
  }
};

}  // namespace proxfit::simd
