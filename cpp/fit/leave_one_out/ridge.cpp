// The held-out residual is r / (1 - h), where h is the row's leverage. Both r and 1 - h are split into their
// value at lam = 0 and lam times a rest. Nothing then cancels for a row that least squares fits exactly, and
// lam = 0 gives the limit.
#include "fit/leave_one_out/ridge.hpp"

#include <cmath>

#include "fit/fit.hpp"
#include "linalg/product.hpp"
#include "linalg/rational_interpolation.hpp"

namespace proxfit {
namespace {

using Eigen::placeholders::all;

constexpr double kHighLeverage = 1e-2;  // where 1 - h is less, it is not found by subtraction
constexpr double kUnknown = 1e-12;      // where 1 - h is less but not zero, rounding hides it

bool is_tall(const RidgeData& data) { return data.design.rows() > data.design.cols() + 1; }

// 1 / (eigenvalue + lam), or 0 in the null space.
Matrix resolvents(const Vector& eigenvalues, const Vector& lams) {
  return Matrix::NullaryExpr(count(eigenvalues), count(lams), [&](Index k, Index l) {
    return eigenvalues[k] > 0 ? 1 / (eigenvalues[k] + lams[l]) : 0;
  });
}

// What all rows share: the factors of T + lam I, and their solutions for B' times the weighted targets. Both
// are at the interpolation's nodes.
struct Resolvents {
  RationalInterpolation interpolation;
  IndexList null;  // where T has a zero eigenvalue
  std::vector<ShiftedFactor> factors;
  Matrix null_components, solved;  // the columns of `solved` are by target, and then by node

  Resolvents(const Tridiagonal& t, const Matrix& components, const Vector& lams, const RidgeData& data)
      : interpolation(t, lams, data.planner.interpolates(count(lams), data.design.rows(), t.size())),
        factors(interpolation.nodes.size()),
        solved(t.size(), components.cols() * count(factors)) {
    ThreadPool& threads = data.threads();
    if (interpolation.weights.size() > 0) data.planner.trace.note("rational_interpolation", t.size());
    const Tridiagonal regular = t.without_null_space();
    for (Index k = 0; k < t.size(); ++k) {
      if (regular.diagonal[k] == kInfinity) null.push_back(k);
    }
    null_components = components(null, all);
    threads.run(count(factors), work(count(factors), t.size(), 28),
                [&](Index k) { factors[k] = ShiftedFactor(regular, interpolation.nodes[k]); });
    threads.run(solved.cols(), work(10, solved.size()), [&](Index k) {
      solved.col(k) = components.col(k / count(factors));
      factors[k % count(factors)].solve(solved.col(k));
    });
  }
};

// For some rows, one in each row of these: r = residuals + lam * residual_rests, 1 - h = one_minus_h + lam *
// leverage_rests. Residuals are times the root of the row's weight.
struct Split {
  Vector one_minus_h;
  Matrix residuals, leverage_rests, residual_rests;
  Vector penalized_mass;  // the squared norm of the row of B

  Split(const MatrixView& basis, const Resolvents& shared, ThreadPool& threads);
};

// The parts at lam = 0 cover only the null space within B.
Split::Split(const MatrixView& basis, const Resolvents& shared, ThreadPool& threads)
    : one_minus_h(Vector::Zero(basis.rows())),
      residuals(product(Matrix(basis(all, shared.null)), shared.null_components, threads)),
      leverage_rests(shared.interpolation.spread(inverse_diagonals(basis, shared.factors, threads), threads)),
      residual_rests(shared.interpolation.spread(product(basis, shared.solved, threads), threads)),
      penalized_mass(Vector::Zero(basis.rows())) {
  for (const auto column : basis.colwise()) penalized_mass += column.cwiseAbs2();
  for (const Index k : shared.null) one_minus_h += basis.col(k).cwiseAbs2();
}

class LeaveOneOut {
 public:
  LeaveOneOut(const RidgeData& data, Matrix targets, const Vector& lams, const FoldPenalties* own,
              const ResidualSink& sink)
      : data_(data),
        threads_(data.threads()),
        lams_(lams),
        weakest_(std::min_element(lams.begin(), lams.end()) - lams.begin()),
        roots_(data.weights.cwiseSqrt()),
        shape_(shape_of(data.design, count(lams))),
        all_targets_(std::move(targets)),
        own_(own),
        sink_(sink) {
    shape_.targets = all_targets_.cols();
  }

