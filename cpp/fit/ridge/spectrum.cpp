#include "fit/ridge/spectrum.hpp"

#include <cmath>

#include "fit/fit.hpp"
#include "linalg/householder.hpp"
#include "linalg/product.hpp"
#include "linalg/tridiagonalization.hpp"
#include "runtime/buffer.hpp"

namespace proxfit {
namespace {

using Eigen::placeholders::all;

// Eigenvalues below this share of the largest have lost too many digits in a Gram matrix.
constexpr double kDoubtful = 1e-6;
// What is left of a column after projection counts as nothing below this share of it.
constexpr double kVanished = 1e-12;

// A = Q2' diag(roots) Z inverse(sqrt(F)), where Q = [Q1, Q2] is orthogonal and Q1 spans P.
class PenalizedRows {
 public:
  explicit PenalizedRows(const RidgeData& data)
      : data_(&data),
        roots_(data.weights.cwiseSqrt()),
        scales_(data.scales()),
        q_(unpenalized_columns(), kVanished, data.threads()) {}

  ThreadPool& threads() const { return data_->threads(); }
  const Planner& planner() const { return data_->planner; }
  Index unpenalized() const { return q_.rank(); }
  Index size() const { return count(roots_) - unpenalized(); }

  // Leaves the lower triangle of A A' in the bottom right corner. Returns the size of what it came from.
  double gram(MatrixSlot out) const {
    const Index rows = out.rows();
    threads().run_blocks(rows, 64, work(out.size()),
                         [&](Index a, Index b) { out.middleCols(a, b - a).setZero(); });
    data_->design.add_outer_gram(scales_, out, Rounding::kNone);
    for (Index j = 0, end = roots_.isOnes(0) ? 0 : rows; j < end; ++j)
      out.col(j).tail(rows - j).array() *= roots_[j] * roots_.tail(rows - j).array();
    if (!(out.diagonal().array() < 1e290).all()) throw UnusableValues();
    const double largest = out.diagonal().maxCoeff();
    q_.transform_symmetric(out, threads());
    return largest;
  }

  // x <- Q x
  void unproject(MatrixSlot x) const { q_.apply_q(x, threads()); }

  Matrix transposed_times(const Matrix& u) const {
    Matrix by_row = Matrix::Zero(count(roots_), u.cols()), by_column(count(scales_), u.cols());
    by_row.bottomRows(size()) = u;
    unproject(by_row);
    by_row.array().colwise() *= roots_.array();
    data_->design.correlate(data_->design.all(), by_row, by_column);
    by_column.array().colwise() *= scales_.array();
    return by_column;
  }

  Matrix times(const Matrix& v) const {
    Matrix by_row(count(roots_), v.cols());
    data_->design.multiply(data_->design.all(), Matrix(scales_.asDiagonal() * v), by_row);
    by_row.array().colwise() *= roots_.array();
    q_.apply_q_transposed(by_row, threads());
    return by_row.bottomRows(size());
  }

  // By column of A: the size below which an entry of A'u, for a unit u, is rounding.
  Vector noise() const {
    const ColumnMoments moments(data_->design, data_->weights, data_->weights);
    const Vector stored = kEpsilon * roots_.norm() * data_->design.shift().cwiseAbs();
    return (kVanished * moments.squares.cwiseSqrt() + stored).cwiseProduct(scales_);
  }

 private:
  Matrix unpenalized_columns() const {
    const Index first = data_->centre ? 1 : 0;
    Matrix columns = Matrix::Zero(count(roots_), first + (scales_.array() == 0).count());
    if (data_->centre) columns.col(0) = roots_.normalized();
    for (Index j = 0, k = first; j < count(scales_); ++j) {
      if (scales_[j] != 0) continue;
      data_->design.add(j, 1, roots_.data(), columns.col(k).data());
      const double stored = kEpsilon / kVanished * roots_.norm() * std::abs(data_->design.shift()[j]);
      if (const double norm = columns.col(k).norm(); norm > 0) columns.col(k) /= norm + stored;
      ++k;
    }
    return columns;
  }

