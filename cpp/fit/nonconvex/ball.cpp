#include <cmath>

#include "fit/nonconvex/local_search.hpp"
#include "fit/nonconvex/nonconvex.hpp"

namespace proxfit {
namespace {

constexpr Index kLargestBallGram = 4096;

// On a support, the constraint is replaced by its tangent, which lies inside it. So each step stays feasible.
class BallSearch final : public LocalSearch {
 public:
  BallSearch(CandidateSet& set, Power& penalty, double budget)
      : LocalSearch(set, penalty), unit_(penalty), budget_(budget) {}

  double size(const Coefficients& coef) const { return unit_.total(coef.ids, coef.values); }

  // The best point with one penalized coefficient, which is where a small budget goes.
  Coefficients vertex() const {
    Coefficients coef = set_.measured();
    const Move move =
        spend(budget_, set_.design().all(), Vector::Zero(count(thresholds_)), set_.correlation());
    if (move.in < 0) return coef;
    coef.ids.push_back(move.in);
    coef.values.conservativeResize(count(coef.ids));
    coef.values[count(coef.ids) - 1] = move.value;
    return coef;
  }

  Fit fit(std::vector<Coefficients> starts, const Settings& settings) {
    const double limit = 4e8 + 10 * set_.design().entries(set_.design().all());
    Index rounds = 0;
    for (bool gained = true; gained && rounds < std::clamp<Index>(settings.max_iter, 1, 20); ++rounds) {
      IndexList wanted = highest(scores(), 40 + 2 * support());
      for (const Coefficients& start : starts)
        wanted.insert(wanted.end(), start.ids.begin(), start.ids.end());
      gather(std::move(wanted));
      Vector best;
      double least = kInfinity;
      for (const Coefficients& start : starts) {
        set_.place(set_.spread(start));
        optimize(1e-9 * objective());
        // Where it is cheap, every start gets its own search.
        if (support() <= 12) explore(40, limit);
        if (objective() < least) best = set_.model().coef();
        least = std::min(least, objective());
      }
      set_.place(best);
      if (rounds == 0) restart(limit);
      optimize(1e-9 * objective());
      explore(40, limit);
      optimize(1e-20 * objective());
      const double before = rounds == 0 ? kInfinity : set_.point().value;
      set_.measure(set_.coef());
      gained = set_.point().value < before * (1 - 1e-10) - set_.rounding();
      starts = {set_.measured()};
    }
    gather({});
    Fit fit = conclude(set_.point().value, step(), settings.tol, rounds >= settings.max_iter, "local_search");
    fit.iterations = rounds;
    return fit;
  }

 private:
  void gather(IndexList wanted) {
    set_.gather_gram(
        std::move(wanted),
        "This budget admits more than about 2000 coefficients, which is too many for p < 1. Lower it, or "
        "use the penalty Lp.");
    follow_support(true);
  }

  void optimize(double enough) override {
    shrink_into_ball();
    enough += set_.rounding() / 256;
    Quadratic& model = set_.model();
    for (int round = 0; round < 300 + count(model.coef()); ++round) {
      if (step() > enough) continue;
      if (penalty_.lam() > 0) break;
      const double slack = budget_ - unit_.total(set_.columns(), model.coef());
      const Move move = spend(std::max(slack, 0.0), set_.columns(), model.coef(), model.correlations());
      if (-move.change <= std::max(enough, 1e-9 * objective())) break;
      model.set(move.in, move.value);
      cycles_ += work(count(model.coef()), 100);
      follow_support(false);
      if (tableau_.holds(move.in)) continue;
      model.set(move.in, 0);
      break;
    }
    shrink_into_ball();
  }

  // The best use of `slack` for one coefficient that is zero.
  Move spend(double slack, Indices columns, const Vector& coef, const Vector& correlation) const {
    Move best;
    for (Index i = 0; i < count(columns); ++i) {
      const double curvature = set_.curvatures()[columns[i]];
      if (coef[i] != 0 || curvature == 0 || thresholds_[columns[i]] == 0) continue;
      const double reach = std::pow(slack / unit_.value(columns[i], 1), 1 / unit_.power());
      const double t = std::clamp(correlation[i] / curvature, -reach, reach);
      const double change = t * (curvature * t / 2 - correlation[i]);
      if (change < best.change) best = {.in = i, .value = t, .change = change};
    }
    return best;
  }

