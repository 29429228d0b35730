#include "fit/leave_one_out/own_penalties.hpp"

#include <cmath>

#include "linalg/product.hpp"

namespace proxfit {
namespace {

using Eigen::placeholders::all;

constexpr double kWantedError = 1e-11;  // as a share of the typical held-out residual
constexpr Index kFewestNodes = 4;

// A fold's eigenvalues stray from those of all rows, the more the fewer those are. Any at rounding level
// carry no weight.
NewtonForm form_around(const Vector& eigenvalues, Index rows, const Vector& lams) {
  const double greatest = eigenvalues.maxCoeff(), stray = 1.2 + 40 / work(rows);
  const double least = (eigenvalues.array() > 1e-14 * greatest).select(eigenvalues, greatest).minCoeff();
  return {least / square(stray), greatest * stray, lams};
}

}  // namespace

// The work on a few folds. They are known by their places in it.
class OwnPenalties::Block {
 public:
  Block(const OwnPenalties& shared, const PlainFolds& folds, Index begin, Index end)
      : shared_(shared),
        threads_(shared.design_.threads()),
        rows_(folds.rows.subspan(begin, end - begin)),
        basis_(folds.basis.middleCols(begin, end - begin)),
        inflations_(folds.inflations.middleCols(begin, end - begin)),
        excess_(shared.design_.cols(), end - begin) {
    const auto& [ratios, scales] = shared.penalties_;
    if (scales) shared.design_.read_rows(rows_, excess_);
    for (Index s = 0; s < count(rows_); ++s) {
      for (Index j = 0; j < excess_.rows(); ++j)
        excess_(j, s) = ratios[rows_[s]] * (scales ? scales->ratio(rows_[s], j, excess_(j, s)) : 1) - 1;
    }
    lowest_ = excess_.colwise().minCoeff().cwiseMin(0);
  }

  // Adds nodes until each fold's interpolant has settled.
  void correct(Index target, MatrixSlot residuals) const {
    const NewtonForm& form = shared_.form_;
    IndexList open = first_indices(count(rows_));
    std::erase_if(open, [&](Index s) { return !(lowest_[s] > -1 && residuals.col(s).allFinite()); });
    const double tolerance = tolerance_for(target, residuals(all, Indices(open)));
    Matrix increments = Matrix::Zero(count(form.nodes), count(rows_));
    Vector doubts = Vector::Constant(count(rows_), kInfinity);
    doubts(Indices(open)).setZero();
    Index node = 0;
    for (; node < count(form.nodes) && !open.empty(); ++node) {
      const Index l = form.nodes[node];
      const Vector changes = solve(node, target, open, residuals.row(l).transpose(), tolerance);
      for (Index k = 0; k < count(open); ++k) {
        const Index s = open[k];
        increments(node, s) = changes[k] - form.functions.row(l).head(node).dot(increments.col(s).head(node));
        // The earlier increments count too, since one can be small by chance.
        doubts[s] = std::max(std::abs(increments(node, s)), doubts[s]) * form.rates[node];
      }
      std::erase_if(open, [&](Index s) { return node + 1 >= kFewestNodes && !(doubts[s] > tolerance); });
      threads_.poll();
    }
    add_product(1, form.functions.leftCols(node), increments.topRows(node), residuals, threads_);
    for (Index s = 0; s < count(rows_); ++s) {
      if (!(doubts[s] <= tolerance)) residuals.col(s).setConstant(std::nan(""));
    }
  }

 private:
  // One fold's conjugate gradients on (inverse(Q) + D) (c - t) = -D t.
  struct DescentOptions {
    Index at, place;  // its column in the tables of a solve, and its place in the block
    double coupling;  // Q = the full fit's + coupling * response response'
    double gain;      // from response' D c to the change of the held-out residual
    double reach;     // bounds the error of that change, per unit of what is left of the right-hand side
    double size = kInfinity;
  };

  double tolerance_for(Index target, const Matrix& residuals) const {
    const double typical =
        residuals.rowwise().stableNorm().minCoeff() / std::sqrt(work(residuals.cols() + 1));
    return kWantedError * typical +
           kEpsilon * shared_.spectrum_.components.col(target).stableNorm() / shared_.roots_.norm();
  }

  // Bounds the norm of the full fit's Q.
  double shrinkage(double lam) const {
    const Vector& eigenvalues = shared_.spectrum_.eigenvalues;
    const double least = count(eigenvalues) < shared_.spectrum_.penalized ? 0 : eigenvalues.minCoeff();
    return least > 0 ? lam / (least + lam) : 1;
  }

