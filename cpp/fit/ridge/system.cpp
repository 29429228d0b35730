#include "fit/ridge/system.hpp"

#include <cmath>

#include "fit/least_squares.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/householder.hpp"
#include "linalg/product.hpp"

namespace proxfit {
namespace {

template <class Solve>
void solve_each(RidgeSteps& steps, double cycles_each, ThreadPool& threads, const Solve& solve) {
  threads.run(steps.values.cols(), cycles_each * work(steps.values.cols()),
              [&](Index k) { solve(steps.values.col(k), steps.lams[k]); });
}

template <class S>
void solve_by_cholesky(const Cholesky<S>& factor, Matrix& inverse_root, RidgeSteps& steps,
                       ThreadPool& threads) {
  const Index size = factor.size();
  if constexpr (std::is_same_v<S, double>) {
    // Many right-hand sides repay an explicit inverse, which is applied by matrix products.
    if (steps.values.cols() > 8 + size / 16) {
      if (inverse_root.size() == 0)
        solve_upper(factor.lower().transpose(), inverse_root.setIdentity(size, size), threads);
      steps.values = product(inverse_root, product(inverse_root.transpose(), steps.values, threads), threads);
      return;
    }
  }
  solve_each(steps, work(size, size), threads, [&](VectorSlot x, double /*lam*/) {
    const double unit = std::max(x.lpNorm<Eigen::Infinity>(), 1e-300);
    VectorOf<S> scaled = (x / unit).cast<S>();
    factor.solve(scaled);
    x = unit * scaled.template cast<double>();
  });
}

// outer * inverse(T + lam I) * outer', with a further factor T in the middle if `whitened`.
std::function<void(RidgeSteps&)> through_spectrum(Matrix outer, Tridiagonal t, bool whitened,
                                                  ThreadPool& threads) {
  return [outer = std::move(outer), t = std::move(t), whitened, &threads](RidgeSteps& steps) {
    steps.values = product(outer.transpose(), steps.values, threads);
    solve_each(steps, work(50, t.size()), threads, [&](VectorSlot x, double lam) {
      if (whitened && lam == 0) return;
      if (whitened) x = t.times(x);
      ShiftedFactor(t, lam).solve(x);
    });
    steps.values = product(outer, steps.values, threads);
  };
}

RidgeInverse by_qr(std::function<void(RidgeSteps&)> apply) {
  return {.apply = std::move(apply), .name = "qr", .decides_rank = true};
}

}  // namespace

RidgeSystem::RidgeSystem(RidgeData data, Vector target)
    : data_(std::move(data)),
      target_(std::move(target)),
      roots_(wide() ? data_.weights.cwiseSqrt() : Vector()),
      total_weight_(data_.weights.sum()) {}

const ColumnMoments& RidgeSystem::moments() {
  if (!moments_) moments_.emplace(data_.design, Vector(data_.weights.cwiseProduct(target_)), data_.weights);
  return *moments_;
}

void RidgeSystem::centre(VectorSlot values) const {
  if (data_.centre) values -= (roots_.dot(values) / total_weight_) * roots_;
}

Rounding RidgeSystem::rounding() const {
  return shape_of(data_.design, 1).shorter() >= data_.planner.tuning.least_integer_side ? Rounding::kShort
                                                                                        : Rounding::kNone;
}

template <class S>
void RidgeSystem::dual_gram(Eigen::Ref<MatrixOf<S>> out) {
  const Index size = data_.design.rows();
  Vector scales = data_.scales();
  scales(heavy_columns()).setZero();
  data_.design.add_outer_gram(scales, out, rounding());
  // Entry (i, j) becomes roots_i roots_j (K_ij - m_i - m_j + level). Adding to the level fills the null space
  // that centring leaves, which no right-hand side reaches.
  Vector means = Vector::Zero(size);
  double level = 0;
  if (data_.centre) {
    const Vector shares = data_.weights / total_weight_;
    for (Index j = 0; j < size; ++j) {
      const auto below = out.col(j).tail(size - j - 1).template cast<double>();
      means[j] += shares[j] * out(j, j) + below.dot(shares.tail(size - j - 1));
      means.tail(size - j - 1) += shares[j] * below;
    }
    const double centre = shares.dot(means);
    level = centre + (shares.dot(out.diagonal().template cast<double>()) - centre) / work(size);
  }
  for (Index j = 0; j < size; ++j) {
    auto column = out.col(j).tail(size - j).array();
    const auto centred = column.template cast<double>() - means.tail(size - j).array() + (level - means[j]);
    column = (roots_[j] * roots_.tail(size - j).array() * centred).template cast<S>();
  }
}

template <class S>
RidgeInverse RidgeSystem::cholesky(double lam) {
  constexpr bool kLowPrecision = std::is_same_v<S, float>;
  ThreadPool& threads = data_.threads();
  const Index size = wide() ? data_.design.rows() : data_.design.cols();
  const auto factor = std::make_shared<Cholesky<S>>();
  auto storage = factor->grow(wide() ? size : size + 2);
  factor->truncate(size);
  auto matrix = factor->lower();
  if (gram_.size() > 0) {
    matrix = gram_.cast<S>();
  } else {
    threads.run_blocks(storage.cols(), 64, work(storage.size()) / 4, [&](Index begin, Index end) {
      const Index top = std::max<Index>(begin - 64, 0);
      storage.block(top, begin, storage.rows() - top, end - begin).setZero();
    });
    if (wide()) {
      dual_gram<S>(storage);
    } else if (auto moments =
                   centred_gram<S>(data_.design, target_, data_.weights, data_.centre, storage, rounding())) {
      moments_ = std::move(moments);
    }
    // A second request shows that this is a path.
    if (!kLowPrecision && ++grams_computed_ > 1)
      gram_ = matrix.template cast<double>().template triangularView<Eigen::Lower>();
  }
  matrix.diagonal() += (wide() ? Vector::Constant(size, lam) : Vector(lam * data_.penalties)).cast<S>();
  if (!matrix.diagonal().allFinite()) return {};
  if (!factor->factor(static_cast<S>(kLowPrecision ? 1e-4 : 1e-9) * matrix.diagonal(), threads).empty())
    return {};
  RidgeInverse inverse{[factor, root = Matrix(), &threads](RidgeSteps& steps) mutable {
                         solve_by_cholesky(*factor, root, steps, threads);
                       },
                       "cholesky", wide(),
                       kLowPrecision ? RidgeInverse::Kind::kLowPrecision : RidgeInverse::Kind::kDouble};
  inverse.of_exact_gram = !kLowPrecision && !wide();
  inverse.df = [=, this] {
    const Vector ridge = wide() ? Vector::Constant(size, lam) : Vector(lam * data_.penalties);
    const double all = work(size) - ridge.dot(factor->inverse_diagonal(data_.threads()));
    if (!wide() || !data_.centre) return all;
    // The direction that dual_gram filled is no part of the fit.
    VectorOf<S> filled = (roots_ / std::sqrt(total_weight_)).cast<S>();
    factor->solve_lower(filled);
    return all - 1 + lam * filled.template cast<double>().squaredNorm();
  };
  return wide() && !heavy_columns().empty() ? with_heavy_columns(std::move(inverse), lam) : inverse;
}

template RidgeInverse RidgeSystem::cholesky<float>(double);
template RidgeInverse RidgeSystem::cholesky<double>(double);

const IndexList& RidgeSystem::heavy_columns() {
  if (heavy_) return *heavy_;
  const Vector sizes = spreads().cwiseQuotient(data_.penalties);
  const Index rows = data_.design.rows(), most = rows / 4;
  IndexList order = first_indices(count(sizes));
  std::ranges::partial_sort(order, order.begin() + most, std::ranges::greater(),
                            [&](Index j) { return sizes[j]; });
  Index heavy = most;
  for (double rest = sizes(Indices(order).subspan(most)).sum(); heavy > 0; rest += sizes[order[--heavy]]) {
    if (sizes[order[heavy - 1]] > 300 * rest / work(rows)) break;
  }
  order.resize(heavy);
  return heavy_.emplace(std::move(order));
}

// Woodbury's formula adds the heavy columns H to the light matrix M. Their coefficients solve a primal system
// with the matrix F + H' inverse(M) H.
RidgeInverse RidgeSystem::with_heavy_columns(RidgeInverse light, double lam) {
  ThreadPool& threads = data_.threads();
  const IndexList& heavy = heavy_columns();
  const Matrix columns = weighted_columns(heavy);
  RidgeSteps solved{columns, Vector::Zero(count(heavy)), {}, {}};
  light.apply(solved);
  const auto factor = std::make_shared<Cholesky<double>>();
  auto small = factor->grow(count(heavy));
  set_product(columns.transpose(), solved.values, small, threads);
  small.diagonal() += data_.penalties(heavy);
  if (!factor->factor(1e-9 * small.diagonal(), threads).empty()) return {};
  light.direct_columns = heavy;
  light.df = [inner = light.df, factor, rows = Matrix(solved.values.transpose()), lam]() mutable {
    for (auto row : rows.colwise()) factor->solve_lower(row);
    return inner() + lam * rows.squaredNorm();
  };
  light.apply = [inner = light.apply, factor, solved = solved.values, &threads](RidgeSteps& steps) {
    add_product(1, solved.transpose(), steps.values, steps.direct, threads);
    for (auto column : steps.direct.colwise()) factor->solve(column);
    inner(steps);
    add_product(-1, solved, steps.direct, steps.values, threads);
  };
  return light;
}

Matrix RidgeSystem::weighted_columns(Indices columns) const {
  Matrix values = Matrix::Zero(data_.design.rows(), count(columns));
  data_.threads().run(count(columns), work(4, values.size()), [&](Index k) {
    data_.design.add(columns[k], 1, roots_.data(), values.col(k).data());
    centre(values.col(k));
  });
  return values;
}

const TallSpectrum& RidgeSystem::tall() { return tall_ ? *tall_ : tall_.emplace(data_); }

RidgeInverse RidgeSystem::spectral(double weakest, double strongest) {
  ThreadPool& threads = data_.threads();
  moments();
  if (work(data_.design.cols()) > data_.planner.tuning.row_spectrum_ratio * work(data_.design.rows())) {
    const RowSpectrum spectrum = row_spectrum(data_, weakest, Detail::kTridiagonal);
    return {through_spectrum(spectrum.penalized(), spectrum.t.without_null_space(), false, threads), "svd",
            true};
  }
  const Index rank = tall().r_factor().factor.rows();
  Matrix outer = tall().coefficients(Matrix::Identity(rank, rank));
  tall().minimize_penalty(outer);
  // Refinement makes up for a lam that is far below every eigenvalue, so R alone will do.
  if (strongest * data_.penalties.dot(outer.rowwise().squaredNorm()) < 1e-4) {
    const Tridiagonal large{Vector::Constant(rank, 1e20 * strongest), {}};
    return by_qr(through_spectrum(std::move(outer), large, true, threads));
  }
  const RowSpectrum spectrum = tall().of_rows(weakest, Detail::kTridiagonal);
  return {through_spectrum(product(outer, spectrum.basis, threads), spectrum.t, true, threads), "svd"};
}

// Rows with the same Gram matrix as the centred, weighted Z, and no dependence among them.
Matrix RidgeSystem::independent_rows() {
  if (!wide()) return tall().r_factor().factor;
  Matrix rows = weighted_columns(data_.design.all());
  const Vector noise = kEpsilon * (32 * rows.colwise().norm().transpose() +
                                   std::sqrt(total_weight_) * data_.design.shift().cwiseAbs());
  rows *= (noise.array() > 0).select(noise.cwiseInverse(), 0).asDiagonal();
  return Householder(std::move(rows), 4, data_.threads()).reduced() * noise.asDiagonal();
}

RidgeInverse RidgeSystem::orthogonal(double lam) {
  ThreadPool& threads = data_.design.threads();
  moments();
  if (!rows_) rows_ = independent_rows();
  const Index rank = rows_->rows(), size = data_.design.cols();
  const auto stacked = [&](const Matrix& top, const Vector& ridge) {
    Matrix both = Matrix::Zero(top.rows() + (lam > 0 ? top.cols() : 0), top.cols());
    both.topRows(top.rows()) = top;
    if (lam > 0) both.bottomRows(top.cols()).diagonal() = (lam * ridge).cwiseSqrt();
    return std::make_shared<Householder>(std::move(both), 0, threads);
  };
  const auto inverse = [&](const auto& solve) -> RidgeInverse {
    return by_qr([=, &threads](RidgeSteps& steps) { solve_each(steps, work(size, rank), threads, solve); });
  };
  if (rank == size) {
    return inverse([normal = stacked(*rows_, data_.penalties)](VectorSlot x, double /*lam*/) {
      x = normal->solve_normal(x);
    });
  }
  // The solution lies in the span of the rows, once the columns are scaled to equal penalties. Householder's
  // method needs the large columns first to keep the digits of the small.
  const Vector scales = data_.scales();
  const Vector norms = rows_->colwise().norm().transpose().cwiseProduct(scales);
  IndexList order = first_indices(size);
  std::ranges::stable_sort(order, std::ranges::greater(), [&](Index j) { return norms[j]; });
  const auto span = std::make_shared<Householder>(
      (*rows_ * scales.asDiagonal())(Eigen::placeholders::all, order).transpose(), 0, threads);
  const auto normal = stacked(span->reduced().transpose(), Vector::Ones(span->rank()));
  return inverse([=](VectorSlot x, double /*lam*/) {
    const Vector sorted = x.cwiseProduct(scales)(order);
    x(order) = span->times_q(normal->solve_normal(span->times_q_transposed(sorted)));
    x.array() *= scales.array();
  });
}

}  // namespace proxfit
