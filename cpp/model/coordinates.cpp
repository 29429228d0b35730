#include "model/coordinates.hpp"

namespace proxfit {
namespace {

// Reads only the columns with a non-zero coefficient, where that saves time.
void multiply_nonzero_rows(const Design& design, Indices columns, const MatrixView& coefs, MatrixSlot out) {
  if (design.sparse() && coefs.cols() == 1) return design.multiply(columns, coefs, out);
  Vector sizes = Vector::Zero(coefs.rows());
  for (const auto column : coefs.colwise()) sizes += column.cwiseAbs();
  IndexList rows(columns.size());
  Index kept = 0;
  for (Index k = 0; k < count(columns); ++k) {
    rows[kept] = k;
    kept += sizes[k] != 0 ? 1 : 0;
  }
  if (kept == count(columns)) return design.multiply(columns, coefs, out);
  rows.resize(kept);
  const Matrix table = coefs(rows, Eigen::placeholders::all);
  for (Index& k : rows) k = columns[k];
  design.multiply(rows, table, out);
}

}  // namespace

Coordinates::Coordinates(const Design& design, Index outputs, IndexList ids)
    : design_(&design), outputs_(outputs), ids_(std::move(ids)) {
  if (outputs_ == 1) return;
  columns_.resize(ids_.size());
  std::ranges::transform(ids_, columns_.begin(), [&](Index id) { return id / outputs_; });
  IndexList place_of(design.cols(), -1);
  for (const Index j : columns_) place_of[j] = 0;
  for (Index j = 0; j < design.cols(); ++j) {
    if (place_of[j] < 0) continue;
    place_of[j] = count(distinct_);
    distinct_.push_back(j);
  }
  places_.resize(ids_.size());
  std::ranges::transform(columns_, places_.begin(), [&](Index j) { return place_of[j]; });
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
  if (outputs_ == 1) return multiply_nonzero_rows(*design_, ids_, coefs, out);
  Matrix table = Matrix::Zero(count(distinct_), coefs.cols() * outputs_);
  for (Index b = 0; b < coefs.cols(); ++b) {
    for (Index i = 0; i < size(); ++i) table(place(i), b * outputs_ + output(i)) = coefs(i, b);
  }
  multiply_nonzero_rows(*design_, distinct_, table, out);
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
