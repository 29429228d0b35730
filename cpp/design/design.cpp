#include "design/design.hpp"

namespace proxfit {

void Design::regress(VectorView coefs, VectorView target, const Vector& weights, VectorSlot residual,
                     VectorSlot correlation) const {
  multiply(all(), coefs, residual);
  residual = target - residual;
  correlate(all(), Vector(weights.cwiseProduct(residual)), correlation);
}

IndexList typical_rows(const Vector& weights) {
  constexpr Index kDraws = 8, kRun = 16;
  const double share = weights.sum() / kDraws;
  IndexList rows;
  double passed = 0;
  rows.reserve(kDraws);
  double mark = share / 2;
  for (Index begin = 0; begin < count(weights) && count(rows) < kDraws; begin += kRun) {
    const Index end = std::min(begin + kRun, count(weights));
    if (const double after = passed + (end - begin == kRun ? weights.segment<kRun>(begin).sum() : kInfinity);
        after < mark) {
      passed = after;
      continue;
    }
    for (Index i = begin; i < end; ++i) {
      passed += weights[i];
      while (passed >= mark && weights[i] > 0 && count(rows) < kDraws) {
        rows.push_back(i);
        mark += share;
      }
    }
  }
  return rows;
}

}  // namespace proxfit
