#include "design/r_factor.hpp"

#include <cmath>

#include "linalg/cholesky.hpp"
#include "linalg/probe.hpp"

namespace proxfit {
namespace {

struct Source {
  const Design& design;
  const Matrix& extra;
  const Vector& weights;
  bool centre;

  Index width() const { return design.cols() + extra.cols(); }

  // The lower triangle of the centred Gram matrix. Returns the squares before centring.
  Vector gram(MatrixSlot out, Vector& means) const {
    const Index size = width();
    out.setZero();
    design.add_gram(design.all(), extra, weights, 0, out, Rounding::kNone);
    Vector squares = out.diagonal().head(size);
    finish_gram<double>(out, out(size, size), centre);
    means = centre ? Vector(out.row(size).head(size) / out(size, size)) : Vector::Zero(size);
    return squares;
  }

  // (A - means) v, centred again to remove the rounding of the means.
  Matrix multiply(const Matrix& v) const {
    Matrix product(design.rows(), v.cols());
    design.multiply(design.all(), v.topRows(design.cols()), product);
    for (Index s = 0; s < v.cols(); ++s) {
      for (Index t = 0; t < extra.cols(); ++t) product.col(s) += v(design.cols() + t, s) * extra.col(t);
      product.col(s) = (weights.array() > 0).select(product.col(s), 0);
      if (centre) product.col(s).array() -= weights.dot(product.col(s)) / weights.sum();
    }
    return product;
  }

