// Each round solves a batch of strengths on the working set, and then checks them all against the whole of X
// in one pass. Points that fail are solved again, from where they were, on a larger working set.
#include "fit/path.hpp"

#include <cmath>
#include <deque>

#include "fit/screen.hpp"
#include "fit/subproblem.hpp"

namespace proxfit {
namespace {

// One strength on its way to a certificate.
struct Task {
  Index place;  // in the caller's path; negative for a stepping stone, which is not reported
  double strength;
  Budget budget;
  std::optional<Point> start;       // where it resumes; without one, it follows the task before it
  bool rough = false;               // solved loosely, while the working set is far from complete
  int rounds = 0, refinements = 0;  // a refinement is a round that changed next to nothing
  double least = kInfinity;         // the best objective so far
  Subproblem::Outcome outcome;
  std::vector<Iterate> history;
};

// The count of rounds ends a fit that rounding keeps from making progress.
bool is_last_round(const Task& task) {
  return !task.budget.left() || task.outcome.separable || task.refinements >= 8 || task.rounds >= 500;
}

class PathSolver {
 public:
  PathSolver(const Design& design, const Loss& loss, Penalty& penalty, const Settings& settings)
      : design_(design), loss_(loss), penalty_(penalty), settings_(settings), outputs_(loss.outputs()) {
    Coefficients start = feasible(settings.start);
    points_.push_back(loss_at(start));
    if (settings.start.size() > 0 && !settings.history) {
      // A start that fits worse than none would only lead the solver astray.
      Coefficients plain = feasible(Vector());
      if (LossPoint point = loss_at(plain); !(points_[0].value <= point.value)) {
        start = std::move(plain);
        points_[0] = std::move(point);
      }
    }
    const ColumnMoments moments(design, points_[0].residual.col(0), loss.weights());
    Matrix correlation(design.cols(), outputs_);
    correlation.col(0) = moments.correlation;
    if (outputs_ > 1) design.correlate(design.all(), points_[0].residual, correlation);
    certifier_.emplace(loss, moments.squares.cwiseSqrt());
    penalty.set_strength(1);
    smooth_ = penalty.smooth();
    screen_.emplace(design, loss, penalty, certifier_->norms());
    screen_->assume(correlation);
    subproblem_.emplace(design, loss, *certifier_);
    subproblem_->select({}, start.ids, false);
    coefs_ = start.values;
    place_of_.assign(design.cols() * outputs_, -1);
  }

  void run(const Vector& strengths, const Report& report) {
    single_ = count(strengths) == 1;
    plan(strengths);
    if (repays_sketch()) screen_->use_sketch();
    for (std::vector<Task> checked; !tasks_.empty();) {
      const Index size = batch_size();

      choose_working_set(checked, size);
      checked.assign(std::make_move_iterator(tasks_.begin()), std::make_move_iterator(tasks_.begin() + size));
      tasks_.erase(tasks_.begin(), tasks_.begin() + size);
      solve(checked);
      evaluate(checked);
      failed_.clear();
      for (Index b = 0; b < size; ++b) {
        if (!judge(checked[b], b, report)) failed_.push_back(b);
      }
      for (Index k = count(failed_) - 1; k >= 0; --k) tasks_.push_front(std::move(checked[failed_[k]]));
    }
  }

  // For the last point that was checked.
  double entry_strength() const {
    const Index last = coefs_.cols() - 1;
    return screen_->entry_strength(last, nonzeros(working().ids(), coefs_.col(last)).ids);
  }

  void measure_all() { measure_all_ = true; }

 private:
  const Coordinates& working() const { return subproblem_->coordinates(); }

  LossPoint loss_at(const Coefficients& coef) const {
    LossPoint point;
    loss_.evaluate(Coordinates(design_, outputs_, coef.ids).multiply(coef.values), point);
    return point;
  }

  // The nearest coefficients within the bounds; an empty start is zero.
  Coefficients feasible(Vector start) const {
    if (start.size() == 0 && penalty_.terms().bounded()) start.setZero(design_.cols() * outputs_);
    for (Index id = 0; id < count(start); ++id)
      start[id] = penalty_.terms().bounds(id / outputs_).clamp(start[id]);
    return nonzeros(first_indices(count(start)), start);
  }