  const RidgeData* data_;
  Vector roots_, scales_;
  Householder q_;
};

RowSpectrum decompose(const PenalizedRows& rows, double weakest, Detail detail, const Vector* noise,
                      int level);

// Recomputes the eigenpairs below `limit` from the data: A' times their vectors is a smaller problem of the
// same kind, once it is made orthogonal to the rest.
void recompute_small(const PenalizedRows& rows, double limit, double weakest, const Vector& noise, int level,
                     MatrixSlot vectors, Vector& values) {
  ThreadPool& threads = rows.threads();
  IndexList small, large;
  for (Index k = 0; k < count(values); ++k) (values[k] < limit ? small : large).push_back(k);
  if (small.empty()) return;
  const Matrix trusted = vectors(all, large);
  Matrix doubted = vectors(all, small), rest = rows.transposed_times(doubted);
  const auto vanished = [&] { return ((rest.array().abs().colwise() - noise.array()) <= 0).all(); };
  for (int round = 0; round < 2 && !large.empty() && (round == 0 || !vanished()); ++round) {
    Matrix shares = product(trusted.transpose(), rows.times(rest), threads);
    shares.array().colwise() /= values(large).array();
    const Matrix excess = product(trusted, shares, threads);
    rest -= rows.transposed_times(excess);
    doubted -= excess;
  }
  vectors(all, small) = doubted;
  values(small).setZero();
  if (vanished() || level == 16) return;

  const auto design = make_design(DenseMatrix<double>{rest.data(), rest.cols(), rest.rows(), rest.rows(), 1},
                                  nullptr, threads);
  const Vector ones = Vector::Ones(rest.cols());
  const RidgeData data{*design, ones, false, Vector::Ones(rest.rows()), rows.planner()};
  const RowSpectrum inner = decompose(PenalizedRows(data), weakest, Detail::kEigenvectors, &noise, level + 1);
  vectors(all, small) = product(doubted, inner.basis, threads);
  values(small) = inner.t.diagonal;
}

RowSpectrum decompose(const PenalizedRows& rows, double weakest, Detail detail, const Vector* noise,
                      int level) {
  ThreadPool& threads = rows.threads();
  const Index size = rows.size(), first = rows.unpenalized(), total = first + size;
  Buffer<double> memory;
  auto gram = memory.table(round_up(total, 8) | 8, total).topRows(total);
  const double largest = rows.gram(gram);
  auto penalized = gram.bottomRightCorner(size, size);
  RowSpectrum spectrum{{}, first, {}};
  const Tridiagonalization reduction(penalized, threads);
  spectrum.t = reduction.result();
  const double limit = std::max(kDoubtful * std::max(largest, spectrum.t.bound()), 1e-300);
  const bool accurate = ShiftedFactor(spectrum.t, weakest - limit).positive();
  if (accurate && detail == Detail::kEigenvalues) {
    Matrix nothing(0, size);
    diagonalize(spectrum.t, nothing, threads);
    return spectrum;
  }
  spectrum.basis.resize(total, total);
  spectrum.basis.topRows(first).setIdentity();
  spectrum.basis.leftCols(first).setIdentity();
  auto vectors = spectrum.basis.bottomRightCorner(size, size);
  reduction.write_basis(vectors);
  if (!accurate || detail == Detail::kEigenvectors) diagonalize(spectrum.t, vectors, threads);
  if (!accurate) {
    recompute_small(rows, limit, weakest, noise != nullptr ? *noise : rows.noise(), level, vectors,
                    spectrum.t.diagonal);
  } else if (detail == Detail::kEigenvectors) {
    // What rounding leaves at zero or below would pass for the null space, which no lam shrinks.
    spectrum.t.diagonal = spectrum.t.diagonal.cwiseMax(kEpsilon / 4 * largest);
  }
  rows.unproject(spectrum.basis);
  return spectrum;
}

}  // namespace

RowSpectrum row_spectrum(const RidgeData& data, double weakest, Detail detail) {
  return decompose(PenalizedRows(data), weakest, detail, nullptr, 0);
}

TallSpectrum::TallSpectrum(const RidgeData& data)
    : data_(&data),
      r_factor_(proxfit::r_factor(data.design, Matrix(data.design.rows(), 0), data.weights, data.centre,
                                  data.design.shift(), 1e-5)) {
  if (!r_factor_.factor.allFinite()) throw UnusableValues();
}

double TallSpectrum::least_pivot() const {
  double least = 1;
  for (Index k = 0; k < count(r_factor_.pivots); ++k) {
    const auto column = r_factor_.factor.col(r_factor_.pivots[k]);
    least = std::min(least, std::abs(column[k]) / column.norm());
  }
  return least;
}

RowSpectrum TallSpectrum::of_rows(double weakest, Detail detail) const {
  const Matrix& r = r_factor_.factor;
  if (r.rows() == 0) return {{}, 0, {}};
  const auto design =
      make_design(DenseMatrix<double>{r.data(), r.rows(), r.cols(), 1, r.rows()}, nullptr, data_->threads());
  const Vector ones = Vector::Ones(r.rows()), none = Vector::Zero(r.cols());  // the rows are independent
  const RidgeData rows{*design, ones, false, data_->penalties, data_->planner};
  return decompose(PenalizedRows(rows), weakest, detail, &none, 0);
}

Matrix TallSpectrum::coefficients(const Matrix& basis) const {
  Matrix solved = basis;
  solve_upper(r_factor_.factor(all, r_factor_.pivots), solved, data_->threads());
  Matrix coefs = Matrix::Zero(r_factor_.factor.cols(), basis.cols());
  coefs(r_factor_.pivots, all) = solved;
  return coefs;
}

void TallSpectrum::minimize_penalty(Matrix& coefs) const {
  ThreadPool& threads = data_->threads();
  const Vector norms = r_factor_.factor.colwise().norm();
  IndexList dependent = first_indices(count(norms));
  for (const Index j : r_factor_.pivots) dependent[j] = -1;
  std::erase_if(dependent, [&](Index j) { return j < 0 || norms[j] == 0; });
  if (dependent.empty()) return;
  Matrix null = coefficients(r_factor_.factor(all, dependent));
  for (Index s = 0; s < null.cols(); ++s) {
    null(dependent[s], s) = -1;
    // Rounding must not tie in a tiny column, whose large coefficient would then steer the others.
    const Vector parts = null.col(s).cwiseAbs().cwiseProduct(norms);
    null.col(s) = (parts.array() > 1e-14 * parts.maxCoeff()).select(null.col(s), 0);
  }
  const Householder normal(data_->penalties.cwiseSqrt().asDiagonal() * null, 0, threads);
  const Matrix weighted = null.transpose() * data_->penalties.asDiagonal();
  for (int round = 0; round < 2; ++round) {
    Matrix shares = product(weighted, coefs, threads);
    threads.run(shares.cols(), work(shares.size(), shares.rows()),
                [&](Index k) { shares.col(k) = normal.solve_normal(shares.col(k)); });
    add_product(-1, null, shares, coefs, threads);
  }
}

}  // namespace proxfit
