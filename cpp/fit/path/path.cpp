// Each round solves a batch of strengths on the working set, and then checks them all against the whole of X
// in one pass. Points that fail are solved again, from where they were, on a larger working set.
#include "fit/path/path.hpp"

#include <cmath>
#include <deque>

#include "fit/path/working_set.hpp"

namespace proxfit {
namespace {

class PathSolver {
 public:
  // `fits` counts the strengths to come, and is zero for the null model.
  PathSolver(const Design& design, const Loss& loss, Penalty& penalty, const Settings& settings, Index fits)
      : design_(design),
        loss_(loss),
        penalty_(penalty),
        settings_(settings),
        outputs_(loss.outputs()),
        single_(fits <= 1) {
    const Coefficients start = choose_start();
    penalty.set_strength(1);
    read_columns(start, repays_sketch(fits) ? design.sketch(loss.weights()) : nullptr);
    subproblem_.emplace(design, loss, *certifier_, single_);
    working_set_.emplace(*subproblem_, *screen_, start.ids, takes_everything());
    checked_.coefs = start.values;
  }

  void run(const Vector& strengths, const Report& report) {
    plan(strengths);
    while (!tasks_.empty()) {
      const auto end = tasks_.begin() + batch_size();
      std::vector<Task> batch(std::make_move_iterator(tasks_.begin()), std::make_move_iterator(end));
      tasks_.erase(tasks_.begin(), end);
      working_set_->advance(checked_, batch);
      // The last Gram matrix of a single fit needs the sketch's memory, and few passes are left to save.
      if (single_ && !(batch[0].rough && loss_.quadratic()) &&
          work(working().size(), working().size(), 64) > design_.entries(design_.all()))
        screen_->drop_sketch();
      solve(batch);
      evaluate(batch);
      checked_.failed.clear();
      for (Index b = 0; b < count(batch); ++b) {
        if (!judge(batch[b], b, report)) checked_.failed.push_back(b);
      }
      for (Index k = count(checked_.failed) - 1; k >= 0; --k)
        tasks_.push_front(std::move(batch[checked_.failed[k]]));
    }
  }

  // Fits the unpenalized columns alone.
  Status fit_null_model() {
    Status status = Status::kConverged;
    measure_all_ = true;
    double telling = entry_strength();
    for (Index j = 0; penalty_.has_ridge() && j < design_.cols(); ++j)
      telling = std::max(telling, square(certifier_->norms()[j] / penalty_.terms().scale(j)));
    run(Vector::Constant(1, overwhelming_strength(telling)),
        [&](Index /*place*/, const Fit& fit) { status = fit.status; });
    return status;
  }

  void trust_unpenalized_columns() { subproblem_->trust_unpenalized_columns(); }

  // For the last point that was checked.
  double entry_strength() const {
    const Index last = checked_.last();
    return screen_->entry_strength(last, nonzeros(working().ids(), checked_.coefs.col(last)).ids);
  }

 private:
  const Coordinates& working() const { return working_set_->coordinates(); }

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

  // Also notes the loss there. A start that fits worse than none would only lead the solver astray.
  Coefficients choose_start() {
    Coefficients start = feasible(settings_.start);
    checked_.losses = {loss_at(start)};
    if (settings_.start.size() == 0 || settings_.history) return start;
    Coefficients plain = feasible(Vector());
    LossPoint point = loss_at(plain);
    if (checked_.losses[0].value <= point.value) return start;
    checked_.losses = {std::move(point)};
    return plain;
  }

  // The first pass over X finds the columns' norms, and their correlations at the start. Making a sketch
  // serves as that pass, if the values are in the range of single precision.
  void read_columns(const Coefficients& start, std::unique_ptr<Sketch> sketch) {
    const Matrix& residual = checked_.losses[0].residual;
    Matrix correlation(design_.cols(), outputs_);
    const bool estimated =
        sketch && start.ids.empty() && (sketch->norms() < 1e25 && sketch->norms() > 1e-25).all();
    if (estimated) {
      certifier_.emplace(loss_, sketch->norms());
      sketch->correlate(residual, correlation);
    } else {
      const ColumnMoments moments(design_, residual.col(0), loss_.weights());
      const auto norms = certifier_.emplace(loss_, moments.squares.cwiseSqrt()).norms().array();
      if (sketch && !(norms < 1e25 && (norms > 1e-25 || norms == 0)).all()) sketch.reset();
      correlation.col(0) = moments.correlation;
      if (outputs_ > 1) design_.correlate(design_.all(), residual, correlation);
    }
    screen_.emplace(design_, loss_, penalty_, certifier_->norms(), std::move(sketch));
    screen_->assume(correlation, estimated);
  }

