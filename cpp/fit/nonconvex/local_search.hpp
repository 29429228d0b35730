// What the non-convex fits share: moves that add, drop or swap one coefficient and refit the others.
#pragma once

#include <random>

#include "fit/nonconvex/candidate_set.hpp"
#include "fit/nonconvex/tableau.hpp"

namespace proxfit {

// Either place may be -1. `change` is the objective's, with the other coefficients' penalty taken as linear.
struct Move {
  Index out = -1, in = -1;
  double value = 0, change = 0;
};

// The tableau's candidates at a point where the support is at its optimum.
struct Position {
  const Tableau& tableau;
  Indices columns;
  const Vector &coef, &correlation;
};

class LocalSearch {
 public:
  LocalSearch(CandidateSet& set, Power& penalty);
  virtual ~LocalSearch() = default;

 protected:
  static constexpr Index kFewColumns = 24;  // so few are worth a thorough search

  // The model's value of what is minimized.
  virtual double objective() { return set_.loss(); }
  // Descends from the model's point until a round gains at most `enough`.
  virtual void optimize(double enough) = 0;
  // A column may join only if its factor is at most this, plus the factor of the one that leaves.
  virtual double room(const Position& /*at*/) const { return kInfinity; }

  // The lam at which moves are priced.
  void set_lam(double lam);
  // Each column's measured correlation over its entry threshold at unit lam.
  Vector scores() const;
  // The columns outside the set that the best moves from the measured point need, where that scan takes at
  // most `most_cycles`.
  IndexList scout(double most_cycles);

  // Brings the tableau to the model's support. `rebuild` is needed after the set has changed.
  void follow_support(bool rebuild);
  Position position() { return {tableau_, set_.columns(), set_.model().coef(), set_.model().correlations()}; }
  // Every drop, the best additions and the best swaps for each member, the most promising first.
  std::vector<Move> list_moves(const Position& at) const;
  Move price(const Position& at, Index out, Index in) const;
  void apply(const Move& move);

  // Takes moves while they gain. Then it follows up to `trials` that do not, in case the descent after them
  // does, and starts again if one did. It stops when `cycles_` has passed `limit`.
  void explore(Index trials, double limit);
  // On few columns, also searches from least squares on many subsets, and keeps the best.
  void restart(double limit);
  // The least change that the model can be trusted with.
  double resolution() { return 1e-11 * std::max(objective(), set_.point().value) + set_.rounding(); }
  // The size of the support, for the limits of a set.
  Index support() const { return count(set_.measured().ids); }
  // The measured point as a fit. `exhausted` tells whether max_iter ended the search.
  Fit conclude(double objective, double residual, double tol, bool exhausted, const char* solver) const;

  CandidateSet& set_;
  Power& penalty_;
  Tableau tableau_;
  Vector thresholds_;        // at unit lam
  double level_ = 1;         // the thresholds' multiple at the current lam
  double cycles_ = 0;        // an estimate of the work so far
  std::minstd_rand random_;  // the same sequence in every fit

 private:
  bool take_gains(const std::vector<Move>& moves, double limit);
  bool take_trial(const std::vector<Move>& moves, Index trials, double limit);
};

}  // namespace proxfit
