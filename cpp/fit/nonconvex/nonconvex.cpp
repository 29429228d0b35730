#include "fit/nonconvex/nonconvex.hpp"

#include <cmath>

#include "fit/nonconvex/local_search.hpp"
#include "fit/path/path.hpp"
#include "solver/coordinate_descent.hpp"

namespace proxfit {
namespace {

constexpr Index kLargestSetGram = 2048;

// Follows local minima down from the lam at which the first coefficient enters.
class Continuation final : public LocalSearch {
 public:
  Continuation(CandidateSet& set, Power& penalty, const Settings& settings)
      : LocalSearch(set, penalty), settings_(settings) {
    set.measure(feasible(Vector::Zero(set.design().cols())));
    if (set.measured().ids.empty() && (thresholds_.array() > 0).all()) return;
    stage(overwhelming_lam(entry_lam()));  // the unpenalized columns are fitted first
    lam_ = kInfinity;
  }

  // The lam at which the next coefficient enters.
  double entry_lam() const {
    Vector ratios = scores();
    for (const Index j : set_.measured().ids) ratios[j] = 0;
    return std::pow(ratios.array().isFinite().select(ratios, 0).maxCoeff(), 2 - penalty_.power());
  }

  // Where to stop next on the way down.
  double next_stop() const { return std::min(lam_, 1.5 * entry_lam()) * std::pow(0.6, 2 - penalty_.power()); }

  void stage(double lam) {
    set_lam(lam_ = lam);
    set_.gather(candidates());
    optimize(1e-4 * objective());
    set_.measure(set_.coef());
  }

  // `lasso` gives the Lasso of the same weight. Unless `insist`, it is spared where it has no chance.
  Fit fit(double lam, const std::function<Fit()>& lasso, bool insist) {
    history_.clear();
    rounds_ = -1;
    record(lam);
    while (next_stop() > 1.2 * lam && rounds_ < std::min<Index>(settings_.max_iter - 4, 80)) {
      stage(next_stop());
      record(lam);
    }
    set_lam(lam_ = lam);
    limit_ = cycles_ + search_cycles();
    std::vector<Coefficients> rivals{feasible(Vector::Zero(set_.design().cols()))};
    if (settings_.start.size() > 0) rivals.push_back(feasible(settings_.start));
    if (insist) enlist(lasso(), rivals);
    improve(candidates(), rivals);
    if (!insist && lasso_has_a_chance()) {
      rivals.clear();
      enlist(lasso(), rivals);
      if (!rivals.empty()) improve(candidates(), rivals);
    }
    for (Index last = std::min(settings_.max_iter, rounds_ + 200); rounds_ < last;) {
      IndexList wanted = candidates();
      if (penalty_.power() == 0) append(wanted, scout((limit_ - cycles_) / 2));
      const bool covered = std::ranges::all_of(wanted, [&](Index j) { return set_.covers(j); });
      const double before = measured();
      if (residual() <= 100 * precision() * before + set_.rounding() && (covered || penalty_.power() > 0))
        break;
      improve(std::move(wanted), {});
      if (measured() > before * (1 - 1e-12) && holds()) break;
    }
    Fit fit = conclude(measured(), residual(), settings_.tol, rounds_ >= settings_.max_iter, "cd");
    fit.iterations = rounds_;
    fit.history = std::move(history_);
    return fit;
  }

 private:
  // Swaps are all that improves a count of non-zeros. Under other powers they get about the time of a pass.
  double search_cycles() const {
    const double pass = set_.design().entries(set_.design().all());
    if (penalty_.power() == 0) return 2e9 + 100 * pass;
    return set_.design().cols() <= kFewColumns ? 2e7 : 4e5 + pass;
  }

  static void append(IndexList& to, const IndexList& more) { to.insert(to.end(), more.begin(), more.end()); }

  Coefficients feasible(Vector coef) const {
    for (Index j = 0; j < count(coef); ++j) coef[j] = penalty_.terms().bounds(j).clamp(coef[j]);
    return nonzeros(set_.design().all(), coef);
  }

