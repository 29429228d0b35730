// The design matrix Z = X - shift, whatever its storage. X is never copied whole and never changed.
//
// The shift is only near the column means: it keeps a large mean from cancelling, and costs no pass over X.
// Exact centring is the loss's job, since it minimizes over the intercept.
#pragma once

#include <cmath>
#include <cstdint>
#include <memory>
#include <stdexcept>

#include "design/quantized.hpp"
#include "linalg/symmetric_product.hpp"
#include "linalg/typical.hpp"
#include "runtime/thread_pool.hpp"

namespace proxfit {

// The data holds a value that is not finite or whose square is out of range, or a column of nothing but
// rounding error. Python mends it, or names it.
struct UnusableValues : std::runtime_error {
  UnusableValues() : std::runtime_error("unusable values") {}
};

struct StoredColumn {
  std::span<const std::int32_t> rows;
  const double* values = nullptr;
};

class Design {
 public:
  virtual ~Design() = default;

  Index rows() const { return rows_; }
  Index cols() const { return count(all_); }
  Indices all() const { return all_; }
  const Vector& shift() const { return shift_; }
  ThreadPool& threads() const { return *threads_; }

  virtual bool sparse() const = 0;
  // The number of stored values in some columns.
  virtual double entries(Indices columns) const = 0;
  // The stored values of Z[:, j]; none if X is dense.
  virtual StoredColumn stored(Index /*j*/) const { return {}; }
  // A hint that these columns are about to be used many times.
  virtual void keep_close(Indices /*columns*/) const {}
  // Whether each of these columns can be read by itself at full speed.
  virtual bool contiguous(Indices /*columns*/) const { return true; }

  // Whether some column varies, but stays within `resolution` times its shift of that.
  bool has_narrow_column(const Vector& weights, double resolution) const;

  // Z[:, j], and the transpose of some rows of Z, in increasing order. Both are safe inside a task.
  Vector read_column(Index j) const;
  virtual void read_rows(Indices rows, MatrixSlot out) const = 0;

  // out = Z[:, columns] coefs, for distinct columns
  virtual void multiply(Indices columns, MatrixView coefs, MatrixSlot out) const = 0;
  // out = coefs Z[rows, :]', for as many rows from `first` on as `out` has columns. Safe inside a task.
  virtual void multiply_rows(Index first, MatrixView coefs, MatrixSlot out) const = 0;
  // out = Z[:, columns]' values
  virtual void correlate(Indices columns, MatrixView values, MatrixSlot out) const = 0;
  // In one pass, the three columns of `out` become Z' values, Z' weights and (Z * Z)' weights.
  virtual void moments(Indices columns, const Vector& values, const Vector& weights,
                       MatrixSlot out) const = 0;
  // residual = target - Z coefs and correlation = Z' (weights * residual), in one pass where storage allows.
  // Given three columns, `correlation` gets the other two moments as well.
  virtual void regress(VectorView coefs, VectorView target, const Vector& weights, VectorSlot residual,
                       MatrixSlot correlation) const;
  // fitted = Z coefs and correlation = Z' values, likewise.
  virtual void multiply_both_ways(VectorView coefs, VectorView values, VectorSlot fitted,
                                  VectorSlot correlation) const;
  // The number of stored values in each column; empty if X is dense.
  virtual Eigen::ArrayXd column_entries() const { return {}; }
  // Null if X is sparse, or so compact already that a quantized copy would cost too much memory.
  virtual std::unique_ptr<Quantized> quantized(const Vector& /*weights*/) const { return nullptr; }

  // One column at a time; null weights are ones. dot gives Z[:, j]' (weights * v), and add makes
  // v += amount * weights * Z[:, j].
  virtual double dot(Index j, const double* weights, const double* v) const = 0;
  virtual void add(Index j, double amount, const double* weights, double* v) const = 0;

  // Adds the lower triangle of A' diag(weights) A, from row `known` down, for A = [Z[:, columns], extra, 1].
  // Rows of zero weight are not read.
  virtual void add_gram(Indices columns, const MatrixView& extra, const Vector& weights, Index known,
                        MatrixSlot out, Rounding rounding) const = 0;
  virtual void add_gram(Indices columns, const MatrixView& extra, const Vector& weights, Index known,
                        Eigen::Ref<MatrixOf<float>> out, Rounding rounding) const = 0;
  // Adds the lower triangle of Z diag(scales)^2 Z'.
  virtual void add_outer_gram(const Vector& scales, MatrixSlot out, Rounding rounding) const = 0;
  virtual void add_outer_gram(const Vector& scales, Eigen::Ref<MatrixOf<float>> out,
                              Rounding rounding) const = 0;

 protected:
  Design(Index rows, Index cols, ThreadPool& threads);

  // The largest |Z(i, j)| in the rows that have weight, or the first that is past `limit`.
  virtual double extent(Index j, double limit, const Vector& weights) const = 0;

  Vector shift_;

 private:
  Index rows_;
  IndexList all_;
  ThreadPool* threads_;
};

// For a matrix from Design::add_gram, whose last row holds the weighted sums: restores their scale, which
// rounding the column of ones may have changed, and centres the rest if `centre`.
template <class S>
void finish_gram(Eigen::Ref<MatrixOf<S>> out, double total_weight, bool centre) {
  const Index size = out.rows() - 1;
  if (!(out(size, size) > 0)) return;
  out.row(size) *= static_cast<S>(std::sqrt(total_weight / out(size, size)));
  const VectorOf<S> sums = out.row(size).head(size);
  for (Index j = 0; centre && j < size; ++j)
    out.col(j).segment(j, size - j) -= static_cast<S>(sums[j] / total_weight) * sums.tail(size - j);
}

template <class T>
struct DenseMatrix {
  const T* data;
  Index rows, cols, row_step, col_step;  // one of the steps is 1
};

// Compressed sparse columns, with increasing row indices in each.
struct SparseMatrix {
  const double* values;
  const std::int32_t* indices;
  const std::int64_t* starts;
  Index rows, cols;
};

// Columns are shifted only if `centre_by` gives the rows' weights.
std::unique_ptr<Design> make_design(const DenseMatrix<float>& x, const Vector* centre_by,
                                    ThreadPool& threads);
std::unique_ptr<Design> make_design(const DenseMatrix<double>& x, const Vector* centre_by,
                                    ThreadPool& threads);
std::unique_ptr<Design> make_design(const SparseMatrix& x, const Vector* centre_by, ThreadPool& threads);

}  // namespace proxfit
