// C += sign * A'A, threaded. The caller packs A, so centring, weighting and narrowing cost no extra pass.
#pragma once

#include <algorithm>
#include <functional>

#include "linalg/simd.hpp"
#include "runtime/thread_pool.hpp"

namespace proxfit {

template <class S>
using MatrixOf = Eigen::Matrix<S, Eigen::Dynamic, Eigen::Dynamic>;
template <class S>
using VectorOf = Eigen::Matrix<S, Eigen::Dynamic, 1>;

constexpr Index kLongestBlock = 384;  // the most rows that a symmetric product packs at once

// Rows [first_row, first_row + rows) and columns [begin, end) of A, to be stored as panels of columns.
template <class S>
struct PackedBlock {
  static constexpr Index kPanel = simd::kPanel<S>;
  Index first_row, rows, begin, end;
  S* data;
  Index origin = 0;  // the column that `data` starts at

  // The columns of a panel are adjacent; `row` counts from first_row.
  S* at(Index row, Index col) const {
    return data + ((col - origin) / kPanel * rows + row) * kPanel + col % kPanel;
  }
};

template <class S>
using Packer = std::function<void(const PackedBlock<S>&)>;

// kShort lets a product of floats round A to 16-bit integers first, where that doubles its speed. Each value
// then moves by about 2e-4 of the typical size of those near it in its column.
enum class Rounding : std::uint8_t { kNone, kShort };

// Updates the lower triangle of `out` from row `known` down, for an A of `depth` rows. Entries above the
// diagonal in those rows become arbitrary.
template <class S>
void add_symmetric_product(Index depth, const Packer<S>& pack, S sign, Index known,
                           Eigen::Ref<MatrixOf<S>> out, ThreadPool& threads,
                           Rounding rounding = Rounding::kNone);

// A'A, whole.
Matrix gram_of(const Matrix& a, ThreadPool& threads);

// Copies the lower triangle, from row `known` down, to the upper one.
void mirror_lower(MatrixSlot matrix, Index known = 0);

}  // namespace proxfit
