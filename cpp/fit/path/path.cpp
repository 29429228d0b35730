// Each round solves a batch of lams on the working set, and then checks them all against the whole of X
// in one pass. Points that fail are solved again, from where they were, on a larger working set. Working sets
// are those of Johnson and Guestrin (2015), and Massias, Gramfort and Salmon (2018).
#include "fit/path/path.hpp"

#include <cmath>
#include <deque>

#include "fit/path/working_set.hpp"

namespace proxfit {
namespace {

class PathSolver {
 public:
  // `fits` counts the lams to come, and is zero for the null model. `bounded` is as for proximal Newton.
  PathSolver(const Design& design, const Loss& loss, Penalty& penalty, const Settings& settings, Index fits,
             bool bounded = false)
      : design_(design),
        loss_(loss),
        penalty_(penalty),
        settings_(settings),
        planner_(*settings.planner),
        shape_(shape_of(design, fits, loss, penalty, settings)),
        outputs_(loss.outputs()) {
    const Coefficients start = choose_start();
    penalty.set_lam(1);
    const bool everything = planner_.takes_all_columns(shape_, shape_of(penalty), settings.tol);
    read_columns(start,
                 !everything && planner_.quantizes(shape_) ? design.quantized(loss.weights()) : nullptr);
    subproblem_ = shape_.quadratic ? make_least_squares(*problem_) : make_proximal_newton(*problem_, bounded);
    IndexList ids = start.ids;
    penalty.complete(ids, outputs_);
    working_set_.emplace(*problem_, penalty, *subproblem_, *check_, ids, everything);
    checked_.coefs.setZero(count(ids), 1);
    for (Index i = 0; i < count(start.ids); ++i)
      checked_.coefs(working_set_->place(start.ids[i]), 0) = start.values[i];
  }

  void run(const Vector& lams, const Report& report) {
    queue(lams);
    while (!tasks_.empty()) {
      const auto end = tasks_.begin() + batch_size();
      std::vector<Task> batch(std::make_move_iterator(tasks_.begin()), std::make_move_iterator(end));
      tasks_.erase(tasks_.begin(), end);
      working_set_->advance(checked_, batch);
      if (!planner_.keeps_quantized(shape_, working().size(), batch[0].inexact)) check_->drop_quantized();
      solve(batch);
      evaluate(batch);
      checked_.failed.clear();
      for (Index b = 0; b < count(batch); ++b) {
        if (!accept(batch[b], b, report)) checked_.failed.push_back(b);
      }
      for (Index k = count(checked_.failed) - 1; k >= 0; --k)
        tasks_.push_front(std::move(batch[checked_.failed[k]]));
    }
  }

  // Fits the unpenalized columns alone.
  Status fit_null_model() {
    Status status = Status::kConverged;
    measure_all_ = true;
    double telling = entry_lam();
    for (Index j = 0; penalty_.has_ridge() && j < design_.cols(); ++j)
      telling = std::max(telling, square(certifier_->norms()[j] / penalty_.terms().scale(j)));
    run(Vector::Constant(1, overwhelming_lam(telling)),
        [&](Index /*place*/, const Fit& fit) { status = fit.status; });
    return status;
  }

