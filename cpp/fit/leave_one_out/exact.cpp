// At each lam, the folds are solved on a few candidate columns and then checked against all the others.
// Those that fail are solved again with more candidates.
#include <cmath>

#include "fit/leave_one_out/columns.hpp"
#include "fit/leave_one_out/fold_homotopy.hpp"
#include "fit/leave_one_out/held_out.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/product.hpp"

namespace proxfit {
namespace {

using Eigen::placeholders::all;

class FoldsAtLam {
 public:
  FoldsAtLam(const FullFits& fits, LooColumns& columns, std::vector<Coefficients>& guesses, Index place)
      : fits_(fits),
        design_(fits.design),
        threads_(design_.threads()),
        columns_(columns),
        guesses_(guesses),
        coef_(fits.coefs.col(place)) {
    fits.penalty.set_lam(fits.lams[place]);
    for (Index j = 0; j < design_.cols(); ++j) {
      if (columns.norms()[j] > 0) (fits.is_free(j, coef_[j]) ? free_ : fixed_).push_back(j);
    }
  }

  // Solves the folds of `rows`. `entering` guesses how many fixed columns they move, and then counts them.
  void solve(IndexList rows, Index& entering, Eigen::Ref<Vector, 0, Eigen::InnerStride<>> out) {
    if (count(free_) > std::min<Index>(4 * design_.rows() + 500, 8000) || !invert()) return;
    measure();
    const Index wanted = entering + 32;
    const bool everything = design_.cols() <= design_.rows() || 2 * count(fixed_) <= 3 * wanted;
    std::vector<bool> chosen(design_.cols()), moved(design_.cols());
    for (Index k = 0; k < count(fixed_); ++k) {
      const Index j = fixed_[k];
      chosen[j] = (everything || k < wanted || margins_[j] <= 0) && margins_[j] < kInfinity;
    }
    for (const Index i : rows) {
      for (const Index j : guesses_[i].ids) chosen[j] = true;
    }
    for (int round = 0; !rows.empty() && round < 30; ++round) {
      choose(chosen);
      // The few folds that fail need few of the first candidates.
      if (round == 0) chosen.assign(design_.cols(), false);
      IndexList failed;
      for (Index first = 0; first < count(rows); first += kBatch) {
        const IndexList batch(rows.begin() + first, rows.begin() + std::min(first + kBatch, count(rows)));
        Matrix steps(count(candidates_), count(batch));
        Vector own(count(batch));
        threads_.run_blocks(count(batch), 32, work(steps.size(), 40), [&](Index begin, Index end) {
          solve_folds(Indices(batch).subspan(begin, end - begin), steps.middleCols(begin, end - begin),
                      own.segment(begin, end - begin));
        });
        for (Index s = 0; s < count(batch); ++s) out[batch[s]] = own[s] / fits_.weights[batch[s]];
        if (outside_.empty()) continue;
        for (Index k = count(free_); k < steps.rows(); ++k) {
          if (!steps.row(k).isZero(0)) moved[candidates_[k]] = true;
        }
        for (const Index s : check(batch, steps, own, chosen)) {
          failed.push_back(batch[s]);
          out[batch[s]] = std::nan("");
          for (Index k = count(free_); k < steps.rows(); ++k) {
            if (steps(k, s) != 0) chosen[candidates_[k]] = true;
          }
        }
      }
      rows = std::move(failed);
    }
    entering = outside_.empty() && everything ? entering : std::ranges::count(moved, true);
  }

 private:
  static constexpr Index kBatch = 512;

  // Inverts M on the free columns. Those that depend on others become fixed, until a fold needs them.
  bool invert() {
    Matrix gram = curvature(free_);
    Cholesky<double> factor;
    factor.grow(count(free_)) = gram;
    const IndexList aside = factor.factor(1e-12 * gram.diagonal(), threads_);
    Matrix root = Matrix::Identity(gram.rows(), gram.rows());
    solve_upper(factor.lower().transpose(), root, threads_);
    inverse_ = product(root, root.transpose(), threads_);
    if (!(inverse_.diagonal().cwiseProduct(gram.diagonal()).array() < 1e8).all()) return false;
    if (aside.empty()) return true;
    IndexList kept = first_indices(count(free_));
    for (const Index k : aside) fixed_.push_back(std::exchange(free_[k], -1));
    std::erase_if(kept, [&](Index k) { return free_[k] < 0; });
    std::erase(free_, -1);
    inverse_ = Matrix(inverse_(kept, kept));
    return true;
  }

