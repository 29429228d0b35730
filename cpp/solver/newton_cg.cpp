#include "solver/newton_cg.hpp"

#include "penalty/elastic_net.hpp"
#include "solver/kronecker.hpp"

namespace proxfit {

double move_within_kinks(ResidualModel& model, const SeparablePenalty& penalty, Vector& target) {
  if (!target.allFinite()) return 0;
  const IndexList& columns = model.coordinates().columns();
  for (Index i = 0; i < count(target); ++i) {
    if (target[i] != model.coef()[i])
      target[i] = penalty.smooth_piece(columns[i], model.coef()[i]).clamp(target[i]);
  }
  const double saved = penalty.saving(columns, model.coef(), target);
  return std::max(saved - model.try_move(target, saved), 0.0);
}

NewtonCg::NewtonCg(ResidualModel& model, const SeparablePenalty& penalty, DescentOptions options)
    : model_(&model),
      penalty_(&penalty),
      neg_gradient_(model.correlations()),
      slope_(Vector::Zero(count(neg_gradient_))),
      curvature_(slope_),
      diagonal_(slope_) {
  const IndexList& columns = model.coordinates().columns();
  const bool coupled = penalty.smooth() && model.hessian().coupled();
  with_known_type(penalty, [&](const auto& known) {
    for (Index i = 0; i < count(columns); ++i) {
      const Interval subdifferential = known.subdifferential(columns[i], model.coef()[i]);
      if (subdifferential.low < subdifferential.high) continue;
      slope_[i] = subdifferential.low;
      curvature_[i] = known.curvature(columns[i], model.coef()[i]);
      if (!coupled)
        diagonal_[i] = (curvature_[i] > 0 ? options.diagonal_share : 1) * model.diagonal()[i] + curvature_[i];
    }
  });
  neg_gradient_ -= slope_;
  if (coupled)
    kronecker_ = kronecker_preconditioner(model.coordinates(), model.hessian(), curvature_, options.kronecker,
                                          options.diagonal_share);
}

Vector NewtonCg::times(const Vector& step) const {
  const Coordinates& coordinates = model_->coordinates();
  return coordinates.correlate(model_->hessian().move(coordinates, step).weighed) +
         curvature_.cwiseProduct(step);
}

Vector NewtonCg::solve(const Vector& neg_gradient, StepCounter& counter, const Watcher& proceed) const {
  if (!counter.left()) return Vector::Zero(count(neg_gradient));
  Vector last_step = Vector::Zero(count(neg_gradient)), last_left = neg_gradient;
  return conjugate_gradient([&](const Vector& step) { return times(step); },
                            kronecker_ ? kronecker_ : by_diagonal(diagonal_), neg_gradient,
                            [&](const Vector& step, const Vector& left) {
                              const double gain = (step - last_step).dot(last_left + left) / 2;
                              last_step = step;
                              last_left = left;
                              ++counter.used;
                              if (counter.observe) counter.observe(model_->coef());
                              model_->coordinates().design().threads().poll();
                              return proceed(gain, step, left) && counter.left();
                            });
}

Vector NewtonCg::correlation(const Vector& step, const Vector& left) const {
  return left + slope_ + curvature_.cwiseProduct(step);
}

double NewtonCg::improve(Index iterations, StepCounter& counter) {
  const Vector start = model_->coef();
  Vector target = start, neg_gradient = neg_gradient_, first;
  // Where stopping at the kinks spoils the step, the other coordinates are solved again to make up for it.
  for (int round = 0; round < 3; ++round) {
    Index taken = 0;
    double total = 0;
    const Vector wanted = target + solve(neg_gradient, counter,
                                         [&](double gain, const Vector& /*step*/, const Vector& /*left*/) {
                                           total += gain;
                                           return ++taken < iterations && gain > 1e-4 * total;
                                         });
    if (round == 0) first = wanted - start;
    target = wanted;
    if (const double gain = move_within_kinks(*model_, *penalty_, target); gain > 0 || target == wanted)
      return gain;
    diagonal_ = (target.array() == wanted.array()).select(diagonal_, 0);
    neg_gradient = neg_gradient_ - times(target - start);
  }
  for (int round = 0; round < 4; ++round) {
    target = start + (first /= 4);
    if (const double gain = move_within_kinks(*model_, *penalty_, target); gain > 0) return gain;
  }
  return 0;
}

}  // namespace proxfit