  WholeFits wide() {
    const RowSpectrum spectrum =
        row_spectrum(data_, lams_.minCoeff(), own_ != nullptr ? Detail::kEigenvectors : Detail::kTridiagonal);
    Matrix loadings(own_ != nullptr ? data_.design.cols() : 0, spectrum.t.size());
    if (own_ != nullptr)
      data_.design.correlate(data_.design.all(), Matrix(roots_.asDiagonal() * spectrum.penalized()),
                             loadings);
    return by_batches([&] {
      const Matrix weighted = targets_.transpose() * roots_.asDiagonal();
      const Matrix components = product(weighted, spectrum.penalized(), threads_).transpose();
      if (own_ != nullptr) prepare_corrections(spectrum.t.diagonal, loadings, components);
      const Split split(spectrum.penalized(), Resolvents(spectrum.t, components, lams_, data_), threads_);
      const IndexList rows = first_indices(count(roots_));
      sink_(rows, top_, held_out(rows, spectrum.penalized(), split, 1e-20));
      const Vector shrinkage = split.leverage_rests.colwise().sum().transpose().cwiseProduct(lams_);
      const double rank = work(count(roots_)) - (data_.centre ? 1 : 0) - split.one_minus_h.sum();
      return WholeFits{shape_.targets == 1 ? Matrix(roots_.asDiagonal() * split.residual_rests) : Matrix(),
                       true, (rank - shrinkage.array()).max(0)};
    });
  }

  WholeFits tall() {
    const TallSpectrum tall(data_);
    const bool many = own_ == nullptr && data_.planner.loo_by_eigenvectors(shape_);
    if (many) data_.planner.trace.note("loo_by_eigenvectors", data_.design.cols());
    // A nearly dependent column has large coefficients. Their rounding cancels only within one row, and only
    // in a basis of eigenvectors.
    const bool frail = tall.least_pivot() < 1e-5, diagonal = many || own_ != nullptr || frail;
    least_one_minus_h_ = frail ? std::min(1e10 * tall.r_factor().distortion, kHighLeverage) : kHighLeverage;
    const RowSpectrum spectrum =
        tall.of_rows(lams_.minCoeff(), diagonal ? Detail::kEigenvectors : Detail::kTridiagonal);
    to_basis_ = tall.coefficients(spectrum.basis).transpose();
    mean_in_basis_ = product(to_basis_, tall.r_factor().means, threads_);
    if (data_.planner.keeps_loo_basis(shape_)) {
      Matrix basis(to_basis_.rows(), count(roots_));
      threads_.run_blocks(
          basis.cols(), 192, work(basis.cols(), to_basis_.size()) / 8,
          [&](Index begin, Index end) { read_basis(begin, basis.middleCols(begin, end - begin)); });
      basis_ = std::move(basis);
    }
    return by_batches([&] { return solve_tall(tall, spectrum, many, frail); });
  }

  // The increasing rows that tall() has left to wide().
  const IndexList& postponed() const { return postponed_; }

 private:
  // The tables of a batch of targets stay small. All batches give the same whole fits.
  WholeFits by_batches(const std::function<WholeFits()>& solve) {
    WholeFits whole;
    const Index batch = data_.planner.loo_batch(shape_);
    for (Index first = 0; first < shape_.targets; first += batch) {
      targets_ = batch >= shape_.targets
                     ? std::move(all_targets_)
                     : Matrix(all_targets_.middleCols(first, std::min(batch, shape_.targets - first)));
      top_ = first * count(lams_);
      whole = solve();
      threads_.poll();
    }
    return whole;
  }

