// A copy of many sparse columns with few entries each, as one list of entries. A loop over each column would
// spend most of its time on the mispredicted branch that ends it.
#pragma once

#include "design/design.hpp"

namespace proxfit {

class ShortColumns {
 public:
  ShortColumns(const Design& design, Indices columns);

  bool holds(Indices columns) const { return std::ranges::equal(columns, columns_); }
  void multiply(VectorView coefs, VectorSlot out) const;
  void correlate(VectorView values, VectorSlot out) const;

 private:
  struct Entry {
    double value;
    std::int32_t row, place;  // the column's place in the list
  };

  ThreadPool* threads_;
  IndexList columns_;
  std::vector<Entry> entries_;
  IndexList cuts_;  // the entries at which the threads' parts begin and end; none splits a column
};

}  // namespace proxfit
