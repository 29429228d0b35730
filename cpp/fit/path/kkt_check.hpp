// Checks a batch of points against the columns outside the working set, in one pass over X, and scores them
// for the next working set.
#pragma once

#include <optional>

#include "fit/path/local_model.hpp"
#include "runtime/buffer.hpp"

namespace proxfit {

class KktCheck {
 public:
  // `penalty` has unit lam; entry thresholds are proportional to the lam.
  // Passes go over the quantized copy of X, unless that is null.
  KktCheck(const PathProblem& problem, const Penalty& penalty, std::unique_ptr<Quantized> quantized);

  // Those that are not all zero.
  IndexList columns_in_use() const { return nonzeros(design_->all(), *norms_).ids; }
  void drop_quantized() { quantized_.reset(); }

  // Finds Z' residuals for a batch of points. It is exact on the working set and wherever a threshold may be
  // passed, unless so many are passed that every such point is sure to fail. `complete` rules out that
  // exception.
  void measure(const Coordinates& working, MatrixView residuals, const Vector& lams, bool complete);
  // Whether certificates can rest on what was measured.
  bool conclusive() const { return conclusive_; }
  // Whether the correlations outside the working set are estimates.
  bool estimates() const { return used_quantized_; }
  // Takes the correlations of one point with all columns.
  void assume(const Matrix& correlation, bool estimated);

  // What is compared with the entry thresholds. Under a separable penalty it is the correlation.
  double statistic(Index id, Index point) const { return entry(statistics_, id, point); }
  Vector correlations(const IndexList& ids, Index point) const;
  // The ids whose statistic at a point is past their threshold times `lam`.
  IndexList violators(Index point, double lam) const;
  // The least lam that keeps at zero each penalized coefficient but those in `nonzero`.
  double entry_lam(Index point, const IndexList& nonzero) const;

  // Scores every measured coefficient by its statistic over its threshold: 1 is the verge of entry.
  void clear_scores();
  void score(Index point, double lam);
  // The same, for the correlations to be expected at `target` from their trend between two points.
  void score_trend(Index earlier, double earlier_lam, Index later, double later_lam, double target);
  double score_of(Index id) const { return scores_(row_of_[id / outputs_], id % outputs_); }
  // The best ids outside `working` that score above `margin`: at most `limit`, besides the unpenalized.
  IndexList best(const Coordinates& working, double margin, Index limit) const;

 private:
  template <class Correlation>
  auto ratio(const Correlation& c) const {
    return (c * inverse_up_).max(c * inverse_down_);
  }
  auto measured(Index point, Index output) const {
    return Eigen::Map<const Eigen::ArrayXd>(statistics_ + (point * outputs_ + output) * count(columns_),
                                            count(columns_));
  }
  double entry(const double* table, Index id, Index point) const;
  void find_statistics(Index points);
  void choose(IndexList columns);
  void skip_short_columns(const Coordinates& working, const MatrixView& residuals, double weakest);
  bool measure_quantized(const Coordinates& working, const MatrixView& residuals, const Vector& lams);

  const PathProblem& problem_;
  const Penalty& penalty_;
  const Design* design_;
  const Vector* weights_;
  Index outputs_;
  const Vector* norms_;
  Eigen::ArrayXd all_up_, all_down_;  // the inverse thresholds, by column
  Eigen::ArrayXd reach_;        // bounds the ratio per unit of the largest residual; empty if X is dense
  IndexList columns_, row_of_;  // the measured columns, and each column's row in the table
  Eigen::ArrayXd inverse_up_, inverse_down_;  // by row
  std::unique_ptr<Quantized> quantized_;
  std::optional<IndexList> suspects_;  // set if the quantized copy has cleared all other columns
  bool used_quantized_ = false, conclusive_ = true;
  Buffer<double> table_, block_table_;
  const double* statistics_ = nullptr;  // one of those two
  Eigen::ArrayXXd scores_;
};

}  // namespace proxfit