  // Near interpolation, a long jump in strength costs more than a few stops on the way.
  void plan(const Vector& strengths) {
    const bool wide = loss_.quadratic() && design_.cols() > design_.rows() && settings_.start.size() == 0 &&
                      !settings_.history;
    double reached = wide ? entry_strength() : 0;
    const auto add = [&](Index place, double strength) {
      tasks_.push_back({place,
                        strength,
                        {.limit = settings_.max_iter, .observe = {}},
                        {},
                        place < 0,
                        0,
                        0,
                        kInfinity,
                        {},
                        {}});
    };
    for (Index place = 0; place < count(strengths); ++place) {
      const double jump = strengths[place] / reached;
      const int stones = jump > 0 && jump < 0.008
                             ? std::min(12, static_cast<int>(std::log(jump / 0.03) / std::log(0.25)) + 1)
                             : 0;
      for (int stone = 0; stone < stones; ++stone) add(-1, reached * 0.03 * std::pow(0.25, stone));
      add(place, strengths[place]);
      reached = std::min(reached, strengths[place]);
    }
  }

  // A sketch costs about two passes to make. Many violators at the start foretell many rounds.
  bool repays_sketch() const {
    if (smooth_ || design_.sparse() || design_.cols() < 2 * design_.rows() || design_.cols() < 1000)
      return false;
    if (count(tasks_) > 16) return true;
    return design_.entries(design_.all()) > 2e6 &&
           count(screen_->violators(0, tasks_.back().strength)) > design_.cols() / 8;
  }

  // Neighbouring strengths share a working set, and a pass over X costs little more for many than for one.
  Index batch_size() const {
    const double room = std::max(design_.entries(design_.all()) / 12, 4e6) /
                        work(2 * design_.rows() + design_.cols(), outputs_);
    const Index limit =
        std::clamp<Index>(static_cast<Index>(room), 1, design_.sparse() || !complete() ? 8 : 16);
    Index size = 1;
    while (size < std::min(limit, count(tasks_)) && !tasks_[size - 1].rough &&
           (complete() || tasks_[size].strength > 0.5 * tasks_[0].strength))
      ++size;
    return std::max(size, count(failed_));
  }

  bool complete() const { return working().size() == design_.cols() * outputs_; }

  // Whether a working set of everything is too cheap to be worth choosing from.
  bool takes_everything() const {
    const Index size = design_.cols() * outputs_;
    if (size <= 16 || settings_.tol == 0 || smooth_) return true;
    if (design_.sparse() || size > 512 || size > design_.rows()) return false;
    return (!single_ && loss_.quadratic()) || work(design_.rows(), size, size) < 4e6;
  }

  void choose_working_set(const std::vector<Task>& checked, Index size) {
    const Index last = coefs_.cols() - 1;
    IndexList sources = failed_;  // the checked points that the next batch starts from
    if (count(failed_) < size && (failed_.empty() || failed_.back() != last)) sources.push_back(last);
    const Vector support = coefs_(Eigen::placeholders::all, sources).cwiseAbs().rowwise().sum();

    IndexList kept = first_indices(working().size()), added;
    if (!takes_everything()) {
      score(checked, size);
      const Index active = (support.array() != 0).count();
      const auto fewest = static_cast<Index>(std::sqrt(work(4, design_.cols(), outputs_)));
      const Index limit = std::max(active, outputs_ * std::min(fewest, 16 + design_.rows() / 2));
      const bool nearly_done = single_ && !checked.empty() && tasks_[0].start.has_value();
      added = screen_->best(working(), kMargin, nearly_done ? std::min(limit, 3 * outside_ + 8) : limit);
      // Without new coordinates, nothing is dropped either: the model stays as it is.
      const auto idle = [&](Index i) {
        return support[i] == 0 && screen_->score_of(working().ids()[i]) < kMargin - 0.05;
      };
      if (!added.empty() &&
          std::ranges::count_if(kept, idle) * 5 > (subproblem_->keeps_model() ? count(kept) : 0))
        std::erase_if(kept, idle);
      if (count(added) >= limit && size == 1 && !settings_.history) tasks_[0].rough = true;
    } else if (!complete()) {
      added = first_indices(design_.cols() * outputs_);
      for (const Index id : working().ids()) added[id] = -1;
      std::erase(added, -1);
    }
    for (const Index id : working().ids()) place_of_[id] = -1;
    subproblem_->select(kept, added, tasks_[0].rough);
    for (Index i = 0; i < working().size(); ++i) place_of_[working().ids()[i]] = i;

    const Coordinates newcomers(design_, outputs_, added);
    for (Index k = 0; k < count(sources); ++k) {
      Vector coef = Vector::Zero(working().size());
      coef.head(count(kept)) = coefs_(kept, sources[k]);
      LossPoint& loss = points_[sources[k]];
      Vector correlation = screen_->correlations(working().ids(), sources[k]);
      if (screen_->estimates()) correlation.tail(count(added)) = newcomers.correlate(loss.residual);
      tasks_[k].start = {std::move(coef), std::move(correlation), std::move(loss)};
    }
  }

