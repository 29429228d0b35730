#include "solver/coordinates.hpp"

namespace proxfit {

Coordinates::Coordinates(const Design& design, Index outputs, IndexList ids)
    : design_(&design), outputs_(outputs), ids_(std::move(ids)) {
  if (outputs_ == 1) return;
  for (const Index id : ids_) columns_.push_back(id / outputs_);
  distinct_ = columns_;
  std::ranges::sort(distinct_);
  distinct_.erase(std::unique(distinct_.begin(), distinct_.end()), distinct_.end());
  for (const Index j : columns_)
    places_.push_back(std::ranges::lower_bound(distinct_, j) - distinct_.begin());
}

std::pair<IndexList, IndexList> Coordinates::of_output(Index k) const {
  IndexList places, own;
  for (Index i = 0; i < size(); ++i) {
    if (output(i) != k) continue;
    places.push_back(i);
    own.push_back(columns()[i]);
  }
  return {std::move(places), std::move(own)};
}

void Coordinates::multiply(MatrixView coefs, MatrixSlot out) const {
  if (outputs_ == 1 && (coefs.array() != 0).count() * 10 > coefs.size() * 9)
    return design_->multiply(ids_, coefs, out);
  // Only the columns with a non-zero coefficient are read.
  IndexList used, row_of(distinct_columns().size(), -1);
  for (Index b = 0; b < coefs.cols(); ++b) {
    for (Index i = 0; i < size(); ++i) {
      if (coefs(i, b) != 0) row_of[place(i)] = 0;
    }
  }
  for (Index k = 0; k < count(row_of); ++k) {
    if (row_of[k] < 0) continue;
    row_of[k] = count(used);
    used.push_back(distinct_columns()[k]);
  }
  Matrix table = Matrix::Zero(count(used), coefs.cols() * outputs_);
  for (Index b = 0; b < coefs.cols(); ++b) {
    for (Index i = 0; i < size(); ++i) {
      if (coefs(i, b) != 0) table(row_of[place(i)], b * outputs_ + output(i)) = coefs(i, b);
    }
  }
  design_->multiply(used, table, out);
}

Matrix Coordinates::multiply(const Vector& coef) const {
  Matrix linear(design_->rows(), outputs_);
  multiply(coef, linear);
  return linear;
}

Vector Coordinates::correlate(const Matrix& values) const {
  Vector correlation(size());
  if (outputs_ == 1) {
    design_->correlate(ids_, values, correlation);
    return correlation;
  }
  Matrix table(count(distinct_), outputs_);
  design_->correlate(distinct_, values, table);
  for (Index i = 0; i < size(); ++i) correlation[i] = table(place(i), output(i));
  return correlation;
}

}  // namespace proxfit
