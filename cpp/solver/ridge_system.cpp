#include "solver/ridge_system.hpp"

#include <cmath>

#include "design/digest.hpp"
#include "linalg/householder.hpp"
#include "solver/conjugate_gradient.hpp"

namespace proxfit {

RidgeSystem::RidgeSystem(const Design& design, const Vector& weights, bool centre, Vector diagonal,
                         const Vector& target)
    : design_(&design),
      weights_(&weights),
      target_(&target),
      centre_(centre),
      wide_(design.cols() > design.rows() && (diagonal.array() > 0).all()),
      total_weight_(weights.sum()),
      diagonal_(std::move(diagonal)),
      roots_(weights.cwiseSqrt()) {}

const ColumnMoments& RidgeSystem::moments() {
  if (!moments_) moments_.emplace(*design_, Vector(weights_->cwiseProduct(*target_)), *weights_);
  return *moments_;
}

void RidgeSystem::centre(VectorSlot values) const {
  if (centre_) values -= (roots_.dot(values) / total_weight_) * roots_;
}

RidgeSystem::Inverse RidgeSystem::inverse(RidgeMethod method, double strength, Budget& budget) {
  switch (method) {
    case RidgeMethod::kConjugateGradient:
      return iterative(strength, budget);
    case RidgeMethod::kCoarseCholesky:
      return cholesky<float>(strength, 1e-4);
    case RidgeMethod::kCholesky:
      return cholesky<double>(strength, 1e-9);
    default:
      return orthogonal(strength);
  }
}

// `out` has two spare rows, which take the target and a column of ones through the same pass.
template <class S>
void RidgeSystem::primal_gram(Eigen::Ref<MatrixOf<S>> out) {
  const Index size = design_->cols();
  // Single precision has too little range for a target of any size.
  const double unit = std::max(target_->lpNorm<Eigen::Infinity>(), 1e-300);
  Matrix extra(design_->rows(), 2);
  extra << *target_ / unit, Vector::Ones(design_->rows());
  design_->add_gram(design_->all(), extra, *weights_, 0, out);
  const VectorOf<S> sums = out.row(size + 1).head(size);
  const Vector squares = out.diagonal().head(size).template cast<double>();
  if (std::is_same_v<S, double> || (squares.array() < 1e30 && squares.array() > 1e-25).all()) {
    moments_.emplace(unit * out.row(size).head(size).template cast<double>(), sums.template cast<double>(),
                     squares);
  }
  if (!centre_) return;
  for (Index j = 0; j < size; ++j) {
    out.col(j).segment(j, size - j) -= static_cast<S>(sums[j] / total_weight_) * sums.tail(size - j);
  }
}

template <class S>
void RidgeSystem::dual_gram(Eigen::Ref<MatrixOf<S>> out) {
  const Index size = design_->rows();
  design_->add_outer_gram(diagonal_.cwiseSqrt().cwiseInverse(), out);
  // Entry (i, j) becomes roots_i roots_j (K_ij - m_i - m_j + level). Adding to the level fills the null space
  // that centring leaves, which no right-hand side reaches.
  Vector means = Vector::Zero(size);
  double level = 0;
  if (centre_) {
    const Vector shares = *weights_ / total_weight_;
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
RidgeSystem::Inverse RidgeSystem::cholesky(double strength, double doubtful) {
  Team& team = design_->team();
  const Index size = wide_ ? design_->rows() : design_->cols();
  const auto factor = std::make_shared<Cholesky<S>>();
  auto storage = factor->grow(wide_ ? size : size + 2);
  factor->truncate(size);
  auto matrix = factor->lower();
  if (gram_.size() > 0) {
    matrix = gram_.cast<S>();
  } else {
    team.run_blocks(storage.cols(), 64, work(storage.size()) / 4, [&](Index begin, Index end) {
      const Index top = std::max<Index>(begin - 64, 0);
      storage.block(top, begin, storage.rows() - top, end - begin).setZero();
    });
    if (wide_) {
      dual_gram<S>(storage);
    } else {
      primal_gram<S>(storage);
    }
    // A second request shows that this is a path.
    if (std::is_same_v<S, double> && ++grams_computed_ > 1) {
      gram_.setZero(size, size);
      for (Index j = 0; j < size; ++j)
        gram_.col(j).tail(size - j) = matrix.col(j).tail(size - j).template cast<double>();
    }
  }
  matrix.diagonal() += (wide_ ? Vector::Constant(size, strength) : Vector(strength * diagonal_)).cast<S>();
  if (!matrix.diagonal().allFinite()) return {};
  if (!factor->factor(static_cast<S>(doubtful) * matrix.diagonal(), team).empty()) return {};
  return [factor](VectorSlot x, double /*enough*/) {
    const double unit = std::max(x.lpNorm<Eigen::Infinity>(), 1e-300);
    VectorOf<S> scaled = (x / unit).cast<S>();
    factor->solve(scaled);
    x = unit * scaled.template cast<double>();
  };
}

RidgeSystem::Inverse RidgeSystem::iterative(double strength, Budget& budget) {
  const ColumnMoments& columns = moments();
  const Vector spread = columns.squares - (centre_ ? 1 / total_weight_ : 0) * columns.sums.cwiseAbs2();
  // Without a penalty, only a constant preconditioner keeps the solution of least norm.
  Vector scaling = strength > 0 ? Vector(spread + strength * diagonal_) : Vector(diagonal_ * spread.mean());
  if (wide_)
    scaling.setConstant(design_->rows(),
                        spread.cwiseQuotient(diagonal_).sum() / work(design_->rows()) + strength);
  const auto times = [this, strength](const Vector& v) -> Vector {
    Vector by_row(design_->rows()), by_column(design_->cols());
    const auto forward = [&](const Vector& coef) {
      design_->multiply(design_->all(), coef, by_row);
      by_row.array() *= roots_.array();
      centre(by_row);
    };
    if (!wide_) forward(v);
    design_->correlate(design_->all(), Vector(roots_.cwiseProduct(wide_ ? v : by_row)), by_column);
    if (!wide_) return by_column + strength * diagonal_.cwiseProduct(v);
    forward(by_column.cwiseQuotient(diagonal_));
    return by_row + strength * v;
  };
  return [this, times, scaling, &budget](VectorSlot x, double enough) {
    x = conjugate_gradient(times, scaling, x, [&](const Vector& /*solution*/, const Vector& left) {
      design_->team().poll();
      ++budget.used;
      return budget.left() && left.squaredNorm() > enough;
    });
  };
}

// Rows with the same Gram matrix as the centred, weighted Z, and no dependence among them.
Matrix RidgeSystem::independent_rows() {
  const Design& design = *design_;
  if (design.cols() <= design.rows()) {
    return digest(design, Matrix(design.rows(), 0), *weights_, centre_, design.shift(), 1e-5).factor;
  }
  Matrix rows = Matrix::Zero(design.rows(), design.cols());
  Vector noise(design.cols());
  for (Index j = 0; j < design.cols(); ++j) {
    design.add(j, 1, roots_.data(), rows.col(j).data());
    centre(rows.col(j));
    noise[j] = kEpsilon * (32 * rows.col(j).norm() + std::abs(design.shift()[j]) * std::sqrt(total_weight_));
    if (noise[j] > 0) rows.col(j) /= noise[j];
  }
  return Householder(std::move(rows), 4, design.team()).reduced() * noise.asDiagonal();
}

RidgeSystem::Inverse RidgeSystem::orthogonal(double strength) {
  Team& team = design_->team();
  moments();
  if (!rows_) rows_ = independent_rows();
  const Index rank = rows_->rows(), size = design_->cols();
  const auto stacked = [&](const Matrix& top, const Vector& ridge) {
    Matrix both = Matrix::Zero(top.rows() + (strength > 0 ? top.cols() : 0), top.cols());
    both.topRows(top.rows()) = top;
    if (strength > 0) both.bottomRows(top.cols()).diagonal() = (strength * ridge).cwiseSqrt();
    return std::make_shared<Householder>(std::move(both), 0, team);
  };
  if (rank == size) {
    return [normal = stacked(*rows_, diagonal_)](VectorSlot x, double /*enough*/) {
      x = normal->solve_normal(x);
    };
  }
  // The solution lies in the span of the rows, once the columns are scaled to equal penalties. Householder's
  // method needs the large columns first to keep the digits of the small.
  const Vector scales = diagonal_.cwiseSqrt().cwiseInverse();
  const Vector norms = rows_->colwise().norm().transpose().cwiseProduct(scales);
  IndexList order = first_indices(size);
  std::ranges::stable_sort(order, std::ranges::greater(), [&](Index j) { return norms[j]; });
  const auto span = std::make_shared<Householder>(
      (*rows_ * scales.asDiagonal())(Eigen::placeholders::all, order).transpose(), 0, team);
  const auto normal = stacked(span->reduced().transpose(), Vector::Ones(span->rank()));
  return [=](VectorSlot x, double /*enough*/) {
    const Vector sorted = x.cwiseProduct(scales)(order);
    x(order) = span->times_q(normal->solve_normal(span->times_q_transposed(sorted)));
    x.array() *= scales.array();
  };
}

}  // namespace proxfit
