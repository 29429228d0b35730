// The group Lasso (Yuan & Lin 2006), with the terms of the sparse-group Lasso (Simon et al. 2013) and of
// ridge. A block adds weight * |t|_2 + l1 |t|_1 + l2 |t|_2^2. Its columns share a factor and a scale, and any
// bound is 0.
#pragma once

#include "penalty/blocks.hpp"
#include "penalty/elastic_net.hpp"

namespace proxfit {

class GroupLasso final : public BlockPenalty {
 public:
  // `weights` and `factors` have an entry for each block.
  GroupLasso(IndexList labels, Vector weights, Vector factors, double l1, double l2, ColumnTerms terms)
      : BlockPenalty(std::move(labels), std::move(terms)),
        weights_(std::move(weights)),
        factors_(std::move(factors)),
        l1_(l1),
        l2_(l2) {}

  bool has_ridge() const override { return lam_ * l2_ > 0; }
  bool has_kink() const override { return lam_ * (l1_ + weights_[0]) > 0; }

  bool free_towards(Index j, double direction) const override {
    const Term term = term_of(j, lam_);
    return term.norm + term.l1 + term.l2 == 0 && terms_.bounds(j).clamp(direction) != 0;
  }

  // The statistic is the lam at which the block enters or, if it does at any, the norm of its negative
  // gradient.
  Interval thresholds(Index j) const override {
    const Term unit = term_of(j, 1);
    return unit.norm + unit.l1 > 0 ? Interval{-lam_, lam_} : Interval{0, 0};
  }

  void to_entry_statistics(MatrixSlot correlations) const override {
    for (const IndexList& columns : columns_by_block()) {
      const double statistic = entry(term_of(columns[0], 1), [&](const auto& visit) {
        for (Index k = 0; k < correlations.cols(); ++k) {
          for (const Index j : columns) visit(j, correlations(j, k));
        }
      });
      for (Index k = 0; k < correlations.cols(); ++k) {
        for (const Index j : columns) correlations(j, k) = statistic;
      }
    }
  }

  double total(Indices columns, const Vector& coefs) const override {
    return saving(columns, coefs, Vector::Zero(count(coefs)));
  }

  double saving(Indices columns, const Vector& from, const Vector& to) const override {
    double sum = 0;
    each_block(columns, [&](Indices block, const Term& term) {
      double before = 0, after = 0, squares = 0, sizes = 0;
      for (const Index i : block) {
        before += square(from[i]);
        after += square(to[i]);
        squares += (from[i] - to[i]) * (from[i] + to[i]);
        sizes += std::abs(from[i]) - std::abs(to[i]);
      }
      if (squares != 0) sum += (term.norm / (std::sqrt(before) + std::sqrt(after)) + term.l2) * squares;
      sum += term.l1 * sizes;
    });
    return sum;
  }

  void prox_all(Indices columns, VectorSlot coefs, double length) const override {
    const Vector curvatures =
        Vector::NullaryExpr(count(coefs), [&](Index i) { return square(terms_.scale(columns[i])) / length; });
    coefs = step(columns, coefs, Vector::Zero(count(coefs)), curvatures);
  }

  // With v the thresholded negative gradient and d the curvature, a block of norm r is v r / (d r + weight).
  // Newton's method on the inverse norm of v / (d r + weight) rises to that r (Yang & Hastie 2024).
  Vector step(Indices columns, const Vector& coefs, const Vector& correlations,
              const Vector& curvatures) const override {
    Vector v(count(coefs));
    each_block(columns, [&](Indices block, const Term& term) {
      const auto d = [&](Index i) { return std::max(curvatures[i] + 2 * term.l2, 1e-300); };
      double squares = 0, steepest = 0;
      for (const Index i : block) {
        v[i] =
            curvatures[i] > 0 ? shrink(columns[i], curvatures[i] * coefs[i] + correlations[i], term.l1) : 0;
        squares += square(v[i]);
        steepest = std::max(steepest, d(i));
      }
      double r = std::max(std::sqrt(squares) - term.norm, 0.0) / steepest;
      for (int round = 0; r > 0 && term.norm > 0 && round < 100; ++round) {
        double sum = 0, slope = 0;
        for (const Index i : block) {
          const double inverse = 1 / (d(i) * r + term.norm), share = square(v[i] * inverse);
          sum += share;
          slope += share * d(i) * inverse;
        }
        const double rise = sum * (std::sqrt(sum) - 1) / slope;
        r += std::max(rise, 0.0);
        if (!(rise > 1e-9 * r)) break;
      }
      for (const Index i : block) v[i] = r > 0 ? v[i] / (d(i) + term.norm / r) : 0;
    });
    return v;
  }

  Derivatives differentiate(Indices columns, const Vector& coefs) const override {
    Derivatives found{Vector::Zero(count(coefs)), Vector::Zero(count(coefs)),
                      Vector::Constant(count(coefs), kInfinity)};
    each_block(columns, [&](Indices block, const Term& term) {
      const double norm = coefs(block).norm(), bend = term.norm > 0 ? term.norm / norm : 0;
      for (const Index i : block) {
        if (std::isinf(bend) || (coefs[i] == 0 && kinked(columns[i], term))) continue;
        found.diagonal[i] = bend + 2 * term.l2;
        found.gradient[i] = found.diagonal[i] * coefs[i] + std::copysign(term.l1, coefs[i]);
        found.outer[i] = bend > 0 ? std::sqrt(bend) * (coefs[i] / norm) : 0;
      }
    });
    return found;
  }

