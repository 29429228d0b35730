// Local search finds a good subset. Branch and bound then proves it or finds a better, where it has a chance.
#include <cmath>

#include "fit/nonconvex/branch_and_bound.hpp"
#include "fit/nonconvex/local_search.hpp"
#include "fit/nonconvex/nonconvex.hpp"

namespace proxfit {
namespace {

constexpr double kCyclesPerIteration = 1e5;
constexpr Index kLargestGram = 8192;

class SubsetSearch final : public LocalSearch {
 public:
  SubsetSearch(CandidateSet& set, Power& penalty, double budget, const Settings& settings)
      : LocalSearch(set, penalty),
        settings_(settings),
        budget_(budget * (1 + 1e-12)),
        most_cycles_(work(settings.max_iter) * kCyclesPerIteration) {
    set_lam(0);
    for (Index j = 0; j < count(thresholds_); ++j) {
      if (set.curvatures()[j] > 0 && factor(j) <= budget_) eligible_.push_back(j);
      if (set.curvatures()[j] > 0 && factor(j) > 0) cheapest_ = std::min(cheapest_, factor(j));
    }
  }

  Fit fit() {
    search_locally();
    const bool proved = prove();
    double residual = 0;
    for (int round = 0; round < 6 && (round == 0 || residual > 1e-22 * set_.point().value); ++round) {
      gather(highest(scores(), 0));
      residual = set_.relax(penalty_);
      set_.measure(set_.coef());
    }
    Fit fit = conclude(set_.point().value, residual, settings_.tol, false,
                       proved ? "branch_and_bound" : "local_search");
    if (proved) fit.proof = Proof::kExhaustive;
    fit.iterations =
        std::max<Index>(std::min(static_cast<Index>(cycles_ / kCyclesPerIteration), settings_.max_iter), 1);
    return fit;
  }

 private:
  double factor(Index j) const { return penalty_.terms().factor(j); }
  double pass() const { return set_.design().entries(set_.design().all()); }

  double room(const Position& at) const override {
    double left = limit_;
    // A nearly dependent column can have a coefficient and yet be no member of the tableau.
    for (Index i = 0; i < count(at.columns); ++i)
      left -= at.tableau.holds(i) || at.coef[i] != 0 ? factor(at.columns[i]) : 0;
    return left;
  }

  void gather(IndexList wanted) {
    set_.gather_gram(
        std::move(wanted),
        "Best subset takes up to about 4000 columns into a subset. Lower k, or use the penalty Lp(lam, "
        "0).");
  }

  void optimize(double /*enough*/) override {
    follow_support(false);
    GramModel& model = *set_.gram();
    model.set_all(model.coef() + tableau_.solve(model.correlations()));
  }

  // Forward selection, which passes over the places in `banned`.
  void grow(const IndexList& banned = {}) {
    for (const double least = resolution();;) {
      const Position at = position();
      const double left = room(at);
      Index best = -1;
      double most = 0;
      for (Index i = 0; i < count(at.columns); ++i) {
        const double cost = factor(at.columns[i]), spare = tableau_.spare()[i];
        if (at.coef[i] != 0 || cost > left || !(spare > tableau_.floors()[i])) continue;
        if (set_.curvatures()[at.columns[i]] == 0) continue;
        const double gain = square(at.correlation[i]) / spare;
        if (gain <= least || gain / cost <= most || std::ranges::find(banned, i) != banned.end()) continue;
        best = i;
        most = gain / cost;
      }
      if (best < 0) return;
      apply(price(at, -1, best));
      follow_support(false);
      if (!tableau_.holds(best)) return apply({.in = best});
    }
  }

  // Backward elimination.
  void shrink() {
    while (room(position()) < 0) {
      const Position at = position();
      const auto loss = [&](Index i) { return price(at, i, -1).change / factor(at.columns[i]); };
      IndexList counted = tableau_.support();
      std::erase_if(counted, [&](Index i) { return factor(at.columns[i]) == 0; });
      apply({.out = std::ranges::min(counted, {}, loss)});
      follow_support(false);
    }
  }

  // Leaves a local minimum by too many columns, or by banning a few, and descends again.
  void kick(Index round, double limit) {
    const Vector start = set_.model().coef();
    const double before = objective(), least = resolution();
    const auto size = static_cast<Index>(1 + random_() % std::min<Index>(count(tableau_.support()), 12));
    if (round % 2 == 0) {
      limit_ = budget_ + work(size) * cheapest_;
      grow();
      explore(0, limit);
      limit_ = budget_;
      shrink();
    } else {
      IndexList banned;
      for (Index k = 0; k < size && !tableau_.support().empty(); ++k) {
        const Index out = tableau_.support()[random_() % tableau_.support().size()];
        if (factor(set_.columns()[out]) == 0) continue;
        banned.push_back(out);
        apply({.out = out});
        follow_support(false);
      }
      grow(banned);
    }
    explore(0, limit);
    if (objective() < before - least && room(position()) >= 0) return;
    set_.place(start);
    follow_support(false);
  }

