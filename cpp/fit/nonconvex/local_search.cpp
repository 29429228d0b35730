#include "fit/nonconvex/local_search.hpp"

#include <cmath>

namespace proxfit {

// NOLINTNEXTLINE(bugprone-random-generator-seed): fits must be repeatable
LocalSearch::LocalSearch(CandidateSet& set, Power& penalty)
    : set_(set), penalty_(penalty), thresholds_(set.design().cols()) {
  penalty.set_lam(1);
  for (Index j = 0; j < count(thresholds_); ++j) {
    const double curvature = set.curvatures()[j];
    thresholds_[j] = curvature > 0 ? penalty.entry_threshold(j, curvature) : kInfinity;
  }
}

void LocalSearch::set_lam(double lam) {
  penalty_.set_lam(lam);
  level_ = std::pow(lam, 1 / (2 - penalty_.power()));
}

Vector LocalSearch::scores() const {
  const Vector& correlation = set_.correlation();
  Vector scores =
      (thresholds_.array() > 0).select(correlation.array().abs() / thresholds_.array(), kInfinity);
  for (Index j = 0; j < count(scores) && penalty_.terms().bounded(); ++j) {
    const Interval bounds = penalty_.terms().bounds(j);
    if ((correlation[j] > 0 ? bounds.high : bounds.low) == 0 && thresholds_[j] > 0) scores[j] *= 1e-3;
  }
  return scores;
}

IndexList LocalSearch::scout(double most_cycles) {
  const Design& design = set_.design();
  const IndexList& support = set_.measured().ids;
  const Index size = count(support), longest = std::max(design.rows(), design.cols());
  const double pass = design.entries(design.all()) * (design.sparse() ? 1 : 0.1);
  const double cycles = work(size) * (pass + work(size + 16, design.cols()));
  if (count(set_.columns()) == design.cols() || size == 0 || work(size, longest) > 2e7 ||
      cycles > most_cycles)
    return {};
  cycles_ += cycles;
  Matrix weighed(design.rows(), size), gram(design.cols(), size);
  for (Index a = 0; a < size; ++a)
    weighed.col(a) = set_.hessian().move(Coordinates(design, 1, {support[a]}), Vector::Ones(1)).weighed;
  design.correlate(design.all(), weighed, gram);
  Tableau everything(set_.curvatures());
  Vector coef = Vector::Zero(design.cols());
  for (Index a = 0; a < size; ++a) {
    design.threads().poll();
    everything.enter(support[a], gram.col(a));
    coef[support[a]] = set_.measured().values[a];
  }
  IndexList wanted;
  for (const Move& move : list_moves({everything, design.all(), coef, set_.correlation()})) {
    if (move.in >= 0) wanted.push_back(move.in);
  }
  return wanted;
}

void LocalSearch::follow_support(bool rebuild) {
  const GramModel& model = *set_.gram();
  for (Index i = 0; !rebuild && i < count(model.coef()); ++i) {
    if (tableau_.holds(i) && model.coef()[i] == 0) tableau_.leave(i);
  }
  if (rebuild || tableau_.worn()) tableau_ = Tableau(model.diagonal());
  for (Index i = 0; i < count(model.coef()); ++i) {
    if (tableau_.holds(i) || model.coef()[i] == 0) continue;
    tableau_.enter(i, model.matrix().col(i));
    cycles_ += work(count(tableau_.support()), count(model.coef()));
    if (count(tableau_.support()) % 16 == 0) set_.design().threads().poll();
  }
}

std::vector<Move> LocalSearch::list_moves(const Position& at) const {
  const Index size = count(at.columns), support = count(at.tableau.support());
  const double spare_room = room(at);
  // What a newcomer has to gain, and its factor.
  Vector tolls(size), factors(size), gains(size);
  for (Index i = 0; i < size; ++i) {
    const Index j = at.columns[i];
    const bool closed = at.coef[i] != 0 || set_.curvatures()[j] == 0;
    tolls[i] = closed ? kInfinity : square(level_ * thresholds_[j]) / set_.curvatures()[j];
    factors[i] = penalty_.terms().factor(j);
  }
  std::vector<Move> moves;
  const auto offer = [&](Index out, const Vector& row, double neg_gradient, double freed, Index limit) {
    const double allowed = spare_room + (out < 0 ? 0 : factors[out]);
    for (Index i = 0; i < size; ++i) {
      const double spare = at.tableau.spare()[i] + freed * square(row[i]);
      const double gain = square(at.correlation[i] + neg_gradient * row[i]) / spare - tolls[i];
      gains[i] = spare > at.tableau.floors()[i] && factors[i] <= allowed ? gain : -kInfinity;
    }
    for (Index k = 0, in = 0; k < std::min(limit, size) && gains.maxCoeff(&in) > -kInfinity; ++k) {
      moves.push_back(price(at, out, in));
      gains[in] = -kInfinity;
    }
  };
  offer(-1, at.correlation, 0, 0, 8 + support / 2);
  for (const Index out : at.tableau.support()) {
    if (factors[out] == 0 || penalty_.terms().bounds(at.columns[out]).clamp(0) != 0) continue;
    const Vector& row = at.tableau.row(out);
    moves.push_back(price(at, out, -1));
    offer(out, row, at.coef[out] / row[out], 1 / row[out], 2 + 24 / support);
  }
  std::erase_if(moves, [](const Move& move) { return !std::isfinite(move.change); });
  std::ranges::sort(moves, {}, &Move::change);
  return moves;
}

Move LocalSearch::price(const Position& at, Index out, Index in) const {
  Move move{out, in};
  const bool stale = (out >= 0 && !at.tableau.holds(out)) || (in >= 0 && at.coef[in] != 0);
  if (stale) return {.change = kInfinity};
  double correlation = in < 0 ? 0 : at.correlation[in], spare = in < 0 ? 0 : at.tableau.spare()[in];
  if (out >= 0) {
    const Vector& row = at.tableau.row(out);
    const double t = at.coef[out];
    move.change = t * (at.correlation[out] + t / (2 * row[out])) - penalty_.value(at.columns[out], t);
    if (in < 0) return move;
    correlation += row[in] * t / row[out];
    spare += square(row[in]) / row[out];
  }
  const Index j = at.columns[in];
  const double allowed = room(at) + (out < 0 ? 0 : penalty_.terms().factor(at.columns[out]));
  if (!(spare > at.tableau.floors()[in]) || penalty_.terms().factor(j) > allowed)
    return {.change = kInfinity};
  move.value = penalty_.prox(j, correlation / spare, 1 / spare);
  if (move.value == 0)
    move.value = penalty_.terms().bounds(j).clamp(correlation / spare * (1 - penalty_.power() / 2));
  move.change += move.value * (spare * move.value / 2 - correlation) + penalty_.value(j, move.value);
  return move;
}

void LocalSearch::apply(const Move& move) {
  Vector coef = set_.model().coef();
  double leaving = 0;  // the coefficient that is dropped, once the newcomer is in, over its pivot
  if (move.out >= 0) {
    const Vector& row = tableau_.row(move.out);
    leaving = (coef[move.out] - (move.in < 0 ? 0 : move.value * row[move.in])) / row[move.out];
  }
  for (const Index i : tableau_.support()) {
    if (move.in >= 0) coef[i] -= move.value * tableau_.row(i)[move.in];
    if (move.out >= 0) coef[i] -= leaving * tableau_.row(move.out)[i];
    coef[i] = penalty_.terms().bounds(set_.columns()[i]).clamp(coef[i]);
  }
  if (move.out >= 0) coef[move.out] = 0;
  if (move.in >= 0) coef[move.in] = move.value;
  set_.place(coef);
  cycles_ += work(count(tableau_.support()) + 8, count(coef)) / 2;
}

void LocalSearch::explore(Index trials, double limit) {
  while (cycles_ < limit) {
    set_.design().threads().poll();
    follow_support(false);
    const std::vector<Move> moves = list_moves(position());
    cycles_ += work(count(tableau_.support()) + 8, count(set_.columns()) + 100, 3);
    if (!take_gains(moves, limit) && !take_trial(moves, trials, limit)) return;
  }
}

void LocalSearch::restart(double limit) {
  GramModel& model = *set_.gram();
  const Index size = count(model.coef());
  if (size > kFewColumns) return;
  Vector best = model.coef();
  double least = objective();
  const Index rounds = std::min<Index>(Index{1} << size, 48);
  for (Index round = 0; round < rounds && cycles_ < limit; ++round) {
    set_.place(Vector::Zero(size));
    follow_support(true);
    const auto share = 25 + random_() % 75;
    for (Index k = 0, first = round % size; k < size; ++k) {
      const Index i = (first + k) % size, j = set_.columns()[i];
      const bool chosen = rounds < 48 ? (round >> i) % 2 == 1 : random_() % 100 < share;
      if ((chosen || thresholds_[j] == 0) && set_.curvatures()[j] > 0)
        tableau_.enter(i, model.matrix().col(i));
    }
    Vector coef = tableau_.solve(model.correlations());
    for (Index i = 0; i < size; ++i) coef[i] = penalty_.terms().bounds(set_.columns()[i]).clamp(coef[i]);
    set_.place(coef);
    optimize(1e-5 * least);
    set_.place(model.coef());
    explore(0, limit);
    if (objective() >= least - resolution()) continue;
    best = model.coef();
    least = objective();
  }
  set_.place(best);
}

// One listing serves many moves, each priced anew after those before it.
bool LocalSearch::take_gains(const std::vector<Move>& moves, double limit) {
  const Vector start = set_.model().coef();
  const double before = objective(), least = resolution();
  bool moved = false;
  for (const Move& listed : moves) {
    if (listed.change > -least || cycles_ > limit) break;
    const Move move = price(position(), listed.out, listed.in);
    if (move.change > std::min(-least, listed.change / 2)) continue;
    apply(move);
    follow_support(false);
    moved = true;
  }
  if (!moved) return false;
  optimize(1e-6 * before);
  set_.place(set_.model().coef());
  if (objective() < before - least) return true;
  set_.place(start);
  follow_support(false);
  return false;
}

bool LocalSearch::take_trial(const std::vector<Move>& moves, Index trials, double limit) {
  const Vector start = set_.model().coef();
  const double before = objective(), least = resolution();
  for (Index k = 0; k < count(moves) && cycles_ < limit; ++k) {
    if (moves[k].change > -least && trials-- <= 0) break;
    const Move move = price(position(), moves[k].out, moves[k].in);
    if (!std::isfinite(move.change)) continue;
    apply(move);
    optimize(1e-6 * before);
    set_.place(set_.model().coef());
    const auto same_support = (set_.model().coef().array() != 0) == (start.array() != 0);
    if (objective() < before - least && !same_support.all()) return true;
    set_.place(start);
    follow_support(false);
  }
  return false;
}

Fit LocalSearch::conclude(double objective, double residual, double tol, bool exhausted,
                          const char* solver) const {
  Fit fit;
  const bool holds = residual <= tol * objective + set_.rounding();
  attach({objective, residual, Proof::kFixedPoint, holds},
         exhausted ? Status::kOutOfIterations : Status::kStalled, fit);
  fit.coef = set_.measured();
  fit.intercept = unshift(set_.design(), fit.coef, set_.point().intercept);
  fit.solver = solver;
  return fit;
}

}  // namespace proxfit
