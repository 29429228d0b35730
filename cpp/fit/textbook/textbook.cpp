#include "fit/textbook/textbook.hpp"

#include <array>
#include <cmath>
#include <sstream>

#include "fit/path/path.hpp"
#include "fit/textbook/smooth_part.hpp"
#include "solver/coordinate_descent.hpp"
#include "solver/proximal_gradient.hpp"

namespace proxfit {
namespace {

constexpr Index kCheckEvery = 10;

class Textbook {
 public:
  Textbook(const Design& design, const Loss& loss, ProximalPenalty& penalty, double lam,
           const Settings& settings)
      : design_(design),
        loss_(loss),
        penalty_(penalty),
        known_(dynamic_cast<Penalty*>(&penalty)),
        separable_(dynamic_cast<SeparablePenalty*>(&penalty)),
        convex_(known_ != nullptr && known_->shape() != Shape::kNonconvex),
        lam_(lam),
        settings_(settings),
        shape_(shape_of(design, 1, loss, penalty, settings)),
        on_gram_(settings.planner->steps_on_gram(shape_, settings.tol, settings.max_iter)),
        smooth_(design, loss, on_gram_),
        columns_(smooth_.coordinates().columns()) {
    penalty.set_lam(lam);
    if (on_gram_) settings.planner->trace.note("gram", count(columns_));
  }

  Fit run(Recurrence recurrence) {
    Vector start = settings_.start.size() > 0 ? settings_.start : Vector::Zero(count(columns_));
    for (Index i = 0; i < count(start); ++i) start[i] = penalty_.terms().bounds(columns_[i]).clamp(start[i]);
    if (recurrence == Recurrence::kCoordinateDescent) {
      if (!convex_) step_ = default_step(settings_.backtrack);
      Quadratic& model = smooth_.model_at(start);
      return iterate(model.coef(), [&] { sweep(model, *separable_, smooth_.coordinates().ids()); });
    }
    const bool decay = decay_ = recurrence == Recurrence::kWeightDecay;
    step_ = settings_.step > 0 ? settings_.step : default_step(settings_.backtrack);
    if (convex_ && !decay && !on_gram_ && settings_.planner->screens_steps(shape_)) {
      settings_.planner->trace.note("step_screening", count(columns_));
      smooth_.screen_steps(*known_,
                           recurrence == Recurrence::kProximalGradient && !settings_.backtrack ? step_ : 0);
    }
    ProximalGradient descent(composite(decay), start, recurrence == Recurrence::kFista, settings_.backtrack);
    return iterate(descent.x(), [&] { step_ = descent.advance(step_); });
  }

 private:
  double default_step(bool backtrack) const {
    const ColumnTerms& terms = penalty_.terms();
    const Vector& spreads = smooth_.spreads();
    double steepest = 0, decay_rate = 0;
    for (Index j = 0; j < design_.cols(); ++j) {
      steepest = std::max(steepest, smooth_.curvature() * spreads[j] / square(terms.scale(j)));
      if (decay_) decay_rate = std::max(decay_rate, separable_->curvature(j, 0) / square(terms.scale(j)));
    }
    // Backtracking starts from a step that is too long, if anything.
    const double constant = (backtrack ? steepest : smooth_.lipschitz(terms.scales)) + decay_rate;
    return constant > 0 ? 1 / constant : 1;
  }

  Composite composite(bool decay) {
    Composite problem;
    if (penalty_.terms().scales.size() > 0) problem.scales = penalty_.terms().scales(columns_);
    problem.smooth = [this, decay](const Vector& coef, Vector* gradient) {
      const double value = smooth_.evaluate(coef, gradient, !settings_.backtrack);
      if (!decay) return value;
      for (Index i = 0; gradient != nullptr && i < count(coef); ++i)
        (*gradient)[i] += separable_->subdifferential(columns_[i], coef[i]).low;
      return settings_.backtrack ? value + penalty_.total(columns_, coef) : value;
    };
    problem.prox = [this, decay](Vector& coef, double step) {
      if (!decay) penalty_.prox_all(columns_, coef, step);
    };
    return problem;
  }

  double objective(const Vector& coef) {
    return smooth_.evaluate(coef, nullptr) + penalty_.total(columns_, coef);
  }

