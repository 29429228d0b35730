// Our own linear algebra against Eigen's, at sizes on both sides of each tile's and task's edge.
#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>

#include "check.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/householder.hpp"
#include "linalg/lanczos.hpp"
#include "linalg/product.hpp"
#include "linalg/tridiagonalization.hpp"

namespace proxfit::testing {
namespace {

template <class S>
void check_symmetric_product(const Matrix& a, Rounding rounding, double tol, ThreadPool& threads) {
  const Packer<S> pack = [&](const PackedBlock<S>& block) {
    for (Index j = block.begin; j < block.end; ++j) {
      for (Index i = 0; i < block.rows; ++i) *block.at(i, j) = static_cast<S>(a(block.first_row + i, j));
    }
  };
  MatrixOf<S> out = MatrixOf<S>::Zero(a.cols(), a.cols());
  add_symmetric_product<S>(a.rows(), pack, 1, 0, out, threads, rounding);
  check(near(lower(out.template cast<double>()), lower(a.transpose() * a), tol));
}

void check_cholesky(const Matrix& a, ThreadPool& threads) {
  const Index size = a.rows(), half = size / 2;
  const auto expected = [](const Matrix& matrix) { return Matrix(matrix.llt().matrixL()); };
  Cholesky<double> factor;
  factor.grow(size - half) = a.topLeftCorner(size - half, size - half);
  factor.factor(Vector::Zero(size - half), threads);
  factor.grow(half).bottomRows(half) = a.bottomRows(half);
  check(factor.factor(Vector::Zero(half), threads).empty() && near(lower(factor.lower()), expected(a)));
  const Matrix inverse = a.llt().solve(Matrix::Identity(size, size));
  check(near(factor.inverse_diagonal(threads), inverse.diagonal()));
  const Vector v = random(size, 1);
  Vector solved = v;
  factor.solve(solved);
  check(near(solved, inverse * v));
  const Matrix updated = a + v * v.transpose();
  check(factor.update(v, 1) && near(lower(factor.lower()), expected(updated)));
  factor.remove(0);
  check(near(lower(factor.lower()), expected(updated.bottomRightCorner(size - 1, size - 1))));
}

void check_spectrum(const Matrix& a, ThreadPool& threads) {
  const Vector values = Eigen::SelfAdjointEigenSolver<Matrix>(a, Eigen::EigenvaluesOnly).eigenvalues();
  check(near(largest_eigenvalue([&](const Vector& v) -> Vector { return a * v; }, a.rows()),
             values.maxCoeff(), 1e-5));
  Matrix storage = a, basis(a.rows(), a.rows());
  const Tridiagonalization reduction(storage, threads);
  reduction.write_basis(basis);
  Tridiagonal t = reduction.result();
  const Vector v = random(a.rows(), 1);
  check(near(basis * t.times(basis.transpose() * v), a * v));
  const ShiftedFactor factor(t, 2);
  const Matrix inverse =
      (a + 2 * Matrix::Identity(a.rows(), a.rows())).llt().solve(Matrix::Identity(a.rows(), a.rows()));
  check(near(factor.inverse_trace(), inverse.trace()) &&
        near(inverse_diagonals(basis, {factor}, threads), inverse.diagonal()));
  diagonalize(t, basis, threads);
  check(near(basis * t.diagonal.asDiagonal() * basis.transpose(), a));
  std::ranges::sort(t.diagonal);
  check(near(t.diagonal, values));
}

}  // namespace

void check_kernels(ThreadPool& threads) {
  for (const Index size : {2, 7, 25, 49, 130, 261}) {
    subject = "size " + std::to_string(size);
    const Matrix a = random(size < 50 ? 3001 : 2 * size + 3, size), b = random(size, 29),
                 gram = a.transpose() * a;
    check(near(product(a, b, threads), a * b) && near(product(a.transpose(), a, threads), gram));
    check(near(symmetric_times(lower(gram), b.col(0), threads), gram * b.col(0)));
    check_symmetric_product<double>(a, Rounding::kNone, 1e-14, threads);
    check_symmetric_product<float>(a, Rounding::kNone, 1e-5, threads);
    check_symmetric_product<float>(a, Rounding::kShort, 1e-3, threads);
    check_cholesky(gram, threads);
    check_spectrum(gram, threads);
    const Householder qr(a, 0, threads);
    check(near(qr.reduced().transpose() * qr.reduced(), gram) &&
          near(qr.times_q(qr.reduced() * b.col(0)), a * b.col(0)));
    const Matrix upper = gram.llt().matrixU();
    Matrix solved = b;
    solve_upper(upper, solved, threads);
    check(near(upper * solved, b));
  }
}

}  // namespace proxfit::testing
