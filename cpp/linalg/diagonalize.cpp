// The implicit QR algorithm on a tridiagonal matrix (Golub & Van Loan, Matrix Computations, 8.3).
#include <cmath>

#include "linalg/simd.hpp"
#include "linalg/tridiagonal.hpp"

namespace proxfit {
namespace {

// Plane rotations of adjacent columns. They are gathered, and then applied to a few rows at a time.
class Rotations {
 public:
  Rotations(const MatrixSlot& basis, ThreadPool& threads) : basis_(basis), threads_(&threads) {}

  void begin_sweep(Index first) {
    if (count(angles_) > 1 << 15) apply();
    sweeps_.push_back({first, first});
  }
  void add(double cosine, double sine) {
    angles_.emplace_back(cosine, sine);
    ++sweeps_.back().last;
  }

  void apply() {
    threads_->poll();
    threads_->run_blocks(basis_.rows(), kRows, work(basis_.rows(), count(angles_)) / 4,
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
  ThreadPool* threads_;
  std::vector<Sweep> sweeps_;
  std::vector<std::pair<double, double>> angles_;
};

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

void diagonalize(Tridiagonal& t, MatrixSlot basis, ThreadPool& threads) {
  const double unit = t.bound();
  Vector beside = Vector::Zero(t.size());  // beside[k] joins k - 1 and k
  for (Index k = 1; k < t.size(); ++k) beside[k] = t.below[k - 1] / unit;
  t.below.resize(0);
  if (unit == 0) return;
  t.diagonal /= unit;
  Rotations rotations(basis, threads);
  for (Index last = t.size() - 1; last > 0;) {
    Index first = last;
    while (std::abs(beside[first]) > kEpsilon / 4) --first;
    beside[first] = 0;
    if (first < last) {
      chase_bulge(t.diagonal, beside, first, last, rotations);
    } else {
      --last;
    }
  }
  rotations.apply();
  t.diagonal *= unit;
}

}  // namespace proxfit
