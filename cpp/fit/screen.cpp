#include "fit/screen.hpp"

#include <cmath>

namespace proxfit {
namespace {

constexpr double kUnpenalized = 1e300;  // stands for the inverse of a zero threshold

double inverse_strength(double strength) { return std::min(1 / strength, kUnpenalized); }

}  // namespace

Screen::Screen(const Design& design, Index outputs, const Penalty& penalty, const Vector& norms)
    : design_(&design),
      outputs_(outputs),
      norms_(&norms),
      all_up_(design.cols()),
      all_down_(design.cols()),
      row_of_(design.cols()) {
  const Index distinct = penalty.terms().uniform() ? 1 : design.cols();
  for (Index j = 0; j < distinct; ++j) {
    const Interval thresholds = penalty.slopes(j, 0);
    all_up_[j] = std::min(1 / std::abs(thresholds.high), kUnpenalized);
    all_down_[j] = -std::min(1 / std::abs(thresholds.low), kUnpenalized);
  }
  all_up_.tail(design.cols() - distinct) = all_up_[0];
  all_down_.tail(design.cols() - distinct) = all_down_[0];
  reach_ = design.reach();
  if (reach_.size() > 0) reach_ *= all_up_.max(-all_down_);
}

void Screen::choose(IndexList columns) {
  columns_ = std::move(columns);
  for (Index row = 0; row < count(columns_); ++row) row_of_[columns_[row]] = row;
  inverse_up_ = all_up_(columns_);
  inverse_down_ = all_down_(columns_);
}

void Screen::assume(const Matrix& correlation) {
  choose(first_indices(design_->cols()));
  table_.table(correlation.rows(), correlation.cols()) = correlation;
}

void Screen::measure(const Coordinates& working, MatrixView residuals, double weakest) {
  if (reach_.size() > 0) {
    const double least = weakest / residuals.lpNorm<Eigen::Infinity>();
    std::vector<char> needed(design_->cols());
    for (const Index j : working.distinct_columns()) needed[j] = 1;
    IndexList columns(design_->cols());
    Index chosen = 0;
    for (Index j = 0; j < design_->cols(); ++j) {
      columns[chosen] = j;
      chosen += needed[j] | static_cast<int>(reach_[j] > least);
    }
    columns.resize(chosen);
    choose(std::move(columns));
  }
  design_->correlate(columns_, residuals, table_.table(count(columns_), residuals.cols()));
}

double Screen::correlation(Index id, Index point) const {
  return outputs_ == 1 ? measured(point, 0)[row_of_[id]]
                       : measured(point, id % outputs_)[row_of_[id / outputs_]];
}

Vector Screen::correlations(const IndexList& ids, Index point) const {
  return Vector::NullaryExpr(count(ids), [&](Index i) { return correlation(ids[i], point); });
}

IndexList Screen::violators(Index point, double strength) const {
  constexpr Index kRun = 32;  // most runs hold none, which vector instructions show quickly
  strength *= 1 - 4 * kEpsilon;
  IndexList ids;
  for (Index k = 0; k < outputs_; ++k) {
    const auto ratios = ratio(measured(point, k));
    for (Index begin = 0; begin < count(columns_); begin += kRun) {
      const Index end = std::min(begin + kRun, count(columns_));
      if (end - begin == kRun && ratios.segment<kRun>(begin).maxCoeff() <= strength) continue;
      for (Index row = begin; row < end; ++row) {
        if (ratios[row] > strength) ids.push_back(columns_[row] * outputs_ + k);
      }
    }
  }
  return ids;
}

double Screen::entry_strength(Index point, const IndexList& nonzero) const {
  Eigen::ArrayXXd ratios(count(columns_), outputs_);
  for (Index k = 0; k < outputs_; ++k) {
    ratios.col(k) = (inverse_up_.max(-inverse_down_) < kUnpenalized).select(ratio(measured(point, k)), 0);
  }
  for (const Index id : nonzero) ratios(row_of_[id / outputs_], id % outputs_) = 0;
  return ratios.size() > 0 ? ratios.maxCoeff() : 0;
}

void Screen::clear_scores() { scores_.setZero(count(columns_), outputs_); }

void Screen::score(Index point, double strength) {
  for (Index k = 0; k < outputs_; ++k) {
    scores_.col(k) = scores_.col(k).max(ratio(measured(point, k)) * inverse_strength(strength));
  }
}

void Screen::score_trend(Index earlier, double earlier_strength, Index later, double later_strength,
                         double target) {
  const double stride = (target - later_strength) / (later_strength - earlier_strength);
  for (Index k = 0; k < outputs_; ++k) {
    const auto expected = measured(later, k) + stride * (measured(later, k) - measured(earlier, k));
    scores_.col(k) = scores_.col(k).max(ratio(expected) * inverse_strength(target));
  }
}

IndexList Screen::best(const Coordinates& working, double margin, Index limit) const {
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
      ranked.emplace_back(-score / (*norms_)[j], j * outputs_ + k);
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
