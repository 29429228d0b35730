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
  for (Index j = 0; fits.scales && j < fits.design.cols(); ++j) {
    const Vector stretches = stretches_of(j, fits.design.read_column(j));
    ranges_.push_back({stretches.minCoeff(), stretches.maxCoeff()});
    for (Index i = 0; ranges_[j].low == 0 && i < count(stretches); ++i) {
      if (stretches[i] == 0) unscalable_[i] = true;
    }
    fits.design.threads().poll();
  }
}

Vector LooColumns::stretches_of(Index j, const Vector& column) const {
  return Vector::NullaryExpr(count(column), [&](Index i) { return fits_.scales->ratio(i, j, column[i]); })
      .cwiseSqrt();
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
    if (fits_.scales) stretches_.conservativeResize(rows, capacity);
    gram_.conservativeResize(capacity, capacity);
  }
  for (const Index j : added) {
    const Vector column = fits_.design.read_column(j);
    if (fits_.scales) stretches_.col(place_of_[j]) = stretches_of(j, column);
    values_.col(place_of_[j]) =
        column.array() - (fits_.centre ? fits_.weights.dot(column) / total_weight_ : 0);
  }
  const Matrix weighted = values_.middleCols(before, count(added)).transpose() * fits_.weights.asDiagonal();
  set_product(weighted, values_.leftCols(known_), gram_.block(before, 0, count(added), known_),
              fits_.design.threads());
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
  fits_.design.threads().run(count(cols), work(2, part.size()),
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
  return product(Matrix(values_(Eigen::placeholders::all, places(ids))), coefs, fits_.design.threads());
}

}  // namespace proxfit
