// Kernels on the contiguous lines of a dense matrix: its rows in C order, its columns in Fortran order.
// Each subtracts the column shift as it reads, and computes in double precision.
#pragma once

#include <algorithm>

#include "linalg/simd.hpp"
#include "linalg/symmetric_product.hpp"

namespace proxfit {

struct Range {
  Index begin, end;
  Index size() const { return end - begin; }
};

template <class T>
struct Row {
  const T* values;
  const double* shifts;

  double operator[](Index i) const { return values[i] - shifts[i]; }
  EIGEN_ALWAYS_INLINE simd::Packet<double> load(Index i) const {
    return simd::psub(simd::load<double>(values + i), simd::load<double>(shifts + i));
  }
};

// Some columns of a row; `shifts` is in their order.
template <class T>
struct PickedRow {
  const T* values;
  const Index* columns;
  const double* shifts;

  double operator[](Index i) const { return values[columns[i]] - shifts[i]; }
  EIGEN_ALWAYS_INLINE simd::Packet<double> load(Index i) const {
    double picked[simd::kLanes<double>];
    simd::unroll<simd::kLanes<double>>([&](auto k) { picked[k] = values[columns[i + k]]; });
    return simd::psub(simd::load<double>(picked), simd::load<double>(shifts + i));
  }
};

template <class T>
struct Column {
  const T* values;
  double shift;

