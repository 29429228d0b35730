// Every storage must act as the dense matrix X - shift.
#include "check.hpp"
#include "design/design.hpp"

namespace proxfit::testing {
namespace {

void check_columns(const Design& design, const Matrix& z, const Vector& weights, const IndexList& columns) {
  const Matrix part = z(Eigen::placeholders::all, columns);
  for (const Index width : {1, 3, 19}) {
    const Matrix coefs = random(part.cols(), width), values = random(z.rows(), width);
    Matrix fitted(z.rows(), width), correlations(part.cols(), width);
    design.multiply(columns, coefs, fitted);
    design.correlate(columns, values, correlations);
    check(near(fitted, part * coefs) && near(correlations, part.transpose() * values));
  }
  const Vector values = random(z.rows(), 1);
  Matrix moments(part.cols(), 3), expected(part.cols(), 3), all(z.rows(), part.cols() + 2);
  design.moments(columns, values, weights, moments);
  expected << part.transpose() * values, part.transpose() * weights, part.cwiseAbs2().transpose() * weights;
  check(near(moments, expected));

  all << part, values, Vector::Ones(z.rows());
  const Matrix gram = lower(all.transpose() * weights.asDiagonal() * all);
  Matrix found = Matrix::Zero(all.cols(), all.cols());
  MatrixOf<float> narrow = found.cast<float>();
  design.add_gram(columns, values, weights, 2, found, Rounding::kNone);
  design.add_gram(columns, values, weights, 0, narrow, Rounding::kNone);
  check(near(lower(found).bottomRows(part.cols()), gram.bottomRows(part.cols())));
  check(near(lower(narrow.cast<double>()), gram, 1e-5));
}

void check_design(const Design& design, const Matrix& x, const Vector& weights) {
  const Matrix z = x.rowwise() - design.shift().transpose();
  check(design.rows() == x.rows() && design.cols() == x.cols() &&
        design.entries(design.all()) <= work(x.size()));
  const IndexList some{3, 0, x.cols() - 1, 2};
  check_columns(design, z, weights, first_indices(x.cols()));
  check_columns(design, z, weights, some);
  design.keep_close(some);  // a hint must change no answer
  check_columns(design, z, weights, some);

  const Vector coefs = random(z.cols(), 1), target = random(z.rows(), 1);
  Vector residual(z.rows()), correlation(z.cols()), moved = target;
  design.regress(coefs, target, weights, residual, correlation);
  check(near(residual, target - z * coefs) &&
        near(correlation, z.transpose() * weights.cwiseProduct(residual)));
  design.add(1, 2, weights.data(), moved.data());
  check(near(moved, target + 2 * weights.cwiseProduct(z.col(1))) && near(design.read_column(3), z.col(3)));
  check(near(design.dot(1, weights.data(), target.data()), z.col(1).dot(weights.cwiseProduct(target))));

  Matrix rows(z.cols(), 2), products(1, 3), outer = Matrix::Zero(z.rows(), z.rows());
  design.read_rows(IndexList{1, 5}, rows);
  design.multiply_rows(2, Matrix(coefs.transpose()), products);
  design.add_outer_gram(coefs.cwiseAbs(), outer, Rounding::kNone);
  check(near(rows.transpose(), z(IndexList{1, 5}, Eigen::placeholders::all)));
  check(near(products.transpose(), z.middleRows(2, 3) * coefs));
  check(near(lower(outer), lower(z * coefs.cwiseAbs2().asDiagonal() * z.transpose())));

  if (const auto quantized = design.quantized(weights)) {
    quantized->correlate(target, correlation);
    check(
        ((correlation - z.transpose() * target).array().abs() <= quantized->errors() * target.norm()).all());
  }
}

template <class T>
void check_dense(const Matrix& x, const Vector& weights, const Vector* centre_by, ThreadPool& threads) {
  const MatrixOf<T> by_columns = x.cast<T>(), by_rows = by_columns.transpose();
  subject = "Fortran order, of bytes: " + std::to_string(sizeof(T));
  check_design(
      *make_design(DenseMatrix<T>{by_columns.data(), x.rows(), x.cols(), 1, x.rows()}, centre_by, threads), x,
      weights);
  subject = "C order, of bytes: " + std::to_string(sizeof(T));
  check_design(
      *make_design(DenseMatrix<T>{by_rows.data(), x.rows(), x.cols(), x.cols(), 1}, centre_by, threads), x,
      weights);
}

void check_sparse(const Matrix& x, const Vector& weights, const Vector* centre_by, ThreadPool& threads) {
  std::vector<double> values;
  std::vector<std::int32_t> rows;
  std::vector<std::int64_t> starts{0};
  for (const auto column : x.colwise()) {
    for (std::int32_t i = 0; i < count(column); ++i) {
      if (column[i] == 0) continue;
      values.push_back(column[i]);
      rows.push_back(i);
    }
    starts.push_back(count(values));
  }
  subject = "sparse columns";
  check_design(*make_design(SparseMatrix{values.data(), rows.data(), starts.data(), x.rows(), x.cols()},
                            centre_by, threads),
               x, weights);
}

}  // namespace

void check_designs(ThreadPool& threads) {
  for (const auto& [rows, cols] : {std::pair<Index, Index>{9, 5}, {413, 37}, {21, 260}}) {
    Matrix x = random(rows, cols).cwiseMax(0.5).array() - 0.5;
    x.col(1).array() += 100;  // a full column with a large mean
    x.col(2).setZero();
    x = x.cast<float>().cast<double>();
    const Vector weights = (random(rows, 1).array() + 1).max(0);
    for (const Vector* centre_by : {&weights, static_cast<const Vector*>(nullptr)}) {
      check_dense<double>(x, weights, centre_by, threads);
      check_dense<float>(x, weights, centre_by, threads);
      check_sparse(x, weights, centre_by, threads);
    }
  }
}

}  // namespace proxfit::testing
