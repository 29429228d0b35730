#include "fit/ridge.hpp"

#include <cmath>

#include "fit/certificate.hpp"
#include "solver/ridge_system.hpp"

namespace proxfit {
namespace {

constexpr Index kLargestSparseGram = 12000;  // 1.2 GB
constexpr double kLargestDenseCopy = 5e7;    // values; 400 MB

class RidgeSolver {
 public:
  RidgeSolver(const Design& design, Matrix targets, const Vector& weights, bool centre, ElasticNet& penalty,
              const Settings& settings)
      : design_(design),
        weights_(weights),
        centre_(centre),
        penalty_(penalty),
        settings_(settings),
        targets_(std::move(targets)),
        levels_(Vector::Zero(targets_.cols())) {
    const IndexList typical = typical_rows(weights);
    for (Index t = 0; centre && t < targets_.cols(); ++t) {
      levels_[t] = typical_value(typical, [&](Index i) { return targets_(i, t); });
      targets_.col(t).array() -= levels_[t];
    }
    first_target_ = targets_.col(0);
    if (centre) first_target_.array() -= weights.dot(first_target_) / weights.sum();
    // Without any penalty, the limit of small ones gives the solution of least norm.
    penalty.set_strength(1);
    unit_ = penalty.l2(0) / penalty.terms().factor(0) / square(penalty.terms().scale(0));
    const ColumnTerms& terms = penalty.terms();
    system_.emplace(
        design, weights, centre,
        Vector::NullaryExpr(design.cols(), [&](Index j) { return terms.factor(j) * square(terms.scale(j)); }),
        first_target_);
  }

  void solve(double strength, RidgeChoice choice, bool single,
             const std::function<void(Index, Fit)>& report) {
    penalty_.set_strength(strength);
    lam_ = strength * unit_;
    const std::vector<RidgeMethod> methods = plan(choice, single);
    for (const RidgeMethod method : methods) {
      const bool last = method == methods.back();
      budget_ = {.limit = last ? settings_.max_iter : std::min(settings_.max_iter, patience()),
                 .observe = {}};
      if (method == RidgeMethod::kConjugateGradient) budget_.limit *= targets_.cols();
      const RidgeSystem::Inverse inverse = system_->inverse(method, lam_, budget_);
      if (!inverse && last)
        throw std::invalid_argument("X is too ill-conditioned for this solver; use solver='auto'");
      if (!inverse || (!refine(method, inverse) && !last)) continue;
      for (Index t = 0; t < targets_.cols(); ++t) report(t, finish(method, t));
      return;
    }
  }

 private:
  Index smaller_side() const { return std::min(design_.rows(), design_.cols()); }

  // About how many steps of conjugate gradients, for all targets, cost as much as a factor.
  Index patience() const {
    const auto size = work(smaller_side());
    const double entries = design_.entries(design_.all()),
                 longer = work(std::max(design_.rows(), design_.cols()));
    const double gram = design_.sparse() ? square(entries) / longer + 8 * entries : entries * size / 128;
    const double step = design_.sparse() ? 3 * entries + 12 * longer : entries;
    return static_cast<Index>((gram + size * size * size / 200 + 2 * square(size)) /
                              (step * work(targets_.cols())));
  }

  std::vector<RidgeMethod> plan(RidgeChoice choice, bool single) const {
    using enum RidgeMethod;
    const bool fits = !design_.sparse() || smaller_side() <= kLargestSparseGram;
    if (choice == RidgeChoice::kIterative || (choice == RidgeChoice::kAuto && !fits))
      return {kConjugateGradient};
    if (!fits) {
      throw std::invalid_argument("solver='cholesky' would need a dense matrix of " +
                                  std::to_string(smaller_side() * smaller_side() / 125000) +
                                  " MB for this sparse X; use solver='auto'");
    }
    std::vector<RidgeMethod> methods;
    if (choice == RidgeChoice::kAuto && lam_ > 0 && patience() > 60) methods.push_back(kConjugateGradient);
    if (single && !design_.sparse() && smaller_side() > 96 + 12 * targets_.cols() &&
        design_.entries(design_.all()) > 1e5) {
      methods.push_back(kCoarseCholesky);
    }
    methods.push_back(kCholesky);
    const bool copies = design_.sparse() && design_.cols() > design_.rows();
    methods.push_back(copies && work(design_.rows(), design_.cols()) > kLargestDenseCopy ? kConjugateGradient
                                                                                         : kQr);
    return methods;
  }