  WholeFits solve_tall(const TallSpectrum& tall, const RowSpectrum& spectrum, bool many, bool frail) {
    Matrix correlations(data_.design.cols(), targets_.cols());
    data_.design.correlate(data_.design.all(), Matrix(data_.weights.asDiagonal() * targets_), correlations);
    components_ = product(to_basis_, correlations, threads_);
    const Resolvents shared(spectrum.t, components_.bottomRows(spectrum.t.size()), lams_, data_);
    if (own_ != nullptr) {
      prepare_corrections(spectrum.t.diagonal,
                          product(tall.r_factor().factor.transpose(), spectrum.penalized(), threads_),
                          components_.bottomRows(spectrum.t.size()));
    }
    if (many) {
      solve_by_modes(spectrum.t.diagonal, shared.interpolation);
    } else {
      solve_by_lams(shared);
    }

    IndexList high = first_indices(count(roots_));
    std::erase_if(high, [&](Index i) { return one_minus_h_[i] >= least_one_minus_h_; });
    const double noise = std::min(square(8 * std::max(tall.r_factor().distortion, 16 * kEpsilon)), 1e-20);
    if (frail && own_ == nullptr && data_.planner.loo_by_row_spectrum(shape_, count(high)))
      postponed_ = std::exchange(high, {});
    for (Index first = 0; first < count(high); first += 32) {
      const IndexList rows(high.begin() + first, high.begin() + std::min(first + 32, count(high)));
      sink_(rows, top_,
            frail ? Matrix::Constant(targets_.cols() * count(lams_), count(rows), std::nan(""))
                  : held_out_of_high_rows(rows, shared, noise));
    }
    return whole_fits(spectrum.t, shared);
  }

  // `loadings` is Z' B, weighted.
  void prepare_corrections(const Vector& eigenvalues, Matrix loadings, Matrix components) {
    if (!(eigenvalues.array() > 0).any()) return;
    loadings.array().colwise() *= data_.scales().array();
    corrector_.emplace(data_.design, *own_,
                       OwnPenalties::Spectrum{eigenvalues, std::move(loadings), std::move(components),
                                              (data_.penalties.array() > 0).count()},
                       roots_, lams_);
  }

  // A fit keeps the share T inverse(T + lam I) of the penalized components.
  WholeFits whole_fits(const Tridiagonal& t, const Resolvents& shared) const {
    const Matrix solved =
        shared.interpolation.spread(shared.solved.leftCols(count(shared.factors)), threads_);
    Matrix kept = components_.col(0).replicate(1, count(lams_)), traces(1, count(shared.factors));
    for (Index l = 0; l < count(lams_); ++l) kept.col(l).tail(t.size()) = t.times(solved.col(l));
    for (Index k = 0; k < traces.cols(); ++k) traces(0, k) = shared.factors[k].inverse_trace();
    const Vector shrinkage = lams_.cwiseProduct(shared.interpolation.spread(traces, threads_).transpose());
    return {shape_.targets == 1 ? product(to_basis_.transpose(), kept, threads_) : Matrix(), false,
            (work(kept.rows() - count(shared.null)) - shrinkage.array()).max(0)};
  }

  double intercept_leverage() const { return data_.centre ? 1 / data_.weights.sum() : 0; }

  // The rows from `first` on in the orthonormal basis, a column each, before weighting.
  void read_basis(Index first, MatrixSlot rows) const {
    if (basis_.size() > 0) {
      rows = basis_.middleCols(first, rows.cols());
      return;
    }
    data_.design.multiply_rows(first, to_basis_, rows);
    rows.colwise() -= mean_in_basis_;
  }

  void solve_by_lams(const Resolvents& shared) {
    const Index penalized = shared.solved.rows();
    one_minus_h_.resize(count(roots_));
    const double cycles = work(count(roots_), to_basis_.size() + 4 * penalized * count(lams_)) / 8;
    threads_.run_blocks(count(roots_), own_ != nullptr ? 192 : 96, cycles, [&](Index begin, Index end) {
      Matrix rows(to_basis_.rows(), end - begin);
      read_basis(begin, rows);
      const auto roots = roots_.segment(begin, end - begin).asDiagonal();
      const Matrix basis = roots * rows.transpose();
      auto residuals = targets_.middleRows(begin, end - begin);
      add_product(-1, rows.transpose(), components_, residuals, threads_);
      Split split(basis.rightCols(penalized), shared, threads_);
      split.residuals += roots * residuals;
      split.one_minus_h.array() += 1 -
                                   intercept_leverage() * data_.weights.segment(begin, end - begin).array() -
                                   basis.rowwise().squaredNorm().array();
      IndexList which(end - begin);
      for (Index s = 0; s < count(which); ++s) {
        which[s] = begin + s;
        one_minus_h_[begin + s] = split.one_minus_h[s] + lams_[weakest_] * split.leverage_rests(s, weakest_);
        if (one_minus_h_[begin + s] < least_one_minus_h_)
          split.one_minus_h[s] = std::nan("");  // spares it a correction
      }
      pass_on_low_rows(begin, held_out(which, basis.rightCols(penalized), split, -1));
    });
  }