  IndexList candidates() const {
    Vector ratios = scores();
    for (const Index j : set_.measured().ids) ratios[j] = kInfinity;
    const Index entering = (ratios.array() > level_).count() - support();
    // Columns far from entering serve only in swaps, which is worth a Gram matrix if that is small.
    if (penalty_.power() > 0 && set_.design().rows() > 500)
      ratios = (ratios.array() > 0.5 * level_).select(ratios, 0);
    return highest(ratios, 40 + support() / 2 + std::min(entering, 100 + 2 * support()));
  }

  ElasticNet l1() const { return {penalty_.lam() * penalty_.unit_weight(), 0, penalty_.terms()}; }

  // Descent from a Lasso that is far denser and far worse costs much and seldom wins.
  void enlist(Fit lasso, std::vector<Coefficients>& rivals) const {
    const Coefficients& coef = lasso.coef;
    const double value =
        lasso.objective - l1().total(coef.ids, coef.values) + penalty_.total(coef.ids, coef.values);
    if (count(coef.ids) <= 2 * support() + 200 || value < 1.05 * measured())
      rivals.push_back(std::move(lasso.coef));
  }

  // The Lasso can find a support that greedy steps miss, where that is large for the number of rows.
  // Elsewhere its descent within the set shows whether it comes close.
  bool lasso_has_a_chance() {
    if (8 * support() > set_.design().rows() && set_.design().cols() > set_.design().rows()) return true;
    set_.gather(set_.columns());
    const double reached = measured();
    const ElasticNet lasso = l1();
    const IndexList all = first_indices(count(set_.columns()));
    for (int round = 0; round < 30 && sweep(set_.model(), lasso, all).decrease > 1e-5 * reached; ++round)
      continue;
    return objective() < 1.002 * reached;
  }

  // Descends from the measured point and from each rival, and searches on from the best.
  void improve(IndexList wanted, const std::vector<Coefficients>& rivals) {
    for (const Coefficients& rival : rivals) append(wanted, rival.ids);
    set_.gather(std::move(wanted));
    Vector best;
    double least = kInfinity;
    for (Index k = 0; k <= count(rivals); ++k) {
      if (k > 0) set_.place(set_.spread(rivals[k - 1]));
      if (k > 0 && rivals[k - 1].ids.empty() && objective() > least && support() > 64) continue;
      optimize(1e-5 * objective());
      if (objective() < least) best = set_.model().coef();
      least = std::min(least, objective());
    }
    set_.place(best);
    if (set_.gram() != nullptr && cycles_ < limit_) {
      follow_support(true);
      if (!rivals.empty()) restart(limit_);
      explore(count(best) <= kFewColumns ? 24 : 4, limit_);
    }
    optimize(precision() * objective());
    set_.measure(set_.coef());
    record(lam_);
  }

  // Of the objective. Steps on a Gram model are cheap enough to go far past the tolerance.
  double precision() const { return settings_.tol * (set_.gram() != nullptr ? 1e-12 : 1e-4); }

  double objective() override { return set_.loss() + penalty_.total(set_.columns(), set_.model().coef()); }
  double measured() const {
    return set_.point().value + penalty_.total(set_.measured().ids, set_.measured().values);
  }
  bool holds() const { return residual() <= settings_.tol * measured() + set_.rounding(); }

