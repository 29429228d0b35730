// A tile of A'A from 16-bit integers, which x86 multiplies twice as fast as floats.
#pragma once

#include "linalg/integers.hpp"

namespace proxfit::simd {

// The first column of one register, or of a strip, in a panel, and what undoes each column's scaling.
struct ScaledColumns {
  const float *values, *steps;
};

// Floats are rounded to 16-bit integers, with two rows in each word. Equal norms of 32700 leave about 2e-4 of
// a typical value as error, whatever the outliers, and by Cauchy-Schwarz no sum overflows.
inline void scale_panel(float* panel, Index rows, float* steps) {
  constexpr Index kWidth = kPanel<float>;
  using Row = Eigen::Array<float, kWidth, 1>;
  Row squares = Row::Constant(1e-36F);
  for (Index k = 0; k < rows; ++k) squares += Eigen::Map<const Row>(panel + k * kWidth).square();
  const Row inverses = 32700 / squares.sqrt();
  Eigen::Map<Row>{steps} = inverses.inverse();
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
struct ScaledTile {
  Packet<float> sums[kStrip][V];

  EIGEN_ALWAYS_INLINE ScaledTile(const ScaledColumns (&a)[V], ScaledColumns b, Index depth) {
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

}  // namespace proxfit::simd