  // The changes of the `plain` held-out residuals of some folds at one node.
  Vector solve(Index node, Index target, Indices places, const Vector& plain, double tolerance) const {
    const Spectrum& spectrum = shared_.spectrum_;
    const Index l = shared_.form_.nodes[node], width = count(places);
    const double norm_of_all = shrinkage(shared_.lams_[l]);
    Matrix modes(basis_.rows(), width + 1);
    modes << basis_(all, places), spectrum.components.col(target);
    modes.array().colwise() *= shared_.resolvent(node).array();
    const Matrix responses = product(spectrum.loadings, modes, threads_);  // the last is the full fit
    Matrix left(excess_.rows(), width);  // what is left of the right-hand sides, in the order of `open`
    Vector changes(width);
    std::vector<DescentOptions> open;
    for (Index k = 0; k < width; ++k) {
      const Index s = places[k], i = rows_[s];
      const auto response = responses.col(k), excess = excess_.col(s);
      auto right = left.col(count(open));
      right = excess.cwiseProduct(shared_.roots_[i] * plain[s] * response - responses.col(width));
      const double gain = inflations_(l, s) / shared_.roots_[i], coupling = inflations_(l, s);
      const double norm = std::min(norm_of_all + coupling * response.squaredNorm(), 1.0);
      const double reach = gain * norm * excess.cwiseProduct(response).norm() / (1 + norm * lowest_[s]);
      changes[k] = -gain * response.dot(right);
      if (reach * right.norm() > tolerance) open.push_back({k, s, coupling, gain, reach});
    }
    descend(node, responses, std::move(open), left, tolerance, changes);
    return changes;
  }

  void descend(Index node, const Matrix& responses, std::vector<DescentOptions> open, Matrix& left,
               double tolerance, Vector& changes) const {
    // Each direction is Q times its source, which spares a product with inverse(Q).
    Matrix directions(left.rows(), left.cols()), sources(left.rows(), left.cols());
    for (int round = 0; round < 200 && !open.empty(); ++round) {
      Matrix shrunken = shared_.shrink(node, left.leftCols(count(open)));
      Index kept = 0;
      for (Index k = 0; k < count(open); ++k) {
        DescentOptions fold = open[k];
        const auto response = responses.col(fold.at), excess = excess_.col(fold.place);
        auto direction = directions.col(fold.at), source = sources.col(fold.at), rest = left.col(k);
        shrunken.col(k) += fold.coupling * response.dot(rest) * response;
        const double size = rest.dot(shrunken.col(k)), turn = size / std::exchange(fold.size, size);
        if (size <= 0) continue;
        if (round == 0) {
          direction = shrunken.col(k);
          source = rest;
        } else {
          direction = shrunken.col(k) + turn * direction;
          source = rest + turn * source;
        }
        const auto image = source + excess.cwiseProduct(direction);
        const double length = size / direction.dot(image);
        changes[fold.at] += fold.gain * length * excess.cwiseProduct(response).dot(direction);
        left.col(kept) = rest - length * image;
        if (fold.reach * left.col(kept).norm() > tolerance) open[kept++] = fold;
      }
      open.resize(kept);
      threads_.poll();
    }
    for (const DescentOptions& fold : open) changes[fold.at] = std::nan("");
  }

  const OwnPenalties& shared_;
  ThreadPool& threads_;
  Indices rows_;
  MatrixView basis_, inflations_;
  Matrix excess_;  // the diagonal of each fold's D
  Vector lowest_;
};

OwnPenalties::OwnPenalties(const Design& design, const FoldPenalties& penalties, Spectrum spectrum,
                           const Vector& roots, const Vector& lams)
    : design_(design),
      penalties_(penalties),
      spectrum_(std::move(spectrum)),
      roots_(roots),
      lams_(lams),
      form_(form_around(spectrum_.eigenvalues, design.rows(), lams)) {
  const Matrix& loadings = spectrum_.loadings;
  const Index size = loadings.rows();
  if (work(design.rows(), 2 * loadings.cols() - size) < work(size, loadings.cols()) / 3) return;
  const double room = std::max(work(design.rows(), size), 2e7) / work(size, size);
  for (double error = 1; error > 1e-9 && work(count(shrinkers_) + 1) < room;) {
    const Index node = count(shrinkers_);
    Matrix& shrinker = shrinkers_.emplace_back(Matrix::Identity(size, size));
    add_product(-1, loadings, Matrix(resolvent(node).asDiagonal() * loadings.transpose()), shrinker,
                design.threads());
    error *= form_.rates[node];
    if (node + 1 == count(form_.nodes)) break;
  }
}

Vector OwnPenalties::resolvent(Index node) const {
  const auto eigenvalues = spectrum_.eigenvalues.array();
  return (eigenvalues > 0).select((eigenvalues + lams_[form_.nodes[node]]).inverse(), 0);
}

// The full fit's Q times some vectors.
Matrix OwnPenalties::shrink(Index node, const MatrixView& values) const {
  ThreadPool& threads = design_.threads();
  if (node < count(shrinkers_)) return product(shrinkers_[node], values, threads);
  Matrix modes = product(spectrum_.loadings.transpose(), values, threads), shrunken = values;
  modes.array().colwise() *= resolvent(node).array();
  add_product(-1, spectrum_.loadings, modes, shrunken, threads);
  return shrunken;
}

void OwnPenalties::correct(const PlainFolds& folds, MatrixSlot residuals) const {
  const Index size = count(folds.rows), most = std::clamp<Index>(1000000 / design_.cols(), 24, 192);
  const Index blocks = size <= most ? 1 : round_up(blocks_of(size, most), 2);
  design_.threads().run_blocks(
      size, blocks_of(size, blocks), work(size, spectrum_.loadings.size(), 4), [&](Index begin, Index end) {
        const Block block(*this, folds, begin, end);
        for (Index t = 0; t < spectrum_.components.cols(); ++t)
          block.correct(t, residuals.block(t * count(lams_), begin, count(lams_), end - begin));
      });
}

}  // namespace proxfit