  Matrix curvature(const IndexList& ids) {
    Matrix gram = columns_.gram(ids, ids);
    for (Index k = 0; k < count(ids); ++k) gram(k, k) += fits_.penalty.l2(ids[k]);
    return gram;
  }

  // Residuals and correlations of the full fit. The fixed columns are sorted by how far the residual must
  // move before any fold could release them.
  void measure() {
    const Coefficients support = nonzeros(design_.all(), coef_);
    residual_.resize(design_.rows());
    design_.multiply(support.ids, support.values, residual_);
    residual_ = fits_.target - residual_;
    if (fits_.centre) residual_.array() -= fits_.weights.dot(residual_) / columns_.total_weight();
    correlation_.resize(design_.cols());
    design_.correlate(design_.all(), Vector(fits_.weights.cwiseProduct(residual_)), correlation_);
    tableau_.noise = 1e-11 * std::sqrt(fits_.weights.dot(residual_.cwiseAbs2())) +
                     1e-14 * std::sqrt(fits_.weights.dot(fits_.target.cwiseAbs2()));

    const Interval ratios{fits_.ratios.minCoeff(), fits_.ratios.maxCoeff()};
    rooms_.resize(design_.cols());
    margins_.resize(design_.cols());
    for (const Index j : fixed_) {
      const Interval subdifferential = fits_.penalty.subdifferential(j, coef_[j]),
                     stretch = columns_.stretch_range(j);
      // The slopes of the weakest and the strongest fold, which lie between these multiples of the full
      // fit's.
      const double least = ratios.low * std::min(stretch.low, square(stretch.low)) / 2 + 1e-300;
      const double most = ratios.high * std::max(stretch.high, square(stretch.high)) / 2;
      rooms_[j] = {std::max(least * subdifferential.low, most * subdifferential.low) - correlation_[j],
                   std::min(least * subdifferential.high, most * subdifferential.high) - correlation_[j]};
      margins_[j] = std::min(-rooms_[j].low, rooms_[j].high) / columns_.norms()[j];
    }
    if (design_.cols() > design_.rows()) std::ranges::sort(fixed_, {}, [&](Index j) { return margins_[j]; });
  }

  void choose(const std::vector<bool>& chosen) {
    IndexList added;
    outside_.clear();
    for (const Index j : fixed_) {
      if (margins_[j] < kInfinity) (chosen[j] || margins_[j] <= 0 ? added : outside_).push_back(j);
    }
    candidates_ = free_;
    candidates_.insert(candidates_.end(), added.begin(), added.end());
    place_of_.assign(design_.cols(), -1);
    for (Index k = 0; k < count(candidates_); ++k) place_of_[candidates_[k]] = k;
    const Index free = tableau_.free = count(free_), rest = count(added);
    Matrix& matrix = tableau_.matrix;
    matrix.resize(free + rest, free + rest);
    matrix.bottomRightCorner(rest, rest) = curvature(added);
    const Matrix across = columns_.gram(added, free_);
    matrix.topLeftCorner(free, free) = -inverse_;
    set_product(across, inverse_, matrix.bottomLeftCorner(rest, free), threads_);
    matrix.topRightCorner(free, rest) = matrix.bottomLeftCorner(rest, free).transpose();
    add_product(-1, across, matrix.topRightCorner(free, rest), matrix.bottomRightCorner(rest, rest),
                threads_);

    const auto each = [&](const auto& value) -> Vector {
      return Vector::NullaryExpr(free + rest, [&](Index k) { return value(candidates_[k]); });
    };
    ridges_ = each([&](Index j) { return fits_.penalty.l2(j); });
    tableau_.coef = coef_(candidates_);
    tableau_.correlation = correlation_(candidates_) - ridges_.cwiseProduct(tableau_.coef);
    tableau_.smooth_piece = each([&](Index j) { return fits_.penalty.l1(j) / 2; });
    tableau_.lower = each([&](Index j) { return fits_.penalty.terms().bounds(j).low; });
    tableau_.upper = each([&](Index j) { return fits_.penalty.terms().bounds(j).high; });
    tableau_.norms = (columns_.norms()(candidates_).cwiseAbs2() + ridges_).cwiseSqrt();
  }