  // Whether a working set of everything is needed, or too cheap to be worth choosing from.
  bool takes_everything() const {
    const Index size = design_.cols() * outputs_;
    if (size <= 16 || settings_.tol == 0 || penalty_.smooth()) return true;
    if (penalty_.has_ridge() && !penalty_.has_kink()) return true;  // only bounds keep a coefficient at zero
    if (design_.sparse() || size > 512 || size > design_.rows()) return false;
    return (!single_ && loss_.quadratic()) || work(design_.rows(), size, size) < 4e6;
  }

  // Near interpolation, a long jump in strength costs more than a few stepping stones on the way.
  void plan(const Vector& strengths) {
    const bool wide = loss_.quadratic() && design_.cols() > design_.rows() && settings_.start.size() == 0 &&
                      !settings_.history;
    double reached = wide ? entry_strength() : 0;
    const auto add = [&](Index place, double strength) {
      Task& task = tasks_.emplace_back();
      task.place = place;
      task.strength = strength;
      task.budget.limit = settings_.max_iter;
      task.rough = place < 0;
    };
    for (Index place = 0; place < count(strengths); ++place) {
      const double jump = strengths[place] / reached;
      for (int stone = 0; stone < 12 && jump > 0 && jump < 0.008 && jump < 0.03 * std::pow(0.25, stone);
           ++stone) {
        add(-1, reached * 0.03 * std::pow(0.25, stone));
      }
      add(place, strengths[place]);
      reached = std::min(reached, strengths[place]);
    }
  }

  // A sketch costs about two passes from memory, or many from cache. Its error grows with the root of the
  // number of rows.
  bool repays_sketch(Index fits) const {
    const bool wide = design_.cols() >= std::max<Index>(2 * design_.rows(), 1000) && design_.rows() <= 20000;
    const bool large = design_.entries(design_.all()) > 4e6 && settings_.start.size() == 0;
    return wide && !design_.sparse() && fits > (large ? 0 : 16) && !takes_everything();
  }

  // Neighbouring strengths share a working set, and a pass over X costs little more for many than for one.
  Index batch_size() const {
    const double room = std::max(design_.entries(design_.all()) / 12, 4e6) /
                        work(2 * design_.rows() + design_.cols(), outputs_);
    const bool complete = working_set_->complete();
    const Index limit =
        std::clamp<Index>(static_cast<Index>(room), 1, complete && !design_.sparse() ? 16 : 8);
    const auto joins = [&](Index next) {
      return !tasks_[next - 1].rough && (complete || tasks_[next].strength > 0.5 * tasks_[0].strength);
    };
    Index size = 1;
    while (size < std::min(limit, count(tasks_)) && joins(size)) ++size;
    return std::max(size, count(checked_.failed));
  }

  double inner_tol(const Task& task) const {
    // The last digits of a long iteration are wasted on a set that may still grow.
    const bool growing = single_ && checked_.outside > 0 && task.idle_rounds == 0 && !task.in_last_round();
    if (growing && working().size() > 2500 && !subproblem_->keeps_model())
      return std::max(settings_.tol, 1e-3);
    // Where iterations are cheap, they go on well past the tolerance.
    const double cost = single_ ? design_.entries(working().columns()) : 50 * design_.entries(design_.all());
    const bool cheap = cost < (working().size() <= 256 ? 1e6 : 1e5);
    return settings_.tol * (cheap ? 1e-10 : 0.5) * std::pow(0.1, task.idle_rounds);
  }

