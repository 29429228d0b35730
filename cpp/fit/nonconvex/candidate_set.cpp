#include "fit/nonconvex/candidate_set.hpp"

#include <cmath>

namespace proxfit {

CandidateSet::CandidateSet(const Design& design, const Loss& loss, const ColumnTerms& terms,
                           Index largest_gram)
    : loss_(loss),
      largest_gram_(largest_gram),
      coordinates_(design, 1, {}),
      place_of_(design.cols(), -1),
      tangent_(1, 0, {Vector::Zero(design.cols()), {}, terms.lower, terms.upper}) {
  loss.evaluate(Matrix::Zero(design.rows(), 1), point_);
  ColumnMoments moments(design, point_.residual.col(0), loss.weights());
  correlation_ = std::move(moments.correlation);
  certifier_.emplace(loss, moments.squares.cwiseSqrt());
  hessian_.emplace(loss, point_, design.threads());
  curvatures_ = 2 * moments.spreads(loss.weights(), loss.fit_intercept());
  for (Index j = 0; j < design.cols(); ++j) {
    const bool fixed = terms.bounds(j).low == terms.bounds(j).high;
    if (fixed || curvatures_[j] <= 1e-13 * moments.squares[j]) curvatures_[j] = 0;
  }
}

void CandidateSet::measure(Coefficients coef) {
  if (coef.ids == measured_.ids && coef.values == measured_.values) return;
  measured_ = std::move(coef);
  loss_.evaluate(Coordinates(design(), 1, measured_.ids).multiply(measured_.values), point_);
  design().correlate(design().all(), point_.residual, correlation_);
}

double CandidateSet::rounding() const {
  return square(16 * certifier_->residual_error(measured_.ids, measured_.values)) *
         work(count(measured_.ids) + 16);
}

void CandidateSet::gather(IndexList wanted) {
  wanted.insert(wanted.end(), measured_.ids.begin(), measured_.ids.end());
  if (wanted.empty()) wanted.push_back(0);  // a model needs a column
  std::ranges::sort(wanted);
  wanted.erase(std::unique(wanted.begin(), wanted.end()), wanted.end());
  IndexList added, kept, ids;
  std::ranges::copy_if(wanted, std::back_inserter(added), [&](Index j) { return !covers(j); });
  // Columns that were wanted before stay while they cost little.
  const Index room = std::min(2 * count(wanted) + 64, std::max(largest_gram_, count(wanted)));
  const bool crowded = coordinates_.size() + count(added) > room;
  for (Index i = 0; i < coordinates_.size(); ++i) {
    const Index j = columns()[i];
    place_of_[j] = -1;
    if (crowded && !std::ranges::binary_search(wanted, j)) continue;
    kept.push_back(i);
    ids.push_back(j);
  }
  ids.insert(ids.end(), added.begin(), added.end());
  for (Index i = 0; i < count(ids); ++i) place_of_[ids[i]] = i;
  if (ids != columns() || (!gram_ && count(ids) <= largest_gram_)) {
    coordinates_ = Coordinates(design(), 1, std::move(ids));
    design().keep_close(columns());
    by_columns_.reset();
    if (coordinates_.size() > largest_gram_) {
      active_set_.reset();
      gram_.reset();
      by_columns_.emplace(coordinates_, *hessian_);
    } else if (gram_) {
      gram_->follow(kept);
      active_set_->follow(kept);
    } else {
      active_set_.emplace(gram_.emplace(coordinates_, *hessian_));
    }
  }
  anchor_ = spread(measured_);
  neg_gradient_ = correlation_(columns());
  model().anchor(anchor_, neg_gradient_, point_.residual);
}

void CandidateSet::place(const Vector& coef) {
  const Vector target = coef.head(count(coef));  // `coef` may be the model's own
  if (gram_) gram_->anchor(anchor_, neg_gradient_, {});
  model().set_all(target);
}

double CandidateSet::loss() {
  return std::max(point_.value - (neg_gradient_ + model().correlations()).dot(model().coef() - anchor_) / 2,
                  0.0);
}

Vector CandidateSet::spread(const Coefficients& coef) const {
  Vector values = Vector::Zero(coordinates_.size());
  for (Index i = 0; i < count(coef.ids); ++i) values[place_of_[coef.ids[i]]] = coef.values[i];
  return values;
}

double CandidateSet::relax(const Power& penalty) {
  constexpr double kClosed = 1e280;
  for (Index i = 0; i < coordinates_.size(); ++i) {
    const Index j = columns()[i];
    const double t = gram_->coef()[i];
    const double closed = penalty.terms().factor(j) > 0 ? kClosed : 0;
    tangent_.set_factor(
        j, t == 0 ? closed : std::min(penalty.power() * penalty.value(j, t) / std::abs(t), kClosed));
  }
  StepCounter budget{.limit = 20 + coordinates_.size(), .observe = {}};
  return active_set_->minimize(tangent_, 4 * kEpsilon * std::sqrt(2 * point_.value), budget);
}

IndexList highest(const Vector& scores, Index limit) {
  IndexList certain, ids;
  double bar = 0;
  const auto trim = [&] {
    std::ranges::nth_element(ids, ids.begin() + limit, std::ranges::greater(),
                             [&](Index j) { return scores[j]; });
    bar = scores[ids[limit]];
    ids.resize(limit);
  };
  for (Index j = 0; j < count(scores); ++j) {
    if (!(scores[j] > bar)) continue;
    (std::isinf(scores[j]) ? certain : ids).push_back(j);
    if (count(ids) > 2 * limit) trim();
  }
  if (count(ids) > limit) trim();
  ids.insert(ids.end(), certain.begin(), certain.end());
  return ids;
}

}  // namespace proxfit