  double operator[](Index i) const { return values[i] - shift; }
  EIGEN_ALWAYS_INLINE simd::Packet<double> load(Index i) const {
    return simd::psub(simd::load<double>(values + i), simd::broadcast(shift));
  }
};

// A column-major table with a stride.
template <class Value>
struct Table {
  Value* data;
  Index stride;
  Value* at(Index row, Index col) const { return data + row + col * stride; }
  Table from(Index row, Index col) const { return {at(row, col), stride}; }
};

namespace lines {

constexpr Index kLanes = simd::kLanes<double>;
constexpr int kGroup = 8;  // lines combined at once

// How far ahead to prefetch: along a long line, or into the group of L lines that follows a short one.
template <int L, class Lines>
Index look_ahead(const Lines& line_at, Range which, Range span) {
  if (span.size() > 1024 || which.size() <= L) return 160;
  return line_at(which.begin + L).values - line_at(which.begin).values;
}

// A single line has several sums, which need not wait for each other.
template <class Line>
double dot(const Line& line, const double* v, Index size) {
  constexpr int kSums = 8;
  simd::Packet<double> sums[kSums]{};
  Index i = 0;
  for (; i + kSums * kLanes <= size; i += kSums * kLanes) {
    simd::unroll<kSums>([&](auto k) {
      if (k * kLanes * sizeof(*line.values) % 64 == 0) __builtin_prefetch(line.values + i + k * kLanes + 256);
      sums[k] = simd::pmadd(line.load(i + k * kLanes), simd::load<double>(v + i + k * kLanes), sums[k]);
    });
  }
  for (; i + kLanes <= size; i += kLanes)
    sums[0] = simd::pmadd(line.load(i), simd::load<double>(v + i), sums[0]);
  simd::unroll<kSums - 1>([&](auto k) { sums[0] = simd::padd(sums[0], sums[k + 1]); });
  double sum = simd::predux(sums[0]);
  for (; i < size; ++i) sum += line[i] * v[i];
  return sum;
}

// out(l, b) += sum over i of line l [i] * v(i, b). With Squares, the last b takes the line's squares.
template <int L, int B, bool Squares, class Lines>
void dot_tile(const Lines& line_at, Range which, Range span, Table<const double> v, Table<double> out) {
  const Index first = which.begin, ahead = look_ahead<L>(line_at, which, span);
  decltype(line_at(0)) line[L];
  simd::Packet<double> sums[L][B];
  simd::unroll<L>([&](auto l) { line[l] = line_at(first + l); });
  simd::unroll<L * B>([&](auto k) { sums[k / B][k % B] = simd::broadcast(0.0); });
  Index i = span.begin;
  for (; i + kLanes <= span.end; i += kLanes) {
    simd::Packet<double> right[B];
    simd::unroll<B>([&](auto b) { right[b] = simd::load<double>(v.at(i, b)); });
    simd::unroll<L>([&](auto l) {
      __builtin_prefetch(line[l].values + i + ahead);
      const auto x = line[l].load(i);
      simd::unroll<B>([&](auto b) {
        sums[l][b] = simd::pmadd(x, Squares && b == B - 1 ? simd::pmul(x, right[b]) : right[b], sums[l][b]);
      });
    });
  }
  simd::unroll<L * B>([&](auto k) { *out.at(first + k / B, k % B) += simd::predux(sums[k / B][k % B]); });
  for (; i < span.end; ++i) {
    simd::unroll<L>([&](auto l) {
      const double x = line[l][i];
      simd::unroll<B>([&](auto b) {
        *out.at(first + l, b) += x * (Squares && b == B - 1 ? x * *v.at(i, b) : *v.at(i, b));
      });
    });
  }
}

template <int L, class Lines>
void dot_group(const Lines& line_at, Range which, Range span, Table<const double> v, Index width,
               bool squares, Table<double> out) {
  if (squares) return dot_tile<L, 3, true>(line_at, which, span, v, out);
  constexpr int kWide = simd::kRegisters / 8;
  Index b = 0;
  for (; b + kWide <= width; b += kWide)
    dot_tile<L, kWide, false>(line_at, which, span, v.from(0, b), out.from(0, b));
  for (; b < width; ++b) dot_tile<L, 1, false>(line_at, which, span, v.from(0, b), out.from(0, b));
}

// out(l, b) += sum over i in span of line l [i] * v(i, b), for l in `which` and b < width.
template <class Lines>
void dots(const Lines& line_at, Range which, Range span, Table<const double> v, Index width, bool squares,
          Table<double> out) {
  const Index step = width > 3 ? 64 * kLanes : 8192;  // that much of v stays in cache
  for (Index begin = span.begin; begin < span.end; begin += step) {
    const Range part{begin, std::min(begin + step, span.end)};
    Index l = which.begin;
    for (; l + 4 <= which.end; l += 4) dot_group<4>(line_at, {l, which.end}, part, v, width, squares, out);
    for (; l < which.end; ++l) dot_group<1>(line_at, {l, which.end}, part, v, width, squares, out);
  }
}

// Adds the first L lines of `which`, or all if they are fewer. Each has its own load instruction, whose
// steady stride the hardware prefetches by.
template <int L, int B, bool Squares, class Lines>
void combine_tile(const Lines& line_at, Range which, Range span, Table<const double> v, Table<double> out) {
  decltype(line_at(0)) line[L];
  double amounts[L][B];
  simd::unroll<L>([&](auto l) {
    line[l] = line_at(std::min(which.begin + l, which.end - 1));
    simd::unroll<B>([&](auto b) { amounts[l][b] = l < which.size() ? *v.at(which.begin + l, b) : 0; });
  });
  const Index ahead = look_ahead<L>(line_at, which, span);
  Index i = span.begin;
  for (; i + kLanes <= span.end; i += kLanes) {
    simd::Packet<double> sums[B];
    simd::unroll<B>([&](auto b) { sums[b] = simd::load<double>(out.at(i, b)); });
    simd::unroll<L>([&](auto l) {
      __builtin_prefetch(line[l].values + i + ahead);
      const auto x = line[l].load(i);
      simd::unroll<B>([&](auto b) {
        const auto amount = simd::broadcast(amounts[l][b]);
        sums[b] = simd::pmadd(x, Squares && b == B - 1 ? simd::pmul(x, amount) : amount, sums[b]);
      });
    });
    simd::unroll<B>([&](auto b) { simd::pstoreu(out.at(i, b), sums[b]); });
  }
  for (; i < span.end; ++i) {
    double sums[B] = {};
    for (Index l = 0; l < L; ++l) {
      const double x = line[l][i];
      simd::unroll<B>(
          [&](auto b) { sums[b] += x * (Squares && b == B - 1 ? x * amounts[l][b] : amounts[l][b]); });
    }
    simd::unroll<B>([&](auto b) { *out.at(i, b) += sums[b]; });
  }
}

// out(i, b) += sum over l in `which` of line l [i] * v(l, b), for i in span and b < width.
template <class Lines>
void combine(const Lines& line_at, Range which, Range span, Table<const double> v, Index width, bool squares,
             Table<double> out) {
  for (Index first = which.begin; first < which.end; first += kGroup) {
    const Range group{first, which.end};
    if (squares) combine_tile<kGroup, 3, true>(line_at, group, span, v, out);
    Index b = squares ? width : 0;
    const auto take = [&](auto size) {
      for (; b + size <= width; b += size)
        combine_tile<kGroup, size, false>(line_at, group, span, v.from(0, b), out.from(0, b));
    };
    take(std::integral_constant<int, 8>());
    take(std::integral_constant<int, 4>());
    take(std::integral_constant<int, 2>());
    take(std::integral_constant<int, 1>());
  }
}

// From one reading of each line l: dots[l] = line l . along, and combined += amounts[l] * line l.
template <class Lines>
void dot_and_combine(const Lines& line_at, Range which, Range span, const double* along,
                     const double* amounts, double* dots, double* combined) {
  constexpr int kLines = 6;
  for (Index first = which.begin; first < which.end; first += kLines) {
    const Index lines = std::min<Index>(kLines, which.end - first),
                ahead = look_ahead<kLines>(line_at, {first, which.end}, span);
    decltype(line_at(0)) line[kLines];
    double amount[kLines], sums[kLines] = {};
    simd::unroll<kLines>([&](auto l) {
      line[l] = line_at(first + std::min<Index>(l, lines - 1));
      amount[l] = l < lines ? amounts[first + l] : 0;
    });
    const auto load = [&](int l, Index i) {
      __builtin_prefetch(line[l].values + i + ahead);
      return line[l].load(i);
    };
    const Index rest = span.end - span.size() % kLanes;
    simd::dot_and_combine<kLines>(load, span.begin, rest, along, amount, sums, combined);
    simd::unroll<kLines>([&](auto l) {
      if (l >= lines) return;
      dots[first + l] = sums[l];
      for (Index k = rest; k < span.end; ++k) {
        dots[first + l] += line[l][k] * along[k];
        combined[k] += line[l][k] * amount[l];
      }
    });
  }
}

template <class S>
EIGEN_ALWAYS_INLINE void store(S* to, simd::Packet<double> values) {
  double lanes[kLanes];
  simd::pstoreu(lanes, values);
  for (Index i = 0; i < kLanes; ++i) to[i] = static_cast<S>(lanes[i]);
}

// Packs A(k, w) = scale * line k [w] for the columns w of `span`. `scales` starts at the block's first row.
template <class S, class Lines>
void pack_across(const Lines& line_at, const double* scales, Range span, const PackedBlock<S>& block) {
  constexpr Index kPanel = simd::kPanel<S>;
  const Index panel_step = block.rows * kPanel, first = block.first_row, last = first + block.rows - 1;
  const Index lead = 2 + 256 / (span.size() + 8);  // rows to prefetch by
  S* corner = block.at(0, span.begin);
  for (Index k = first; k <= last; ++k, corner += kPanel) {
    const auto line = line_at(k);
    const auto* ahead = line_at(std::min(k + lead, last)).values;
    const double scale = scales[k - first];
    S* to = corner;
    Index w = span.begin;
    for (; w + kPanel <= span.end; w += kPanel, to += panel_step) {
      simd::unroll<blocks_of(kPanel, 8)>([&](auto v) { __builtin_prefetch(ahead + w + 8 * v); });
      simd::unroll<kPanel / kLanes>([&](auto v) {
        store(to + v * kLanes, simd::pmul(line.load(w + v * kLanes), simd::broadcast(scale)));
      });
    }
    for (; w + kLanes <= span.end; w += kLanes, to += kLanes) {
      __builtin_prefetch(ahead + w);
      store(to, simd::pmul(line.load(w), simd::broadcast(scale)));
    }
    __builtin_prefetch(ahead + w);
    if (w < span.end && w % kPanel != 0) {
      // The last register overlaps the one before it.
      store(to + (span.end - kLanes - w), simd::pmul(line.load(span.end - kLanes), simd::broadcast(scale)));
      continue;
    }
    for (; w < span.end; ++w) *to++ = static_cast<S>(scale * line[w]);
  }
}

// The same for A(k, w) = scale * line w [k].
template <class S, class Lines>
void pack_along(const Lines& line_at, const double* scales, Range span, const PackedBlock<S>& block) {
  constexpr Index kPanel = simd::kPanel<S>;
  for (Index w = span.begin; w < span.end; w += kLanes) {
    const Index lines = std::min(kLanes, span.end - w);
    decltype(line_at(0)) line[kLanes];
    for (Index l = 0; l < lines; ++l) line[l] = line_at(w + l);
    const Index ahead = look_ahead<kLanes>(line_at, {w, span.end}, {0, block.rows});
    S* to = block.at(0, w);
    Index k = block.first_row;
    const Index end = k + block.rows;
    for (; lines == kLanes && k + kLanes <= end; k += kLanes, to += kLanes * kPanel) {
      Eigen::internal::PacketBlock<simd::Packet<double>, kLanes> tile;
      const auto scale = simd::load<double>(scales + k - block.first_row);
      simd::unroll<kLanes>([&](auto l) { __builtin_prefetch(line[l].values + k + ahead); });
      simd::unroll<kLanes>([&](auto l) { tile.packet[l] = simd::pmul(line[l].load(k), scale); });
      Eigen::internal::ptranspose(tile);
      simd::unroll<kLanes>([&](auto l) { store(to + l * kPanel, tile.packet[l]); });
    }
    for (; k < end; ++k, to += kPanel) {
      for (Index l = 0; l < lines; ++l) to[l] = static_cast<S>(scales[k - block.first_row] * line[l][k]);
    }
  }
}

}  // namespace lines
}  // namespace proxfit
