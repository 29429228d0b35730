// A penalty that is a sum over blocks of columns. A block holds its columns' coefficients for all outputs.
#pragma once

#include "penalty/penalty.hpp"

namespace proxfit {

class BlockPenalty : public Penalty {
 public:
  // `labels` gives each column's block, counted from 0.
  BlockPenalty(IndexList labels, ColumnTerms terms)
      : Penalty(std::move(terms)), labels_(std::move(labels)), columns_(std::ranges::max(labels_) + 1) {
    for (Index j = 0; j < count(labels_); ++j) columns_[labels_[j]].push_back(j);
  }

  Shape shape() const final { return Shape::kBlocks; }

  // On the smooth piece that holds some coefficients, a block's Hessian is diag(diagonal) - outer outer'.
  struct Derivatives {
    Vector gradient, outer;
    Vector diagonal;  // infinite for a coefficient at a kink or a bound
  };
  virtual Derivatives differentiate(Indices columns, const Vector& coefs) const = 0;
  // For each coefficient, the share of a step at which it, or its whole block, meets a kink; perhaps
  // infinite. That kink is at zero.
  virtual Vector distances_to_kinks(Indices columns, const Vector& coefs, const Vector& step) const = 0;

  void complete(IndexList& ids, Index outputs) const final {
    std::vector<bool> seen(columns_.size());
    for (const Index id : std::exchange(ids, {})) {
      const Index label = labels_[id / outputs];
      if (seen[label]) continue;
      seen[label] = true;
      for (const Index j : columns_[label]) {
        for (Index k = 0; k < outputs; ++k) ids.push_back(j * outputs + k);
      }
    }
  }

  // The places in `columns` of each block's coefficients. They last until the next call with other columns.
  const std::vector<Indices>& blocks(Indices columns) const {
    if (std::ranges::equal(columns, known_)) return blocks_;
    known_.assign(columns.begin(), columns.end());
    const auto label = [&](Index i) { return labels_[columns[i]]; };
    order_ = first_indices(count(columns));
    if (!std::ranges::is_sorted(order_, {}, label)) std::ranges::stable_sort(order_, {}, label);
    blocks_.clear();
    for (Index begin = 0, end = 0; begin < count(order_); begin = end) {
      while (end < count(order_) && label(order_[end]) == label(order_[begin])) ++end;
      blocks_.push_back(Indices(order_).subspan(begin, end - begin));
    }
    return blocks_;
  }

 protected:
  Index label(Index j) const { return labels_[j]; }
  const std::vector<IndexList>& columns_by_block() const { return columns_; }

 private:
  IndexList labels_;
  std::vector<IndexList> columns_;
  mutable IndexList known_, order_;
  mutable std::vector<Indices> blocks_;
};

}  // namespace proxfit
