#include "design/sketch.hpp"

#include <cstring>

namespace proxfit {
namespace {

constexpr Index kLanes = simd::kLanes<float>;
using Floats = float __attribute__((vector_size(4 * kLanes)));
using Words = std::uint32_t __attribute__((vector_size(4 * kLanes)));
using Signed = std::int32_t __attribute__((vector_size(4 * kLanes)));

template <class Register>
EIGEN_ALWAYS_INLINE Register load(const void* from) {
  Register loaded;
  std::memcpy(&loaded, from, sizeof loaded);
  return loaded;
}

}  // namespace

Sketch::Sketch(Index rows, Index cols, const Packer<float>& pack, bool by_rows, Team& team)
    : rows_(rows),
      cols_(cols),
      levels_(blocks_of(rows, kTileRows)),
      team_(&team),
      tiles_(levels_ * blocks_of(cols, kPanel)),
      errors_(Eigen::ArrayXd::Zero(round_up(cols, kPanel))) {
  const Index width = by_rows ? 960 : 48, height = by_rows ? kTileRows : 8 * kTileRows;
  team.run_blocks(cols, 960, work(rows, cols), [&](Index begin, Index end) {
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
            round_tile(block.at(row, col), std::min(kTileRows, block.rows - row), col / kPanel,
                       (top + row) / kTileRows);
          }
        }
      }
    }
  });
  errors_ = errors_.sqrt();
}

void Sketch::round_tile(const float* values, Index rows, Index panel, Index level) {
  using Row = Eigen::Array<float, kPanel, 1>;
  Tile& tile = tiles_.data()[panel * levels_ + level];
  Row largest = Row::Constant(1e-30F), misses;
  for (Index i = 0; i < rows; ++i) largest = largest.max(Eigen::Map<const Row>(values + i * kPanel).abs());
  const Row inverses = 127 / largest;
  Eigen::Map<Row>(tile.steps) = largest / 127;
  // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
  constexpr float kRounder = 12582912.0F;
  for (Index v = 0; v < kPanel; v += kLanes) {
    const auto inverse = load<Floats>(inverses.data() + v);
    Floats missed{};
    for (Index i = 0; i < rows; i += 4) {
      Words word{};
      simd::unroll<4>([&](auto byte) {
        if (i + byte >= rows) return;
        const Floats scaled = load<Floats>(values + (i + byte) * kPanel + v) * inverse,
                     rounded = scaled + kRounder;
        const Floats miss = (rounded - kRounder) - scaled;
        missed += miss * miss;
        word |= (load<Words>(&rounded) & 255U) << (8 * byte);
      });
      std::memcpy(tile.words[i / 4] + v, &word, sizeof word);
    }
    std::memcpy(misses.data() + v, &missed, sizeof missed);
  }
  // The allowance per value covers the rounding of single precision, here and in the products.
  const double allowance = 2e-5 * work(kTileRows + levels_) * std::sqrt(work(rows));
  errors_.segment<kPanel>(panel * kPanel) +=
      ((misses.sqrt().cast<double>() + allowance) * largest.cast<double>() / 127).square();
}

// `values` holds B for each row, and `out` a panel for each of the B.
template <int B>
void Sketch::correlate_panel(Index panel, const float* values, float* out) const {
  constexpr int kVectors = kPanel / kLanes;
  std::fill_n(out, B * kPanel, 0.0F);
  for (Index level = 0; level < levels_; ++level) {
    const Tile& tile = tiles_.data()[panel * levels_ + level];
    Floats sums[B][kVectors];
    simd::unroll<B * kVectors>([&](auto k) { sums[k / kVectors][k % kVectors] = Floats{}; });
    const Index rows = round_up(std::min(kTileRows, rows_ - level * kTileRows), 4);
    for (Index i = 0; i < rows; ++i, values += B) {
      Floats x[kVectors];
      simd::unroll<kVectors>([&](auto v) {
        const Words word = load<Words>(tile.words[i >> 2] + v * kLanes) << (24 - 8 * static_cast<int>(i & 3));
        x[v] = __builtin_convertvector(load<Signed>(&word) >> 24, Floats);
      });
      simd::unroll<B * kVectors>(
          [&](auto k) { sums[k / kVectors][k % kVectors] += x[k % kVectors] * values[k / kVectors]; });
    }
    simd::unroll<B * kVectors>([&](auto k) {
      const Floats total =
          load<Floats>(out + k * kLanes) +
          sums[k / kVectors][k % kVectors] * load<Floats>(tile.steps + k % kVectors * kLanes);
      std::memcpy(out + k * kLanes, &total, sizeof total);
    });
  }
}

void Sketch::correlate(MatrixView values, MatrixSlot out) const {
  const Vector units = values.cwiseAbs().colwise().maxCoeff().cwiseMax(1e-300);
  Index first = 0;
  const auto take = [&](auto size) {
    constexpr int kWidth = size;
    for (; values.cols() - first > kWidth / 2; first += kWidth) {
      const Index width = std::min<Index>(kWidth, values.cols() - first);
      MatrixOf<float> scaled = MatrixOf<float>::Zero(kWidth, round_up(rows_, 4));
      for (Index b = 0; b < width; ++b)
        scaled.row(b).head(rows_) = (values.col(first + b) / units[first + b]).cast<float>();
      team_->run_blocks(cols_, 16 * kPanel, work(rows_, cols_, 2 + kWidth) / 32, [&](Index begin, Index end) {
        for (Index col = begin; col < end; col += kPanel) {
          float sums[kWidth * kPanel];
          correlate_panel<kWidth>(col / kPanel, scaled.data(), sums);
          for (Index b = 0; b < width; ++b) {
            double* to = &out(col, first + b);
            for (Index j = 0; j < std::min(kPanel, end - col); ++j)
              to[j] = units[first + b] * sums[b * kPanel + j];
          }
        }
      });
    }
  };
  take(std::integral_constant<int, simd::kRegisters / 4>());
  take(std::integral_constant<int, simd::kRegisters / 8>());
  take(std::integral_constant<int, 1>());
}

}  // namespace proxfit