  // `advance` changes `coef` in place.
  Fit iterate(const Vector& coef, const std::function<void()>& advance) {
    Fit fit;
    const double initial = smooth_.evaluate(coef, nullptr) + std::abs(penalty_.total(columns_, coef));
    if (settings_.tol > 0 && convex_) bound_by_another_solver(fit);
    for (;; ++fit.iterations) {
      if (settings_.history)
        fit.history.push_back({nonzeros(smooth_.coordinates().ids(), coef), objective(coef)});
      if (fit.iterations == settings_.max_iter) break;
      if (fit.iterations % kCheckEvery == 0 && fit.iterations > 0) {
        design_.threads().poll();
        if (!coef.allFinite()) diverged();
        if (settings_.tol > 0 && seems_converged(coef, initial) && conclude(coef, fit)) return fit;
      }
      advance();
    }
    if (!coef.allFinite() || (!conclude(coef, fit) && settings_.step > 0 && !(fit.objective <= 2 * initial)))
      diverged();
    return fit;
  }

  // The residual of an iterate is no dual point while unpenalized coefficients are off their optimum. The
  // default solver then supplies the lower bound.
  void bound_by_another_solver(Fit& fit) {
    const auto unpenalized = [&](Index j) { return known_->free_on_a_side(j); };
    if (std::ranges::none_of(design_.all(), unpenalized)) return;
    const Settings exact = settings_.nested(std::min(settings_.tol, 1e-6) / 100, 100000);
    fit_path(design_, loss_, *known_, Vector::Constant(1, lam_), exact,
             [&](Index /*place*/, const Fit& best) {
               lower_bound_ = best.objective - best.gap;
               bounded_ = true;
               if (best.status == Status::kSeparable) fit.status = best.status;
             });
    penalty_.set_lam(lam_);
  }

  Certificate certify(const Vector& coef, const Vector& correlation, const LossValue& loss) const {
    if (!convex_)
      return certify_fixed_point(penalty_, columns_, coef, correlation, loss.value, step_, settings_.tol);
    return with_lower_bound(
        smooth_.certifier().certify(*known_, columns_, coef, correlation, loss, settings_.tol), lower_bound_,
        bounded_, settings_.tol);
  }

  bool seems_converged(const Vector& coef, double initial) {
    Vector gradient;
    const double value = smooth_.evaluate(coef, &gradient);
    if (settings_.step > 0 && !(value <= 1e12 * initial)) diverged();
    return certify(coef, -gradient, {value, shape_.quadratic ? value : 0, smooth_.curvature()}).holds;
  }

  bool conclude(const Vector& coef, Fit& fit) const {
    LossPoint point;
    const Vector correlation = smooth_.evaluate_exactly(coef, point);
    const Certificate certificate = certify(coef, correlation, point);
    const bool separable = fit.status == Status::kSeparable;
    attach(certificate, Status::kOutOfIterations, fit);
    if (separable) fit.status = Status::kSeparable;
    fit.coef = nonzeros(smooth_.coordinates().ids(), coef);
    fit.intercept = unshift(design_, fit.coef, point.intercept, loss_.traits());
    return certificate.holds;
  }

  [[noreturn]] void diverged() const {
    std::ostringstream message;
    message << "step=" << step_ << " makes the iteration diverge. Use a step of at most "
            << default_step(false) << " (1 / L), or leave step unset.";
    throw std::invalid_argument(message.str());
  }

  const Design& design_;
  const Loss& loss_;
  ProximalPenalty& penalty_;
  Penalty* known_;  // these two are the same, or null
  SeparablePenalty* separable_;
  bool convex_;
  double lam_;
  const Settings& settings_;
  ProblemShape shape_;
  bool on_gram_;
  SmoothPart smooth_;
  const IndexList& columns_;
  double step_ = 0, lower_bound_ = 0;
  bool decay_ = false;    // whether the penalty is in the smooth part
  bool bounded_ = false;  // whether lower_bound_ comes from the default solver
};

}  // namespace

Fit fit_textbook(const Design& design, const Loss& loss, ProximalPenalty& penalty, double lam,
                 Recurrence recurrence, const Settings& settings) {
  constexpr std::array kNames{"pgd", "fista", "gd", "cd"};
  constexpr std::array<Method, 4> kTraced{"pgd", "fista", "gd", "cyclic_sweeps"};
  settings.planner->trace.note(kTraced[static_cast<std::size_t>(recurrence)], design.cols() * loss.outputs());
  Fit fit = Textbook(design, loss, penalty, lam, settings).run(recurrence);
  fit.solver = kNames[static_cast<std::size_t>(recurrence)];
  return fit;
}

}  // namespace proxfit