  // Iterative refinement from zero. Returns whether it reached rounding level.
  bool refine(RidgeMethod method, const RidgeSystem::Inverse& inverse) {
    const bool dual = system_->dual(method), iterative = method == RidgeMethod::kConjugateGradient;
    const Index targets = targets_.cols();
    coefs_.setZero(design_.cols(), targets);
    multipliers_.setZero(dual ? design_.rows() : 0, targets);
    if (iterative && !dual && lam_ > 0 && settings_.start.size() > 0)
      coefs_ = settings_.start.reshaped(design_.cols(), targets);
    history_.assign(targets, {});
    certificates_.resize(targets);
    double previous = 1;
    for (rounds_ = 0;; ++rounds_) {
      evaluate(dual);
      Matrix steps = dual ? Matrix(system_->roots().asDiagonal() * residuals_ - lam_ * multipliers_)
                          : Matrix(correlations_ - lam_ * system_->diagonal().asDiagonal() * coefs_);
      // Conjugate gradients count their steps together, so they take the targets in turn.
      design_.team().run(
          targets, iterative ? 0 : work(smaller_side(), smaller_side(), targets), [&](Index t) {
            if (dual) system_->centre(steps.col(t));
            const double enough = iterative ? good_enough(dual, t, steps.col(t).squaredNorm()) : 0;
            if (iterative && (steps.col(t).squaredNorm() <= 4 * enough || !budget_.left())) {
              steps.col(t).setZero();
            } else {
              inverse(steps.col(t), enough);
            }
            if (dual) system_->centre(steps.col(t));
          });
      const double size = relative_size(steps, dual ? multipliers_ : coefs_, dual);
      if (dual) steps = to_primal(steps);
      const bool stalled =
          rounds_ > 1 && !(size < (method == RidgeMethod::kCoarseCholesky ? 0.05 : 0.7) * previous);
      // The step after this one would be about size * (size / previous).
      const bool tiny = size == 0 || (rounds_ > 0 && size * size <= kTarget * previous);
      const bool spent = iterative ? size == 0 : rounds_ >= std::min<Index>(settings_.max_iter, 40);
      if (tiny || stalled || spent) {
        const bool holds = certify();
        if (holds && size <= 1e-4 && !stalled) take_last(steps);
        if (holds || stalled || spent || size == 0)
          return holds && (size <= (method == RidgeMethod::kCoarseCholesky ? 1e-12 : 1e-6) || tiny);
      }
      coefs_ += steps;
      previous = size;
    }
  }

  // The squared residual at which conjugate gradients have the objective to 14 digits, or far less if cheap.
  double good_enough(bool dual, Index t, double now) const {
    const double digits =
        design_.entries(design_.all()) < 3e4 ? 1e-26 : std::min(1e-14, 1e-8 * settings_.tol);
    const double objective = values_[t] + lam_ * coefs_.col(t).cwiseAbs2().dot(system_->diagonal());
    if (lam_ == 0) return rounds_ < 6 ? 1e-12 * now : now;
    return std::max(1e-28 * now, digits * objective * (dual ? 1 : lam_ * system_->diagonal().minCoeff()));
  }

  // Residuals, intercepts and losses at coefs_; in the primal form the correlations too.
  void evaluate(bool dual) {
    const Index targets = targets_.cols();
    const bool zero = coefs_.isZero(0), fused = !dual && targets == 1;
    residuals_.resize(design_.rows(), targets);
    correlations_.resize(design_.cols(), targets);
    if (zero) {
      residuals_ = targets_;
    } else if (fused) {
      // With the intercept nearly out beforehand, the error of the columns' sums hardly matters.
      const double guess =
          centre_
              ? (weights_.dot(targets_.col(0)) - system_->moments().sums.dot(coefs_.col(0))) / weights_.sum()
              : 0;
      design_.regress(coefs_.col(0), (targets_.col(0).array() - guess).matrix(), weights_, residuals_.col(0),
                      correlations_.col(0));
      if (centre_)
        correlations_.col(0) -= (weights_.dot(residuals_.col(0)) / weights_.sum()) * system_->moments().sums;
      residuals_.array() += guess;
    } else {
      design_.multiply(design_.all(), coefs_, residuals_);
      residuals_ = targets_ - residuals_;
    }
    intercepts_.setZero(targets);
    values_.resize(targets);
    for (Index t = 0; t < targets; ++t) {
      if (centre_)
        residuals_.col(t).array() -= intercepts_[t] = weights_.dot(residuals_.col(t)) / weights_.sum();
      values_[t] = weights_.cwiseProduct(residuals_.col(t)).dot(residuals_.col(t));
      if (settings_.history) {
        const Vector coef = coefs_.col(t);
        history_[t].push_back(
            {nonzeros(design_.all(), coef), values_[t] + penalty_.total(design_.all(), coef)});
      }
    }
    if (fused && zero) correlations_ = system_->moments().correlation;
    if (!dual && !fused)
      design_.correlate(design_.all(), Matrix(weights_.asDiagonal() * residuals_), correlations_);
  }