  Vector guess_for(Index row) const {
    const Coefficients& last = guesses_[row];
    Vector guess = Vector::Zero(last.ids.empty() ? 0 : count(candidates_));
    for (Index k = 0; k < count(last.ids); ++k) {
      if (place_of_[last.ids[k]] >= 0) guess[place_of_[last.ids[k]]] = last.values[k];
    }
    return guess;
  }

  // Finds each fold's change of the candidates' coefficients, and its row's own coefficient or NaN.
  //
  // A fold's l2 may differ a little from the full fit's. That difference acts as a linear term, which is
  // taken from the last solution until it settles.
  void solve_folds(Indices rows, MatrixSlot steps, VectorSlot own) const {
    const Index free = tableau_.free, size = count(candidates_);
    const auto response = tableau_.matrix.leftCols(free);
    const Matrix values = columns_.values(candidates_, rows).transpose();
    Matrix couplings = values;
    couplings.topRows(free).setZero();
    add_product(-1, response, values.topRows(free), couplings, threads_);

    const bool alike = !fits_.scales && (fits_.ratios(rows).array() == 1).all();
    const Matrix stretches = fits_.scales ? Matrix(columns_.stretches(candidates_, rows).transpose())
                                          : Matrix::Ones(size, alike ? 1 : count(rows));
    const Vector ratios = fits_.ratios(rows.first(stretches.cols()));
    const Matrix smooth_piece = tableau_.smooth_piece.asDiagonal() * stretches * ratios.asDiagonal();
    const Matrix excess =
        ridges_.asDiagonal() * ((stretches.cwiseAbs2() * ratios.asDiagonal()).array() - 1).matrix();
    Matrix tilts = tableau_.coef.asDiagonal() * excess;
    const Vector signs =
        tableau_.coef.head(free).unaryExpr([](double value) { return value < 0 ? -1.0 : 1.0; });
    Vector start = tableau_.correlation, tilt(size);
    start.head(free) = tableau_.coef.head(free);

    FoldHomotopy homotopy(tableau_);
    IndexList open = first_indices(count(rows));
    for (int round = 0; !open.empty(); ++round) {
      const IndexList distinct = alike ? IndexList{0} : open;
      Matrix pushes =
          signs.asDiagonal() * smooth_piece.topRows(free)(all, distinct) + tilts.topRows(free)(all, distinct);
      pushes.colwise() -= tableau_.correlation.head(free);
      Matrix outputs = product(response, pushes, threads_);
      outputs.colwise() += start;
      Index unsettled = 0;
      for (Index k = 0; k < count(open); ++k) {
        const Index s = open[k], i = rows[s], variant = alike ? 0 : s, column = alike ? 0 : k;
        const auto coupling = couplings.col(s);
        const double inverse_weight = 1 / fits_.weights[i] - (fits_.centre ? 1 / columns_.total_weight() : 0);
        const std::optional<double> found =
            homotopy.solve({coupling, inverse_weight - coupling.head(free).dot(values.col(s).head(free)),
                            inverse_weight, smooth_piece.col(variant), tilts.col(variant),
                            outputs.col(column), residual_[i] + coupling.head(free).dot(pushes.col(column))},
                           guess_for(i));
        own[s] = found && round < 80 ? *found : std::nan("");
        if (std::isnan(own[s])) {
          steps.col(s).setZero();
          continue;
        }
        homotopy.write_coef(steps.col(s));
        guesses_[i] = homotopy.changes() > 10 ? nonzeros(candidates_, steps.col(s)) : Coefficients{};
        if (!alike) {
          tilt = excess.col(s).cwiseProduct(steps.col(s));
          if (((tilt - tilts.col(s)).array().abs() > tableau_.noise * tableau_.norms.array()).any())
            open[unsettled++] = s;
          tilts.col(s) = tilt;
        }
        steps.col(s) -= tableau_.coef;
      }
      open.resize(unsettled);
      threads_.poll();
    }
  }