  void score(const std::vector<Task>& checked, Index size) {
    const Index last = coefs_.cols() - 1, earlier = std::max<Index>(last - 3, 0);
    const double target = tasks_[size - 1].strength;
    screen_->clear_scores();
    for (const Index b : failed_) screen_->score(b, checked[b].strength);
    if (count(failed_) == size) return;
    if (last > 0 && checked[earlier].strength > checked[last].strength &&
        checked[last].strength < 3 * target) {
      screen_->score(last, checked[last].strength);
      screen_->score_trend(earlier, checked[earlier].strength, last, checked[last].strength, target);
    } else {
      // Over a long jump, the correlations fall nearly as the thresholds do.
      screen_->score(last, checked.empty() ? target : std::max(target, 0.8 * checked[last].strength));
    }
  }

  void solve(std::vector<Task>& batch) {
    coefs_.resize(working().size(), count(batch));
    points_.resize(batch.size());
    // Where iterations are cheap, they go on well past the tolerance.
    const double cost = single_ ? design_.entries(working().columns()) : 50 * design_.entries(design_.all());
    const bool cheap = cost < (working().size() <= 256 ? 1e6 : 1e5);
    for (Index b = 0; b < count(batch); ++b) {
      Task& task = batch[b];
      penalty_.set_strength(task.strength);
      if (task.start) subproblem_->start_at(std::move(*task.start));
      if (settings_.history) record(task);
      const double tol = settings_.tol * (cheap ? 1e-10 : 0.5) * std::pow(0.1, task.refinements);
      task.outcome = subproblem_->solve(penalty_, tol, task.rough, task.budget);
      coefs_.col(b) = subproblem_->coef();
      points_[b].intercept = subproblem_->intercept();
      task.budget.observe = {};
      ++task.rounds;
    }
  }

  void record(Task& task) const {
    task.budget.observe = [this, &task](const Vector& coef) {
      const Coefficients iterate = nonzeros(working().ids(), coef);
      task.history.push_back({iterate, loss_at(iterate).value + penalty_.total(working().columns(), coef)});
    };
    if (task.history.empty()) task.budget.observe(subproblem_->coef());
  }

  // Recomputes the residuals from the data, so that no solver's rounding reaches a certificate.
  void evaluate(const std::vector<Task>& batch) {
    auto table = residuals_.table(design_.rows(), count(batch) * outputs_);
    working().multiply(coefs_, table);
    design_.team().run(count(batch), work(table.size(), loss_.quadratic() ? 2 : 10), [&](Index b) {
      loss_.evaluate(table.middleCols(b * outputs_, outputs_), points_[b]);
      table.middleCols(b * outputs_, outputs_) = points_[b].residual;
    });

    const Vector strengths = Vector::NullaryExpr(count(batch), [&](Index b) { return batch[b].strength; });
    screen_->measure(working(), table, strengths, measure_all_ || std::ranges::any_of(batch, is_last_round));
  }

  // Reports the task and returns true, unless it needs another round.
  bool judge(Task& task, Index b, const Report& report) {
    penalty_.set_strength(task.strength);
    Coefficients coef = nonzeros(working().ids(), coefs_.col(b));
    IndexList ids = coef.ids;
    const IndexList violators = screen_->violators(b, task.strength);
    const bool was_rough = task.rough && !task.outcome.exact, last_round = is_last_round(task);
    outside_ = std::ranges::count_if(violators, [&](Index id) { return place_of_[id] < 0; });
    task.rough = outside_ * 20 > count(ids) + 20;
    if (task.place < 0) return !task.rough || last_round;
    // An exact solution is not left inexact for want of a few columns, even within the tolerance.
    const auto missing = [&](Index id) { return place_of_[id] < 0 && beyond_rounding(id, b); };
    const bool incomplete = !screen_->conclusive() || std::ranges::any_of(violators, missing);
    task.rough &= incomplete;
    if (!last_round &&
        (was_rough || (incomplete && (task.rough || task.outcome.exact || !screen_->conclusive()))))
      return false;

    std::ranges::copy_if(violators, std::back_inserter(ids),
                         [&](Index id) { return place_of_[id] < 0 || coefs_(place_of_[id], b) == 0; });
    Vector values = Vector::Zero(count(ids));
    values.head(count(coef.ids)) = coef.values;
    const Vector correlation = screen_->correlations(ids, b);
    for (Index& id : ids) id = outputs_ == 1 ? id : id / outputs_;
    // Under extreme conditioning a tiny gradient can hide a large gain, which only a settled solver rules
    // out.
    const Certificate certificate = certifier_->certify(penalty_, ids, values, correlation, points_[b],
                                                        settings_.tol, task.outcome.settled);
    if (!last_round && !certificate.holds) {
      task.refinements += incomplete || certificate.objective < (1 - 1e-7) * task.least ? 0 : 1;
      task.least = std::min(task.least, certificate.objective);
      return false;
    }
    Fit fit;
    attach(certificate, task.budget.left() ? Status::kStalled : Status::kOutOfIterations, fit);
    if (task.outcome.separable) fit.status = Status::kSeparable;
    fit.intercept = unshift(design_, coef, points_[b].intercept);
    fit.coef = outputs_ == 1 ? std::move(coef) : centre_classes(coef);
    fit.iterations = task.budget.used;
    fit.solver = loss_.quadratic() && penalty_.shape() != Shape::kCurved ? "cd" : "newton";
    fit.history = std::move(task.history);
    if (settings_.freedom && single_) {
      if (const auto freedom = subproblem_->freedom(penalty_)) fit.freedom = {*freedom, true};
    }
    report(task.place, std::move(fit));
    return true;
  }

