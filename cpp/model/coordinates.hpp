// A subset of the coefficients, and the products of Z restricted to it.
//
// A coefficient's id is column * outputs + output, which is just the column for a loss with one output.
#pragma once

#include "design/design.hpp"

namespace proxfit {

class Coordinates {
 public:
  Coordinates(const Design& design, Index outputs, IndexList ids);

  const Design& design() const { return *design_; }
  Index outputs() const { return outputs_; }
  Index size() const { return count(ids_); }
  const IndexList& ids() const { return ids_; }
  // The column of each coefficient, and each of those columns once.
  const IndexList& columns() const { return outputs_ == 1 ? ids_ : columns_; }
  const IndexList& distinct_columns() const { return outputs_ == 1 ? ids_ : distinct_; }
  Index output(Index i) const { return outputs_ == 1 ? 0 : ids_[i] - columns_[i] * outputs_; }
  // Where coefficient i's column is in distinct_columns().
  Index place(Index i) const { return outputs_ == 1 ? i : places_[i]; }
  // The coefficients of one output, and their columns.
  std::pair<IndexList, IndexList> of_output(Index k) const;

  // The linear predictor of each column of `coefs`: outputs() adjacent columns of `out` apiece.
  void multiply(MatrixView coefs, MatrixSlot out) const;
  Matrix multiply(const Vector& coef) const;
  Vector correlate(const Matrix& values) const;

 private:
  const Design* design_;
  Index outputs_;
  IndexList ids_, columns_, distinct_, places_;
};

}  // namespace proxfit
