#include "fit/leave_one_out/columns.hpp"

#include <cmath>

#include "linalg/product.hpp"

namespace proxfit {

LooColumns::LooColumns(const FullFits& fits)
    : fits_(fits),
      total_weight_(fits.weights.sum()),
      unscalable_(fits.design.rows()),
      place_of_(fits.design.cols(), -1) {
  const ColumnMoments moments(fits.design, fits.weights, fits.weights);
  norms_ = moments.spreads(fits.weights, fits.centre).cwiseSqrt();
  for (Index j = 0; fits.standardize && j < fits.design.cols(); ++j) {
    const Vector stretches = stretches_of(read(j));
    ranges_.push_back({stretches.minCoeff(), stretches.maxCoeff()});
    for (Index i = 0; ranges_[j].low == 0 && i < count(stretches); ++i) {
      if (stretches[i] == 0) unscalable_[i] = true;
    }
    fits.design.team().poll();
  }
}

Vector LooColumns::read(Index j) const {
  Vector column = Vector::Zero(fits_.design.rows());
  fits_.design.add(j, 1, nullptr, column.data());
  return column;
}

// Zero marks a fold that cannot be reached.
Vector LooColumns::stretches_of(const Vector& column) const {
  const Index rows = count(column);
  Eigen::ArrayXd squares = column.array() - column[0];
  squares = (squares - fits_.weights.dot(squares.matrix()) / total_weight_).square();
  const double total = fits_.weights.dot(squares.matrix());
  if (total == 0) return Vector::Ones(rows);
  const Eigen::ArrayXd growth = total_weight_ / (total_weight_ - fits_.lacking.array());
  const Eigen::ArrayXd kept = 1 - fits_.lacking.array() * growth * squares / total;
  Vector stretches = (growth * kept.max(0)).sqrt();
  for (Index i = 0; i < rows; ++i) {
    if (kept[i] > 1e-4) continue;
    // A column that the intercept absorbs has no coefficient, whatever its scale.
    const double other = column[(i + 1) % rows];
    const bool absorbed = (column.array() == other).count() == rows - 1 && (fits_.centre || other == 0);
    stretches[i] = absorbed && fits_.lacking[i] == fits_.weights[i] ? 1 : 0;
  }
  return stretches;
}

void LooColumns::copy(const IndexList& ids) {
  const Index before = known_, rows = fits_.design.rows();
  IndexList added;
  for (const Index j : ids) {
    if (place_of_[j] >= 0) continue;
    place_of_[j] = known_++;
    added.push_back(j);
  }
  if (added.empty()) return;
  if (known_ > values_.cols()) {
    const Index capacity = std::min(known_ + known_ / 2, fits_.design.cols());
    values_.conservativeResize(rows, capacity);
    if (fits_.standardize) stretches_.conservativeResize(rows, capacity);
    gram_.conservativeResize(capacity, capacity);
  }
  for (const Index j : added) {
    const Vector column = read(j);
    if (fits_.standardize) stretches_.col(place_of_[j]) = stretches_of(column);
    values_.col(place_of_[j]) =
        column.array() - (fits_.centre ? fits_.weights.dot(column) / total_weight_ : 0);
  }
  const Matrix weighted = values_.middleCols(before, count(added)).transpose() * fits_.weights.asDiagonal();
  set_product(weighted, values_.leftCols(known_), gram_.block(before, 0, count(added), known_),
              fits_.design.team());
  mirror_lower(gram_.topLeftCorner(known_, known_), before);
}

IndexList LooColumns::places(const IndexList& ids) const {
  IndexList found(ids.size());
  std::ranges::transform(ids, found.begin(), [&](Index j) { return place_of_[j]; });
  return found;
}

Matrix LooColumns::gram(const IndexList& rows, const IndexList& cols) {
  copy(rows);
  copy(cols);
  const IndexList down = places(rows);
  Matrix part(count(rows), count(cols));
  fits_.design.team().run(count(cols), work(2, part.size()),
                          [&](Index k) { part.col(k) = gram_.col(place_of_[cols[k]])(Indices(down)); });
  return part;
}

Matrix LooColumns::pick(const Matrix& table, const IndexList& ids, Indices rows) const {
  Matrix picked(count(rows), count(ids));
  const bool adjacent =
      std::ranges::adjacent_find(rows, [](Index a, Index b) { return b != a + 1; }) == rows.end();
  for (Index k = 0; k < count(ids); ++k) {
    const auto column = table.col(place_of_[ids[k]]);
    if (adjacent) {
      picked.col(k) = column.segment(rows[0], count(rows));
    } else {
      picked.col(k) = column(rows);
    }
  }
  return picked;
}

Matrix LooColumns::multiply(const IndexList& ids, const Matrix& coefs) const {
  return product(Matrix(values_(Eigen::placeholders::all, places(ids))), coefs, fits_.design.team());
}

}  // namespace proxfit
