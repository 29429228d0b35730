#include "fit/path/kkt_check.hpp"

#include <cmath>

namespace proxfit {
namespace {

constexpr double kUnpenalized = 1e300;  // stands for the inverse of a zero threshold

double inverse_lam(double lam) { return std::min(1 / lam, kUnpenalized); }

}  // namespace

KktCheck::KktCheck(const PathProblem& problem, const Penalty& penalty, std::unique_ptr<Quantized> quantized)
    : problem_(problem),
      penalty_(penalty),
      design_(&problem.design),
      weights_(&problem.loss.weights()),
      outputs_(problem.loss.outputs()),
      norms_(&problem.certifier.norms()),
      all_up_(design_->cols()),
      all_down_(design_->cols()),
      row_of_(design_->cols()),
      quantized_(std::move(quantized)) {
  const Design& design = problem.design;
  const Index distinct = penalty.terms().uniform() ? 1 : design.cols();
  for (Index j = 0; j < distinct; ++j) {
    const Interval thresholds = penalty.thresholds(j);
    all_up_[j] = std::min(1 / std::abs(thresholds.high), kUnpenalized);
    all_down_[j] = -std::min(1 / std::abs(thresholds.low), kUnpenalized);
  }
  all_up_.tail(design.cols() - distinct) = all_up_[0];
  all_down_.tail(design.cols() - distinct) = all_down_[0];
  // By Cauchy-Schwarz on the stored rows, |z' r| <= norm * sqrt(entries) * max |r| / sqrt(w).
  if (problem.planner.screens_short_columns(problem.shape))
    reach_ = design.column_entries().sqrt() * norms_->array() * all_up_.max(-all_down_);
}

void KktCheck::choose(IndexList columns) {
  columns_ = std::move(columns);
  for (Index row = 0; row < count(columns_); ++row) row_of_[columns_[row]] = row;
  inverse_up_ = all_up_(columns_);
  inverse_down_ = all_down_(columns_);
}

void KktCheck::assume(const Matrix& correlation, bool estimated) {
  choose(first_indices(design_->cols()));
  table_.table(correlation.rows(), correlation.cols()) = correlation;
  used_quantized_ = estimated;
  find_statistics(1);
}

void KktCheck::measure(const Coordinates& working, MatrixView residuals, const Vector& lams, bool complete) {
  conclusive_ = true;
  suspects_.reset();
  used_quantized_ = quantized_ && !complete && measure_quantized(working, residuals, lams);
  if (quantized_ && !complete) problem_.planner.trace.note("quantized_check", design_->cols() * outputs_);
  if (used_quantized_) return;
  if (quantized_ && !complete) problem_.planner.trace.abandon("quantized_check");
  // The margin keeps in view the columns that the next batch may need.
  if (reach_.size() > 0) skip_short_columns(working, residuals, complete ? 0 : 0.8 * lams.minCoeff());
  design_->correlate(columns_, residuals, table_.table(count(columns_), residuals.cols()));
  find_statistics(count(lams));
}

void KktCheck::skip_short_columns(const Coordinates& working, const MatrixView& residuals, double weakest) {
  const Eigen::ArrayXd scales = weights_->array().max(1e-300).rsqrt();
  double largest = 0;
  for (Index b = 0; b < residuals.cols(); ++b)
    largest = std::max(largest, (residuals.col(b).array().abs() * scales).maxCoeff());
  const double least = weakest / largest;
  std::vector<char> needed(design_->cols());
  for (const Index j : working.distinct_columns()) needed[j] = 1;
  IndexList columns = std::move(columns_);
  columns.resize(design_->cols());
  Index chosen = 0;
  for (Index j = 0; j < design_->cols(); ++j) {
    columns[chosen] = j;
    chosen += needed[j] | static_cast<int>(!(reach_[j] <= least));
  }
  columns.resize(chosen);
  if (chosen < design_->cols()) problem_.planner.trace.note("short_column_screening", chosen * outputs_);
  choose(std::move(columns));
}

// Returns false if a pass over X itself is the better way.
bool KktCheck::measure_quantized(const Coordinates& working, const MatrixView& residuals,
                                 const Vector& lams) {
  const Index size = design_->cols();
  if (count(working.distinct_columns()) * 3 > size || !design_->contiguous(working.distinct_columns()))
    return false;
  auto table = table_.table(size, residuals.cols());
  quantized_->correlate(residuals, table);
  find_statistics(count(lams));
  Eigen::ArrayXd spread = quantized_->errors() * inverse_up_.max(-inverse_down_);
  if (!std::isfinite(spread.sum())) return false;

  spread(working.distinct_columns()) = -kInfinity;
  IndexList exact = working.distinct_columns();
  const Vector lengths = residuals.colwise().norm();
  constexpr Index kRun = 128;
  for (Index begin = 0; begin < size; begin += kRun) {
    const Index run = std::min(kRun, size - begin);
    Eigen::Array<double, Eigen::Dynamic, 1, 0, kRun, 1> nearest = Eigen::ArrayXd::Zero(run);
    for (Index v = 0; v < residuals.cols(); ++v) {
      const auto bound = ratio(measured(v / outputs_, v % outputs_)) + (lengths[v] + 1e-300) * spread;
      nearest = nearest.max(bound.segment(begin, run) * inverse_lam(lams[v / outputs_]));
    }
    for (Index j = 0; j < run; ++j) {
      if (nearest[j] > 1 - 1e-9) exact.push_back(begin + j);
    }
  }
  if (count(exact) > count(working.distinct_columns()) * 5 / 4 + 64) {
    // Exact values would be wasted on points that are sure to fail.
    spread(working.distinct_columns()) = kInfinity;
    conclusive_ = false;
    for (Index b = 0; b < count(lams); ++b) {
      const double length = lengths[b * outputs_];
      conclusive_ |= !(ratio(measured(b, 0)) > 1.001 * lams[b] + length * spread).any();
    }
    if (!conclusive_) exact.resize(working.distinct_columns().size());
    if (count(exact) * 3 > size) return false;
  }
  design_->keep_close(exact);
  Matrix values(count(exact), residuals.cols());
  design_->correlate(exact, residuals, values);
  table(exact, Eigen::placeholders::all) = values;
  if (conclusive_) suspects_ = std::move(exact);
  return true;
}

void KktCheck::find_statistics(Index points) {
  statistics_ = table_.data();
  if (!problem_.shape.blocks) return;
  auto table = block_table_.table(count(columns_), points * outputs_);
  table = table_.table(table.rows(), table.cols());
  for (Index b = 0; b < points; ++b) penalty_.to_entry_statistics(table.middleCols(b * outputs_, outputs_));
  statistics_ = table.data();
}

double KktCheck::entry(const double* table, Index id, Index point) const {
  return outputs_ == 1 ? table[point * count(columns_) + row_of_[id]]
                       : table[(point * outputs_ + id % outputs_) * count(columns_) + row_of_[id / outputs_]];
}

Vector KktCheck::correlations(const IndexList& ids, Index point) const {
  return Vector::NullaryExpr(count(ids), [&](Index i) { return entry(table_.data(), ids[i], point); });
}

IndexList KktCheck::violators(Index point, double lam) const {
  constexpr Index kRun = 32;  // most runs hold none, which vector instructions show quickly
  lam *= 1 - 4 * kEpsilon;
  IndexList ids;
  for (Index k = 0; k < outputs_; ++k) {
    const auto ratios = ratio(measured(point, k));
    if (suspects_) {
      for (const Index j : *suspects_) {
        if (ratios[j] > lam) ids.push_back(j * outputs_ + k);
      }
      continue;
    }
    for (Index begin = 0; begin < count(columns_); begin += kRun) {
      const Index end = std::min(begin + kRun, count(columns_));
      if (end - begin == kRun && ratios.segment<kRun>(begin).maxCoeff() <= lam) continue;
      for (Index row = begin; row < end; ++row) {
        if (ratios[row] > lam) ids.push_back(columns_[row] * outputs_ + k);
      }
    }
  }
  return ids;
}

double KktCheck::entry_lam(Index point, const IndexList& nonzero) const {
  Eigen::ArrayXXd ratios(count(columns_), outputs_);
  for (Index k = 0; k < outputs_; ++k) {
    ratios.col(k) = (inverse_up_.max(-inverse_down_) < kUnpenalized).select(ratio(measured(point, k)), 0);
  }
  for (const Index id : nonzero) ratios(row_of_[id / outputs_], id % outputs_) = 0;
  return ratios.size() > 0 ? ratios.maxCoeff() : 0;
}

void KktCheck::clear_scores() { scores_.setZero(count(columns_), outputs_); }

void KktCheck::score(Index point, double lam) {
  for (Index k = 0; k < outputs_; ++k) {
    scores_.col(k) = scores_.col(k).max(ratio(measured(point, k)) * inverse_lam(lam));
  }
}

void KktCheck::score_trend(Index earlier, double earlier_lam, Index later, double later_lam, double target) {
  const double stride = (target - later_lam) / (later_lam - earlier_lam);
  for (Index k = 0; k < outputs_; ++k) {
    const auto expected = measured(later, k) + stride * (measured(later, k) - measured(earlier, k));
    scores_.col(k) = scores_.col(k).max(ratio(expected) * inverse_lam(target));
  }
}

IndexList KktCheck::best(const Coordinates& working, double margin, Index limit) const {
  Eigen::ArrayXXd outside = scores_;
  for (Index i = 0; i < working.size(); ++i) outside(row_of_[working.columns()[i]], working.output(i)) = 0;
  IndexList ids;
  std::vector<std::pair<double, Index>> ranked;
  for (Index k = 0; k < outputs_; ++k) {
    for (Index row = 0; row < count(columns_); ++row) {
      if (!(outside(row, k) > margin)) continue;
      const Index j = columns_[row];
      const double inverse = std::max(inverse_up_[row], -inverse_down_[row]);
      if (inverse == kUnpenalized && inverse_up_[row] == -inverse_down_[row]) {
        ids.push_back(j * outputs_ + k);
        continue;
      }
      // The distance past the threshold, in units of the column's norm, tells how much entering would gain.
      const double score =
          inverse == kUnpenalized ? std::abs(measured(0, k)[row]) : (outside(row, k) - 1) / inverse;
      ranked.emplace_back(-score / (problem_.shape.blocks ? 1 : (*norms_)[j]), j * outputs_ + k);
    }
  }
  if (count(ranked) > limit) {
    std::ranges::nth_element(ranked, ranked.begin() + limit);
    ranked.resize(limit);
  }
  for (const auto& entry : ranked) ids.push_back(entry.second);
  std::ranges::sort(ids);
  return ids;
}

}  // namespace proxfit