  void solve_by_modes(const Vector& eigenvalues, const RationalInterpolation& interpolation) {
    const Index width = targets_.cols(), penalized = count(eigenvalues), lams = count(lams_);
    // The shares lam / (eigenvalue + lam) are from_modes * to_modes.
    const Matrix to_modes = resolvents(eigenvalues, interpolation.nodes).transpose();
    const Index modes = to_modes.rows();
    const Matrix from_modes =
        lams_.asDiagonal() * interpolation.spread(Matrix::Identity(modes, modes), threads_).transpose();
    // For each target: the modes of the shrunken fit, and then the least-squares fit.
    Matrix to_fits = Matrix::Zero((modes + 1) * width, components_.rows());
    for (Index t = 0; t < width; ++t) {
      to_fits.middleRows(t * (modes + 1), modes).rightCols(penalized) =
          to_modes * components_.col(t).tail(penalized).asDiagonal();
      to_fits.row(t * (modes + 1) + modes) = components_.col(t);
    }
    one_minus_h_.resize(count(roots_));
    const double intercept = intercept_leverage();
    const double cycles = work(count(roots_), to_basis_.size() + 8 * width * lams) / 8;
    threads_.run_blocks(count(roots_), 192, cycles, [&](Index begin, Index end) {
      Matrix rows(to_basis_.rows(), end - begin);
      read_basis(begin, rows);
      const Matrix fits = product(to_fits, rows, threads_);
      rows = rows.cwiseAbs2();
      Matrix inflation =
          product(from_modes, product(to_modes, rows.bottomRows(penalized), threads_), threads_);
      for (Index i = begin; i < end; ++i) {
        const double weight = data_.weights[i];
        const double one_minus_h = 1 - weight * (intercept + rows.col(i - begin).sum());
        auto column = inflation.col(i - begin).array();
        one_minus_h_[i] = one_minus_h + weight * column[weakest_];
        column = (one_minus_h + weight * column).inverse();
      }
      Matrix found(width * lams, end - begin);
      for (Index t = 0; t < width; ++t) {
        auto shrunken = found.middleRows(t * lams, lams);
        set_product(from_modes, fits.middleRows(t * (modes + 1), modes), shrunken, threads_);
        for (Index i = begin; i < end; ++i) {
          const double residual = targets_(i, t) -= fits(t * (modes + 1) + modes, i - begin);
          shrunken.col(i - begin) =
              (shrunken.col(i - begin).array() + residual) * inflation.col(i - begin).array();
        }
      }
      pass_on_low_rows(begin, std::move(found));
    });
  }

  // The rows of high leverage are left for later.
  void pass_on_low_rows(Index first, Matrix found) const {
    IndexList rows;
    rows.reserve(found.cols());
    for (Index s = 0; s < found.cols(); ++s) {
      if (!(one_minus_h_[first + s] >= least_one_minus_h_)) continue;
      if (count(rows) < s) found.col(count(rows)) = found.col(s);
      rows.push_back(first + s);
    }
    if (!rows.empty()) sink_(rows, top_, found.leftCols(count(rows)));
  }

  // The projection H of least squares has H H = H and H r = 0, which give 1 - h and r from the other rows.
  Matrix held_out_of_high_rows(const IndexList& rows, const Resolvents& shared, double noise) const {
    Matrix basis(to_basis_.rows(), count(rows)), hat(count(roots_), count(rows));
    threads_.run(count(rows), work(count(rows), to_basis_.size()),
                 [&](Index s) { read_basis(rows[s], basis.col(s)); });
    data_.design.multiply(data_.design.all(), product(to_basis_.transpose(), basis, threads_), hat);
    const Matrix weighted = roots_(rows).asDiagonal() * basis.bottomRows(shared.solved.rows()).transpose();
    Split split(weighted, shared, threads_);
    for (Index s = 0; s < count(rows); ++s) {
      auto column = hat.col(s);
      column.array() += intercept_leverage() - mean_in_basis_.dot(basis.col(s));
      column.array() *= roots_[rows[s]] * roots_.array();
      const double leverage = std::exchange(column[rows[s]], 0);
      split.one_minus_h[s] = column.squaredNorm() / leverage;
      column.array() *= roots_.array();
      for (Index k = 0; k < targets_.cols(); ++k)
        split.residuals(s, k) = -column.dot(targets_.col(k)) / leverage;
    }
    return held_out(rows, weighted, split, noise);
  }