  void search_locally() {
    const double limit = std::min(most_cycles_ / 2, 2e9 + 200 * pass());
    const auto open = [&](const IndexList& scouted) {
      IndexList wanted = highest(scores(), 64 + std::min<Index>(2 * support(), 1000));
      wanted.insert(wanted.end(), scouted.begin(), scouted.end());
      gather(std::move(wanted));
      follow_support(true);
      cycles_ += pass() / 4;
    };
    // The subset grows in stages, so that the set keeps up with the residual.
    for (Index before = -1; support() > before || limit_ < budget_;) {
      limit_ = support() > before ? std::min(budget_, 1.5 * limit_ + 4 * cheapest_) : budget_;
      before = support();
      open({});
      grow();
      set_.measure(set_.coef());
      if (limit_ == budget_ && room(position()) < cheapest_) break;
    }
    for (double before = kInfinity; cycles_ < limit && set_.point().value < before * (1 - 1e-10);) {
      before = set_.point().value;
      open(scout(limit / 4));
      explore(0, limit);
      const double kicks_end = std::min(limit, cycles_ + 3e6 + 2 * pass());
      for (Index round = 0; round < 24 && cycles_ < kicks_end && !tableau_.support().empty(); ++round)
        kick(round, limit);
      set_.measure(set_.coef());
    }
  }

  // The cycles that branch and bound may have: all that are left where it is likely to finish, and a short
  // try where strong columns could let it.
  double allowance() const {
    const auto size = work(count(eligible_)), rows = work(set_.design().rows());
    const double left = most_cycles_ - cycles_;
    double enumeration = 4 * size * rows;
    for (Index k = 1; work(k + 1) <= budget_ / cheapest_ && k < count(eligible_) && enumeration < 1e30; ++k)
      enumeration *= (size - work(k - 1)) / work(k);
    if (size * rows > 2e7) return 0;
    if (size <= 50 || enumeration < left / 50) return left;
    return size < rows && size * size * rows < left / 50 ? left / 50 : 0;
  }

  bool prove() {
    if (set_.point().value <= set_.rounding()) return true;
    const double allowed = allowance();
    if (allowed <= 0) return false;
    const Design& design = set_.design();
    const Vector roots = set_.hessian().rows().diagonal.col(0).cwiseSqrt() / std::sqrt(2.0);
    const Coefficients known = set_.measured();
    const double known_loss = set_.point().value;
    set_.measure({});
    Matrix table(design.rows(), count(eligible_) + 1);
    Vector costs(count(eligible_));
    for (Index i = 0; i < count(eligible_); ++i) {
      const Matrix linear =
          set_.hessian().move(Coordinates(design, 1, {eligible_[i]}), Vector::Ones(1)).linear;
      table.col(i) = roots.cwiseProduct(linear.col(0));
      costs[i] = factor(eligible_[i]);
    }
    table.col(count(eligible_)) =
        (roots.array() > 0).select(set_.point().residual.col(0).cwiseQuotient(2 * roots), 0);
    const SubsetProof proof = search_subsets(table, costs, budget_, known_loss, allowed, design.threads());
    cycles_ += proof.cycles;
    if (!proof.better) {
      set_.measure(known);
      return proof.complete;
    }
    // Any values that are not zero name the support.
    Coefficients found{{}, Vector(proof.better->size())};
    for (const Index i : *proof.better) {
      found.values[count(found.ids)] = 1e-8 * std::sqrt(set_.point().value / set_.curvatures()[eligible_[i]]);
      found.ids.push_back(eligible_[i]);
    }
    set_.measure(std::move(found));
    return proof.complete;
  }

  const Settings& settings_;
  double budget_, most_cycles_;
  double limit_ = 0;  // the budget for now
  double cheapest_ = kInfinity;
  IndexList eligible_;
};

}  // namespace

Fit fit_best_subset(const Design& design, const Loss& loss, Power& penalty, double budget,
                    const Settings& settings) {
  CandidateSet set(design, loss, penalty.terms(), kLargestGram);
  return SubsetSearch(set, penalty, budget, settings).fit();
}

}  // namespace proxfit
