#include "fit/leave_one_out/series.hpp"

#include <cmath>

#include "linalg/product.hpp"

namespace proxfit {
namespace {

using Eigen::ArrayXd;

ArrayXd dots_by_row(const Matrix& a, const Matrix& b) {
  ArrayXd sums = ArrayXd::Zero(a.rows());
  for (Index j = 0; j < a.cols(); ++j) sums += a.col(j).array() * b.col(j).array();
  return sums;
}

// A row for each fold that is still open.
struct OpenFolds {
  IndexList places;
  Matrix responses;  // inverse * the fold's own row
  Matrix excess;     // D over the full fit's diagonal
  Matrix term;
  ArrayXd slack;  // P = inverse + response response' / slack
  ArrayXd reach;  // bounds what the rest of the series adds, per unit of the last term's size

  void keep(const IndexList& kept) {
    for (Index k = 0; k < count(kept); ++k) places[k] = places[kept[k]];
    places.resize(kept.size());
    for (Matrix* table : {&responses, &excess, &term})
      *table = Matrix((*table)(kept, Eigen::placeholders::all));
    for (ArrayXd* values : {&slack, &reach}) *values = ArrayXd((*values)(kept));
  }
};

class Series {
 public:
  Series(const FullFits& fits, const LooColumns& columns, const SmoothFit& fit)
      : fits_(fits),
        columns_(columns),
        fit_(fit),
        ridges_(Vector::NullaryExpr(count(fit.ids), [&](Index k) { return fits.penalty.l2(fit.ids[k]); })),
        tolerance_(1e-11 * std::sqrt(fits.weights.dot(fit.residual.cwiseAbs2()) / columns.total_weight())) {
    const Vector roots = ridges_.cwiseSqrt();
    shrinkage_ =
        (roots.asDiagonal() * fit.inverse.cwiseAbs() * roots.asDiagonal()).colwise().sum().maxCoeff();
  }

  void solve(Indices rows, VectorSlot out) const {
    const ArrayXd lacking = fits_.lacking(rows);
    const ArrayXd whole = lacking.inverse() - (fits_.centre ? 1 / columns_.total_weight() : 0);
    OpenFolds open = start(rows, whole, out);
    ArrayXd sums = fit_.residual(rows);
    for (int round = 0; round < 40 && !open.places.empty(); ++round) {
      const ArrayXd sizes = sizes_of(open.excess, open.term);
      const Matrix pushes = open.excess.cwiseProduct(open.term) * ridges_.asDiagonal();
      ArrayXd along = dots_by_row(open.responses, pushes);
      IndexList kept;
      for (Index k = 0; k < count(open.places); ++k) {
        const Index s = open.places[k];
        sums[s] += along[k];
        if (open.reach[k] * sizes[k] <= tolerance_) out[s] = sums[s] / (open.slack[k] * lacking[s]);
        if (std::isnan(out[s]) && std::isfinite(open.reach[k])) kept.push_back(k);
      }
      if (kept.empty()) return;
      // Folds that are done stay a while, since taking them out costs half as much as a term.
      open.term = pushes;
      if (count(kept) * 3 < count(open.places) * 2) {
        open.keep(kept);
        along = ArrayXd(along(kept));
      }
      Matrix next = (-along / open.slack).matrix().asDiagonal() * open.responses;
      add_product(-1, open.term, fit_.inverse, next, fits_.design.team());
      open.term = std::move(next);
    }
  }

 private:
  // The norm of D v in the inverse of the full fit's diagonal.
  ArrayXd sizes_of(const Matrix& excess, const Matrix& v) const {
    ArrayXd sums = ArrayXd::Zero(v.rows());
    for (Index j = 0; j < v.cols(); ++j)
      sums += ridges_[j] * (excess.col(j).array() * v.col(j).array()).square();
    return sums.sqrt();
  }

  OpenFolds start(Indices rows, const ArrayXd& whole, VectorSlot out) const {
    out.setConstant(std::nan(""));
    const Matrix values = columns_.values(fit_.ids, rows);
    OpenFolds open;
    open.places = first_indices(count(rows));
    open.responses = product(values, fit_.inverse, fits_.design.team());
    open.slack = whole - dots_by_row(values, open.responses);
    open.excess =
        fits_.standardize ? columns_.stretches(fit_.ids, rows) : Matrix::Ones(count(rows), count(fit_.ids));
    const ArrayXd ratios = fits_.ratios(rows), own = fit_.residual(rows).array() / open.slack;
    ArrayXd largest = ArrayXd::Zero(count(rows));
    open.term.resize(values.rows(), values.cols());
    for (Index j = 0; j < values.cols(); ++j) {
      open.excess.col(j) = open.excess.col(j).array().square() * ratios - 1;
      if (ridges_[j] > 0) largest = largest.max(open.excess.col(j).array().abs());
      open.term.col(j) = fit_.coef[j] - own * open.responses.col(j).array();
    }
    const ArrayXd inflation = whole / open.slack, norm = (shrinkage_ * inflation).min(1),
                  rate = largest * norm;
    const ArrayXd reach = inflation * norm * sizes_of(open.excess, open.responses) / (1 - rate);
    open.reach = (rate < 0.9 && inflation > 0 && inflation < 1e4).select(reach, std::nan(""));
    return open;
  }

  const FullFits& fits_;
  const LooColumns& columns_;
  const SmoothFit& fit_;
  Vector ridges_;
  double tolerance_;
  double shrinkage_;  // bounds the norm of the inverse, relative to that of the penalty's diagonal
};

}  // namespace

Vector held_out_by_series(const FullFits& fits, const LooColumns& columns, const SmoothFit& fit,
                          Indices rows) {
  const Series series(fits, columns, fit);
  Vector out(count(rows));
  fits.design.team().run_blocks(
      count(rows), 96, work(count(rows), fit.inverse.size() + 400), [&](Index begin, Index end) {
        series.solve(rows.subspan(begin, end - begin), out.segment(begin, end - begin));
      });
  return out;
}

}  // namespace proxfit
