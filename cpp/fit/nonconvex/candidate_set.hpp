// The working set of a non-convex fit: the squared loss as a model on the columns that are worth trying.
#pragma once

#include <optional>

#include "fit/fit.hpp"
#include "penalty/elastic_net.hpp"
#include "penalty/power.hpp"
#include "solver/active_set.hpp"

namespace proxfit {

class CandidateSet {
 public:
  // It starts out measured at zero. Beyond `largest_gram` columns the model is by columns.
  CandidateSet(const Design& design, const Loss& loss, const ColumnTerms& terms, Index largest_gram);
  CandidateSet(const CandidateSet&) = delete;
  CandidateSet& operator=(const CandidateSet&) = delete;

  // The loss's curvature in every column; 0 for one that is constant or excluded.
  const Vector& curvatures() const { return curvatures_; }
  const Hessian& hessian() const { return *hessian_; }
  const Design& design() const { return coordinates_.design(); }

  // Evaluates a point on the data, in one pass over X. Call gather before the model is used again.
  void measure(Coefficients coef);
  const Coefficients& measured() const { return measured_; }
  const LossPoint& point() const { return point_; }
  const Vector& correlation() const { return correlation_; }
  // The fall in the loss that rounding in the measured residual could feign.
  double rounding() const;

  // Makes the model cover `wanted` and the measured point, and places it there.
  void gather(IndexList wanted);
  // The same for a search that needs a Gram model. Past its limit, the caller's request is refused.
  void gather_gram(IndexList wanted, const char* refusal) {
    gather(std::move(wanted));
    if (!gram_) throw std::invalid_argument(refusal);
  }
  void allow_gram(Index largest) { largest_gram_ = largest; }
  bool covers(Index j) const { return place_of_[j] >= 0; }
  const IndexList& columns() const { return coordinates_.ids(); }
  Quadratic& model() { return gram_ ? static_cast<Quadratic&>(*gram_) : *by_columns_; }
  GramModel* gram() { return gram_ ? &*gram_ : nullptr; }
  // Moves the model, free of the rounding that its earlier moves have left.
  void place(const Vector& coef);
  // At the model's point.
  double loss();
  Coefficients coef() { return nonzeros(columns(), model().coef()); }
  // Coefficients within the set, by their places in it.
  Vector spread(const Coefficients& coef) const;

  // Minimizes on the support, with the penalty replaced by its tangent, which lies above it. It needs a Gram
  // model. Returns the fall in that objective.
  double relax(const Power& penalty);

 private:
  const Loss& loss_;
  Index largest_gram_;
  Coordinates coordinates_;
  IndexList place_of_;
  Vector curvatures_, correlation_, anchor_, neg_gradient_;
  Coefficients measured_;
  LossPoint point_;
  ElasticNet tangent_;
  std::optional<Certifier> certifier_;
  std::optional<Hessian> hessian_;
  std::optional<GramModel> gram_;
  std::optional<ActiveSet> active_set_;
  std::optional<ResidualModel> by_columns_;
};

// The indices of the `limit` highest positive scores, and of every infinite one.
IndexList highest(const Vector& scores, Index limit);

}  // namespace proxfit