  // For the last point that was checked.
  double entry_lam() const {
    const Index last = checked_.last();
    return check_->entry_lam(last, nonzeros(working().ids(), checked_.coefs.col(last)).ids);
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

  // The first pass over X finds the columns' norms, and their correlations at the start. Making a quantized
  // copy serves as that pass, if the values are in the range of single precision.
  void read_columns(const Coefficients& start, std::unique_ptr<Quantized> quantized) {
    const Matrix& residual = checked_.losses[0].residual;
    Matrix correlation(design_.cols(), outputs_);
    const bool estimated =
        quantized && start.ids.empty() && (quantized->norms() < 1e25 && quantized->norms() > 1e-25).all();
    if (estimated) {
      certifier_.emplace(loss_, quantized->norms());
      quantized->correlate(residual, correlation);
    } else {
      const ColumnMoments moments(design_, residual.col(0), loss_.weights());
      const auto norms = certifier_.emplace(loss_, moments.squares.cwiseSqrt()).norms().array();
      if (quantized && !(norms < 1e25 && (norms > 1e-25 || norms == 0)).all()) quantized.reset();
      correlation.col(0) = moments.correlation;
      if (outputs_ > 1) design_.correlate(design_.all(), residual, correlation);
    }
    check_.emplace(problem_.emplace(design_, loss_, *certifier_, planner_, shape_), penalty_,
                   std::move(quantized));
    check_->assume(correlation, estimated);
  }

  void queue(const Vector& lams) {
    const auto add = [&](Index place, double lam) {
      Task& task = tasks_.emplace_back();
      task.place = place;
      task.lam = lam;
      task.counter.limit = settings_.max_iter;
      task.inexact = place < 0;
    };
    double reached = entry_lam();
    for (Index place = 0; place < count(lams); ++place) {
      for (const double stop : planner_.continuation(shape_, lams[place] / reached)) {
        planner_.trace.note("continuation", design_.cols() * outputs_);
        add(-1, reached * stop);
      }
      add(place, lams[place]);
      reached = std::min(reached, lams[place]);
    }
  }

  Index batch_size() const {
    const bool complete = working_set_->complete();
    const Index limit = std::min(planner_.batch_limit(shape_, complete), count(tasks_));
    const auto joins = [&](Index next) {
      return !tasks_[next - 1].inexact &&
             (complete || tasks_[next].lam > planner_.tuning.batch_span * tasks_[0].lam);
    };
    Index size = 1;
    while (size < limit && joins(size)) ++size;
    if (size > 1) planner_.trace.note("batched_check", design_.cols() * outputs_);
    return std::max(size, count(checked_.failed));
  }

  double inner_tol(const Task& task) const {
    const bool growing =
        checked_.outside > 0 && task.idle_rounds == 0 && !task.in_last_round() && !subproblem_->keeps_model();
    return planner_.inner_tol(shape_, subproblem_->shape(), settings_.tol, growing, task.idle_rounds);
  }

  void solve(std::vector<Task>& batch) {
    checked_.coefs.resize(working().size(), count(batch));
    checked_.losses.resize(batch.size());
    for (Index b = 0; b < count(batch); ++b) {
      Task& task = batch[b];
      penalty_.set_lam(task.lam);
      if (task.start) subproblem_->start_at(std::move(*task.start));
      if (settings_.history) record(task);
      const double tol = inner_tol(task);
      task.above_tol = tol > settings_.tol;
      task.outcome = subproblem_->solve(penalty_, tol, task.inexact, task.counter);
      checked_.coefs.col(b) = subproblem_->coef();
      checked_.losses[b].intercept = subproblem_->intercept();
      task.counter.observe = {};
      ++task.rounds;
    }
  }

  void record(Task& task) const {
    task.counter.observe = [this, &task](const Vector& coef) {
      const Coefficients iterate = nonzeros(working().ids(), coef);
      task.history.push_back({iterate, loss_at(iterate).value + penalty_.total(working().columns(), coef)});
    };
    if (task.history.empty()) task.counter.observe(subproblem_->coef());
  }

  // Recomputes the residuals from the data, so that no solver's rounding reaches a certificate.
  void evaluate(const std::vector<Task>& batch) {
    auto table = residuals_.table(design_.rows(), count(batch) * outputs_);
    working().multiply(checked_.coefs, table);
    design_.threads().run(count(batch), work(table.size(), shape_.quadratic ? 2 : 10), [&](Index b) {
      loss_.evaluate(table.middleCols(b * outputs_, outputs_), checked_.losses[b]);
      table.middleCols(b * outputs_, outputs_) = checked_.losses[b].residual;
    });

    checked_.lams = Vector::NullaryExpr(count(batch), [&](Index b) { return batch[b].lam; });
    check_->measure(working(), table, checked_.lams,
                    measure_all_ || std::ranges::any_of(batch, &Task::in_last_round));
  }

  // Reports the task and returns true, unless it needs another round.
  bool accept(Task& task, Index b, const Report& report) {
    penalty_.set_lam(task.lam);
    Coefficients coef = nonzeros(working().ids(), checked_.coefs.col(b));
    const IndexList violators = check_->violators(b, task.lam);
    const auto outside = [&](Index id) { return working_set_->place(id) < 0; };
    const bool incomplete = !check_->conclusive() || std::ranges::any_of(violators, [&](Index id) {
      return outside(id) && beyond_rounding(id, b);
    });
    const bool was_inexact = task.inexact && !task.outcome.exact,
               last_round = task.in_last_round() || is_only_rounding(b);
    checked_.outside = std::ranges::count_if(violators, outside);
    task.inexact = incomplete && planner_.solves_inexactly(checked_.outside, count(coef.ids));
    if (task.place < 0) return !task.inexact || last_round;
    // An exact solution is not left inexact for want of a few columns, even within the tolerance.
    const bool wanting = incomplete && (task.inexact || task.outcome.exact || !check_->conclusive());
    if (!last_round && (was_inexact || wanting)) return false;

    Certificate certificate = certify(task, b, coef, violators, last_round);

    // An exact fit has no relative gap, so it goes on while its objective collapses.
    const bool collapsing = shape_.quadratic && certifier_->nearly_exact(certificate.objective) &&
                            certificate.objective < task.least_objective / 100;
    if (!last_round && (!certificate.holds || collapsing)) {
      task.idle_rounds +=
          incomplete || task.above_tol || certificate.objective < (1 - 1e-7) * task.least_objective ? 0 : 1;
      task.least_objective = std::min(task.least_objective, certificate.objective);
      return false;
    }
    // An iteration that ends near interpolation cannot tell how much nearer it could get. Nor can any solve
    // that leaves next to nothing.
    const bool near_zero = task.outcome.exact ? certifier_->nearly_exact(certificate.objective)
                                              : certifier_->near_interpolation(certificate.objective);
    if (certificate.proof == Proof::kBackwardError && shape_.quadratic && near_zero)
      certificate.gap = certificate.objective;
    report(task.place, finish(task, b, std::move(coef), certificate));
    return true;
  }

  // Whether a fit is exact, and so has nothing left but to chase the rounding in its residual.
  bool is_only_rounding(Index b) const {
    if (!shape_.quadratic || !certifier_->nearly_exact(checked_.losses[b].value) || !check_->conclusive())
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
    penalty_.complete(ids, outputs_);
    const Vector values = Vector::NullaryExpr(count(ids), [&](Index i) {
      const Index place = working_set_->place(ids[i]);
      return place < 0 ? 0 : checked_.coefs(place, b);
    });
    const Vector correlation = check_->correlations(ids, b);
    for (Index& id : ids) id = outputs_ == 1 ? id : id / outputs_;
    // Under bad conditioning a tiny gradient can hide a large gain, which only a stationary solver rules out.
    // Beside nearly dependent columns, rounding alone keeps up small gains. Those then count towards the gap.
    const double gain = last && !task.outcome.stationary && task.counter.left() ? task.outcome.gain : 0;
    const bool wanders = gain > 0 && gain < 0.1 * settings_.tol * checked_.losses[b].value;
    const Allowance allowance{task.outcome.stationary || wanders,
                              last ? certifier_->storage_error(design_, loss_.weights().sum(), ids) : 0,
                              last && shape_.quadratic, wanders ? gain : 0};
    return certifier_->certify(penalty_, ids, values, correlation, checked_.losses[b], settings_.tol,
                               allowance);
  }

  Fit finish(Task& task, Index b, Coefficients coef, const Certificate& certificate) {
    Fit fit;
    attach(certificate, task.counter.left() ? Status::kStalled : Status::kOutOfIterations, fit);
    if (task.outcome.separable) fit.status = Status::kSeparable;
    fit.intercept = unshift(design_, coef, checked_.losses[b].intercept, loss_.traits());
    fit.coef = loss_.traits().shift_invariant ? centre_classes(coef) : std::move(coef);
    fit.iterations = task.counter.used;
    fit.solver = shape_.quadratic && penalty_.shape() == Shape::kPiecewiseQuadratic ? "cd" : "newton";
    fit.history = std::move(task.history);
    if (settings_.df && shape_.single()) {
      if (const auto df = subproblem_->df(penalty_)) fit.df = {*df, true};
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
    const double statistic = check_->statistic(id, b);
    return std::abs(statistic - penalty_.thresholds(id / outputs_).clamp(statistic)) >
           1e-13 * std::abs(statistic);
  }

  const Design& design_;
  const Loss& loss_;
  Penalty& penalty_;
  const Settings& settings_;
  const Planner& planner_;
  ProblemShape shape_;
  Index outputs_;
  bool measure_all_ = false;
  std::optional<Certifier> certifier_;
  std::optional<PathProblem> problem_;
  std::optional<KktCheck> check_;
  std::unique_ptr<Subproblem> subproblem_;
  std::optional<WorkingSet> working_set_;
  std::deque<Task> tasks_;
  Batch checked_;
  Buffer<double> residuals_;
};

bool has_unpenalized_columns(const Penalty& penalty) { return (penalty.terms().factors.array() == 0).any(); }

}  // namespace

void fit_path(const Design& design, const Loss& loss, Penalty& penalty, const Vector& lams,
              const Settings& settings, const Report& report) {
  std::optional<Status> null_model;
  if (!loss.traits().quadratic && has_unpenalized_columns(penalty)) {
    // Separation is clearest while no penalized coefficient moves.
    const Settings cold = settings.nested(1e-6, 200);
    null_model = PathSolver(design, loss, penalty, cold, 0).fit_null_model();
  }
  const bool separable = null_model == Status::kSeparable;
  Settings limited = settings;
  if (separable) limited.max_iter = std::min<Index>(settings.max_iter, 50);
  PathSolver solver(design, loss, penalty, limited, count(lams), null_model == Status::kConverged);
  solver.run(lams, [&](Index place, Fit fit) {
    if (separable) fit.status = Status::kSeparable;
    report(place, std::move(fit));
  });
}

double entry_lam(const Design& design, const Loss& loss, Penalty& penalty, const Settings& settings) {
  PathSolver solver(design, loss, penalty, settings, 0);
  if (has_unpenalized_columns(penalty)) solver.fit_null_model();
  return solver.entry_lam() * (1 + 1e-11);  // rounding must not let a coefficient in
}

}  // namespace proxfit
