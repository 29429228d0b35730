#include "design/sketch.hpp"

#include "linalg/integers.hpp"

namespace proxfit {
namespace {

using simd::Bits, simd::Floats, simd::Words;
constexpr Index kFloats = simd::kLanes<float>;
// The other factor is rounded to 16 bits. This bounds what that adds, per row, to a tile's error in steps.
constexpr double kOtherRounding = 1.1 * 127 * 0.5 / 32767;

// Adds the products of a word's four rows with those of B vectors. A vector's rows come as 0, 2, 1, 3.
#ifdef EIGEN_VECTORIZE_AVX2
using Sums = Words;

template <int B>
EIGEN_ALWAYS_INLINE void add_word(Words word, const std::int16_t* values, Sums (&sums)[B]) {
  using Shorts = std::int16_t __attribute__((vector_size(sizeof(Words))));
  const auto even = Words(Shorts(Bits(word) << 8) >> 8), odd = Words(Shorts(word) >> 8);
  simd::unroll<B>([&](auto b) {
    sums[b] = simd::add_short_products(sums[b], even, Words{} + simd::read<std::int32_t>(values + 4 * b));
    sums[b] = simd::add_short_products(sums[b], odd, Words{} + simd::read<std::int32_t>(values + 4 * b + 2));
  });
}
#else
using Sums = Floats;

template <int B>
EIGEN_ALWAYS_INLINE void add_word(Words word, const float* values, Sums (&sums)[B]) {
  simd::unroll<4>([&](auto row) {
    const Floats x = __builtin_convertvector(Words(Bits(word) << (24 - 8 * row)) >> 24, Floats);
    simd::unroll<B>([&](auto b) { sums[b] += x * values[4 * b + row % 2 * 2 + row / 2]; });
  });
}
#endif

}  // namespace

Sketch::Sketch(Index rows, Index cols, const Packer<float>& pack, bool by_rows, const Vector& weights,
               Team& team)
    : rows_(rows),
      cols_(cols),
      levels_(blocks_of(rows, kTileRows)),
      team_(&team),
      tiles_(levels_ * blocks_of(cols, kPanel)),
      errors_(Eigen::ArrayXd::Zero(round_up(cols, kPanel))),
      norms_(errors_) {
  const Eigen::ArrayXf shares = (weights / weights.maxCoeff()).cast<float>();
  const Index width = by_rows ? 480 : 48, height = by_rows ? kTileRows : 8 * kTileRows;
  team.run_blocks(cols, 480, work(rows, cols), [&](Index begin, Index end) {
    const Buffer<float> packed(width * height);
    for (Index left = begin; left < end; left += width) {
      for (Index top = 0; top < rows; top += height) {
        const PackedBlock<float> block{
            top, std::min(height, rows - top), left, std::min(left + width, end), packed.data(), left};
        if (block.end % kPanel != 0)
          std::fill_n(block.at(0, block.end / kPanel * kPanel), block.rows * kPanel, 0.0F);
        pack(block);
        for (Index col = left; col < block.end; col += kPanel) {
          for (Index row = 0; row < block.rows; row += kTileRows) {
            round_tile(block.at(row, col), shares.data() + top + row, std::min(kTileRows, block.rows - row),
                       col / kPanel, (top + row) / kTileRows);
          }
        }
      }
    }
  });
  errors_ = errors_.sqrt();
  norms_ = (norms_ * weights.maxCoeff()).sqrt();
}

void Sketch::round_tile(const float* values, const float* weights, Index rows, Index panel, Index level) {
  using Row = Eigen::Array<float, kPanel, 1>;
  Tile& tile = tiles_.data()[panel * levels_ + level];
  Row largest = Row::Constant(1e-30F), misses, squares;
  for (Index i = 0; i < rows; ++i) largest = largest.max(Eigen::Map<const Row>(values + i * kPanel).abs());
  const Row inverses = 127 / largest;
  Eigen::Map<Row>(tile.steps) = largest / 127;
  Floats missed[3]{}, squared[3]{};
  for (Index i = 0; i < rows; i += 4) {
    simd::unroll<3>([&](auto v) {
      const auto inverse = simd::read<Floats>(inverses.data() + v * kFloats);
      Bits word{};
      Floats four_missed{}, four_squared{};
      simd::unroll<4>([&](auto byte) {
        if (i + byte >= rows) return;
        const Floats scaled = simd::read<Floats>(values + (i + byte) * kPanel + v * kFloats) * inverse;
        const Floats rounded = scaled + simd::kRounder, miss = (rounded - simd::kRounder) - scaled;
        four_missed += miss * miss;
        four_squared += weights[i + byte] * scaled * scaled;
        word |= (Bits(rounded) & 255U) << (8 * byte);
      });
      missed[v] += four_missed;
      squared[v] += four_squared;
      simd::write(tile.words[i / 4] + v * kFloats, word);
    });
  }
  std::memcpy(misses.data(), missed, sizeof missed);
  std::memcpy(squares.data(), squared, sizeof squared);
  // The allowance per value covers the rounding of single precision, here and in the products.
  const double allowance = 2e-5 * work(kTileRows + levels_) * std::sqrt(work(rows));
  const auto steps = largest.cast<double>() / 127;
  errors_.segment<kPanel>(panel * kPanel) +=
      ((misses.sqrt().cast<double>() + allowance + kOtherRounding * work(rows)) * steps).square();
  norms_.segment<kPanel>(panel * kPanel) += squares.cast<double>() * steps.square();
}

// `values` holds four rows of each of B vectors in turn, `units` their steps in each level, and `out` a panel
// for each.
template <int B>
void Sketch::correlate_panel(Index panel, const Value* values, const float* units, float* out) const {
  std::fill_n(out, B * kPanel, 0.0F);
  for (Index level = 0; level < levels_; ++level, units += B) {
    const Tile& tile = tiles_.data()[panel * levels_ + level];
    Sums sums[3][B];
    simd::unroll<3 * B>([&](auto k) { sums[k / B][k % B] = Sums{}; });
    const Index words = blocks_of(std::min(kTileRows, rows_ - level * kTileRows), 4);
    for (Index i = 0; i < words; ++i, values += Index{4} * B)
      simd::unroll<3>(
          [&](auto v) { add_word<B>(simd::read<Words>(tile.words[i] + v * kFloats), values, sums[v]); });
    simd::unroll<3 * B>([&](auto k) {
      float* total = out + k % B * kPanel + k / B * kFloats;
      const Floats steps = simd::read<Floats>(tile.steps + k / B * kFloats) * units[k % B];
      simd::write(total,
                  simd::read<Floats>(total) + __builtin_convertvector(sums[k / B][k % B], Floats) * steps);
    });
  }
}

template <int B>
void Sketch::correlate_some(const MatrixView& values, MatrixSlot out) const {
  const Vector largest = values.cwiseAbs().colwise().maxCoeff().cwiseMax(1e-300);
  std::vector<Value> rounded(B * round_up(rows_, 4));
  std::vector<float> units(B * levels_);
  for (Index b = 0; b < values.cols(); ++b) {
    for (Index top = 0; top < rows_; top += kTileRows) {
      const auto part = values.col(b).segment(top, std::min(kTileRows, rows_ - top));
      const double own = std::max(part.lpNorm<Eigen::Infinity>(), 1e-6 * largest[b]), inverse = 32767 / own;
      units[top / kTileRows * B + b] = static_cast<float>(own / largest[b]);
      for (Index i = top; i < top + count(part) && std::isfinite(own); ++i)
        rounded[i / 4 * 4 * B + 4 * b + i % 2 * 2 + i % 4 / 2] =
            static_cast<Value>(std::lrint(values(i, b) * inverse));
    }
  }
  team_->run_blocks(cols_, 16 * kPanel, work(rows_, cols_, 2 + B) / 64, [&](Index begin, Index end) {
    for (Index col = begin; col < end; col += kPanel) {
      Eigen::Array<float, kPanel, B> sums;
      correlate_panel<B>(col / kPanel, rounded.data(), units.data(), sums.data());
      const Index width = std::min(kPanel, end - col);
      for (Index b = 0; b < values.cols(); ++b) {
        double* to = &out(col, b);
        const double unit = largest[b] / 32767;
        for (Index j = 0; j < width; ++j) to[j] = unit * sums(j, b);
      }
    }
  });
}

void Sketch::correlate(MatrixView values, MatrixSlot out) const {
  Index first = 0;
  const auto take = [&](auto size) {
    for (; values.cols() - first > size / 2; first += size) {
      const Index width = std::min<Index>(size, values.cols() - first);
      correlate_some<size>(values.middleCols(first, width), out.middleCols(first, width));
    }
  };
  take(std::integral_constant<int, simd::kRegisters / 4>());
  take(std::integral_constant<int, simd::kRegisters / 8>());
  take(std::integral_constant<int, 1>());
}

}  // namespace proxfit
