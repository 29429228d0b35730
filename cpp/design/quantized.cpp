#include "design/quantized.hpp"

#include "linalg/integers.hpp"

namespace proxfit {
namespace {

using simd::Bits, simd::Floats, simd::Words;
constexpr Index kFloats = simd::kLanes<float>;
// The other factor is rounded to 16 bits. This bounds what that adds, per row, to a tile's error in steps.
constexpr double kOtherRounding = 1.1 * 127 * 0.5 / 32767;

// One of a word's four rows, over kRowUnit.
constexpr float kRowUnit = 0x1p-24F;
EIGEN_ALWAYS_INLINE Floats row_of(Words word, int row) {
  return __builtin_convertvector(Words((Bits(word) << (24 - 8 * row)) & 0xFF000000U), Floats);
}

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
    const Floats x = row_of(word, row) * kRowUnit;
    simd::unroll<B>([&](auto b) { sums[b] += x * values[4 * b + row % 2 * 2 + row / 2]; });
  });
}
#endif

}  // namespace

Quantized::Quantized(Index rows, Index cols, const Packer<float>& pack, bool by_rows, const Vector& weights,
                     ThreadPool& threads)
    : rows_(rows),
      cols_(cols),
      levels_(blocks_of(rows, kTileRows)),
      threads_(&threads),
      tiles_(levels_ * blocks_of(cols, kPanel)),
      errors_(Eigen::ArrayXd::Zero(round_up(cols, kPanel))),
      norms_(errors_) {
  const Eigen::ArrayXf shares = (weights / weights.maxCoeff()).cast<float>();
  const Index width = by_rows ? 480 : 48, height = by_rows ? kTileRows : 8 * kTileRows;
  threads.run_blocks(cols, 480, work(rows, cols), [&](Index begin, Index end) {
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

void Quantized::round_tile(const float* values, const float* weights, Index rows, Index panel, Index level) {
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

Quantized::Rounded Quantized::round_vectors(const MatrixView& values, Index width) const {
  const Vector largest = values.cwiseAbs().colwise().maxCoeff().cwiseMax(1e-300);
  Rounded rounded{std::vector<Value>(width * round_up(rows_, 4)), std::vector<float>(width * levels_),
                  largest / 32767};
  for (Index b = 0; b < values.cols(); ++b) {
    for (Index top = 0; top < rows_; top += kTileRows) {
      const auto part = values.col(b).segment(top, std::min(kTileRows, rows_ - top));
      const double own = std::max(part.lpNorm<Eigen::Infinity>(), 1e-6 * largest[b]), inverse = 32767 / own;
      rounded.units[top / kTileRows * width + b] = static_cast<float>(own / largest[b]);
      for (Index i = top; i < top + count(part) && std::isfinite(own); ++i)
        rounded.values[i / 4 * 4 * width + 4 * b + i % 2 * 2 + i % 4 / 2] =
            static_cast<Value>(std::lrint(values(i, b) * inverse));
    }
  }
  return rounded;
}

// `out` holds a panel for each vector.
template <int B>
void Quantized::correlate_panel(Index panel, const Rounded& rounded, float* out) const {
  const Value* values = rounded.values.data();
  const float* units = rounded.units.data();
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
void Quantized::correlate_some(const MatrixView& values, MatrixSlot out) const {
  const Rounded rounded = round_vectors(values, B);
  threads_->run_blocks(cols_, 16 * kPanel, work(rows_, cols_, 2 + B) / 64, [&](Index begin, Index end) {
    for (Index col = begin; col < end; col += kPanel) {
      Eigen::Array<float, kPanel, B> sums;
      correlate_panel<B>(col / kPanel, rounded, sums.data());
      const Index width = std::min(kPanel, end - col);
      for (Index b = 0; b < values.cols(); ++b) {
        double* to = &out(col, b);
        const double unit = rounded.scales[b];
        for (Index j = 0; j < width; ++j) to[j] = unit * sums(j, b);
      }
    }
  });
}

void Quantized::correlate(MatrixView values, MatrixSlot out) const {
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

// Adds some panels times their `coefs` to `totals`, which holds a register of partial sums for each row. The
// panels after these are fetched meanwhile.
void Quantized::combine_panels(Index first, Index width, const float* coefs, float* totals) const {
  const Index ahead = (first + 2 * width) * kPanel <= cols_ ? width * levels_ : 0;
  for (Index level = 0; level < levels_; ++level) {
    const Tile* tiles = tiles_.data() + first * levels_ + level;
    Floats amounts[kGroup][3];
    for (Index k = 0; k < 3 * width; ++k)
      amounts[k / 3][k % 3] = simd::read<Floats>(tiles[k / 3 * levels_].steps + k % 3 * kFloats) *
                              simd::read<Floats>(coefs + k * kFloats);
    const Index words = blocks_of(std::min(kTileRows, rows_ - level * kTileRows), 4);
    for (Index i = 0; i < words; ++i, totals += 4 * kFloats) {
      Floats sums[4];
      simd::unroll<4>([&](auto row) { sums[row] = simd::read<Floats>(totals + row * kFloats); });
      for (Index p = 0; p < width; ++p) {
        simd::unroll<blocks_of(kPanel, 16)>(
            [&](auto line) { __builtin_prefetch(tiles[p * levels_ + ahead].words[i] + 16 * line, 0, 2); });
        simd::unroll<3>([&](auto v) {
          const auto word = simd::read<Words>(tiles[p * levels_].words[i] + v * kFloats);
          simd::unroll<4>([&](auto row) { sums[row] += row_of(word, row) * amounts[p][v]; });
        });
      }
      simd::unroll<4>([&](auto row) { simd::write(totals + row * kFloats, sums[row]); });
    }
  }
}

Vector Quantized::outer_times(const Vector& values, VectorView offset, const Vector& scales) const {
  const Rounded rounded = round_vectors(values, 1);
  // This unit keeps the sums in the range of single precision.
  const double largest = values.lpNorm<Eigen::Infinity>();
  const double unit =
      std::max((errors() * scales.array() * (offset.array().abs() + largest * errors())).maxCoeff(), 1e-300);
  const Index block = round_up(blocks_of(cols_, 8), kGroup * kPanel);
  Matrix parts(rows_, blocks_of(cols_, block));
  threads_->run_blocks(cols_, block, work(rows_, cols_) / 6, [&](Index begin, Index end) {
    using Totals = Eigen::Array<float, kFloats, Eigen::Dynamic>;
    Totals totals = Totals::Zero(kFloats, round_up(rows_, 4));
    for (Index col = begin; col < end; col += kGroup * kPanel) {
      const Index width = std::min(kGroup * kPanel, end - col), panels = blocks_of(width, kPanel);
      Eigen::Array<float, kGroup * kPanel, 1> coefs;
      for (Index p = 0; p < panels; ++p) correlate_panel<1>(col / kPanel + p, rounded, &coefs[p * kPanel]);
      coefs.head(width) =
          ((rounded.scales[0] * coefs.head(width).cast<double>() + offset.segment(col, width).array()) *
           scales.segment(col, width).array() * (1 / unit))
              .cast<float>();
      combine_panels(col / kPanel, panels, coefs.data(), totals.data());
    }
    parts.col(begin / block) = totals.leftCols(rows_).colwise().sum().cast<double>();
  });
  return unit * kRowUnit * parts.rowwise().sum();
}

}  // namespace proxfit
