// Least squares on a changing subset of some candidates, with every other candidate regressed on it. That
// prices adding, dropping or swapping one coefficient, with the others refitted, at no further cost.
#pragma once

#include <algorithm>

#include "runtime/types.hpp"

namespace proxfit {

class Tableau {
 public:
  // `diagonal` is that of the candidates' Gram matrix H. The subset S starts empty.
  explicit Tableau(const Vector& diagonal = {})
      : floors_(kFloor * diagonal), spare_(diagonal), row_of_(diagonal.size(), -1) {}

  const IndexList& support() const { return active_; }
  bool holds(Index i) const { return row_of_[i] >= 0; }
  // For a member j: its row of inverse(H_SS) at the support, and of inverse(H_SS) H at the others.
  const Vector& row(Index j) const { return rows_[row_of_[j]]; }
  // The curvature that the support leaves to each other candidate. It is rounding if it is below the
  // floor.
  const Vector& spare() const { return spare_; }
  const Vector& floors() const { return floors_; }

  // Whether rounding has built up. Leaving does not undo what the entry of a nearly dependent member cost.
  bool worn() const { return wear_ > 1e6; }

  // `column` is column i of H. Returns false, and changes nothing, if i depends on the support.
  bool enter(Index i, VectorView column) {
    Vector fresh = column;
    double terms = 0;  // that cancel in the pivot
    for (const Index j : active_) {
      fresh -= column[j] * row(j);
      terms += square(row(j)[i]) * floors_[j];
    }
    const double pivot = fresh[i];
    if (!(pivot > floors_[i] + 1e-2 * terms)) return false;
    spare_ -= fresh.cwiseAbs2() / pivot;
    for (const Index j : active_) fresh[j] = -row(j)[i];
    fresh[i] = 1;
    fresh /= pivot;
    for (Vector& other : rows_) other -= std::exchange(other[i], 0) * fresh;
    row_of_[i] = count(active_);
    active_.push_back(i);
    rows_.push_back(std::move(fresh));
    return true;
  }

  void leave(Index j) {
    const Index place = row_of_[j];
    Vector gone = std::exchange(rows_[place], Vector());
    rows_[place].swap(rows_.back());
    active_[place] = active_.back();
    row_of_[active_[place]] = place;
    row_of_[j] = -1;
    rows_.pop_back();
    active_.pop_back();
    const double pivot = std::exchange(gone[j], 1);
    wear_ += 1000 + pivot * floors_[j] / kFloor;
    spare_[j] = 0;
    spare_ += gone.cwiseAbs2() / pivot;
    for (Vector& other : rows_) other -= (std::exchange(other[j], 0) / pivot) * gone;
  }

  // inverse(H_SS) v at the support, and zero elsewhere.
  Vector solve(const Vector& v) const {
    Vector x = Vector::Zero(count(v));
    for (const Index j : active_) {
      for (const Index i : active_) x[j] += row(j)[i] * v[i];
    }
    return x;
  }

 private:
  static constexpr double kFloor = 1e-11;

  double wear_ = 0;
  Vector floors_, spare_;
  IndexList row_of_, active_;
  std::vector<Vector> rows_;
};

}  // namespace proxfit
