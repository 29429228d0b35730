// A column that joins the free ones adds the square of one unit vector to the leverages, and one that leaves
// subtracts such a square. So a whole path costs about as many products with Z as it has changes.
#include <cmath>

#include "fit/fit.hpp"
#include "fit/leave_one_out/held_out.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/product.hpp"

namespace proxfit {
namespace {

// The l2 in the factor may lag until that changes the mean of 1 - h by this share.
constexpr double kLag = 2e-4;

class LeveragePath {
 public:
  LeveragePath(const FullFits& fits, const MatrixSlot& out)
      : fits_(fits),
        design_(fits.design),
        threads_(design_.threads()),
        out_(out),
        total_weight_(fits.weights.sum()),
        leverages_(Vector::Zero(design_.rows())) {
    const Index size = design_.cols();
    gram_.setZero(size + 1, size + 1);
    design_.add_gram(design_.all(), Matrix(design_.rows(), 0), fits.weights, 0, gram_, Rounding::kNone);
    mirror_lower(gram_);
    means_ = (fits.centre ? 1 / total_weight_ : 0) * gram_.col(size).head(size);
    for (Index j = 0; j < size; ++j) gram_.col(j).head(size) -= total_weight_ * means_[j] * means_;
  }

  void visit(Index place) {
    fits_.penalty.set_lam(fits_.lams[place]);
    const auto is_free = [&](Index j) { return fits_.is_free(j, fits_.coefs(j, place)); };
    if (lags()) {
      active_.clear();
      factor_.truncate(0);
      events_.push_back({Kind::kRestart, 0, Vector::Zero(design_.cols())});
    }
    for (Index row = count(active_) - 1; row >= 0; --row) {
      if (!is_free(active_[row].column)) remove(row);
    }
    IndexList added = first_indices(design_.cols());
    for (const Variable& variable : active_) added[variable.column] = -1;
    std::erase_if(added, [&](Index j) { return j < 0 || !is_free(j); });
    append(added);
    events_.push_back({Kind::kReport, place, fits_.coefs.col(place)});
    if (count(events_) >= 480) flush();
  }

  // Goes through the rows once for all the events so far.
  void flush() {
    Matrix directions(count(events_), design_.cols());
    for (Index e = 0; e < count(events_); ++e) directions.row(e) = events_[e].direction;
    const Vector levels = product(directions, means_, threads_);
    threads_.run_blocks(
        design_.rows(), 128, work(design_.rows(), directions.size()) / 8, [&](Index begin, Index end) {
          Matrix values(count(events_), end - begin);
          design_.multiply_rows(begin, directions, values);
          auto leverages = leverages_.segment(begin, end - begin).array();
          for (Index e = 0; e < count(events_); ++e) {
            const auto centred = values.row(e).transpose().array() - levels[e];
            const Kind kind = events_[e].kind;
            if (kind == Kind::kRestart) leverages.setZero();
            if (kind == Kind::kJoin) leverages += centred.square();
            if (kind == Kind::kLeave) leverages -= centred.square();
            for (Index i = begin; kind == Kind::kReport && i < end; ++i) {
              const double one_minus_h =
                  1 - fits_.weights[i] * (leverages_[i] + (fits_.centre ? 1 / total_weight_ : 0));
              if (one_minus_h > 1e-4)
                out_(events_[e].place, i) = (fits_.target[i] - centred[i - begin]) / one_minus_h;
            }
          }
        });
    events_.clear();
  }

 private:
  enum class Kind : std::uint8_t { kRestart, kJoin, kLeave, kReport };
  struct Event {
    Kind kind;
    Index place;
    Vector direction;  // coefficients on Z
  };
  struct Variable {
    Index column;
    double l2, inverse;  // `inverse` is on the diagonal of the factored matrix's inverse
  };

  // The degrees of freedom are the sum of 1 - l2 * inverse.
  bool lags() const {
    double drift = 0, spare = total_weight_;
    for (const Variable& variable : active_) {
      drift += std::abs(fits_.penalty.l2(variable.column) - variable.l2) * variable.inverse;
      spare -= 1 - variable.l2 * variable.inverse;
    }
    return drift > kLag * std::max(spare, 0.0);
  }