  Matrix correlate(const Matrix& values) const {
    const Matrix weighted = weights.asDiagonal() * values;
    Matrix sums(width(), values.cols());
    design.correlate(design.all(), weighted, sums.topRows(design.cols()));
    for (Index t = 0; t < extra.cols(); ++t) {
      for (Index s = 0; s < values.cols(); ++s)
        sums(design.cols() + t, s) = extra.col(t).dot(weighted.col(s));
    }
    return sums;
  }
};

// By row of the factor: about how many times rounding in the Gram matrix is magnified there. That is the
// squared norm of the row of inverse(L) diag(norms), which a few probes estimate. It can be large though no
// pivot is small.
Vector magnifications(const Cholesky<double>& cholesky, const Vector& norms) {
  constexpr Index kProbes = 4;
  Vector sums = Vector::Zero(count(norms));
  for (int probe = 0; probe < kProbes; ++probe) {
    Vector x = probing_vector(count(norms), probe).cwiseProduct(norms);
    cholesky.solve_lower(x);
    sums += x.cwiseAbs2() / kProbes;
  }
  return sums.cwiseMax(norms.cwiseQuotient(cholesky.lower().diagonal()).cwiseAbs2());
}

// Zero for the columns that Cholesky's method with pivoting takes before what is left of each falls to
// `least`, and infinity for the others. Those then depend on the first with small coefficients.
Vector floors_by_pivoting(const MatrixView& lower, const Vector& least, ThreadPool& threads) {
  const Index size = lower.rows();
  Vector floors = Vector::Constant(size, kInfinity), left = lower.diagonal();
  const Vector inverses = left.cwiseInverse();
  Matrix factor(size, size);
  for (Index step = 0; step < size; ++step) {
    const Vector shares = (left.array() > least.array()).select(left.cwiseProduct(inverses), 0);
    const Index best = std::ranges::max_element(shares.data(), shares.data() + size) - shares.data();
    if (shares[best] == 0) break;
    factor.col(step) << lower.row(best).head(best).transpose(), lower.col(best).tail(size - best);
    threads.run_blocks(size, 512, work(size, step) / 4, [&](Index begin, Index end) {
      auto rows = factor.middleRows(begin, end - begin);
      const auto term = [&](Index k) { return factor(best, k) * rows.col(k); };
      Index k = 0;
      for (; k + 4 <= step; k += 4) rows.col(step) -= term(k) + term(k + 1) + term(k + 2) + term(k + 3);
      for (; k < step; ++k) rows.col(step) -= term(k);
    });
    factor.col(step) /= std::sqrt(left[best]);
    left -= factor.col(step).cwiseAbs2();
    left[best] = floors[best] = 0;
  }
  return floors;
}

// `floors` holds the rounding noise in each column, apart from that of this computation.
RFactor factor_level(const Source& source, Vector floors, double doubtful, int level) {
  ThreadPool& threads = source.design.threads();
  const Index size = source.width();
  RFactor result;
  Cholesky<double> cholesky;
  auto storage = cholesky.grow(size + 1);
  const Vector summed = source.gram(storage, result.means);
  cholesky.truncate(size);
  auto lower = cholesky.lower();
  const Vector squares = lower.diagonal().cwiseMax(0), norms = squares.cwiseSqrt();
  if (!(lower.diagonal().array() < 1e290).all()) {
    result.factor.setConstant(1, size, kInfinity);
    return result;
  }
  floors += 8 * kEpsilon * norms;
  const Vector least = ((level == 0 ? 1e4 : 4) * floors.cwiseAbs2()).cwiseMax(doubtful * squares);
  const Matrix gram = lower.triangularView<Eigen::Lower>();
  IndexList aside = cholesky.factor(least, threads);
  Vector magnified = magnifications(cholesky, norms);
  // Projecting on ill-conditioned columns would magnify the rounding in what is left of the others.
  if (magnified.maxCoeff() > (aside.empty() ? 10 / doubtful : 1e3)) {
    lower = gram;
    aside =
        cholesky.factor(floors_by_pivoting(lower, least.cwiseMax(10 * doubtful * squares), threads), threads);
    magnified = magnifications(cholesky, norms);
  }
  result.distortion = 16 * kEpsilon * magnified.maxCoeff();
  IndexList kept = first_indices(size), doubted;
  std::erase_if(kept, [&](Index j) { return std::isinf(lower(j, j)); });
  std::ranges::copy_if(aside, std::back_inserter(doubted), [&](Index j) { return norms[j] > 2 * floors[j]; });

  // The sums are rounded before they are centred, and then again by the factoring.
  double cancelled = 1;
  for (const Index j : kept) cancelled = std::max(cancelled, summed[j] / squares[j]);
  result.rounding = kEpsilon / 2 * (cancelled * sum_rounding(source.design.rows()) + sum_rounding(size));

  result.pivots = kept;
  result.factor.setZero(count(kept), size);
  for (Index k = 0; k < count(kept); ++k) {
    const Index j = kept[k];
    result.factor.row(k).tail(size - j) = lower.col(j).tail(size - j);
  }
  for (const Index j : aside) {
    if (norms[j] <= 2 * floors[j]) result.factor.col(j).setZero();
  }
  if (doubted.empty()) return result;

  // Each column of `mix` turns A into what is left of one doubted column after projection.
  const Index extra = count(doubted);
  Matrix mix = Matrix::Zero(size, extra), shares = Matrix::Zero(size, extra), rest;
  for (Index s = 0; s < extra; ++s) {
    mix(doubted[s], s) = 1;
    shares(kept, s) = result.factor.col(doubted[s]);
  }
  for (int round = 0; round < 3; ++round) {
    // The first shares cover only the columns before each; the second round completes them, the third
    // refines.
    if (round > 0) shares = source.correlate(rest);
    threads.run(extra, work(size, size, extra), [&](Index s) {
      if (round > 0) {
        cholesky.solve_lower(shares.col(s));
        result.factor.col(doubted[s]) += shares(kept, s);
      }
      cholesky.solve_upper(shares.col(s));
    });
    mix -= shares;
    rest = source.multiply(mix);
    bool vanished = true;
    for (Index s = 0; s < extra; ++s) {
      vanished &=
          source.weights.dot(rest.col(s).cwiseAbs2()) <= square(2 * mix.col(s).cwiseAbs().dot(floors));
    }
    if (vanished) return result;
  }
  Vector rest_floors(extra);
  for (Index s = 0; s < extra; ++s) rest_floors[s] = mix.col(s).cwiseAbs().dot(floors);
  const auto design =
      make_design(DenseMatrix<double>{rest.data(), rest.rows(), extra, 1, rest.rows()}, nullptr, threads);
  const RFactor deeper = factor_level({*design, Matrix(rest.rows(), 0), source.weights, source.centre},
                                      rest_floors, doubtful, level + 1);
  result.factor.conservativeResize(count(kept) + deeper.factor.rows(), size);
  auto added = result.factor.bottomRows(deeper.factor.rows());
  added.setZero();
  added(Eigen::placeholders::all, doubted) = deeper.factor;
  for (const Index s : deeper.pivots) result.pivots.push_back(doubted[s]);
  result.distortion = std::max(result.distortion, deeper.distortion);
  return result;
}

}  // namespace

RFactor r_factor(const Design& design, const Matrix& extra, const Vector& weights, bool centre,
                 const Vector& levels, double doubtful) {
  RFactor result = factor_level({design, extra, weights, centre},
                                kEpsilon / 2 * std::sqrt(weights.sum()) * levels.cwiseAbs(), doubtful, 0);
  result.partial_norms.setConstant(result.factor.cols(), kInfinity);
  if (result.pivots.empty()) return result;
  Cholesky<double> triangle;
  triangle.grow(count(result.pivots)) = result.factor(Eigen::placeholders::all, result.pivots).transpose();
  result.partial_norms(result.pivots) =
      triangle.inverse_diagonal(design.threads()).cwiseSqrt().cwiseInverse();
  return result;
}

}  // namespace proxfit
