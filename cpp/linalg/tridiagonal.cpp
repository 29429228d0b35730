#include "linalg/tridiagonal.hpp"

#include <cmath>

#include "linalg/product.hpp"
#include "linalg/simd.hpp"

namespace proxfit {
namespace {

// Plane rotations of adjacent columns. They are gathered, and then applied to a few rows at a time.
class Rotations {
 public:
  Rotations(const MatrixSlot& basis, Team& team) : basis_(basis), team_(&team) {}

  void begin_sweep(Index first) {
    if (count(angles_) > 1 << 15) apply();
    sweeps_.push_back({first, first});
  }
  void add(double cosine, double sine) {
    angles_.emplace_back(cosine, sine);
    ++sweeps_.back().last;
  }

  void apply() {
    team_->poll();
    team_->run_blocks(basis_.rows(), kRows, work(basis_.rows(), count(angles_)) / 4,
                      [&](Index begin, Index end) { rotate(basis_.middleRows(begin, end - begin)); });
    sweeps_.clear();
    angles_.clear();
  }

 private:
  static constexpr Index kRows = 4 * simd::kLanes<double>;
  using Rows = Eigen::Array<double, kRows, 1>;
  struct Sweep {
    Index first, last;
  };

  void rotate(MatrixSlot rows) const {
    Eigen::Array<double, kRows, Eigen::Dynamic> panel;
    panel.setZero(kRows, rows.cols());
    panel.topRows(rows.rows()) = rows;
    auto angle = angles_.begin();
    for (const auto [first, last] : sweeps_) {
      Rows carried = panel.col(first);
      for (Index k = first; k < last; ++k) {
        const auto [cosine, sine] = *angle++;
        const Rows next = panel.col(k + 1);
        panel.col(k) = cosine * carried + sine * next;
        carried = cosine * next - sine * carried;
      }
      panel.col(last) = carried;
    }
    rows = panel.topRows(rows.rows());
  }