  void record(Kind kind, const VectorView& direction) {
    events_.push_back({kind, 0, Vector::Zero(design_.cols())});
    for (Index row = 0; row < count(direction); ++row) {
      events_.back().direction[active_[row].column] = direction[row];
      active_[row].inverse += (kind == Kind::kJoin ? 1 : -1) * square(direction[row]);
    }
  }

  void remove(Index row) {
    Vector direction = Vector::Unit(count(active_), row);
    factor_.solve(direction);
    record(Kind::kLeave, direction / std::sqrt(direction[row]));
    drop(row);
  }

  void drop(Index row) {
    factor_.remove(row);
    active_.erase(active_.begin() + row);
  }

  void append(const IndexList& added) {
    if (added.empty()) return;
    const Index known = count(active_);
    auto lower = factor_.grow(count(added));
    for (const Index j : added) active_.push_back({j, fits_.penalty.l2(j), 0});
    for (Index k = 0; k < count(active_); ++k) {
      for (Index row = std::max(k, known); row < count(active_); ++row)
        lower(row, k) = gram_(active_[row].column, active_[k].column) + (row == k ? active_[k].l2 : 0);
    }
    const IndexList aside = factor_.factor(1e-10 * lower.diagonal().tail(count(added)), threads_);
    for (Index k = count(aside) - 1; k >= 0; --k) drop(aside[k]);
    const Index size = count(active_);
    Matrix directions = Matrix::Zero(size, size - known);
    threads_.run(size - known, work(size, directions.size()) / 8, [&](Index k) {
      directions(known + k, k) = 1;
      factor_.solve_upper(directions.col(k).head(known + k + 1));
    });
    for (Index k = 0; k < size - known; ++k) record(Kind::kJoin, directions.col(k).head(known + k + 1));
  }

  const FullFits& fits_;
  const Design& design_;
  ThreadPool& threads_;
  MatrixSlot out_;
  double total_weight_;
  Vector means_, leverages_;
  Matrix gram_;
  Cholesky<double> factor_;
  std::vector<Variable> active_;
  std::vector<Event> events_;
};

// With more free columns than rows, 1 - h is the diagonal of inverse(I + Z inverse(l2) Z').
void approximate_by_rows(const FullFits& fits, Index place, const Vector& norms, MatrixSlot out) {
  const Design& design = fits.design;
  const Index rows = design.rows();
  fits.penalty.set_lam(fits.lams[place]);
  const Vector scales = Vector::NullaryExpr(design.cols(), [&](Index j) {
    const bool free = fits.is_free(j, fits.coefs(j, place)) && norms[j] > 0;
    return free ? 1 / std::max(std::sqrt(fits.penalty.l2(j)), 1e-4 * norms[j]) : 0;
  });
  Cholesky<double> factor;
  auto lower = factor.grow(rows);
  lower.setZero();
  design.add_outer_gram(scales, lower, Rounding::kNone);
  lower.diagonal() += fits.weights.cwiseInverse();
  if (!factor.factor(Vector::Zero(rows), design.threads()).empty()) return;
  Matrix root = Matrix::Identity(rows, rows);
  solve_upper(lower.transpose(), root, design.threads());
  Vector one_minus_h = root.rowwise().squaredNorm(), residual(rows);
  design.multiply(design.all(), fits.coefs.col(place), residual);
  residual = fits.target - residual;
  if (fits.centre) {
    Vector level = Vector::Ones(rows);
    factor.solve(level);
    one_minus_h -= level.cwiseAbs2() / level.sum();
    residual.array() -= fits.weights.dot(residual) / fits.weights.sum();
  }
  for (Index i = 0; i < rows; ++i) {
    const double left = one_minus_h[i] / fits.weights[i];
    if (left > 1e-6) out(place, i) = residual[i] / left;
  }
}

}  // namespace

void approximate_loo(const FullFits& fits, MatrixSlot out) {
  const Design& design = fits.design;
  if (design.cols() > 2 * design.rows()) {
    const Vector norms = ColumnMoments(design, fits.weights, fits.weights).squares.cwiseSqrt();
    for (Index place = 0; place < count(fits.lams); ++place) approximate_by_rows(fits, place, norms, out);
    return;
  }
  LeveragePath path(fits, out);
  for (Index place = 0; place < count(fits.lams); ++place) path.visit(place);
  path.flush();
}

}  // namespace proxfit