  // Takes a step in the dual, and returns the step that it makes in the coefficients. The pass also serves
  // the correlations that the certificate needs.
  Matrix to_primal(const Matrix& steps) {
    multipliers_ += steps;
    Matrix both(design_.rows(), 2 * steps.cols()), products(design_.cols(), both.cols());
    both << system_->roots().asDiagonal() * steps, weights_.asDiagonal() * residuals_;
    design_.correlate(design_.all(), both, products);
    correlations_ = products.rightCols(steps.cols());
    return system_->diagonal().cwiseInverse().asDiagonal() * products.leftCols(steps.cols());
  }

  double relative_size(const Matrix& steps, const Matrix& values, bool dual) {
    const Vector scales = dual ? system_->roots() : Vector(system_->moments().squares.cwiseSqrt());
    double worst = 0;
    for (Index t = 0; t < steps.cols(); ++t) {
      const double step = scales.cwiseProduct(steps.col(t)).lpNorm<Eigen::Infinity>();
      if (!std::isfinite(steps.col(t).sum())) return kInfinity;
      if (step > 0)
        worst = std::max(worst,
                         step / std::max(step, scales.cwiseProduct(values.col(t)).lpNorm<Eigen::Infinity>()));
    }
    return worst;
  }

  bool certify() {
    bool holds = true;
    for (Index t = 0; t < targets_.cols(); ++t) {
      const double size = std::sqrt(weights_.cwiseProduct(targets_.col(t)).dot(targets_.col(t)));
      const Certifier certifier(2, size, design_.rows(), system_->moments().squares.cwiseSqrt());
      certificates_[t] = certifier.certify(penalty_, design_.all(), coefs_.col(t), 2 * correlations_.col(t),
                                           {values_[t], values_[t]}, settings_.tol);
      holds &= certificates_[t].holds;
    }
    return holds;
  }

  // The last step lowers the objective by a known, tiny amount, so the certificate stands without another
  // pass.
  void take_last(const Matrix& steps) {
    for (Index t = 0; t < steps.cols(); ++t) {
      const double gain =
          steps.col(t).dot(correlations_.col(t) - lam_ * system_->diagonal().cwiseProduct(coefs_.col(t)));
      certificates_[t].objective -= std::clamp(gain, 0.0, certificates_[t].gap);
      coefs_.col(t) += steps.col(t);
      if (centre_) intercepts_[t] -= system_->moments().sums.dot(steps.col(t)) / weights_.sum();
      if (settings_.history)
        history_[t].back() = {nonzeros(design_.all(), coefs_.col(t)), certificates_[t].objective};
    }
  }

  Fit finish(RidgeMethod method, Index t) {
    const bool iterative = method == RidgeMethod::kConjugateGradient;
    Fit fit;
    attach(certificates_[t], iterative && !budget_.left() ? Status::kOutOfIterations : Status::kStalled, fit);
    fit.coef = nonzeros(design_.all(), coefs_.col(t));
    fit.intercept = unshift(design_, fit.coef, Vector::Constant(1, levels_[t] + intercepts_[t]));
    fit.iterations = iterative ? budget_.used / targets_.cols() : rounds_;
    fit.solver = iterative ? "cg" : (method == RidgeMethod::kQr ? "qr" : "cholesky");
    fit.history = std::move(history_[t]);
    return fit;
  }

  static constexpr double kTarget = 1e-13;  // the relative error that refinement leaves in the coefficients

  const Design& design_;
  const Vector& weights_;
  bool centre_;
  ElasticNet& penalty_;
  const Settings& settings_;
  Matrix targets_;
  Vector levels_;  // taken out of the targets, so that a large mean does not cancel
  Vector first_target_;
  double unit_ = 0, lam_ = 0;
  std::optional<RidgeSystem> system_;

  Budget budget_;
  Index rounds_ = 0;
  Matrix coefs_, multipliers_, residuals_, correlations_;
  Vector intercepts_, values_;
  std::vector<Certificate> certificates_;
  std::vector<std::vector<Iterate>> history_;
};

}  // namespace

void fit_ridge(const Design& design, Matrix targets, const Vector& weights, bool fit_intercept,
               ElasticNet& penalty, const Vector& strengths, RidgeChoice choice, const Settings& settings,
               const Report& report) {
  const Index width = targets.cols();
  RidgeSolver solver(design, std::move(targets), weights, fit_intercept, penalty, settings);
  for (Index s = 0; s < count(strengths); ++s) {
    solver.solve(strengths[s], choice, count(strengths) == 1,
                 [&](Index t, Fit fit) { report(s * width + t, std::move(fit)); });
    design.team().poll();
  }
}

}  // namespace proxfit
