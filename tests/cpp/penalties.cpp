// Every penalty's steps, subgradients, thresholds and dual terms must agree with its own values.
#include "check.hpp"
#include "penalty/group.hpp"
#include "penalty/power.hpp"

namespace proxfit::testing {
namespace {

constexpr Index kSize = 8;

Vector feasible(const Penalty& penalty, Vector coefs) {
  for (Index j = 0; j < kSize; ++j) coefs[j] = penalty.terms().bounds(j).clamp(coefs[j]);
  return coefs;
}

// No point near `best`, or far from it, is lower.
void check_minimum(const Penalty& penalty, const Vector& best,
                   const std::function<double(const Vector&)>& objective) {
  for (const double distance : {1e-4, 0.1, 3.0}) {
    for (Index trial = 0; trial < 4 * kSize; ++trial) {
      Vector other = best;
      other[trial % kSize] += distance * random(1, 1)(0);
      if (trial >= 2 * kSize) other += distance * random(kSize, 1);
      check(objective(feasible(penalty, other)) >= objective(best) - 1e-12);
    }
  }
}

void check_derivatives(const BlockPenalty& penalty, const IndexList& all, const Vector& coefs) {
  const auto own = penalty.differentiate(all, coefs);
  const Vector move = (own.diagonal.array() < kInfinity).select(1e-6 * random(kSize, 1), 0);
  check(near(penalty.saving(all, coefs + move, coefs - move) / 2e-6, own.gradient.dot(move) / 1e-6, 1e-6));
  Vector image = (move.array() != 0).select(own.diagonal.cwiseProduct(move), 0);
  for (const Indices block : penalty.blocks(all))
    image(block) -= own.outer(block).dot(move(block)) * own.outer(block);
  check(near((penalty.differentiate(all, coefs + move).gradient - own.gradient) / 1e-6, image / 1e-6, 1e-3));
}

void check_penalty(const std::string& name, Penalty&& penalty) {
  subject = name;
  penalty.set_lam(0.7);
  const IndexList all = first_indices(kSize);
  const auto total = [&](const Vector& coefs) { return penalty.total(all, coefs); };
  check(total(Vector::Zero(kSize)) == 0);
  for (int round = 0; round < 20; ++round) {
    const Vector from = feasible(penalty, random(kSize, 1)), neg_gradient = random(kSize, 1);
    const Vector metric = random(kSize, 1).array().exp(), to = penalty.step(all, from, neg_gradient, metric);
    check(to == feasible(penalty, to) && near(penalty.saving(all, from, to), total(from) - total(to)));
    check_minimum(penalty, to, [&](const Vector& t) {
      return total(t) + (t - from).dot(metric.cwiseProduct(t - from) / 2 - neg_gradient);
    });
    Vector shrunk = from;
    penalty.prox_all(all, shrunk, 0.5);
    const Vector uniform =
        Vector::NullaryExpr(kSize, [&](Index j) { return 2 * square(penalty.terms().scale(j)); });
    check(near(shrunk, penalty.step(all, from, Vector::Zero(kSize), uniform)));
    if (penalty.shape() == Shape::kNonconvex) continue;

    // What is left of the negative gradient after a step is a subgradient there, so it has no Fenchel-Young
    // gap.
    const Vector left = neg_gradient - metric.cwiseProduct(to - from),
                 nearest = penalty.nearest_subgradient(all, to, neg_gradient);
    check(near(penalty.nearest_subgradient(all, to, left), left, 1e-9));
    check((nearest - neg_gradient).norm() <= (left - neg_gradient).norm() + 1e-9);
    check_minimum(penalty, to, [&](const Vector& t) { return total(t) - nearest.dot(t); });
    const Vector exact = penalty.nearest_subgradient(all, to, left);
    const double scale = penalty.dual_scale(all, exact, false);
    check(near(scale, 1) && near(penalty.total_fenchel_gap(all, to, exact, scale, kInfinity), 0, 1e-9));
    check(near(penalty.total_fenchel_gap(all, from, exact, scale, kInfinity),
               total(from) - total(to) - exact.dot(from - to), 1e-9));

    // Coefficients leave zero just where their statistics pass their thresholds.
    const Vector zero = Vector::Zero(kSize), entered = penalty.step(all, zero, neg_gradient, metric);
    Vector statistics = neg_gradient;
    penalty.to_entry_statistics(statistics);
    IndexList moving;
    std::ranges::copy_if(all, std::back_inserter(moving), [&](Index j) { return entered[j] != 0; });
    penalty.complete(moving, 1);
    for (const Index j : all)
      check((penalty.thresholds(j).clamp(statistics[j]) != statistics[j]) ==
            (std::ranges::count(moving, j) == 1));
    check(
        penalty
            .step(all, zero, (1 - 1e-12) * penalty.dual_scale(all, neg_gradient, true) * neg_gradient, metric)
            .isZero(0));
    if (const auto* blocks = dynamic_cast<const BlockPenalty*>(&penalty)) check_derivatives(*blocks, all, to);
  }
  for (const Index j : all) {
    const Vector far = 1e6 * Vector::Unit(kSize, j);
    check(penalty.free_towards(j, 1) == (feasible(penalty, far) == far && total(far) == 0));
  }
}

}  // namespace

void check_penalties() {
  const IndexList labels{0, 1, 0, 2, 1, 0, 3, 3};
  const Vector factors{{1, 0, 2, 0.5}}, weights{{1, 2, 0.5, 1.5}}, scales{{2, 1, 0.3, 1}};
  ColumnTerms own{factors(labels), scales(labels), Vector::Constant(kSize, -kInfinity),
                  Vector::Constant(kSize, kInfinity)};
  own.lower[0] = own.lower[6] = own.upper[6] = own.upper[4] = 0;
  for (const bool plain : {true, false}) {
    const ColumnTerms terms = plain ? ColumnTerms() : own;
    const Vector by_block = plain ? Vector::Ones(4) : factors;
    for (const auto& [l1, l2] : {std::pair{1.0, 0.0}, {0.0, 1.0}, {0.5, 0.5}}) {
      check_penalty("the elastic net", ElasticNet(l1, l2, terms));
      check_penalty("the sparse-group penalty", GroupLasso(labels, weights, by_block, l1, l2, terms));
    }
    check_penalty("the group Lasso", GroupLasso(labels, weights, by_block, 0, 0, terms));
    for (const double power : {0.0, 0.5, 1.5, 3.0})
      check_penalty("a power of " + std::to_string(power), Power(1, power, terms));
  }
}

}  // namespace proxfit::testing