  // An unpenalized column's coefficients matter only through their differences, and are given with zero sum.
  Coefficients centre_classes(const Coefficients& coef) const {
    const auto free = [&](Index id) {
      return penalty_.dual_domain(id / outputs_).low == 0 && penalty_.dual_domain(id / outputs_).high == 0;
    };
    if (std::ranges::none_of(coef.ids, free)) return coef;
    Vector all = Vector::Zero(design_.cols() * outputs_);
    all(coef.ids) = coef.values;
    for (Index id = 0; id < count(all); id += outputs_) {
      if (free(id)) all.segment(id, outputs_).array() -= all.segment(id, outputs_).mean();
    }
    return nonzeros(first_indices(count(all)), all);
  }

  // A copy of an active column sits on its threshold, and rounding alone can put it past.
  bool beyond_rounding(Index id, Index b) const {
    const double correlation = screen_->correlation(id, b);
    return std::abs(correlation - penalty_.slopes(id / outputs_, 0).clamp(correlation)) >
           1e-13 * std::abs(correlation);
  }

  static constexpr double kMargin = 0.95;  // of its threshold, at which a coefficient joins the working set

  const Design& design_;
  const Loss& loss_;
  Penalty& penalty_;
  const Settings& settings_;
  Index outputs_;
  bool single_ = true, smooth_ = false;
  bool measure_all_ = false;
  std::optional<Certifier> certifier_;
  std::optional<Screen> screen_;
  std::optional<Subproblem> subproblem_;
  std::deque<Task> tasks_;
  IndexList place_of_;  // by id: the place in the working set, or -1

  // The batch that was checked last.
  Matrix coefs_;
  std::vector<LossPoint> points_;
  Buffer<double> residuals_;
  IndexList failed_;
  Index outside_ = 0;  // how many violators its last point had outside the working set
};

bool has_unpenalized_columns(const Penalty& penalty) { return (penalty.terms().factors.array() == 0).any(); }

// Fits the unpenalized columns alone.
Status fit_null_model(PathSolver& solver) {
  Status status = Status::kConverged;
  solver.measure_all();
  solver.run(Vector::Constant(1, 1e100), [&](Index /*place*/, const Fit& fit) { status = fit.status; });
  return status;
}

}  // namespace

void fit_path(const Design& design, const Loss& loss, Penalty& penalty, const Vector& strengths,
              const Settings& settings, const Report& report) {
  bool separable = false;
  if (!loss.quadratic() && has_unpenalized_columns(penalty)) {
    // Separation is clearest while no penalized coefficient moves.
    const Settings cold{.tol = 1e-6, .max_iter = 200, .start = {}};
    PathSolver solver(design, loss, penalty, cold);
    separable = fit_null_model(solver) == Status::kSeparable;
  }
  Settings limited = settings;
  if (separable) limited.max_iter = std::min<Index>(settings.max_iter, 50);
  PathSolver(design, loss, penalty, limited).run(strengths, [&](Index place, Fit fit) {
    if (separable) fit.status = Status::kSeparable;
    report(place, std::move(fit));
  });
}

double entry_strength(const Design& design, const Loss& loss, Penalty& penalty, const Settings& settings) {
  PathSolver solver(design, loss, penalty, settings);
  if (has_unpenalized_columns(penalty)) fit_null_model(solver);
  return solver.entry_strength() * (1 + 1e-11);  // rounding must not let a coefficient in
}

}  // namespace proxfit
