// Z rounded to one byte a value, with a bound on the error. A pass over it rules out most columns of a wide X
// at a fraction of the cost of a pass over X.
#pragma once

#include <cstdint>

#include "linalg/integers.hpp"
#include "linalg/symmetric_product.hpp"
#include "runtime/buffer.hpp"

namespace proxfit {

class Quantized {
 public:
  // `pack` gives Z, and reads fastest along rows if `by_rows`.
  Quantized(Index rows, Index cols, const Packer<float>& pack, bool by_rows, const Vector& weights,
            ThreadPool& threads);

  // out(j, b) comes within errors()[j] * |values.col(b)| of Z[:, j]' values.col(b).
  void correlate(MatrixView values, MatrixSlot out) const;
  // Near Z diag(scales) (Z' values + offset), from one pass.
  Vector outer_times(const Vector& values, VectorView offset, const Vector& scales) const;
  auto errors() const { return errors_.head(cols_); }
  // The weighted norms of Z's columns in single precision, where its range allows.
  auto norms() const { return norms_.head(cols_); }

 private:
  // A tile is a panel of columns by kTileRows rows, with a step for each column. A word holds four rows.
  static constexpr Index kTileRows = 128, kPanel = simd::kPanel<float>;
  struct Tile {
    float steps[kPanel];
    std::uint32_t words[kTileRows / 4][kPanel];
  };

  using Value = std::conditional_t<simd::kFastShorts, std::int16_t, float>;  // of the other factor

  // Up to B vectors. `values` holds four rows of each in turn, and `units` their steps in each level.
  struct Rounded {
    std::vector<Value> values;
    std::vector<float> units;
    Vector scales;
  };
  static constexpr Index kGroup = 4;  // the panels that a product sums in registers

  void round_tile(const float* values, const float* weights, Index rows, Index panel, Index level);
  Rounded round_vectors(const MatrixView& values, Index width) const;
  template <int B>
  void correlate_panel(Index panel, const Rounded& rounded, float* out) const;
  template <int B>
  void correlate_some(const MatrixView& values, MatrixSlot out) const;
  void combine_panels(Index first, Index width, const float* coefs, float* totals) const;

  Index rows_, cols_, levels_;  // levels_ tiles make up a panel
  ThreadPool* threads_;
  Buffer<Tile> tiles_;
  Eigen::ArrayXd errors_, norms_;
};

}  // namespace proxfit