  // A 1 - h of at most `noise` stands for zero.
  Matrix held_out(const IndexList& rows, const MatrixView& basis, const Split& split, double noise) const {
    using Flags = Eigen::Array<bool, Eigen::Dynamic, 1>;
    const Eigen::ArrayXd inverse_roots = roots_(rows).cwiseInverse();
    const Flags interpolated = split.one_minus_h.array() <= noise;
    // An interpolated row keeps only the rests, with lam cancelled.
    const Eigen::ArrayXd on = interpolated.select(0, Eigen::ArrayXd::Ones(count(rows))), off = 1 - on;
    const Eigen::ArrayXd base = on * split.one_minus_h.array();
    const Eigen::ArrayXd mass = off * split.penalized_mass.array();
    Matrix found(count(rows), split.residual_rests.cols()),
        inflations(count(rows), corrector_ ? count(lams_) : 0);
    for (Index k = 0; k < found.cols(); ++k) {
      const Index t = k / count(lams_), l = k % count(lams_);
      const auto factor = off + on * lams_[l];
      const auto one_minus_h = base + factor * split.leverage_rests.col(l).array();
      const auto residual =
          on * split.residuals.col(t).array() + factor * split.residual_rests.col(k).array();
      found.col(k) =
          (on * one_minus_h + mass > kUnknown).select(residual * inverse_roots / one_minus_h, std::nan(""));
      if (k < inflations.cols()) inflations.col(k) = factor / one_minus_h;
    }
    Matrix by_row = found.transpose();
    if (corrector_) corrector_->correct({rows, basis.transpose(), inflations.transpose()}, by_row);
    return by_row;
  }

  const RidgeData& data_;
  ThreadPool& threads_;
  const Vector& lams_;
  Index weakest_;  // its place in the lams
  Vector roots_;
  ProblemShape shape_;
  Matrix all_targets_;  // centred
  Matrix targets_;      // a batch of them; for tall data, they become the residuals of least squares
  Index top_ = 0;       // its first place, by target and then by lam
  const FoldPenalties* own_;
  const ResidualSink& sink_;
  std::optional<OwnPenalties> corrector_;

  // For tall data.
  Matrix to_basis_, components_, basis_;
  Vector mean_in_basis_;
  IndexList postponed_;
  Vector one_minus_h_;            // 1 - h at the weakest lam
  double least_one_minus_h_ = 0;  // below it, a row has high leverage
};

}  // namespace

WholeFits ridge_loo(const RidgeData& data, Matrix targets, const Vector& lams, const FoldPenalties* own,
                    const ResidualSink& sink) {
  data.planner.trace.note("ridge_loo", data.design.cols());
  if (!is_tall(data)) return LeaveOneOut(data, std::move(targets), lams, own, sink).wide();
  LeaveOneOut problem(data, targets, lams, own, sink);
  WholeFits whole = problem.tall();
  if (const IndexList& high = problem.postponed(); !high.empty()) {
    data.planner.trace.note("loo_by_row_spectrum", data.design.rows());
    const ResidualSink only_high = [&](Indices /*rows*/, Index top, const MatrixView& found) {
      sink(high, top, Matrix(found(all, high)));
    };
    LeaveOneOut(data, std::move(targets), lams, own, only_high).wide();
  }
  return whole;
}

Vector ridge_df(const RidgeData& data, const Vector& lams) {
  const RowSpectrum spectrum = is_tall(data)
                                   ? TallSpectrum(data).of_rows(lams.minCoeff(), Detail::kEigenvalues)
                                   : row_spectrum(data, lams.minCoeff(), Detail::kEigenvalues);
  const Index unpenalized = spectrum.unpenalized - (data.centre && !is_tall(data) ? 1 : 0);
  const Matrix shares = spectrum.t.diagonal.asDiagonal() * resolvents(spectrum.t.diagonal, lams);
  return shares.colwise().sum().array() + work(unpenalized);
}

}  // namespace proxfit
