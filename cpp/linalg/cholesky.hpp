// A threaded Cholesky factor A = LL' whose rows can be appended and removed.
#pragma once

#include "linalg/symmetric_product.hpp"
#include "runtime/buffer.hpp"

namespace proxfit {

template <class S>
class Cholesky {
 public:
  using Block = Eigen::Map<MatrixOf<S>, 0, Eigen::OuterStride<>>;

  Index size() const { return size_; }
  Block lower() const { return Block(memory_.data(), size_, size_, Eigen::OuterStride<>(stride_)); }
  void truncate(Index size) { size_ = size; }

  // Adds `added` rows, and returns the storage. Write A's lower triangle in those rows, then call factor().
  Block grow(Index added);

  // Factors the last count(floors) rows. A row whose squared pivot is not above its floor is set aside:
  // solves leave it out, and give it zero. Returns the rows that were set aside.
  IndexList factor(const VectorOf<S>& floors, ThreadPool& threads);

  void remove(Index row);

  // Turns the factor of A into that of A + sign * vv'. Returns false, with the factor spoilt, if that has
  // none.
  bool update(VectorOf<S> v, S sign);

  // x <- inverse(L) x, x <- inverse(L') x and x <- inverse(A) x, on the leading count(x) rows.
  void solve_lower(Eigen::Ref<VectorOf<S>> x) const;
  void solve_upper(Eigen::Ref<VectorOf<S>> x) const;
  void solve(Eigen::Ref<VectorOf<S>> x) const {
    solve_lower(x);
    solve_upper(x);
  }

  // The diagonal of inverse(A). It costs as much as factoring did.
  Vector inverse_diagonal(ThreadPool& threads) const;

 private:
  using Panel = Eigen::Matrix<S, simd::kPanel<S>, Eigen::Dynamic>;
  static_assert(simd::kPanel<S> % simd::kStrip == 0);

  void solve_strip(Panel& panel, Index first, Index top, const S* strip) const;
  S* at(Index row, Index col) const { return memory_.data() + row + col * stride_; }
  template <int V>
  void factor_tile(Index top, Index bottom, Index left, Index right, const S* floors);
  void factor_tiles(Index top, Index bottom, Index left, Index right, const S* floors, ThreadPool& threads);
  void subtract_columns(Index top, Index left, Index right, ThreadPool& threads);

  Buffer<S> memory_;
  Index size_ = 0, capacity_ = 0, stride_ = 0;
};

}  // namespace proxfit
