#include "design/design.hpp"

namespace proxfit {

void Design::regress(VectorView coefs, VectorView target, const Vector& weights, VectorSlot residual,
                     VectorSlot correlation) const {
  multiply(all(), coefs, residual);
  residual = target - residual;
  correlate(all(), Vector(weights.cwiseProduct(residual)), correlation);
}

IndexList typical_rows(const Vector& weights) {
  constexpr Index kDraws = 8;
  const double share = weights.sum() / kDraws;
  IndexList rows;
  double passed = 0;
  for (Index i = 0; i < count(weights) && count(rows) < kDraws; ++i) {
    passed += weights[i];
    while (count(rows) < kDraws && passed >= (work(count(rows)) + 0.5) * share) rows.push_back(i);
  }
  return rows;
}

}  // namespace proxfit