  void shrink_into_ball() {
    Vector coef = set_.model().coef();
    for (double margin = 0, used; (used = unit_.total(set_.columns(), coef)) > budget_;
         margin = 2 * margin + kEpsilon) {
      const double shrink = std::pow(budget_ / used, 1 / unit_.power()) * (1 - margin);
      for (Index i = 0; i < count(coef); ++i) coef[i] *= unit_.weight(set_.columns()[i]) > 0 ? shrink : 1;
    }
    set_.place(coef);
  }

  // Returns the fall in the loss, or infinity if a coefficient reached zero.
  double step() {
    GramModel& model = *set_.gram();
    follow_support(false);
    Vector normal = Vector::Zero(count(model.coef()));
    double slack = budget_;
    for (Index i = 0; i < count(normal); ++i) {
      const double t = model.coef()[i];
      if (t == 0) continue;
      const double used = unit_.value(set_.columns()[i], t);
      normal[i] = unit_.power() * used / t;
      slack -= used;
      // A coefficient that takes no share of the budget would only spoil the scale of the others.
      if (tableau_.holds(i) && std::abs(normal[i]) < 1e140) continue;
      model.set(i, 0);
      cycles_ += work(count(normal), 20);
      return kInfinity;
    }
    const Vector free = tableau_.solve(model.correlations()), inward = tableau_.solve(normal);
    const double excess = normal.dot(free) - std::max(slack, 0.0);
    const double multiplier = excess > 0 ? excess / normal.dot(inward) : 0;
    set_lam(multiplier);
    Vector direction = free - multiplier * inward;
    // Projecting again removes what cancelled, where the budget is far below the free step.
    if (excess > 0) direction -= (normal.dot(direction) - std::max(slack, 0.0)) / normal.dot(inward) * inward;
    double length = 1;
    Index blocker = -1;
    for (const Index i : tableau_.support()) {
      if (normal[i] * direction[i] >= 0 || std::abs(model.coef()[i]) > length * std::abs(direction[i]))
        continue;
      length = -model.coef()[i] / direction[i];
      blocker = i;
    }
    const double fall = std::abs(direction.dot(model.correlations())) / 2;
    Vector coef = model.coef() + length * direction;
    if (blocker >= 0) coef[blocker] = 0;
    model.set_all(coef);
    cycles_ += work(count(tableau_.support()) + 8, 4 * count(tableau_.support()) + count(coef) + 200);
    set_.design().threads().poll();
    return blocker < 0 ? fall : kInfinity;
  }

  Power unit_;
  double budget_;
};

}  // namespace

// The starts are penalized fits whose sizes lie on either side of the budget.
Fit fit_nonconvex_ball(const Design& design, const Loss& loss, Power& penalty, double budget,
                       const Settings& settings) {
  CandidateSet set(design, loss, penalty.terms(), kLargestBallGram);
  BallSearch search(set, penalty, budget);
  std::vector<Coefficients> starts;
  int outside = 0;
  double before = kInfinity;
  follow_continuation(set, penalty, settings, [&] {
    if (starts.empty()) {
      starts.push_back(search.vertex());
    } else if (search.size(starts.back()) < budget / 2) {
      starts.pop_back();
    }
    starts.push_back(set.measured());
    const double size = search.size(set.measured()), now = set.point().value;
    if (size > budget) outside += count(set.measured().ids) > 200 ? 2 : 1;
    return outside < 2 &&
           (std::abs(std::exchange(before, now) - now) > 1e-15 * now + set.rounding() || size == 0);
  });
  if (count(starts) > 7) starts.erase(starts.begin() + 1, starts.end() - 6);
  if (settings.start.size() > 0) {
    const auto allowed = set.curvatures().array() > 0;
    starts.push_back(nonzeros(design.all(), allowed.select(settings.start, 0)));
  }
  return search.fit(std::move(starts), settings);
}

}  // namespace proxfit
