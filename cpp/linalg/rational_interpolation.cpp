// Gaussian elimination with full pivoting on the Cauchy matrix 1 / (x + lam), which is its cross
// approximation (Bebendorf 2000). The relative error after each step is a product f(x) g(lam) of known
// factors, so nothing cancels.
#include "linalg/rational_interpolation.hpp"

#include <cmath>

#include "linalg/product.hpp"

namespace proxfit {
namespace {

using Eigen::ArrayXd;

constexpr double kError = 1e-13;

// Points that crowd at the ends of a range of eigenvalues, on a log scale.
ArrayXd sample_range(double least, double greatest, double weakest) {
  const double low = least + weakest, span = std::log((greatest + weakest) / low);
  const ArrayXd even = ArrayXd::LinSpaced(80 + std::lround(16 * span), 0, 1);
  return least + low * (span * even.square() * (3 - 2 * even)).expm1();
}

// The eigenvalues themselves, if they are known.
ArrayXd sample_spectrum(const Tridiagonal& t, double weakest) {
  if (t.is_diagonal()) {
    std::vector<double> positive(t.diagonal.begin(), t.diagonal.end());
    std::erase_if(positive, [](double value) { return !(value > 0); });
    return Eigen::Map<const ArrayXd>(positive.data(), count(positive));
  }
  const auto [least, greatest] = t.spectrum_ends();
  return sample_range(least, greatest, weakest);
}

Index largest(const ArrayXd& values) {
  return std::ranges::max_element(values, {}, [](double value) { return std::abs(value); }) - values.begin();
}

// Divides by the largest magnitude, unless all are zero, and returns that.
double normalize(ArrayXd& values) {
  const double unit = std::abs(values[largest(values)]);
  if (unit > 0) values /= unit;
  return unit;
}

struct Elimination {
  ArrayXd points, lams;
  ArrayXd f = ArrayXd::Ones(count(points)), g = ArrayXd::Ones(count(lams));

  // The next pivot.
  Index node() const { return largest(g); }
  double point() const { return points[largest(f)]; }

  // Takes it, and returns the share of the error that is left.
  double step() {
    const double lam = lams[node()], x = point();
    f *= (points - x) / (points + lam);
    g *= (lams - lam) / (lams + x);
    return normalize(f) * normalize(g);
  }
};

}  // namespace

RationalInterpolation::RationalInterpolation(const Tridiagonal& t, const Vector& lams, bool choose)
    : nodes(lams) {
  if (!choose) return;
  Elimination cauchy{sample_spectrum(t, lams.minCoeff()), lams};
  Matrix shares(count(lams), count(lams));
  IndexList chosen;
  for (double error = count(cauchy.points) > 0 ? 1 : 0;
       error > kError && 4 * count(chosen) < 3 * count(lams);) {
    const Index node = cauchy.node();
    const ArrayXd inverses = (lams.array() + cauchy.point()).inverse(),
                  factor = (lams.array() - lams[node]) * inverses;
    for (Index k = 0; k < count(chosen); ++k) shares.col(k).array() *= factor / factor[chosen[k]];
    shares.col(count(chosen)) = cauchy.g / cauchy.g[node] * inverses / inverses[node];
    chosen.push_back(node);
    error *= cauchy.step();
    if (!(error <= kError && shares.leftCols(count(chosen)).allFinite())) continue;
    nodes = lams(chosen);
    weights = shares.leftCols(count(chosen)).transpose();
  }
}

NewtonForm::NewtonForm(double least, double greatest, const Vector& lams) {
  Elimination cauchy{sample_range(least, greatest, lams.minCoeff()), lams};
  functions.resize(count(lams), std::min(count(lams), count(cauchy.points) - 1));
  while (count(nodes) < functions.cols() && (rates.empty() || rates.back() > 0)) {
    functions.col(count(nodes)) = cauchy.g / cauchy.g[cauchy.node()];
    nodes.push_back(cauchy.node());
    rates.push_back(cauchy.step());
  }
}

Matrix RationalInterpolation::spread(Matrix at_nodes, ThreadPool& threads) const {
  if (weights.size() == 0) return at_nodes;
  const Index groups = at_nodes.cols() / count(nodes);
  Matrix out(at_nodes.rows(), groups * weights.cols());
  for (Index k = 0; k < groups; ++k) {
    set_product(at_nodes.middleCols(k * count(nodes), count(nodes)), weights,
                out.middleCols(k * weights.cols(), weights.cols()), threads);
  }
  return out;
}

}  // namespace proxfit