  // Returns the folds that some column outside the candidates could improve, and marks the columns to add.
  IndexList check(const IndexList& rows, const Matrix& steps, const Vector& own,
                  std::vector<bool>& chosen) const {
    IndexList used = first_indices(steps.rows()), ids;
    const Vector activity = steps.cwiseAbs().rowwise().sum();
    std::erase_if(used, [&](Index k) { return activity[k] == 0; });
    for (const Index k : used) ids.push_back(candidates_[k]);
    // The fall in each fold's weighted residual.
    Matrix falls = columns_.multiply(ids, steps(used, all));
    Vector sizes(count(rows));
    threads_.run(count(rows), work(4, falls.size()), [&](Index s) {
      auto fall = falls.col(s);
      if (fits_.centre) fall.array() -= own[s] / columns_.total_weight();
      fall[rows[s]] += own[s] / fits_.weights[rows[s]];
      sizes[s] = std::sqrt(fits_.weights.dot(fall.cwiseAbs2()));
      fall.array() *= fits_.weights.array();
    });
    IndexList order = first_indices(count(rows)), failed;
    std::erase_if(order, [&](Index s) { return std::isnan(own[s]); });
    std::ranges::sort(order, std::ranges::greater(), [&](Index s) { return sizes[s]; });
    for (Index first = 0; first < count(order); first += 64) {
      const Indices group = Indices(order).subspan(first, std::min<Index>(64, count(order) - first));
      // By the Cauchy-Schwarz inequality, the columns after these are safe.
      const auto end =
          std::ranges::upper_bound(outside_, sizes[group[0]], {}, [&](Index j) { return margins_[j]; });
      const Indices doubted(outside_.begin(), end);
      Matrix changes(count(doubted), count(group));
      design_.correlate(doubted, Matrix(falls(all, group)), changes);
      for (Index g = 0; g < count(group); ++g) {
        const auto beyond = [&](Index k, double share) {
          const Index j = doubted[k];
          const double change = -share * changes(k, g), one_minus_h = tableau_.noise * columns_.norms()[j];
          return change > rooms_[j].high + one_minus_h || change < rooms_[j].low - one_minus_h;
        };
        bool passes = true;
        for (Index k = 0; k < count(doubted); ++k) passes &= !beyond(k, 1);
        if (passes) continue;
        failed.push_back(group[g]);
        for (Index k = 0; k < count(doubted); ++k) {
          if (beyond(k, 1.3)) chosen[doubted[k]] = true;
        }
      }
    }
    return failed;
  }

  const FullFits& fits_;
  const Design& design_;
  ThreadPool& threads_;
  LooColumns& columns_;
  std::vector<Coefficients>& guesses_;  // by row: the fold's last solution, if that was far from the full fit
  IndexList place_of_;                  // by column: its place among the candidates, or -1
  Vector coef_, residual_, correlation_, margins_, ridges_;
  std::vector<Interval> rooms_;  // by fixed column: how far its correlation may move, in every fold
  IndexList free_, fixed_, candidates_, outside_;
  Matrix inverse_;
  FoldTableau tableau_;
};

}  // namespace

void exact_loo(const FullFits& fits, MatrixSlot out, const std::function<void()>& finished) {
  LooColumns columns(fits);
  std::vector<Coefficients> guesses(out.cols());
  Index entering = 0;
  for (Index place = 0; place < count(fits.lams); ++place) {
    IndexList rows = first_indices(out.cols());
    std::erase_if(rows, [&](Index i) { return !std::isnan(out(place, i)) || columns.unscalable(i); });
    if (!rows.empty())
      FoldsAtLam(fits, columns, guesses, place).solve(rows, entering, out.row(place).transpose());
    finished();
    fits.design.threads().poll();
  }
}

}  // namespace proxfit
