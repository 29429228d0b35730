#include "linalg/cholesky.hpp"

#include <cmath>
#include <cstring>

namespace proxfit {

using simd::kLanes;
using simd::kPanel;
using simd::kStrip;

namespace {
constexpr Index kBlock = 192;
}

template <class S>
typename Cholesky<S>::Block Cholesky<S>::grow(Index added) {
  const Index size = size_ + added;
  if (size > capacity_) {
    const Index capacity = size_ == 0 ? size : size + std::min<Index>(size / 2, 1024) + 16;
    // An odd number of cache lines spreads a row over all cache sets. Tiles overrun the last row by a panel.
    constexpr Index kLine = 64 / sizeof(S);
    const Index stride = (blocks_of(capacity + kPanel<S>, kLine) | 1) * kLine;
    Buffer<S> memory(stride * (capacity + 1));
    for (Index j = 0; j < size_; ++j) std::copy_n(at(j, j), size_ - j, memory.data() + j + j * stride);
    memory_ = std::move(memory);
    capacity_ = capacity;
    stride_ = stride;
  }
  size_ = size;
  return lower();
}

// Finishes rows [top, bottom) in columns [left, right), given that columns before `left` were subtracted.
template <class S>
template <int V>
void Cholesky<S>::factor_tile(Index top, Index bottom, Index left, Index right, const S* floors) {
  constexpr Index kRows = V * kLanes<S>;
  right = std::min(right, bottom);
  for (Index strip = left; strip < right; strip += kStrip) {
    const simd::Tile<S, V> tile(at(top, left), stride_, at(strip, left), stride_, strip - left);
    simd::unroll<kStrip>([&](auto c) {
      const Index j = strip + c;
      if (j >= right) return;
      S* column = at(top, j);
      simd::Packet<S> rest[V];
      simd::unroll<V>(
          [&](auto v) { rest[v] = simd::psub(simd::load<S>(column + v * kLanes<S>), tile.sums[c][v]); });
      for (Index k = strip; k < j; ++k) {
        const auto entry = simd::broadcast(-*at(j, k));
        simd::unroll<V>([&](auto v) {
          rest[v] = simd::pmadd(entry, simd::load<S>(at(top + v * kLanes<S>, k)), rest[v]);
        });
      }
      S pivot = *at(j, j);
      if (j >= top) {
        S values[kRows];
        simd::unroll<V>([&](auto v) { simd::pstoreu(values + v * kLanes<S>, rest[v]); });
        pivot = values[j - top] > floors[j] ? std::sqrt(values[j - top]) : std::numeric_limits<S>::infinity();
      }
      const auto inverse = simd::broadcast(1 / pivot);
      simd::unroll<V>([&](auto v) { simd::pstoreu(column + v * kLanes<S>, simd::pmul(rest[v], inverse)); });
      if (j >= top) column[j - top] = pivot;
    });
  }
}

template <class S>
void Cholesky<S>::factor_tiles(Index top, Index bottom, Index left, Index right, const S* floors,
                               ThreadPool& threads) {
  // Tiles that hold pivots depend on each other.
  const double cycles = top < right ? 0 : work(bottom - top, right - left, right - left) / work(2, kLanes<S>);
  const auto finish = [&](Index first, Index last) {
    simd::with_registers<S>(last - first, [&](auto v) { factor_tile<v>(first, last, left, right, floors); });
  };
  // A last strip that is not full reads on into the first tile, which then cannot be written meanwhile.
  const Index shared = (right - left) % kStrip == 0 ? top : std::min(top + kPanel<S>, bottom);
  if (shared > top) finish(top, shared);
  threads.run_blocks(bottom - shared, kPanel<S>, cycles,
                     [&](Index begin, Index end) { finish(shared + begin, shared + end); });
}

// Subtracts the finished columns [left, right) from the square that follows them, from row `top` down.
template <class S>
void Cholesky<S>::subtract_columns(Index top, Index left, Index right, ThreadPool& threads) {
  const Packer<S> pack = [&](const PackedBlock<S>& block) {
    for (Index k = 0; k < block.rows; ++k) {
      const S* column = at(right, left + block.first_row + k);
      for (Index i = block.begin; i < block.end; i += kPanel<S>) {
        std::memcpy(block.at(k, i), column + i, sizeof(S) * kPanel<S>);
      }
    }
  };
  Block all = lower();
  add_symmetric_product<S>(right - left, pack, -1, top - right,
                           all.bottomRightCorner(size_ - right, size_ - right), threads);
}

template <class S>
IndexList Cholesky<S>::factor(const VectorOf<S>& floors, ThreadPool& threads) {
  const Index known = size_ - count(floors);
  VectorOf<S> floor_of_row(size_);
  floor_of_row.tail(count(floors)) = floors;
  // Tiles read past the last row and above the diagonal. Zeros there keep slow special values out.
  for (Index j = 0; j < size_; ++j) {
    std::fill_n(at(size_, j), kPanel<S>, S{0});
    if (j > known) std::fill(at(std::max(known, j - kPanel<S>), j), at(j, j), S{0});
  }
  if (count(floors) <= 2 * kPanel<S>) {
    factor_tiles(known, size_, 0, size_, floor_of_row.data(), threads);
  } else {
    for (Index left = 0, right = 0; left < size_; left = right) {
      right = std::min(left + kBlock, left < known ? known : size_);
      const Index top = std::max(right, known);
      if (left >= known) factor_tiles(left, right, left, right, floor_of_row.data(), threads);
      factor_tiles(top, size_, left, right, floor_of_row.data(), threads);
      subtract_columns(top, left, right, threads);
    }
  }
  IndexList aside;
  for (Index j = known; j < size_; ++j) {
    if (std::isinf(*at(j, j))) aside.push_back(j);
  }
  return aside;
}

template <class S>
void Cholesky<S>::remove(Index row) {
  // The rows below close the gap, and Givens rotations fold the removed column into their square.
  VectorOf<S> spike = lower().col(row);
  --size_;
  for (Index j = 0; j < row; ++j) std::memmove(at(row, j), at(row + 1, j), sizeof(S) * (size_ - row));
  for (Index j = row; j < size_; ++j) {
    const S* __restrict from = at(1, j + 1);
    S* __restrict to = at(0, j);
    S* __restrict rest = spike.data() + 1;
    const bool aside = std::isinf(from[j]);
    const S pivot = aside ? from[j] : std::sqrt(from[j] * from[j] + rest[j] * rest[j]);
    const S cosine = aside ? 1 : from[j] / pivot, sine = aside ? 0 : rest[j] / pivot;
    to[j] = pivot;
    for (Index i = j + 1; i < size_; ++i) {
      to[i] = cosine * from[i] + sine * rest[i];
      rest[i] = cosine * rest[i] - sine * from[i];
    }
  }
}

template <class S>
bool Cholesky<S>::update(VectorOf<S> v, S sign) {
  for (Index j = 0; j < size_; ++j) {
    S* __restrict column = at(0, j);
    S* __restrict rest = v.data();
    const S sine = rest[j] / column[j], stretch = 1 + sign * sine * sine;
    if (!(stretch > S{1e-6F})) return false;
    const S cosine = std::sqrt(stretch), inverse = 1 / cosine;
    column[j] *= cosine;
    for (Index i = j + 1; i < size_; ++i) {
      column[i] = (column[i] + sign * sine * rest[i]) * inverse;
      rest[i] = cosine * rest[i] - sine * column[i];
    }
  }
  return true;
}

template <class S>
void Cholesky<S>::solve_lower(Eigen::Ref<VectorOf<S>> x) const {
  const Index size = count(x);
  S* __restrict values = x.data();
  // Leading zeros stay zero.
  for (Index j = std::find_if(values, values + size, [](S v) { return v != 0; }) - values; j < size; j += 4) {
    const Index end = std::min(j + 4, size);
    for (Index k = j; k < end; ++k) {
      values[k] *= 1 / *at(k, k);
      for (Index i = k + 1; i < end; ++i) values[i] -= values[k] * *at(i, k);
    }
    if (end == size) break;
    const S *a = at(0, j), *b = at(0, j + 1), *c = at(0, j + 2), *d = at(0, j + 3);
    const S p = values[j], q = values[j + 1], r = values[j + 2], s = values[j + 3];
    for (Index i = end; i < size; ++i) values[i] = values[i] - p * a[i] - q * b[i] - r * c[i] - s * d[i];
  }
}

template <class S>
void Cholesky<S>::solve_upper(Eigen::Ref<VectorOf<S>> x) const {
  constexpr Index kWidth = std::max<Index>(kLanes<S>, 4);
  const Index size = count(x);
  S* values = x.data();
  // Blocks are counted from the end, so the part below each is a whole number of registers.
  for (Index end = size; end > 0; end -= kWidth) {
    const Index begin = std::max<Index>(end - kWidth, 0);
    simd::Packet<S> sums[kWidth];
    simd::unroll<kWidth>([&](auto c) { sums[c] = simd::broadcast<S>(0); });
    for (Index i = size - kLanes<S>; i >= end; i -= kLanes<S>) {
      const auto solved = simd::load<S>(values + i);
      simd::unroll<kWidth>(
          [&](auto c) { sums[c] = simd::pmadd(simd::load<S>(at(i, begin + c)), solved, sums[c]); });
    }
    simd::unroll<kWidth>([&](auto c) {
      if (begin + c < end) values[begin + c] -= simd::predux(sums[c]);
    });
    for (Index k = end - 1; k >= begin; --k) {
      values[k] *= 1 / *at(k, k);
      for (Index i = begin; i < k; ++i) values[i] -= values[k] * *at(k, i);
    }
  }
}

// Finishes the columns [top, top + kStrip) of `panel` times the inverse of L' from row `first` on. `strip`
// holds those rows of L, packed.
template <class S>
void Cholesky<S>::solve_strip(Panel& panel, Index first, Index top, const S* strip) const {
  const simd::Tile<S, 3> known(panel.data(), kPanel<S>, strip, kStrip, top);
  simd::unroll<kStrip>([&](auto c) {
    const Index i = top + c;
    if (i >= panel.cols()) return;
    simd::unroll<3>([&](auto v) {
      S* out = &panel(v * kLanes<S>, i);
      auto rest = simd::psub(simd::load<S>(out), known.sums[c][v]);
      for (Index k = top; k < i; ++k) {
        rest = simd::pmadd(simd::load<S>(&panel(v * kLanes<S>, k)),
                           simd::broadcast<S>(-*at(first + i, first + k)), rest);
      }
      simd::pstoreu(out, simd::pmul(rest, simd::broadcast<S>(1 / *at(first + i, first + i))));
    });
  });
}

// inverse(A)(j, j) is the squared norm of column j of inverse(L). Several panels of those columns are solved
// at once, since reading L by rows is slow.
template <class S>
Vector Cholesky<S>::inverse_diagonal(ThreadPool& threads) const {
  Vector norms(size_);
  const Index block = kPanel<S> * std::clamp<Index>(size_ / (8 * kPanel<S>), 1, 8);
  threads.run_blocks(size_, block, work(size_, size_, size_) / 64, [&](Index first, Index last) {
    std::vector<Panel> panels;
    for (Index j = first; j < last; j += kPanel<S>)
      panels.emplace_back(Panel::Identity(kPanel<S>, size_ - j));
    const Buffer<S> strip(kStrip * size_);
    for (Index top = first; top < size_; top += kStrip) {
      for (Index k = first; k < top; ++k)
        std::memcpy(strip.data() + k * kStrip, at(top, k), sizeof(S) * kStrip);
      for (Index j = first; j < last && j <= top; j += kPanel<S>)
        solve_strip(panels[(j - first) / kPanel<S>], j, top - j, strip.data() + j * kStrip);
    }
    for (Index j = first; j < last; j += kPanel<S>) {
      Eigen::Array<double, kPanel<S>, 1> sums = Eigen::Array<double, kPanel<S>, 1>::Zero();
      for (const auto& row : panels[(j - first) / kPanel<S>].colwise())
        sums += row.template cast<double>().array().square();
      const Index width = std::min(kPanel<S>, last - j);
      norms.segment(j, width) = sums.head(width);
    }
  });
  return norms;
}

template class Cholesky<float>;
template class Cholesky<double>;

}  // namespace proxfit
