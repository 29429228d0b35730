// The dual matrix of wide sparse data, as conjugate gradients need it.
#pragma once

#include "fit/ridge/system.hpp"
#include "linalg/cholesky.hpp"

namespace proxfit {

// Z inverse(F) Z' on some columns, weighted but not centred. A column with one entry only adds to the
// diagonal. The others are copied in order of length, which makes the end of each short loop predictable.
class OuterGram {
 public:
  OuterGram(const RidgeData& data, const Vector& roots, Indices columns);

  const Vector& diagonal() const { return diagonal_; }
  Vector times(VectorView v) const;

 private:
  struct Part {
    IndexList ends;
    std::vector<std::int32_t> rows;
    std::vector<double> values;

    void add_times(const double* __restrict v, double* __restrict out) const;
  };

  ThreadPool* threads_;
  Vector singles_, diagonal_;
  std::vector<Part> parts_;
  double cycles_ = 0;
};

// The matrix's mean diagonal entry, without the part that is due to heavy columns.
double typical_dual_diagonal(RidgeSystem& system);

// Each heavy column, such as that of a common word, gives the matrix a large eigenvalue of its own. The
// preconditioner keeps those columns H whole and a diagonal D for the rest, and inverts D + H inverse(F) H'
// by Woodbury's formula. The intercept joins H as a column without penalty.
class SplitDual {
 public:
  SplitDual(RidgeSystem& system, double typical, double lam);

  double lam() const { return lam_; }
  // Returns z, followed by H inverse(F) H' z, which the formula gives for nothing.
  Vector precondition(const Vector& v) const;
  // The centred matrix plus lam I, times a sum of such results.
  Vector times(const Vector& both) const;

 private:
  const RidgeSystem* system_;
  double lam_;
  IndexList heavy_;
  OuterGram light_;
  Vector inverse_diagonal_;
  Cholesky<double> factor_;  // of F + H' inverse(D) H
};

}  // namespace proxfit
