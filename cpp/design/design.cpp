#include "design/design.hpp"

namespace proxfit {

void Design::regress(VectorView coefs, VectorView target, const Vector& weights, VectorSlot residual,
                     VectorSlot correlation) const {
  multiply(all(), coefs, residual);
  residual = target - residual;
  correlate(all(), Vector(weights.cwiseProduct(residual)), correlation);
}

IndexList typical_rows(const Vector& weights) {
  constexpr Index kDraws = 8, kRun = 64;
  const double share = weights.sum() / kDraws;
  IndexList rows;
  double passed = 0;
  const auto next_mark = [&] { return (work(count(rows)) + 0.5) * share; };
  for (Index begin = 0; begin < count(weights) && count(rows) < kDraws; begin += kRun) {
    const Index end = std::min(begin + kRun, count(weights));
    if (const double after = passed + weights.segment(begin, end - begin).sum(); after < next_mark()) {
      passed = after;
      continue;
    }
    for (Index i = begin; i < end; ++i) {
      passed += weights[i];
      while (count(rows) < kDraws && weights[i] > 0 && passed >= next_mark()) rows.push_back(i);
    }
  }
  return rows;
}

}  // namespace proxfit
