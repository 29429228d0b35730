#include "linalg/band_reduction.hpp"

#include <cmath>

#include "linalg/product.hpp"
#include "linalg/symmetric_product.hpp"

namespace proxfit {
namespace {

// x -= V b + W a, where `pairs` holds the columns of V and W in turn, and `amounts` those of a and b.
void subtract_pairs(const MatrixView& pairs, Vector amounts, VectorSlot x) {
  for (Index p = 0; p < count(amounts); p += 2) std::swap(amounts[p], amounts[p + 1]);
  x.noalias() -= pairs * amounts;
}

// The change -V W' - W V' = -left * right to the last rows and columns of a matrix.
struct Update {
  Matrix left, right;

  // To the columns from `begin` to `end`, from row `begin` down.
  void apply(MatrixSlot a, Index begin, Index end, Team& team) const {
    if (left.size() == 0) return;
    const Index height = a.rows() - begin;
    add_product(-1, left.bottomRows(height), right.rightCols(height).leftCols(end - begin),
                a.block(begin, begin, height, end - begin), team);
  }
};

}  // namespace

BandReduction::BandReduction(MatrixSlot a, Index width, Team& team)
    : a_(a), team_(&team), weights_(Vector::Zero(a.rows())), result_{{}, Matrix::Zero(width, a.rows())} {
  const Index size = a.rows(), steps = size > 1500 ? 32 : 16;
  if (size == 0) return;
  // A power of two near the largest entry keeps the squares in range.
  const double unit = std::ldexp(1.0, std::ilogb(std::max(a.diagonal().cwiseAbs().maxCoeff(), 1e-300)));
  team.run(size, work(size, size), [&](Index j) { a.col(j).tail(size - j) *= 1 / unit; });
  if (width > 1) reduce_by_blocks();
  for (Index first = 0; width == 1 && first + 1 < size; first += steps)
    reduce_by_columns(first, std::min(steps, size - 1 - first));
  for (Index k = 0; k < size; ++k) {
    const Index inside = std::min(width - 1, size - 1 - k);
    result_.below.col(k).head(inside) = a.col(k).segment(k + 1, inside);
  }
  result_.diagonal = unit * a.diagonal();
  result_.below *= unit;
}

// Finds the reflector that clears column k below the band.
void BandReduction::make_reflector(Index k) {
  auto v = a_.col(k).tail(a_.rows() - k - result_.width());
  const double head = v[0], pivot = -std::copysign(v.norm(), head);
  if (std::abs(pivot) < 1e-100) return;
  result_.below(result_.width() - 1, k) = pivot;
  weights_[k] = (pivot - head) / pivot;
  v *= 1 / (head - pivot);
  v[0] = 1;
}

// The M that makes the product of the reflectors V from `first` on I - V M V', given V'V.
Matrix BandReduction::mixing_matrix(Index first, const Matrix& overlaps) const {
  Matrix mix = Matrix::Zero(overlaps.rows(), overlaps.rows());
  for (Index k = 0; k < mix.cols(); ++k) {
    mix(k, k) = weights_[first + k];
    for (Index p = 0; p < k; ++p) mix.col(k) -= (mix(k, k) * overlaps(p, k)) * mix.col(p);
  }
  return mix;
}

// The rest of the matrix is updated only after all the steps, in one product.
void BandReduction::reduce_by_columns(Index first, Index steps) {
  auto a = a_.bottomRightCorner(a_.rows() - first, a_.rows() - first);
  const Index size = a.rows();
  Update update{Matrix::Zero(size, 2 * steps), Matrix(2 * steps, size)};
  Matrix& pairs = update.left;  // v and w of each step
  for (Index k = 0; k < steps; ++k) {
    subtract_pairs(pairs.block(k, 0, size - k, 2 * k), pairs.row(k).head(2 * k).transpose(),
                   a.col(k).tail(size - k));
    make_reflector(first + k);
    const Index below = size - k - 1;
    const auto v = a.col(k).tail(below);
    const double weight = weights_[first + k];
    if (weight == 0) continue;
    Vector w = symmetric_times(a.bottomRightCorner(below, below), v, *team_);
    const auto earlier = pairs.bottomLeftCorner(below, 2 * k);
    subtract_pairs(earlier, earlier.transpose() * v, w);
    pairs.col(2 * k).tail(below) = v;
    pairs.col(2 * k + 1).tail(below) = weight * (w - (weight / 2 * w.dot(v)) * v);
  }
  for (Index p = 0; p < 2 * steps; ++p) update.right.row(p) = pairs.col(p ^ 1);
  team_->run_blocks(size - steps, 96, work(size, size, steps) / 8,
                    [&](Index begin, Index end) { update.apply(a, steps + begin, steps + end, *team_); });
}

// Clears `steps` columns below the band, and returns their reflectors.
Matrix BandReduction::reflect_block(Index first, Index steps) {
  auto block = a_.block(first + kWide, first, a_.rows() - first - kWide, kWide);
  for (Index k = 0; k < steps; ++k) {
    make_reflector(first + k);
    auto rest = block.bottomRightCorner(block.rows() - k, kWide - k - 1);
    const auto v = block.col(k).tail(rest.rows());
    const Vector amounts = weights_[first + k] * (rest.transpose() * v);
    for (Index j = 0; j < rest.cols(); ++j) rest.col(j) -= amounts[j] * v;
  }
  return block.leftCols(steps).triangularView<Eigen::Lower>();
}

// One pass over each strip of columns brings it up to date, and multiplies it by the next reflectors. Strips
// are counted from the end, and their squares on the diagonal are kept whole.
void BandReduction::reduce_by_blocks() {
  constexpr Index kBreadth = 96;
  const Index size = a_.rows();
  Team& team = *team_;
  for (Index end = size; end > 0; end -= kBreadth) {
    const Index begin = std::max<Index>(end - kBreadth, 0);
    mirror_lower(a_.block(begin, begin, end - begin, end - begin));
  }
  Update update;
  Index first = 0;
  for (; first + kWide < size; first += kWide) {
    const Index top = first + kWide, height = size - top, steps = std::min(kWide, height);
    update.apply(a_, first, top, team);
    const Matrix v = reflect_block(first, steps), rows = v.transpose();
    const Index parts = height > 1500 ? 8 : 2;
    Matrix sums(steps, height * parts);  // of V'A
    team.run(parts, work(height, height, steps) / 4, [&](Index part) {
      auto sum = sums.middleCols(part * height, height);
      sum.setZero();
      for (Index end = size - part * kBreadth; end > top; end -= parts * kBreadth) {
        const Index begin = std::max(end - kBreadth, top), width = end - begin;
        update.apply(a_, begin, end, team);
        const auto strip = a_.block(begin, begin, size - begin, width);
        add_product(1, rows.rightCols(size - begin), strip, sum.middleCols(begin - top, width), team);
        add_product(1, rows.middleCols(begin - top, width), strip.bottomRows(size - end).transpose(),
                    sum.rightCols(size - end), team);
      }
    });
    auto image = sums.leftCols(height);
    for (Index part = 1; part < parts; ++part) image += sums.middleCols(part * height, height);

    // W' = M' V'A - (M' V'AV M) V' / 2
    const Matrix mix = mixing_matrix(first, product(rows, v, team));
    const Matrix inner = product(product(mix.transpose(), product(image, v, team), team), mix, team);
    update.right.resize(2 * steps, height);
    set_product(mix.transpose(), image, update.right.topRows(steps), team);
    add_product(-0.5, inner, rows, update.right.topRows(steps), team);
    update.right.bottomRows(steps) = rows;
    update.left.resize(height, 2 * steps);
    update.left << v, update.right.topRows(steps).transpose();
    team.poll();
  }
  update.apply(a_, first, size, team);
}

void BandReduction::write_basis(MatrixSlot q) const {
  constexpr Index kGroup = 48;
  const Index size = a_.rows(), moved_rows = std::max<Index>(size - result_.width(), 0);
  // Groups of reflectors are counted from the end, which makes whole tiles. The product of one is I - left *
  // right.
  std::vector<Matrix> left(blocks_of(moved_rows, kGroup)), right(left.size());
  team_->run(count(left), work(size, size, kGroup) / 4, [&](Index g) {
    const Index height = std::min((g + 1) * kGroup, moved_rows), first = moved_rows - height;
    left[g] = a_.block(size - height, first, height, height - g * kGroup).triangularView<Eigen::Lower>();
    const Matrix transposed = left[g].transpose();
    right[g] = product(mixing_matrix(first, product(transposed, left[g], *team_)), transposed, *team_);
  });
  team_->run_blocks(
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
                      *team_);
          add_product(-1, left[g], amounts, moved, *team_);
          team_->poll();
        }
      });
}

}  // namespace proxfit