  void solve(std::vector<Task>& batch) {
    checked_.coefs.resize(working().size(), count(batch));
    checked_.losses.resize(batch.size());
    for (Index b = 0; b < count(batch); ++b) {
      Task& task = batch[b];
      penalty_.set_strength(task.strength);
      if (task.start) subproblem_->start_at(std::move(*task.start));
      if (settings_.history) record(task);
      const double tol = inner_tol(task);
      task.loose = tol > settings_.tol;
      task.outcome = subproblem_->solve(penalty_, tol, task.rough, task.budget);
      checked_.coefs.col(b) = subproblem_->coef();
      checked_.losses[b].intercept = subproblem_->intercept();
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
    working().multiply(checked_.coefs, table);
    design_.team().run(count(batch), work(table.size(), loss_.quadratic() ? 2 : 10), [&](Index b) {
      loss_.evaluate(table.middleCols(b * outputs_, outputs_), checked_.losses[b]);
      table.middleCols(b * outputs_, outputs_) = checked_.losses[b].residual;
    });

    checked_.strengths = Vector::NullaryExpr(count(batch), [&](Index b) { return batch[b].strength; });
    screen_->measure(working(), table, checked_.strengths,
                     measure_all_ || std::ranges::any_of(batch, &Task::in_last_round));
  }

  // Reports the task and returns true, unless it needs another round.
  bool judge(Task& task, Index b, const Report& report) {
    penalty_.set_strength(task.strength);
    Coefficients coef = nonzeros(working().ids(), checked_.coefs.col(b));
    const IndexList violators = screen_->violators(b, task.strength);
    const auto outside = [&](Index id) { return working_set_->place(id) < 0; };
    const bool incomplete = !screen_->conclusive() || std::ranges::any_of(violators, [&](Index id) {
      return outside(id) && beyond_rounding(id, b);
    });
    const bool was_rough = task.rough && !task.outcome.exact,
               last_round = task.in_last_round() || is_only_rounding(b);
    checked_.outside = std::ranges::count_if(violators, outside);
    task.rough = incomplete && checked_.outside * 20 > count(coef.ids) + 20;
    if (task.place < 0) return !task.rough || last_round;
    // An exact solution is not left inexact for want of a few columns, even within the tolerance.
    const bool wanting = incomplete && (task.rough || task.outcome.exact || !screen_->conclusive());
    if (!last_round && (was_rough || wanting)) return false;

    Certificate certificate = certify(task, b, coef, violators, last_round);

    // An exact fit has no relative gap, so it goes on while its objective collapses.
    const bool collapsing = loss_.quadratic() && certifier_->nearly_exact(certificate.objective) &&
                            certificate.objective < task.least_objective / 100;
    if (!last_round && (!certificate.holds || collapsing)) {
      task.idle_rounds +=
          incomplete || task.loose || certificate.objective < (1 - 1e-7) * task.least_objective ? 0 : 1;
      task.least_objective = std::min(task.least_objective, certificate.objective);
      return false;
    }
    // An iteration that ends near interpolation cannot tell how much nearer it could get. Nor can any solve
    // that leaves next to nothing.
    const bool near_zero = task.outcome.exact ? certifier_->nearly_exact(certificate.objective)
                                              : certifier_->near_interpolation(certificate.objective);
    if (certificate.proof == Proof::kBackwardError && loss_.quadratic() && near_zero)
      certificate.gap = certificate.objective;
    report(task.place, finish(task, b, std::move(coef), certificate));
    return true;
  }

  // Whether a fit is exact, and so has nothing left but to chase the rounding in its residual.
  bool is_only_rounding(Index b) const {
    if (!loss_.quadratic() || !certifier_->nearly_exact(checked_.losses[b].value) || !screen_->conclusive())
      return false;
    const Vector coef = checked_.coefs.col(b);
    return certifier_->only_rounding(checked_.losses[b].value + penalty_.total(working().columns(), coef),
                                     working().columns(), coef);
  }

  Certificate certify(const Task& task, Index b, const Coefficients& coef, const IndexList& violators,
                      bool last) const {
    IndexList ids = coef.ids;
    std::ranges::copy_if(violators, std::back_inserter(ids), [&](Index id) {
      const Index place = working_set_->place(id);
      return place < 0 || checked_.coefs(place, b) == 0;
    });
    Vector values = Vector::Zero(count(ids));
    values.head(count(coef.ids)) = coef.values;
    const Vector correlation = screen_->correlations(ids, b);
    for (Index& id : ids) id = outputs_ == 1 ? id : id / outputs_;
    // Under bad conditioning a tiny gradient can hide a large gain, which only a settled solver rules out.
    // Beside nearly dependent columns, rounding alone keeps up small gains. Those then count towards the gap.
    const double gain = last && !task.outcome.settled && task.budget.left() ? task.outcome.gain : 0;
    const bool wanders = gain > 0 && gain < 0.1 * settings_.tol * checked_.losses[b].value;
    const Leeway leeway{task.outcome.settled || wanders,
                        last ? certifier_->coarseness(design_, loss_.weights().sum(), ids) : 0,
                        last && loss_.quadratic()};
    Certificate found =
        certifier_->certify(penalty_, ids, values, correlation, checked_.losses[b], settings_.tol, leeway);
    if (wanders && found.proof == Proof::kBackwardError) found.gap += gain;
    return found;
  }

  Fit finish(Task& task, Index b, Coefficients coef, const Certificate& certificate) {
    Fit fit;
    attach(certificate, task.budget.left() ? Status::kStalled : Status::kOutOfIterations, fit);
    if (task.outcome.separable) fit.status = Status::kSeparable;
    fit.intercept = unshift(design_, coef, checked_.losses[b].intercept);
    fit.coef = outputs_ == 1 ? std::move(coef) : centre_classes(coef);
    fit.iterations = task.budget.used;
    fit.solver = loss_.quadratic() && penalty_.shape() != Shape::kCurved ? "cd" : "newton";
    fit.history = std::move(task.history);
    if (settings_.freedom && single_) {
      if (const auto freedom = subproblem_->freedom(penalty_)) fit.freedom = {*freedom, true};
    }
    return fit;
  }

  // An unpenalized column's coefficients matter only through their differences, and are given with zero sum.
  Coefficients centre_classes(const Coefficients& coef) const {
    const auto free = [&](Index id) {
      return penalty_.free_towards(id / outputs_, 1) && penalty_.free_towards(id / outputs_, -1);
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

  const Design& design_;
  const Loss& loss_;
  Penalty& penalty_;
  const Settings& settings_;
  Index outputs_;
  bool single_, measure_all_ = false;
  std::optional<Certifier> certifier_;
  std::optional<Screen> screen_;
  std::optional<Subproblem> subproblem_;
  std::optional<WorkingSet> working_set_;
  std::deque<Task> tasks_;
  Batch checked_;
  Buffer<double> residuals_;
};

bool has_unpenalized_columns(const Penalty& penalty) { return (penalty.terms().factors.array() == 0).any(); }

}  // namespace

void fit_path(const Design& design, const Loss& loss, Penalty& penalty, const Vector& strengths,
              const Settings& settings, const Report& report) {
  std::optional<Status> null_model;
  if (!loss.quadratic() && has_unpenalized_columns(penalty)) {
    // Separation is clearest while no penalized coefficient moves.
    const Settings cold{.tol = 1e-6, .max_iter = 200, .start = {}};
    null_model = PathSolver(design, loss, penalty, cold, 0).fit_null_model();
  }
  const bool separable = null_model == Status::kSeparable;
  Settings limited = settings;
  if (separable) limited.max_iter = std::min<Index>(settings.max_iter, 50);
  PathSolver solver(design, loss, penalty, limited, count(strengths));
  if (null_model == Status::kConverged) solver.trust_unpenalized_columns();
  solver.run(strengths, [&](Index place, Fit fit) {
    if (separable) fit.status = Status::kSeparable;
    report(place, std::move(fit));
  });
}

double entry_strength(const Design& design, const Loss& loss, Penalty& penalty, const Settings& settings) {
  PathSolver solver(design, loss, penalty, settings, 0);
  if (has_unpenalized_columns(penalty)) solver.fit_null_model();
  return solver.entry_strength() * (1 + 1e-11);  // rounding must not let a coefficient in
}

}  // namespace proxfit