  // A block counts as passing through zero where it turns away from its start by a right angle.
  Vector distances_to_kinks(Indices columns, const Vector& coefs, const Vector& step) const override {
    Vector distances(count(coefs));
    each_block(columns, [&](Indices block, const Term& term) {
      const double inward = term.norm > 0 ? -coefs(block).dot(step(block)) : 0;
      const double whole = inward > 0 ? coefs(block).squaredNorm() / inward : kInfinity;
      for (const Index i : block)
        distances[i] =
            kinked(columns[i], term) && coefs[i] * step[i] < 0 ? std::min(whole, -coefs[i] / step[i]) : whole;
    });
    return distances;
  }

  Vector nearest_subgradient(Indices columns, const Vector& coefs,
                             const Vector& correlations) const override {
    Vector nearest(count(coefs));
    each_block(columns, [&](Indices block, const Term& term) {
      for (const Index i : block) nearest[i] = shrink(columns[i], correlations[i], term.l1);
      const double norm = coefs(block).norm(), neg_gradient = nearest(block).norm();
      const double excess = norm > 0 ? 1 : neg_gradient > term.norm ? 1 - term.norm / neg_gradient : 0;
      for (const Index i : block)
        nearest[i] = coefs[i] == 0
                         ? correlations[i] - excess * nearest[i]
                         : (term.norm / norm + 2 * term.l2) * coefs[i] + std::copysign(term.l1, coefs[i]);
    });
    return nearest;
  }

  double dual_scale(Indices columns, const Vector& correlations, bool thresholded) const override {
    double scale = 1;
    each_block(columns, [&](Indices block, const Term& term) {
      if (term.l2 > 0 && !thresholded) return;
      const double past = entry(term, [&](const auto& visit) {
        for (const Index i : block) visit(columns[i], correlations[i]);
      });
      if (past > 0) scale = std::min(scale, term.norm + term.l1 > 0 ? (1 - 8 * kEpsilon) / past : 0);
    });
    return scale;
  }

  // Without a ridge term the conjugate is zero, since dual_scale has made the point feasible.
  double total_fenchel_gap(Indices columns, const Vector& coefs, const Vector& correlations, double scale,
                           double /*limit*/) const override {
    double sum = 0;
    each_block(columns, [&](Indices block, const Term& term) {
      double squares = 0, fenchel_gap = 0;
      for (const Index i : block) {
        squares += square(shrink(columns[i], scale * correlations[i], term.l1));
        fenchel_gap +=
            term.l1 * std::abs(coefs[i]) + (term.l2 * coefs[i] - scale * correlations[i]) * coefs[i];
      }
      const double excess = std::max(std::sqrt(squares) - term.norm, 0.0);
      const double conjugate = term.l2 > 0 ? square(excess) / (4 * term.l2) : 0;
      sum += std::max(fenchel_gap + term.norm * coefs(block).norm() + conjugate, 0.0);
    });
    return sum;
  }

 private:
  struct Term {
    double norm, l1, l2;
  };

  Term term_of(Index j, double lam) const {
    const double scale = terms_.scale(j), unit = lam * factors_[label(j)] * scale;
    return {unit * weights_[label(j)], unit * l1_, unit * scale * l2_};
  }

  template <class Visit>
  void each_block(Indices columns, const Visit& visit) const {
    for (const Indices block : blocks(columns)) visit(block, term_of(columns[block[0]], lam_));
  }

  bool kinked(Index j, const Term& term) const {
    return term.l1 > 0 || terms_.bounds(j).low == 0 || terms_.bounds(j).high == 0;
  }

  // What is left of a correlation after the L1 term and the bounds.
  double shrink(Index j, double correlation, double l1) const {
    return terms_.bounds(j).clamp(soft_threshold(correlation, l1));
  }

  // The least multiple m of a term that holds its block at zero: |shrink(correlations, m l1)| = m weight. The
  // left side is convex, so Newton's method rises to it. `each` visits the columns with their correlations.
  template <class Each>
  double entry(const Term& term, const Each& each) const {
    double multiple = 0;
    for (int round = 0; round < 100; ++round) {
      double squares = 0, sizes = 0, largest = 0;
      each([&](Index j, double correlation) {
        const double left = std::abs(shrink(j, correlation, multiple * term.l1));
        squares += square(left);
        sizes += left;
        largest = std::max(largest, left);
      });
      const double norm = std::sqrt(squares);
      if (term.l1 == 0) return term.norm > 0 ? norm / term.norm : norm;
      if (term.norm == 0) return largest / term.l1;
      const double rise = (norm - multiple * term.norm) / (term.l1 * sizes / norm + term.norm);
      if (!(rise > kEpsilon * multiple)) break;
      multiple += rise;
    }
    return multiple;
  }

  Vector weights_, factors_;
  double l1_, l2_;
};

}  // namespace proxfit
