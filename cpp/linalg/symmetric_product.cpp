#include "linalg/symmetric_product.hpp"

#include "linalg/integer_tile.hpp"
#include "runtime/buffer.hpp"

namespace proxfit {
namespace {

using simd::kLanes;
using simd::kPanel;
using simd::kStrip;

template <class S>
constexpr Index kDepth = kLongestBlock * 4 / sizeof(S);  // a packed panel stays near the first-level cache
template <class S>
constexpr bool kCanScale = std::is_same_v<S, float> && simd::kFastShorts;
constexpr Index kTaskSide = 192;  // two packed sides of a task stay in the second level

template <class S>
struct Target {
  S* data;
  Index stride, known, size;
  S sign;
  bool scaled;  // whether the tiles are simd::ScaledTile
};

template <class S, int V, class Sums>
EIGEN_ALWAYS_INLINE void add_sums(const Sums& tile, Index row, Index col, const Target<S>& out) {
  constexpr Index kRows = V * kLanes<S>;
  S* corner = out.data + row + col * out.stride;
  if (row >= out.known && row + kRows <= out.size && col + kStrip <= out.size) {
    const auto sign = simd::broadcast(out.sign);
    simd::unroll<kStrip * V>([&](auto i) {
      S* to = corner + i / V * out.stride + i % V * kLanes<S>;
      simd::pstoreu(to, simd::pmadd(sign, tile.sums[i / V][i % V], simd::load<S>(to)));
    });
    return;
  }
  S edge[kStrip * kRows];
  simd::unroll<kStrip * V>([&](auto i) { simd::pstoreu(edge + i * kLanes<S>, tile.sums[i / V][i % V]); });
  const Index first = std::max<Index>(out.known - row, 0), last = std::min(kRows, out.size - row);
  for (Index j = 0; j < std::min<Index>(kStrip, out.size - col); ++j) {
    for (Index i = first; i < last; ++i) corner[i + j * out.stride] += out.sign * edge[i + j * kRows];
  }
}

template <class S, int V>
[[gnu::noinline]] void add_tile(const PackedBlock<S>& block, Index row, Index col, const Target<S>& out) {
  add_sums<S, V>(simd::Tile<S, V>(block.at(0, row), kPanel<S>, block.at(0, col), kPanel<S>, block.rows), row,
                 col, out);
}

template <int V>
[[gnu::noinline]] void add_scaled_tile(const PackedBlock<float>& block, const float* steps, Index row,
                                       Index col, const Target<float>& out) {
  const auto from = [&](Index j) { return simd::ScaledColumns{block.at(0, j), steps + j}; };
  simd::ScaledColumns left[V];
  simd::unroll<V>([&](auto v) { left[v] = from(row + v * kLanes<float>); });
  add_sums<float, V>(simd::ScaledTile<V>(left, from(col), block.rows), row, col, out);
}

// The last two rows of C, in the columns of one panel. A register for them would be mostly empty.
template <class S>
void add_last_rows(const PackedBlock<S>& block, Index col, const Target<S>& out) {
  const S *panel = block.at(0, col), *last[2] = {block.at(0, out.size - 2), block.at(0, out.size - 1)};
  simd::Packet<S> sums[2][3];
  simd::unroll<6>([&](auto i) { sums[i / 3][i % 3] = simd::broadcast<S>(0); });
  for (Index k = 0; k < block.rows * kPanel<S>; k += kPanel<S>) {
    simd::unroll<6>([&](auto i) {
      sums[i / 3][i % 3] = simd::pmadd(simd::load<S>(panel + k + i % 3 * kLanes<S>),
                                       simd::broadcast(last[i / 3][k]), sums[i / 3][i % 3]);
    });
  }
  S values[2][kPanel<S>];
  simd::unroll<6>([&](auto i) { simd::pstoreu(values[i / 3] + i % 3 * kLanes<S>, sums[i / 3][i % 3]); });
  for (Index r = 0; r < 2; ++r) {
    for (Index j = col; j < std::min(col + kPanel<S>, out.size); ++j)
      out.data[out.size - 2 + r + j * out.stride] += out.sign * values[r][j - col];
  }
}

template <class S>
void add_square(const PackedBlock<S>& block, const S* steps, Index top, Index left, const Target<S>& out) {
  for (Index first = top; first < std::min(top + kTaskSide, out.size); first += kPanel<S>) {
    const Index bottom = std::min(first + kPanel<S>, out.size);
    if (bottom <= out.known) continue;
    for (Index col = left; col < std::min(left + kTaskSide, bottom); col += kStrip) {
      const Index row = std::max({first, col, out.known}) / kLanes<S> * kLanes<S>;
      simd::with_registers<S>(bottom - row, [&](auto v) {
        simd::prefetch_tile<v>(out.data + row + col * out.stride, out.stride);
        if (!out.scaled) return add_tile<S, v>(block, row, col, out);
        if constexpr (kCanScale<S>) add_scaled_tile<v>(block, steps, row, col, out);
      });
    }
  }
}

template <class S>
void add_rows(Index begin, Index end, const Packer<S>& pack, const Target<S>& out, ThreadPool& threads) {
  const Index width = round_up(out.size, kPanel<S>);
  // A narrow block, cut shorter, fits the first level whole.
  const Index longest = width * sizeof(S) <= 768 ? kDepth<S> / 2 : kDepth<S>;
  const Index step = out.scaled ? kDepth<S> : blocks_of(end - begin, blocks_of(end - begin, longest));
  const Buffer<S> packed(width * (step + 1));
  const bool fringe = !out.scaled && out.known == 0 && out.size > kPanel<S> && out.size < kTaskSide &&
                      (out.size - 1) % kLanes<S> < 2;
  Target<S> body = out;
  body.size -= fringe ? 2 : 0;
  S* const steps = packed.data() + width * step;
  std::vector<std::pair<Index, Index>> squares;
  for (Index top = out.known / kTaskSide * kTaskSide; top < out.size; top += kTaskSide) {
    for (Index left = 0; left <= top; left += kTaskSide) squares.emplace_back(top, left);
  }
  for (Index first = begin; first < end; first += step) {
    const PackedBlock<S> block{first, std::min(step, end - first), 0, out.size, packed.data()};
    // Zeros after the last column keep slow special values out.
    for (Index j = out.size / kLanes<S> * kLanes<S>; j < width; j += kLanes<S>) {
      S* to = block.at(0, j);
      for (Index k = 0; k < block.rows; ++k) simd::pstoreu(to + k * kPanel<S>, simd::broadcast<S>(0));
    }
    threads.run_blocks(out.size, 2 * kTaskSide, work(block.rows, width), [&](Index from, Index to) {
      pack({block.first_row, block.rows, from, to, block.data});
      if constexpr (kCanScale<S>) {
        for (Index j = from; out.scaled && j < to; j += kPanel<S>)
          simd::scale_panel(block.at(0, j), block.rows, steps + j);
      }
    });
    const double cycles = work(block.rows, width, out.size - out.known) / work(3, kLanes<S>);
    threads.run(count(squares), cycles,
                [&](Index i) { add_square<S>(block, steps, squares[i].first, squares[i].second, body); });
    for (Index col = 0; fringe && col < out.size; col += kPanel<S>) add_last_rows(block, col, out);
    threads.poll();
  }
}

}  // namespace

template <class S>
void add_symmetric_product(Index depth, const Packer<S>& pack, S sign, Index known,
                           Eigen::Ref<MatrixOf<S>> out, ThreadPool& threads, Rounding rounding) {
  const Index size = out.rows();
  if (depth == 0 || known == size) return;
  const bool scaled = kCanScale<S> && rounding == Rounding::kShort;
  // A deep product is cut by rows of A, each part with its own small sum; a broad one by squares of C.
  const Index parts = std::min<Index>({16, depth / (4 * kDepth<S>), depth / (8 * size)});
  if (parts < 4 || size > 4 * kTaskSide) {
    return add_rows<S>(0, depth, pack, {out.data(), out.outerStride(), known, size, sign, scaled}, threads);
  }
  // A column is rounded in the same pieces whatever the size, so that later rows of C agree with the known.
  const Index stride = round_up(size, kPanel<S>),
              block = round_up(blocks_of(depth, parts / 2 * 2), scaled ? kDepth<S> : 1);
  Buffer<S> memory;
  auto sums = memory.table(stride, size * parts);
  threads.run_blocks(depth, block, work(depth, size, size), [&](Index begin, Index end) {
    auto sum = sums.middleCols(begin / block * size, size);
    sum.setZero();
    add_rows<S>(begin, end, pack, {sum.data(), stride, known, size, sign, scaled}, threads);
  });
  threads.run(size, work(parts, size, size), [&](Index j) {
    const Index top = std::max(j, known);
    for (Index part = 0; part < blocks_of(depth, block); ++part) {
      out.col(j).tail(size - top) += sums.col(part * size + j).segment(top, size - top);
    }
  });
}

template void add_symmetric_product<float>(Index, const Packer<float>&, float, Index,
                                           Eigen::Ref<MatrixOf<float>>, ThreadPool&, Rounding);
template void add_symmetric_product<double>(Index, const Packer<double>&, double, Index, MatrixSlot,
                                            ThreadPool&, Rounding);

Matrix gram_of(const Matrix& a, ThreadPool& threads) {
  const Packer<double> pack = [&](const PackedBlock<double>& block) {
    for (Index j = block.begin; j < block.end; ++j) {
      double* to = block.at(0, j);
      for (Index i = 0; i < block.rows; ++i) to[i * block.kPanel] = a(block.first_row + i, j);
    }
  };
  Matrix gram = Matrix::Zero(a.cols(), a.cols());
  add_symmetric_product<double>(a.rows(), pack, 1, 0, gram, threads);
  mirror_lower(gram);
  return gram;
}

void mirror_lower(MatrixSlot matrix, Index known) {
  constexpr Index kBlock = 16;
  for (Index top = known; top < matrix.rows(); top += kBlock) {
    const Index bottom = std::min(top + kBlock, matrix.rows());
    for (Index j = 0; j < bottom; ++j) {
      for (Index i = std::max(top, j + 1); i < bottom; ++i) matrix(j, i) = matrix(i, j);
    }
  }
}

}  // namespace proxfit
