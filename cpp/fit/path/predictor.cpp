#include "fit/path/predictor.hpp"

#include <algorithm>
#include <cmath>

namespace proxfit {

void Predictor::add(double lam, const Vector& coef, const Vector& correlation) {
  auto place = std::ranges::find(points_, lam, &PathPoint::lam);
  if (place == points_.end()) {
    if (!points_.empty() && lam > points_.back().lam) return;
    if (count(points_) < 4) {
      points_.emplace_back();
    } else {
      std::rotate(points_.begin(), points_.begin() + 1, points_.end());
    }
    place = points_.end() - 1;
  }
  place->lam = lam;
  place->coef = coef;
  place->correlation = correlation;
}

void Predictor::follow(const IndexList& kept, Index size) {
  std::erase_if(points_, [&](PathPoint& point) {
    const Index used = (point.coef.array() != 0).count();
    Vector coef = Vector::Zero(size), correlation = Vector::Constant(size, std::nan(""));
    coef.head(count(kept)) = point.coef(kept);
    correlation.head(count(kept)) = point.correlation(kept);
    point = {point.lam, std::move(coef), std::move(correlation)};
    return (point.coef.array() != 0).count() < used;
  });
}

std::optional<PathPoint> Predictor::forecast(double lam) const {
  if (count(points_) < 2 || !(lam < points_.back().lam && lam > 0.6 * points_.back().lam)) return {};
  const Vector distances =
      Vector::NullaryExpr(count(points_), [&](Index k) { return std::log(points_[k].lam / lam); });
  PathPoint next{lam, Vector::Zero(count(points_[0].coef)), Vector::Zero(count(points_[0].coef))};
  for (Index k = 0; k < count(points_); ++k) {
    double weight = 1;  // Lagrange's
    for (Index l = 0; l < count(points_); ++l)
      weight *= l == k ? 1 : distances[l] / (distances[l] - distances[k]);
    if (!(std::abs(weight) < 12)) return {};
    next.coef += weight * points_[k].coef;
    next.correlation += weight * points_[k].correlation;
  }
  return next;
}

}  // namespace proxfit
