// The columns that exact leave-one-out has used so far: centred dense copies, their Gram matrix, and their
// scales in each fold.
#pragma once

#include "fit/fit.hpp"
#include "fit/leave_one_out/held_out.hpp"

namespace proxfit {

class LooColumns {
 public:
  explicit LooColumns(const FullFits& fits);

  double total_weight() const { return total_weight_; }
  // Of every column, weighted, and centred if there is an intercept.
  const Vector& norms() const { return norms_; }
  // A stretch is a column's sd in a fold over its sd in all rows, or 1 without standardizing.
  Interval stretch_range(Index j) const { return ranges_.empty() ? Interval{1, 1} : ranges_[j]; }
  // Whether row i is so far out in some column that its fold cannot be reached from the full fit.
  bool unscalable(Index i) const { return unscalable_[i]; }

  // Copies the columns that are new.
  Matrix gram(const IndexList& rows, const IndexList& cols);

  // For columns that are known. The first two have a column for each id.
  Matrix values(const IndexList& ids, Indices rows) const { return pick(values_, ids, rows); }
  Matrix stretches(const IndexList& ids, Indices rows) const { return pick(stretches_, ids, rows); }
  Matrix multiply(const IndexList& ids, const Matrix& coefs) const;

 private:
  Vector stretches_of(Index j, const Vector& column) const;
  void copy(const IndexList& ids);
  IndexList places(const IndexList& ids) const;
  Matrix pick(const Matrix& table, const IndexList& ids, Indices rows) const;

  const FullFits& fits_;
  double total_weight_;
  Vector norms_;
  std::vector<Interval> ranges_;
  std::vector<bool> unscalable_;
  IndexList place_of_;  // -1 until the column is copied
  Index known_ = 0;
  Matrix values_, stretches_, gram_;
};

}  // namespace proxfit
