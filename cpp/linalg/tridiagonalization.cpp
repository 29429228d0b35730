#include "linalg/tridiagonalization.hpp"

#include <cmath>

#include "linalg/product.hpp"

namespace proxfit {
namespace {

// x -= V b + W a, where `pairs` holds the columns of V and W in turn, and `amounts` those of a and b.
void subtract_pairs(const MatrixView& pairs, Vector amounts, VectorSlot x) {
  for (Index p = 0; p < count(amounts); p += 2) std::swap(amounts[p], amounts[p + 1]);
  x.noalias() -= pairs * amounts;
}

}  // namespace

Tridiagonalization::Tridiagonalization(MatrixSlot a, ThreadPool& threads)
    : a_(a),
      threads_(&threads),
      weights_(Vector::Zero(a.rows())),
      result_{{}, Vector::Zero(std::max<Index>(a.rows() - 1, 0))} {
  const Index size = a.rows(), steps = size > 1500 ? 32 : 16;
  if (size == 0) return;
  // A power of two near the largest entry keeps the squares in range.
  const double unit = std::ldexp(1.0, std::ilogb(std::max(a.diagonal().cwiseAbs().maxCoeff(), 1e-300)));
  threads.run(size, work(size, size), [&](Index j) { a.col(j).tail(size - j) *= 1 / unit; });
  for (Index first = 0; first + 1 < size; first += steps)
    reduce_by_columns(first, std::min(steps, size - 1 - first));
  result_.diagonal = unit * a.diagonal();
  result_.below *= unit;
}

// Finds the reflector that clears column k below the subdiagonal.
void Tridiagonalization::make_reflector(Index k) {
  auto v = a_.col(k).tail(a_.rows() - k - 1);
  const double head = v[0], pivot = -std::copysign(v.norm(), head);
  if (std::abs(pivot) < 1e-100) return;
  result_.below[k] = pivot;
  weights_[k] = (pivot - head) / pivot;
  v *= 1 / (head - pivot);
  v[0] = 1;
}

// The M that makes the product of the reflectors V from `first` on I - V M V', given V'V.
Matrix Tridiagonalization::mixing_matrix(Index first, const Matrix& overlaps) const {
  Matrix mix = Matrix::Zero(overlaps.rows(), overlaps.rows());
  for (Index k = 0; k < mix.cols(); ++k) {
    mix(k, k) = weights_[first + k];
    for (Index p = 0; p < k; ++p) mix.col(k) -= (mix(k, k) * overlaps(p, k)) * mix.col(p);
  }
  return mix;
}

// The rest of the matrix is updated only after all the steps, in one product.
void Tridiagonalization::reduce_by_columns(Index first, Index steps) {
  auto a = a_.bottomRightCorner(a_.rows() - first, a_.rows() - first);
  const Index size = a.rows();
  Matrix pairs = Matrix::Zero(size, 2 * steps), swapped(2 * steps, size);  // v and w of each step
  for (Index k = 0; k < steps; ++k) {
    subtract_pairs(pairs.block(k, 0, size - k, 2 * k), pairs.row(k).head(2 * k).transpose(),
                   a.col(k).tail(size - k));
    make_reflector(first + k);
    const Index below = size - k - 1;
    const auto v = a.col(k).tail(below);
    const double weight = weights_[first + k];
    if (weight == 0) continue;
    Vector w = symmetric_times(a.bottomRightCorner(below, below), v, *threads_);
    const auto earlier = pairs.bottomLeftCorner(below, 2 * k);
    subtract_pairs(earlier, earlier.transpose() * v, w);
    pairs.col(2 * k).tail(below) = v;
    pairs.col(2 * k + 1).tail(below) = weight * (w - (weight / 2 * w.dot(v)) * v);
  }
  for (Index p = 0; p < 2 * steps; ++p) swapped.row(p) = pairs.col(p ^ 1);
  threads_->run_blocks(size - steps, 96, work(size, size, steps) / 8, [&](Index begin, Index end) {
    const Index top = steps + begin;
    add_product(-1, pairs.bottomRows(size - top), swapped.middleCols(top, end - begin),
                a.block(top, top, size - top, end - begin), *threads_);
  });
}

void Tridiagonalization::write_basis(MatrixSlot q) const {
  constexpr Index kGroup = 48;
  const Index size = a_.rows(), moved_rows = std::max<Index>(size - 1, 0);
  // Groups of reflectors are counted from the end, which makes whole tiles. The product of one is I - left *
  // right.
  std::vector<Matrix> left(blocks_of(moved_rows, kGroup)), right(left.size());
  threads_->run(count(left), work(size, size, kGroup) / 4, [&](Index g) {
    const Index height = std::min((g + 1) * kGroup, moved_rows), first = moved_rows - height;
    left[g] = a_.block(size - height, first, height, height - g * kGroup).triangularView<Eigen::Lower>();
    const Matrix transposed = left[g].transpose();
    right[g] = product(mixing_matrix(first, product(transposed, left[g], *threads_)), transposed, *threads_);
  });
  threads_->run_blocks(
      size, kGroup * (size > 500 ? 2 : 1), work(size, size, size) / 8, [&](Index begin, Index end) {
        auto columns = q.middleCols(size - end, end - begin);  // the costly ones first
        columns.setZero();
        columns.middleRows(size - end, end - begin).diagonal().setOnes();
        for (Index g = begin / kGroup; g < count(left); ++g) {
          // Only the square below and to the right of this group's own rows has left the identity.
          const Index height = left[g].rows(), done = g * kGroup;
          auto moved = columns.bottomRightCorner(height, std::min(end, height) - std::min(begin, height));
          const Index fresh = std::max<Index>(begin + moved.cols() - std::max(begin, done), 0),
                      old = moved.cols() - fresh;
          Matrix amounts(right[g].rows(), moved.cols());
          amounts.leftCols(fresh) = right[g].middleCols(std::max<Index>(height - end, 0), fresh);
          set_product(right[g].rightCols(done), moved.bottomRightCorner(done, old), amounts.rightCols(old),
                      *threads_);
          add_product(-1, left[g], amounts, moved, *threads_);
          threads_->poll();
        }
      });
}

}  // namespace proxfit
