// Eigen's vector registers, for the few kernels that its expressions cannot fuse.
#pragma once

#include <functional>
#include <type_traits>

#include "runtime/types.hpp"

namespace proxfit::simd {

using Eigen::internal::padd;
using Eigen::internal::pmadd;
using Eigen::internal::pmul;
using Eigen::internal::pnmadd;
using Eigen::internal::predux;
using Eigen::internal::pstoreu;
using Eigen::internal::psub;

template <class S>
using Packet = typename Eigen::internal::packet_traits<S>::type;

template <class S>
constexpr Index kLanes = Eigen::internal::packet_traits<S>::size;

#if defined(EIGEN_VECTORIZE_AVX512) || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

template <class S>
EIGEN_ALWAYS_INLINE Packet<S> broadcast(S value) {
  return Eigen::internal::pset1<Packet<S>>(value);
}

// One register of S, converted from T where the two differ.
template <class S, class T>
EIGEN_ALWAYS_INLINE Packet<S> load(const T* from) {
  if constexpr (std::is_same_v<S, T>) {
    return Eigen::internal::ploadu<Packet<S>>(from);
  } else {
    S converted[kLanes<S>];
    for (Index i = 0; i < kLanes<S>; ++i) converted[i] = static_cast<S>(from[i]);
    return Eigen::internal::ploadu<Packet<S>>(converted);
  }
}

template <class Body, int... I>
EIGEN_ALWAYS_INLINE void unroll(const Body& body, std::integer_sequence<int, I...> /*steps*/) {
  (body(std::integral_constant<int, I>()), ...);
}

// body(0), ..., body(N - 1) with constant arguments, which keeps small arrays in registers.
template <int N, class Body>
EIGEN_ALWAYS_INLINE void unroll(const Body& body) {
  unroll(body, std::make_integer_sequence<int, N>());
}

// A matrix product advances by tiles of kPanel x kStrip that stay in registers.
template <class S>
constexpr Index kPanel = 3 * kLanes<S>;
constexpr int kStrip = kLanes<double> == 2 ? (kRegisters == 32 ? 6 : 3) : static_cast<int>(kLanes<double>);

// sums[j] = sum over k < depth of a[k * a_step + (0 .. V registers)] * b[k * b_step + offset(j)]
template <class S, int V>
struct Tile {
  Packet<S> sums[kStrip][V];

  template <class Offset = std::identity>
  EIGEN_ALWAYS_INLINE Tile(const S* a, Index a_step, const S* b, Index b_step, Index depth,
                           const Offset& offset = {}) {
    Packet<S> even[kStrip][V]{};  // a member might not be kept in registers
    const auto add_row = [&](Packet<S>(&to)[kStrip][V]) {
      Packet<S> left[V];
      unroll<V>([&](auto v) { left[v] = load<S>(a + v * kLanes<S>); });
      unroll<kStrip>([&](auto j) {
        const Packet<S> right = broadcast(b[offset(j)]);
        unroll<V>([&](auto v) { to[j][v] = pmadd(left[v], right, to[j][v]); });
      });
      a += a_step;
      b += b_step;
    };
    // Too few sums would wait on each other, so odd rows get their own.
    if constexpr (kStrip * V <= 4) {
      Packet<S> odd[kStrip][V]{};
      for (; depth > 1; depth -= 2) {
        add_row(even);
        add_row(odd);
      }
      unroll<kStrip * V>([&](auto i) { even[i / V][i % V] = padd(even[i / V][i % V], odd[i / V][i % V]); });
    }
    for (; depth > 0; --depth) add_row(even);
    unroll<kStrip * V>([&](auto i) { sums[i / V][i % V] = even[i / V][i % V]; });
  }
};

// Over whole registers from `begin` to `end`, with one reading of each of L lines: dots[l] += line l . along,
// and combined += amounts[l] * line l. line(l, i) loads a register.
template <int L, class Line>
EIGEN_ALWAYS_INLINE void dot_and_combine(const Line& line, Index begin, Index end, const double* along,
                                         const double* amounts, double* dots, double* combined) {
  Packet<double> sums[L], factors[L];
  unroll<L>([&](auto l) {
    sums[l] = broadcast(0.0);
    factors[l] = broadcast(amounts[l]);
  });
  for (Index i = begin; i < end; i += kLanes<double>) {
    const auto right = load<double>(along + i);
    auto total = load<double>(combined + i);
    unroll<L>([&](auto l) {
      const auto x = line(l, i);
      sums[l] = pmadd(x, right, sums[l]);
      total = pmadd(x, factors[l], total);
    });
    pstoreu(combined + i, total);
  }
  unroll<L>([&](auto l) { dots[l] += predux(sums[l]); });
}

// Fetches the place that a tile will be added to, while its sums are being formed.
template <int V, class S>
EIGEN_ALWAYS_INLINE void prefetch_tile(const S* corner, Index stride) {
  constexpr Index kLine = 64 / sizeof(S), kRows = V * kLanes<S>;
  unroll<kStrip>([&](auto j) {
    unroll<blocks_of(kRows, kLine)>(
        [&](auto line) { __builtin_prefetch(corner + j * stride + line * kLine, 1); });
    __builtin_prefetch(corner + j * stride + kRows - 1, 1);
  });
}

// Calls body with the number of registers, 1 to 3, that hold `rows` values.
template <class S, class Body>
EIGEN_ALWAYS_INLINE void with_registers(Index rows, const Body& body) {
  if (rows > 2 * kLanes<S>) {
    body(std::integral_constant<int, 3>());
  } else if (rows > kLanes<S>) {
    body(std::integral_constant<int, 2>());
  } else {
    body(std::integral_constant<int, 1>());
  }
}

}  // namespace proxfit::simd
