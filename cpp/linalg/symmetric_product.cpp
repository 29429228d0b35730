#include "linalg/symmetric_product.hpp"

#include "runtime/buffer.hpp"

namespace proxfit {
namespace {

using simd::kLanes;
using simd::kPanel;
using simd::kStrip;

template <class S>
constexpr Index kDepth = 1536 / sizeof(S);  // a packed panel stays near the first-level cache
constexpr Index kTaskSide = 192;            // two packed sides of a task stay in the second level

template <class S>
struct Target {
  S* data;
  Index stride, known, size;
  S sign;
};

template <class S, int V>
[[gnu::noinline]] void add_tile(const PackedBlock<S>& block, Index row, Index col, const Target<S>& out) {
  const simd::Tile<S, V> tile(block.at(0, row), kPanel<S>, block.at(0, col), kPanel<S>, block.rows);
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

template <class S>
void add_square(const PackedBlock<S>& block, Index top, Index left, const Target<S>& out) {
  for (Index panel = top; panel < std::min(top + kTaskSide, out.size); panel += kPanel<S>) {
    const Index bottom = std::min(panel + kPanel<S>, out.size);
    if (bottom <= out.known) continue;
    for (Index col = left; col < std::min(left + kTaskSide, bottom); col += kStrip) {
      const Index row = std::max({panel, col, out.known}) / kLanes<S> * kLanes<S>;
      simd::with_registers<S>(bottom - row, [&](auto v) { add_tile<S, v>(block, row, col, out); });
    }
  }
}

template <class S>
void add_rows(Index begin, Index end, const Packer<S>& pack, const Target<S>& out, Team& team) {
  const Index width = round_up(out.size, kPanel<S>);
  const Index step = blocks_of(end - begin, blocks_of(end - begin, kDepth<S>));
  const Buffer<S> packed(width * step);
  std::vector<std::pair<Index, Index>> squares;
  for (Index top = out.known / kTaskSide * kTaskSide; top < out.size; top += kTaskSide) {
    for (Index left = 0; left <= top; left += kTaskSide) squares.emplace_back(top, left);
  }
  for (Index first = begin; first < end; first += step) {
    const PackedBlock<S> block{first, std::min(step, end - first), 0, out.size, packed.data()};
    if (width > out.size) std::fill_n(block.at(0, width - kPanel<S>), block.rows * kPanel<S>, S{0});
    team.run_blocks(out.size, 2 * kTaskSide, work(block.rows, width),
                    [&](Index from, Index to) { pack({block.first_row, block.rows, from, to, block.data}); });
    const double cycles = work(block.rows, width, out.size - out.known) / work(3, kLanes<S>);
    team.run(count(squares), cycles,
             [&](Index i) { add_square(block, squares[i].first, squares[i].second, out); });
    team.poll();
  }
}

}  // namespace

template <class S>
void add_symmetric_product(Index depth, const Packer<S>& pack, S sign, Index known,
                           Eigen::Ref<MatrixOf<S>> out, Team& team) {
  const Index size = out.rows();
  if (depth == 0 || known == size) return;
  // A deep product is cut by rows of A, each part with its own small sum; a broad one by squares of C.
  const Index parts = std::min<Index>({16, depth / (4 * kDepth<S>), depth / (8 * size)});
  if (parts < 4 || size > 4 * kTaskSide) {
    return add_rows<S>(0, depth, pack, {out.data(), out.outerStride(), known, size, sign}, team);
  }
  const Index stride = round_up(size, kPanel<S>), block = blocks_of(depth, parts / 2 * 2);
  Buffer<S> memory;
  auto sums = memory.table(stride, size * parts);
  team.run_blocks(depth, block, work(depth, size, size), [&](Index begin, Index end) {
    auto sum = sums.middleCols(begin / block * size, size);
    sum.setZero();
    add_rows<S>(begin, end, pack, {sum.data(), stride, known, size, sign}, team);
  });
  team.run(size, work(parts, size, size), [&](Index j) {
    const Index top = std::max(j, known);
    for (Index part = 0; part < blocks_of(depth, block); ++part) {
      out.col(j).tail(size - top) += sums.col(part * size + j).segment(top, size - top);
    }
  });
}

template void add_symmetric_product<float>(Index, const Packer<float>&, float, Index,
                                           Eigen::Ref<MatrixOf<float>>, Team&);
template void add_symmetric_product<double>(Index, const Packer<double>&, double, Index, MatrixSlot, Team&);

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
