#include "linalg/product.hpp"

#include <algorithm>

#include "linalg/simd.hpp"
#include "runtime/buffer.hpp"

namespace proxfit {
namespace {

using simd::kStrip;
constexpr Index kDoubles = simd::kLanes<double>, kTileRows = simd::kPanel<double>;
constexpr Index kTaskRows = 240, kTaskCols = 384,
                kTaskDepth = 256;  // a packed block stays in the second level

struct Destination {
  double* corner;
  Index stride, rows, cols;
  double factor;
  bool add;
};

// One packed panel times a strip of b, which is read in place.
template <int V>
[[gnu::noinline]] void multiply_tile(const double* panel, const double* strip, const Operand& b, Index depth,
                                     const Destination& out) {
  if (depth > 64) simd::prefetch_tile<V>(out.corner, out.stride);
  Index offsets[kStrip];
  simd::unroll<kStrip>([&](auto j) { offsets[j] = std::min<Index>(j, out.cols - 1) * b.col_step; });
  const simd::Tile<double, V> tile(panel, kTileRows, strip, b.row_step, depth,
                                   [&](int j) { return offsets[j]; });
  if (out.rows == V * kDoubles && out.cols == kStrip) {
    const auto factor = simd::broadcast(out.factor);
    simd::unroll<kStrip * V>([&](auto i) {
      double* to = out.corner + i / V * out.stride + i % V * kDoubles;
      const auto before = out.add ? simd::load<double>(to) : simd::broadcast(0.0);
      simd::pstoreu(to, simd::pmadd(factor, tile.sums[i / V][i % V], before));
    });
    return;
  }
  double edge[kStrip][V * kDoubles];
  simd::unroll<kStrip * V>(
      [&](auto i) { simd::pstoreu(&edge[i / V][i % V * kDoubles], tile.sums[i / V][i % V]); });
  for (Index j = 0; j < out.cols; ++j) {
    double* to = out.corner + j * out.stride;
    for (Index i = 0; i < out.rows; ++i) to[i] = (out.add ? to[i] : 0) + out.factor * edge[j][i];
  }
}

void pack_rows(const Operand& a, Index top, Index bottom, Index first, Index depth, double* to) {
  for (Index row = top; row < bottom; row += kTileRows) {
    const Index height = std::min(kTileRows, bottom - row);
    const Index whole = a.row_step == 1 ? height / kDoubles * kDoubles : 0;  // rows that come in registers
    for (Index k = 0; k < depth; ++k, to += kTileRows) {
      const double* from = a.at(row, first + k);
      simd::unroll<3>([&](auto v) {
        const bool inside = (v + 1) * kDoubles <= whole;
        simd::pstoreu(to + v * kDoubles,
                      inside ? simd::load<double>(from + v * kDoubles) : simd::broadcast(0.0));
      });
      for (Index i = whole; i < height; ++i) to[i] = from[i * a.row_step];
    }
  }
}

void multiply_blocks(double factor, const Operand& a, const Operand& b, bool add, MatrixSlot out,
                     ThreadPool& threads) {
  if (out.size() == 0) return;
  if (a.cols == 0 && !add) out.setZero();
  if (a.cols == 0) return;
  const Index height = round_up(blocks_of(a.rows, blocks_of(a.rows, kTaskRows)), kTileRows);
  const Index width = round_up(blocks_of(b.cols, blocks_of(b.cols, kTaskCols)), kStrip);
  const Index step = blocks_of(a.cols, blocks_of(a.cols, kTaskDepth)), down = blocks_of(a.rows, height);
  threads.run(down * blocks_of(b.cols, width), work(a.rows, a.cols, b.cols + 16) / kDoubles, [&](Index task) {
    const Index top = task % down * height, bottom = std::min(top + height, a.rows);
    const Index left = task / down * width, right = std::min(left + width, b.cols);
    const Buffer<double> packed(height * step);
    for (Index first = 0; first < a.cols; first += step) {
      const Index depth = std::min(step, a.cols - first);
      pack_rows(a, top, bottom, first, depth, packed.data());
      for (Index col = left; col < right; col += kStrip) {
        for (Index row = top; row < bottom; row += kTileRows) {
          const Destination tile{.corner = &out(row, col),
                                 .stride = out.outerStride(),
                                 .rows = std::min(kTileRows, bottom - row),
                                 .cols = std::min<Index>(kStrip, right - col),
                                 .factor = factor,
                                 .add = add || first > 0};
          simd::with_registers<double>(tile.rows, [&](auto v) {
            multiply_tile<v>(packed.data() + (row - top) * depth, b.at(first, col), b, depth, tile);
          });
        }
      }
      if (first > 0) threads.poll();
    }
  });
}

// Adds to y the part of A x that is due to C columns of A's lower triangle, and to their mirror image.
template <int C>
void add_mirrored_columns(const MatrixView& a, Index first, const double* x, double* y) {
  const Index size = a.rows(), body = first + C + (size - first - C) % kDoubles;
  const double* column[C];
  simd::unroll<C>([&](auto c) {
    const Index j = first + c;
    column[c] = a.col(j).data();
    double sum = column[c][j] * x[j];
    for (Index i = j + 1; i < body; ++i) {
      sum += column[c][i] * x[i];
      y[i] += column[c][i] * x[j];
    }
    y[j] += sum;
  });
  simd::dot_and_combine<C>([&](int c, Index i) { return simd::load<double>(column[c] + i); }, body, size, x,
                           x + first, y + first, y);
}

}  // namespace

void set_product(const Operand& a, const Operand& b, MatrixSlot out, ThreadPool& threads) {
  multiply_blocks(1, a, b, false, out, threads);
}

void add_product(double factor, const Operand& a, const Operand& b, MatrixSlot out, ThreadPool& threads) {
  multiply_blocks(factor, a, b, true, out, threads);
}

Matrix product(const Operand& a, const Operand& b, ThreadPool& threads) {
  Matrix out(a.rows, b.cols);
  set_product(a, b, out, threads);
  return out;
}

// Columns are dealt out from the end, so each stays in one core's cache.
Vector symmetric_times(const MatrixView& a, VectorView x, ThreadPool& threads) {
  constexpr int kGroup = simd::kRegisters / 4;
  const Index size = a.rows(), parts = size > 1500 ? 8 : 2;
  return threads.sum(parts, size, work(size, size), [&](Index part, VectorSlot sum) {
    double* y = sum.data();
    for (Index end = size - part * kGroup; end > 0; end -= parts * kGroup) {
      if (end >= kGroup) add_mirrored_columns<kGroup>(a, end - kGroup, x.data(), y);
      for (Index j = 0; end < kGroup && j < end; ++j) add_mirrored_columns<1>(a, j, x.data(), y);
    }
  });
}

void solve_upper(const Matrix& upper, MatrixSlot x, ThreadPool& threads) {
  constexpr Index kBlock = 2 * kTileRows;
  const Index size = upper.rows();
  threads.run_blocks(x.cols(), 96, work(size, size, x.cols()) / kDoubles, [&](Index left, Index right) {
    auto part = x.middleCols(left, right - left);
    for (Index end = size; end > 0; end -= kBlock) {
      const Index begin = std::max<Index>(end - kBlock, 0);
      Matrix rows = part.middleRows(begin, end - begin).transpose();
      for (Index k = end - 1; k >= begin; --k) {
        rows.col(k - begin) /= upper(k, k);
        for (Index i = begin; i < k; ++i) rows.col(i - begin) -= upper(i, k) * rows.col(k - begin);
      }
      part.middleRows(begin, end - begin) = rows.transpose();
      add_product(-1, upper.block(0, begin, begin, end - begin), rows.transpose(), part.topRows(begin),
                  threads);
      threads.poll();
    }
  });
}

}  // namespace proxfit