  // Sweeps choose the support, and steps on the tangent find its values however correlated the columns are.
  void optimize(double enough) override {
    enough += set_.rounding() / 256;
    Quadratic& model = set_.model();
    if (set_.gram() == nullptr) {
      StepCounter budget{.limit = 200, .observe = {}};
      descend(dynamic_cast<ResidualModel&>(model), penalty_,
              settings_.planner->descent(shape_of(set_.design(), 1), count(set_.columns())), budget,
              [&](double gain) { return gain <= enough; });
      if (!budget.left()) set_.allow_gram(2 * kLargestSetGram);  // correlation slows the sweeps
      return;
    }
    const IndexList all = first_indices(count(set_.columns()));
    for (int round = 0; round < 200; ++round) {
      const Sweep swept = sweep(model, penalty_, all);
      const Index active = (model.coef().array() != 0).count();
      cycles_ += work(active + 200, count(all)) / 2 + work(active, 600);
      if (swept.switched * 16 > active + 16 && round < 50) continue;
      if (swept.decrease + set_.relax(penalty_) <= enough && swept.switched == 0) return;
    }
  }

  // The sum of curvature * move^2 / 2, if each coefficient alone went to its best value.
  double residual() const {
    const auto term = [&](Index j, double t) {
      const double curvature = set_.curvatures()[j];
      if (curvature == 0) return 0.0;
      const double target = t + set_.correlation()[j] / curvature,
                   best = penalty_.prox(j, target, 1 / curvature);
      // A jump to or from zero counts with what it gains, which is nothing at a tie.
      if ((best == 0) == (t == 0)) return curvature * square(best - t) / 2;
      const double change = curvature * (square(best - target) - square(t - target)) / 2;
      return std::max(penalty_.value(j, t) - penalty_.value(j, best) - change, 0.0);
    };
    const Coefficients& coef = set_.measured();
    Vector excess = set_.correlation().cwiseAbs() - level_ * thresholds_;
    double sum = 0;
    for (Index i = 0; i < count(coef.ids); ++i) {
      sum += term(coef.ids[i], coef.values[i]);
      excess[coef.ids[i]] = 0;
    }
    for (Index j = 0; j < count(excess); ++j) sum += excess[j] > 0 ? term(j, 0) : 0;
    return sum;
  }

  void record(double lam) {
    set_lam(lam);
    ++rounds_;
    if (settings_.history) history_.push_back({set_.measured(), measured()});
  }

  const Settings& settings_;
  double lam_ = kInfinity, limit_ = 0;
  Index rounds_ = 0;
  std::vector<Iterate> history_;
};

}  // namespace

void fit_nonconvex_path(const Design& design, const Loss& loss, Power& penalty, const Vector& lams,
                        const Settings& settings, const Report& report) {
  std::vector<Fit> lassos;
  const auto lasso = [&](Index place) {
    if (lassos.empty()) {
      lassos.resize(lams.size());
      ElasticNet l1(penalty.unit_weight(), 0, penalty.terms());
      fit_path(design, loss, l1, lams, settings.nested(1e-6, 100000),
               [&](Index at, Fit fit) { lassos[at] = std::move(fit); });
    }
    return std::move(lassos[place]);
  };
  const Planner& planner = *settings.planner;
  const ProblemShape shape = shape_of(design, count(lams));
  const bool insist = planner.starts_from_lasso(shape);
  CandidateSet set(design, loss, penalty.terms(),
                   penalty.power() == 0 ? kLargestSetGram : planner.swept_gram(shape));
  planner.trace.note("local_search", design.cols());
  Continuation search(set, penalty, settings);
  for (Index place = 0; place < count(lams); ++place) {
    const double lam = lams[place];
    report(place, lam == 0 ? lasso(place) : search.fit(lam, [&] { return lasso(place); }, insist));
  }
}

double nonconvex_entry_lam(const Design& design, const Loss& loss, Power& penalty, const Settings& settings) {
  CandidateSet set(design, loss, penalty.terms(), kLargestSetGram);
  return Continuation(set, penalty, settings).entry_lam() * (1 + 1e-12);
}

void follow_continuation(CandidateSet& set, Power& penalty, const Settings& given,
                         const std::function<bool()>& proceed) {
  const Settings settings = given.nested(0, 0);
  Continuation continuation(set, penalty, settings);
  for (int stages = 0; proceed() && stages < 200 && continuation.next_stop() > 0; ++stages)
    continuation.stage(continuation.next_stop());
}

}  // namespace proxfit