  MatrixSlot basis_;
  Team* team_;
  std::vector<Sweep> sweeps_;
  std::vector<std::pair<double, double>> angles_;
};

// x -= V b + W a, where `pairs` holds the columns of V and W in turn, and `amounts` those of a and b.
void subtract_pairs(const MatrixView& pairs, Vector amounts, VectorSlot x) {
  for (Index p = 0; p < count(amounts); p += 2) std::swap(amounts[p], amounts[p + 1]);
  x.noalias() -= pairs * amounts;
}

// One implicit QR step with Wilkinson's shift, on rows `first` to `last`.
void chase_bulge(Vector& diagonal, Vector& beside, Index first, Index last, Rotations& rotations) {
  const double half = (diagonal[last - 1] - diagonal[last]) / 2, corner = square(beside[last]);
  const double shift =
      diagonal[last] - corner / (half + std::copysign(std::sqrt(half * half + corner), half));
  double lead = diagonal[first] - shift, bulge = beside[first + 1];
  rotations.begin_sweep(first);
  for (Index k = first; k < last; ++k) {
    const double length = std::sqrt(lead * lead + bulge * bulge);
    const double cosine = length > 0 ? lead / length : 1, sine = length > 0 ? bulge / length : 0;
    if (k > first) beside[k] = length;
    const double mixed = sine * (diagonal[k + 1] - diagonal[k]) + 2 * cosine * beside[k + 1];
    diagonal[k] += sine * mixed;
    diagonal[k + 1] -= sine * mixed;
    lead = beside[k + 1] = cosine * mixed - beside[k + 1];
    if (k + 1 < last) {
      bulge = sine * beside[k + 2];
      beside[k + 2] *= cosine;
    }
    rotations.add(cosine, sine);
  }
}

}  // namespace

double Tridiagonal::bound() const {
  return size() == 0 ? 0 : diagonal.cwiseAbs().maxCoeff() + 2 * beside.cwiseAbs().maxCoeff();
}

Vector Tridiagonal::times(VectorView x) const {
  Vector y = diagonal.cwiseProduct(x);
  for (Index k = 1; k < size(); ++k) {
    y[k] += beside[k] * x[k - 1];
    y[k - 1] += beside[k] * x[k];
  }
  return y;
}

Tridiagonal Tridiagonal::without_null_space() const {
  Tridiagonal regular = *this;
  for (Index k = 0; k < size(); ++k) {
    if (diagonal[k] == 0 && beside[k] == 0 && (k + 1 == size() || beside[k + 1] == 0))
      regular.diagonal[k] = kInfinity;
  }
  return regular;
}

void Tridiagonal::diagonalize(MatrixSlot basis, Team& team) {
  const double unit = bound();
  if (unit == 0) return;
  diagonal /= unit;
  beside /= unit;
  Rotations rotations(basis, team);
  for (Index last = size() - 1; last > 0;) {
    Index first = last;
    while (std::abs(beside[first]) > kEpsilon / 4) --first;
    beside[first] = 0;
    if (first < last) {
      chase_bulge(diagonal, beside, first, last, rotations);
    } else {
      --last;
    }
  }
  rotations.apply();
  diagonal *= unit;
}

ShiftedFactor::ShiftedFactor(const Tridiagonal& t, double shift)
    : multipliers(t.size()), inverse_pivots(t.size()) {
  for (Index k = 0; k < t.size(); ++k) {
    multipliers[k] = k == 0 ? 0 : t.beside[k] * inverse_pivots[k - 1];
    inverse_pivots[k] = 1 / (t.diagonal[k] + shift - multipliers[k] * t.beside[k]);
  }
}

void ShiftedFactor::solve(VectorSlot x) const {
  for (Index k = 1; k < count(x); ++k) x[k] -= multipliers[k] * x[k - 1];
  x.array() *= inverse_pivots.array();
  for (Index k = count(x) - 1; k > 0; --k) x[k - 1] -= multipliers[k] * x[k];
}

// Row k of inverse(L) is minus multipliers[k] times the row before, with a 1 added.
double ShiftedFactor::inverse_trace() const {
  double trace = 0, squares = 0;
  for (Index k = 0; k < count(multipliers); ++k) {
    squares = 1 + square(multipliers[k]) * squares;
    trace += inverse_pivots[k] * squares;
  }
  return trace;
}

Tridiagonalization::Tridiagonalization(MatrixSlot a, Team& team)
    : a_(a),
      team_(&team),
      weights_(Vector::Zero(a.rows())),
      result_{Vector::Zero(a.rows()), Vector::Zero(a.rows())} {
  const Index size = a.rows(), width = size > 1500 ? 32 : 16;
  if (size == 0) return;
  // A power of two near the largest entry keeps the squares in range.
  const double unit = std::ldexp(1.0, std::ilogb(std::max(a.diagonal().cwiseAbs().maxCoeff(), 1e-300)));
  for (Index j = 0; j < size; ++j) a.col(j).tail(size - j) *= 1 / unit;
  for (Index first = 0; first + 1 < size; first += width)
    reduce_panel(first, std::min(width, size - 1 - first));
  result_.diagonal = unit * a.diagonal();
  result_.beside *= unit;
}

// The rest of the matrix becomes A - V W' - W V' only at the end, in one product.
void Tridiagonalization::reduce_panel(Index first, Index width) {
  auto a = a_.bottomRightCorner(a_.rows() - first, a_.rows() - first);
  const Index size = a.rows();
  Matrix pairs = Matrix::Zero(size, 2 * width);  // v and w of each step
  for (Index k = 0; k < width; ++k) {
    subtract_pairs(pairs.block(k, 0, size - k, 2 * k), pairs.row(k).head(2 * k).transpose(),
                   a.col(k).tail(size - k));
    const Index below = size - k - 1;
    auto v = a.col(k).tail(below);
    const double head = v[0], pivot = -std::copysign(v.norm(), head);
    if (std::abs(pivot) < 1e-100) continue;
    result_.beside[first + k + 1] = pivot;
    const double weight = weights_[first + k] = (pivot - head) / pivot;
    v *= 1 / (head - pivot);
    v[0] = 1;
    Vector w = symmetric_times(a.bottomRightCorner(below, below), v, *team_);
    const auto earlier = pairs.bottomLeftCorner(below, 2 * k);
    subtract_pairs(earlier, earlier.transpose() * v, w);
    pairs.col(2 * k).tail(below) = v;
    pairs.col(2 * k + 1).tail(below) = weight * (w - (weight / 2 * w.dot(v)) * v);
  }
  Matrix swapped(2 * width, size);
  for (Index p = 0; p < 2 * width; ++p) swapped.row(p) = pairs.col(p ^ 1);
  team_->run_blocks(size - width, 96, work(size, size, width) / 8, [&](Index begin, Index end) {
    const Index top = width + begin;
    add_product(-1, pairs.bottomRows(size - top), swapped.middleCols(top, end - begin),
                a.block(top, top, size - top, end - begin), *team_);
  });
}

void Tridiagonalization::write_basis(MatrixSlot q) const {
  constexpr Index kWidth = 48;
  const Index size = a_.rows(), groups = blocks_of(size - 1, kWidth);
  // The product of a group of reflectors is I - left * right.
  std::vector<Matrix> left(groups), right(groups);
  team_->run(groups, work(size, size, kWidth) / 4, [&](Index g) {
    const Index first = g * kWidth, height = size - first - 1, width = std::min(kWidth, height);
    left[g] = a_.block(first + 1, first, height, width).triangularView<Eigen::Lower>();
    const Matrix transposed = left[g].transpose(), overlaps = product(transposed, left[g], *team_);
    Matrix mix = Matrix::Zero(width, width);
    for (Index k = 0; k < width; ++k) {
      mix(k, k) = weights_[first + k];
      for (Index p = 0; p < k; ++p) mix.col(k) -= (mix(k, k) * overlaps(p, k)) * mix.col(p);
    }
    right[g] = product(mix, transposed, *team_);
  });
  team_->run_blocks(size, 96, work(size, size, size) / 8, [&](Index begin, Index end) {
    auto columns = q.middleCols(size - end, end - begin);  // the costly ones first
    columns.setZero();
    columns.middleRows(size - end, end - begin).diagonal().setOnes();
    for (Index g = blocks_of(size - begin - 1, kWidth) - 1; g >= 0; --g) {
      auto moved = columns.bottomRows(left[g].rows());
      add_product(-1, left[g], product(right[g], moved, *team_), moved, *team_);
      team_->poll();
    }
  });
}

}  // namespace proxfit
