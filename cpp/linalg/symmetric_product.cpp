#include "linalg/symmetric_product.hpp"

#include "linalg/integers.hpp"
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
  Rounding rounding;
};

// Rewrites a panel with two rows in each word, and gives the step of each column. All columns get the same
// norm, so by Cauchy-Schwarz no sum of products overflows.
void round_to_shorts(float* panel, Index rows, float* steps) {
  using simd::Bits, simd::Floats;
  constexpr Index kWidth = kPanel<float>;
  using Row = Eigen::Array<float, kWidth, 1>;
  Row squares = Row::Constant(1e-36F);
  for (Index k = 0; k < rows; ++k) squares += Eigen::Map<const Row>(panel + k * kWidth).square();
  const Row inverses = 32700 / squares.sqrt();
  Eigen::Map<Row>{steps} = inverses.inverse();
  for (Index k = 0; k < rows; k += 2) {
    simd::unroll<3>([&](auto v) {
      const auto rounded = [&](Index row) {
        const Floats scaled = simd::read<Floats>(panel + row * kWidth + v * kLanes<float>) *
                              simd::read<Floats>(inverses.data() + v * kLanes<float>);
        return Bits(scaled + simd::kRounder);
      };
      const Bits high = k + 1 < rows ? rounded(k + 1) << 16 : Bits{};
      simd::write(panel + k / 2 * kWidth + v * kLanes<float>, (rounded(k) & 0xFFFFU) | high);
    });
  }
}

// Like simd::Tile, for panels that were rounded.
template <int V>
struct ShortTile {
  simd::Packet<float> sums[kStrip][V];

  EIGEN_ALWAYS_INLINE ShortTile(const float* a, const float* a_steps, const float* b, const float* b_steps,
                                Index depth) {
    using simd::Floats, simd::Words;
    Words whole[kStrip][V];
    simd::unroll<kStrip * V>([&](auto i) { whole[i / V][i % V] = Words{}; });
    for (Index k = 0; k < depth; k += 2, a += kPanel<float>, b += kPanel<float>) {
      Words left[V];
      simd::unroll<V>([&](auto v) { left[v] = simd::read<Words>(a + v * kLanes<float>); });
      simd::unroll<kStrip>([&](auto j) {
        const Words right = Words{} + simd::read<std::int32_t>(b + j);
        simd::unroll<V>([&](auto v) { whole[j][v] = simd::add_short_products(whole[j][v], left[v], right); });
      });
    }
    simd::unroll<kStrip * V>([&](auto i) {
      const Floats steps = simd::read<Floats>(a_steps + i % V * kLanes<float>) * b_steps[i / V];
      simd::write(&sums[i / V][i % V], __builtin_convertvector(whole[i / V][i % V], Floats) * steps);
    });
  }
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
[[gnu::noinline]] void add_short_tile(const PackedBlock<float>& block, const float* steps, Index row,
                                      Index col, const Target<float>& out) {
  add_sums<float, V>(ShortTile<V>(block.at(0, row), steps + row, block.at(0, col), steps + col, block.rows),
                     row, col, out);
}

// `steps` is null unless the block was rounded.
template <class S>
void add_square(const PackedBlock<S>& block, const S* steps, Index top, Index left, const Target<S>& out) {
  for (Index panel = top; panel < std::min(top + kTaskSide, out.size); panel += kPanel<S>) {
    const Index bottom = std::min(panel + kPanel<S>, out.size);
    if (bottom <= out.known) continue;
    for (Index col = left; col < std::min(left + kTaskSide, bottom); col += kStrip) {
      const Index row = std::max({panel, col, out.known}) / kLanes<S> * kLanes<S>;
      simd::with_registers<S>(bottom - row, [&](auto v) {
        if constexpr (std::is_same_v<S, float>) {
          if (steps != nullptr) return add_short_tile<v>(block, steps, row, col, out);
        }
        add_tile<S, v>(block, row, col, out);
      });
    }
  }
}

template <class S>
void add_rows(Index begin, Index end, const Packer<S>& pack, const Target<S>& out, Team& team) {
  const Index width = round_up(out.size, kPanel<S>);
  const Index step = blocks_of(end - begin, blocks_of(end - begin, kDepth<S>));
  const Buffer<S> packed(width * (step + 1));
  S* steps = simd::kFastShorts && out.rounding == Rounding::kShort ? packed.data() + width * step : nullptr;
  std::vector<std::pair<Index, Index>> squares;
  for (Index top = out.known / kTaskSide * kTaskSide; top < out.size; top += kTaskSide) {
    for (Index left = 0; left <= top; left += kTaskSide) squares.emplace_back(top, left);
  }
  for (Index first = begin; first < end; first += step) {
    const PackedBlock<S> block{first, std::min(step, end - first), 0, out.size, packed.data()};
    if (width > out.size) std::fill_n(block.at(0, width - kPanel<S>), block.rows * kPanel<S>, S{0});
    team.run_blocks(out.size, 2 * kTaskSide, work(block.rows, width), [&](Index from, Index to) {
      pack({block.first_row, block.rows, from, to, block.data});
      if constexpr (std::is_same_v<S, float>) {
        for (Index j = from; steps != nullptr && j < to; j += kPanel<S>)
          round_to_shorts(block.at(0, j), block.rows, steps + j);
      }
    });
    const double cycles = work(block.rows, width, out.size - out.known) / work(3, kLanes<S>);
    team.run(count(squares), cycles,
             [&](Index i) { add_square<S>(block, steps, squares[i].first, squares[i].second, out); });
    team.poll();
  }
}

}  // namespace

template <class S>
void add_symmetric_product(Index depth, const Packer<S>& pack, S sign, Index known,
                           Eigen::Ref<MatrixOf<S>> out, Team& team, Rounding rounding) {
  const Index size = out.rows();
  if (depth == 0 || known == size) return;
  // A deep product is cut by rows of A, each part with its own small sum; a broad one by squares of C.
  const Index parts = std::min<Index>({16, depth / (4 * kDepth<S>), depth / (8 * size)});
  if (parts < 4 || size > 4 * kTaskSide) {
    return add_rows<S>(0, depth, pack, {out.data(), out.outerStride(), known, size, sign, rounding}, team);
  }
  const Index stride = round_up(size, kPanel<S>), block = blocks_of(depth, parts / 2 * 2);
  Buffer<S> memory;
  auto sums = memory.table(stride, size * parts);
  team.run_blocks(depth, block, work(depth, size, size), [&](Index begin, Index end) {
    auto sum = sums.middleCols(begin / block * size, size);
    sum.setZero();
    add_rows<S>(begin, end, pack, {sum.data(), stride, known, size, sign, rounding}, team);
  });
  team.run(size, work(parts, size, size), [&](Index j) {
    const Index top = std::max(j, known);
    for (Index part = 0; part < blocks_of(depth, block); ++part) {
      out.col(j).tail(size - top) += sums.col(part * size + j).segment(top, size - top);
    }
  });
}

template void add_symmetric_product<float>(Index, const Packer<float>&, float, Index,
                                           Eigen::Ref<MatrixOf<float>>, Team&, Rounding);
template void add_symmetric_product<double>(Index, const Packer<double>&, double, Index, MatrixSlot, Team&,
                                            Rounding);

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
