// A value near the mean, at no cost. Subtracting it keeps a large mean from cancelling.
#pragma once

#include "runtime/types.hpp"

namespace proxfit {

// A few rows, drawn evenly by weight.
inline IndexList typical_rows(const Vector& weights) {
  constexpr Index kDraws = 8;
  IndexList rows;
  rows.reserve(kDraws);
  if (weights.minCoeff() == weights.maxCoeff()) {
    for (Index k = 0; k < kDraws; ++k) rows.push_back((2 * k + 1) * count(weights) / (2 * kDraws));
    return rows;
  }
  const double share = weights.sum() / kDraws;
  double passed = 0, mark = share / 2;
  for (Index i = 0; i < count(weights); ++i) {
    passed += weights[i];
    while (passed >= mark && weights[i] > 0 && count(rows) < kDraws) {
      rows.push_back(i);
      mark += share;
    }
  }
  return rows;
}

// Their mean, which is exact for a constant.
template <class Value>
double typical_value(const IndexList& rows, const Value& value) {
  const double first = value(rows[0]);
  double excess = 0;
  for (const Index i : rows) excess += value(i) - first;
  return first + excess / work(count(rows));
}

// Takes that mean out of a column, so that a large one does not cancel, and returns it.
inline double remove_typical_value(VectorSlot values, const IndexList& rows) {
  const double level = typical_value(rows, [&](Index i) { return values[i]; });
  values.array() -= level;
  return level;
}

}  // namespace proxfit
