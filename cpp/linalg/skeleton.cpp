// Gaussian elimination with full pivoting on the Cauchy matrix 1 / (x + lam). The relative error after each
// step is a product f(x) g(lam) of known factors, so nothing cancels.
#include "linalg/skeleton.hpp"

#include <cmath>

#include "linalg/product.hpp"

namespace proxfit {
namespace {

using Eigen::ArrayXd;

constexpr double kError = 1e-13;

// The eigenvalues or, if they are unknown, points that crowd at the ends of their range on a log scale.
ArrayXd sample_spectrum(const Banded& t, double weakest) {
  if (t.width() == 0) {
    std::vector<double> positive(t.diagonal.begin(), t.diagonal.end());
    std::erase_if(positive, [](double value) { return !(value > 0); });
    return Eigen::Map<const ArrayXd>(positive.data(), count(positive));
  }
  const auto [least, greatest] = t.spectrum_ends();
  const double low = least + weakest, span = std::log((greatest + weakest) / low);
  const ArrayXd even = ArrayXd::LinSpaced(80 + std::lround(16 * span), 0, 1);
  return low * (span * even.square() * (3 - 2 * even)).exp() - weakest;
}

Index largest(const ArrayXd& values) {
  return std::ranges::max_element(values, {}, [](double value) { return std::abs(value); }) - values.begin();
}

// Divides by the largest magnitude, and returns that.
double normalize(ArrayXd& values) {
  const double unit = std::abs(values[largest(values)]);
  values /= unit;
  return unit;
}

}  // namespace

Skeleton::Skeleton(const Banded& t, const Vector& lams, Index solves) : nodes(lams) {
  if (count(lams) <= 8 || work(solves, t.size()) < work(200, count(lams))) return;
  const ArrayXd points = sample_spectrum(t, lams.minCoeff());
  ArrayXd f = ArrayXd::Ones(count(points)), g = ArrayXd::Ones(count(lams));
  Matrix shares(count(lams), count(lams));
  IndexList chosen;
  for (double error = count(points) > 0 ? 1 : 0; error > kError && 4 * count(chosen) < 3 * count(lams);) {
    const Index node = largest(g);
    const double point = points[largest(f)];
    const ArrayXd inverses = (lams.array() + point).inverse(),
                  factor = (lams.array() - lams[node]) * inverses;
    for (Index k = 0; k < count(chosen); ++k) shares.col(k).array() *= factor / factor[chosen[k]];
    shares.col(count(chosen)) = g / g[node] * inverses / inverses[node];
    chosen.push_back(node);
    f *= (points - point) / (points + lams[node]);
    g *= factor;
    error *= normalize(f) * normalize(g);
    if (!(error <= kError && shares.leftCols(count(chosen)).allFinite())) continue;
    nodes = lams(chosen);
    weights = shares.leftCols(count(chosen)).transpose();
  }
}

Matrix Skeleton::spread(Matrix at_nodes, Team& team) const {
  if (weights.size() == 0) return at_nodes;
  const Index groups = at_nodes.cols() / count(nodes);
  Matrix out(at_nodes.rows(), groups * weights.cols());
  for (Index k = 0; k < groups; ++k) {
    set_product(at_nodes.middleCols(k * count(nodes), count(nodes)), weights,
                out.middleCols(k * weights.cols(), weights.cols()), team);
  }
  return out;
}

}  // namespace proxfit
