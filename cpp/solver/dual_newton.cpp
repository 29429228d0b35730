#include "solver/dual_newton.hpp"

#include <cmath>

#include "solver/conjugate_gradient.hpp"

namespace proxfit {
namespace {

// A Newton step. Along it the dual objective starts with `slope`, and its loss term has curvature `energy`.
struct Step {
  Vector correlation;  // the change in the dual point's correlation
  Matrix dual;
  double slope, energy;
};

// The dual point is the model's residual after some move. `response` is the derivative of the prox in the
// correlation, and `move` is where the prox has led; at the optimum it explains that residual.
class DualSpace {
 public:
  virtual ~DualSpace() = default;
  // Returns move' H move for the part of `move` that the dual point does not explain.
  virtual double measure(const Vector& move) = 0;
  virtual Step newton(const Vector& response) = 0;
  void advance(const Step& step, double length) { dual_ += length * step.dual; }

 protected:
  Matrix dual_;
  Cholesky<double> factor_;
};

// The dual point as a move of the coefficients, for a Gram matrix.
class CoefficientSpace final : public DualSpace {
 public:
  explicit CoefficientSpace(const GramModel& model) : model_(model) { dual_.setZero(count(model.coef()), 1); }

  double measure(const Vector& move) override {
    error_ = move - dual_.col(0);
    image_ = model_.times(error_);
    return error_.dot(image_);
  }

  Step newton(const Vector& response) override {
    IndexList free;
    for (Index i = 0; i < count(response); ++i) {
      if (response[i] * model_.diagonal()[i] > 1e-12) free.push_back(i);
    }
    factor_.truncate(0);
    auto system = factor_.grow(count(free));
    const GramModel::View gram = model_.matrix();
    Vector right(count(free)), change = Vector::Zero(count(response));
    for (Index b = 0; b < count(free); ++b) {
      for (Index a = b; a < count(free); ++a) system(a, b) = gram(free[a], free[b]);
      system(b, b) += 1 / response[free[b]];
      right[b] = -image_[free[b]];
    }
    factor_.factor(Vector::Zero(count(free)), model_.coordinates().design().threads());
    factor_.solve(right);
    for (Index a = 0; a < count(free); ++a) change[free[a]] = right[a];
    Vector correlation = -image_ - model_.times(change);
    for (const Index i : free) {
      if (response[i] * model_.diagonal()[i] > 1)
        correlation[i] = change[i] / response[i];  // no cancellation
    }
    change += error_;
    return {correlation, change, change.dot(image_), -change.dot(correlation)};
  }

 private:
  const GramModel& model_;
  Vector error_, image_;
};

// The dual point as a move of the linear predictor, which is shorter where X is wide.
class RowSpace final : public DualSpace {
 public:
  RowSpace(const Quadratic& model, Factoring factoring)
      : coordinates_(model.coordinates()),
        design_(coordinates_.design()),
        hessian_(model.hessian()),
        factoring_(factoring) {
    dual_.setZero(design_.rows(), coordinates_.outputs());
  }

  double measure(const Vector& move) override {
    error_ = hessian_.move(coordinates_, move).linear - dual_;
    image_ = hessian_.weigh(error_);
    return error_.cwiseProduct(image_).sum();
  }

  // Solves (I + Z diag(response) Z' W) change = error.
  Step newton(const Vector& response) override {
    const bool direct =
        factoring_ == Factoring::kAlways || (factoring_ == Factoring::kIfIterationIsSlow && laboured_);
    Matrix change = direct ? solve_directly(response) : solve_iteratively(response);
    const Matrix weighed = hessian_.weigh(change);
    return {-coordinates_.correlate(weighed), change, change.cwiseProduct(image_).sum(),
            change.cwiseProduct(weighed).sum()};
  }

 private:
  Matrix solve_directly(const Vector& response) {
    const Index rows = design_.rows();
    const Vector roots = hessian_.rows().diagonal.col(0).cwiseSqrt();
    Vector scales = Vector::Zero(design_.cols());
    for (Index i = 0; i < count(response); ++i) scales[coordinates_.ids()[i]] = std::sqrt(response[i]);
    factor_.truncate(0);
    auto system = factor_.grow(rows);
    system.setZero();
    design_.add_outer_gram(scales, system, Rounding::kNone);
    mirror_lower(system);
    Vector means = Vector::Zero(rows);
    if (hessian_.centred()) {
      const Vector shares = roots.cwiseAbs2() / roots.squaredNorm();
      for (Index j = 0; j < rows; ++j) means[j] = system.col(j).dot(shares);
      means.array() -= means.dot(shares) / 2;
    }
    for (Index j = 0; j < rows; ++j) {
      system.col(j).array() = (system.col(j).array() - means.array() - means[j]) * roots.array() * roots[j];
      system(j, j) = 1 + system(j, j) * (1 + 1e-14);
    }
    factor_.factor(Vector::Zero(rows), design_.threads());
    Vector change = roots.cwiseProduct(error_.col(0));
    factor_.solve(change);
    if (hessian_.centred()) change -= roots * (roots.dot(change) / roots.squaredNorm());
    return Vector((roots.array() > 0).select(change.cwiseQuotient(roots), 0));
  }

  Matrix solve_iteratively(const Vector& response) {
    using Table = Eigen::Map<const Matrix>;
    const auto flat = [](const Matrix& table) -> Vector {
      return Eigen::Map<const Vector>(table.data(), table.size());
    };
    const auto times = [&](const Vector& v) {
      const Matrix weighed = hessian_.weigh(Table(v.data(), dual_.rows(), dual_.cols()));
      const Vector move = response.cwiseProduct(coordinates_.correlate(weighed));
      return flat(weighed + hessian_.move(coordinates_, move).weighed);
    };
    const double enough = 1e-4 * image_.squaredNorm();
    Index steps = 0;
    const Vector change = conjugate_gradient(times, by_diagonal(flat(hessian_.rows().diagonal)), flat(image_),
                                             [&](const Vector& /*x*/, const Vector& left) {
                                               design_.threads().poll();
                                               return ++steps < 1000 && left.squaredNorm() > enough;
                                             });
    laboured_ = steps * 24 > design_.rows();
    return Table(change.data(), dual_.rows(), dual_.cols());
  }

  const Coordinates& coordinates_;
  const Design& design_;
  const Hessian& hessian_;
  Factoring factoring_;
  Matrix error_, image_;
  bool laboured_ = false;  // conjugate gradients cost more than a factor would
};

class DualNewton {
 public:
  DualNewton(Quadratic& model, const SeparablePenalty& penalty, DualSpace& space)
      : model_(model),
        penalty_(penalty),
        space_(space),
        columns_(model.coordinates().columns()),
        centre_(model.coef()),
        correlation_(model.correlations()) {}

  // One Newton step. Returns the coefficients that it predicts, which keep their digits however long the
  // proximal steps are.
  Vector advance() {
    if (coef_.size() == 0) respond(correlation_);
    const double mismatch = space_.measure(coef_ - model_.coef());
    const double travelled = (coef_ - centre_).cwiseAbs2().dot(model_.diagonal()) / reach_;
    if (steps_ > 0 && (mismatch <= 0.1 * travelled || stuck_ || steps_ == 50)) {
      recentre(steps_ <= 3 ? 30 : 4);
      space_.measure(coef_ - model_.coef());
    }
    ++steps_;
    const Step step = space_.newton(response_);
    Vector predicted = coef_ + response_.cwiseProduct(step.correlation);
    for (Index i = 0; i < count(predicted); ++i)
      predicted[i] = penalty_.terms().piece(columns_[i], coef_[i], penalty_.has_kink()).clamp(predicted[i]);
    const double length = step.slope > 0 && step.energy > 0 ? search_line(step) : 0;
    stuck_ = length * step.correlation.norm() <= 16 * kEpsilon * correlation_.norm();
    if (length == 0) return predicted;
    correlation_ += length * step.correlation;
    space_.advance(step, length);
    return predicted;
  }

  Index rounds() const { return rounds_; }

  // Lengthens the proximal steps at once. Returns false if they restrain nothing, or if the longest gain
  // nothing.
  bool loosen(bool gaining) {
    // The proximal term outweighs the penalty's own curvature where the response is near its largest.
    const bool restrained = (response_.cwiseProduct(model_.diagonal()).array() > reach_ / 2).any();
    if (!restrained || (reach_ >= kLongestReach && !gaining)) return false;
    recentre(1e3);
    return true;
  }

 private:
  static constexpr double kLongestReach = 1e15;

  void recentre(double growth) {
    reach_ = std::min(reach_ * growth, kLongestReach);
    centre_ = coef_;
    steps_ = 0;
    ++rounds_;
    respond(correlation_);
  }

  void respond(const Vector& correlation) {
    const Index size = count(correlation);
    coef_.resize(size);
    response_.resize(size);
    model_.coordinates().design().threads().run_blocks(
        size, 256, work(size, 400), [&](Index begin, Index end) {
          for (Index i = begin; i < end; ++i) {
            const Index j = columns_[i];
            const double curvature = model_.diagonal()[i] / reach_;
            const double t = penalty_.step_alone(j, centre_[i], correlation[i], curvature);
            const Interval subdifferential = penalty_.subdifferential(j, t);
            const bool held = curvature == 0 || subdifferential.low < subdifferential.high;
            coef_[i] = t;
            response_[i] = held ? 0 : 1 / (curvature + penalty_.curvature(j, t));
          }
        });
  }

  // Finds where the dual objective's slope along the step has nearly vanished, and leaves coef_ there.
  double search_line(const Step& step) {
    const Vector before = coef_;
    double low = 0, high = 1, length = 1, last_width = kInfinity;
    for (int round = 0; round < 40; ++round) {
      respond(correlation_ + length * step.correlation);
      const double slope = step.slope - length * step.energy - step.correlation.dot(coef_ - before);
      const double noise = 8 * kEpsilon * step.correlation.cwiseAbs().dot(before.cwiseAbs());
      if (slope >= -0.1 * step.slope - noise && (round == 0 || slope <= 0.5 * step.slope)) return length;
      (slope > 0 ? low : high) = length;
      const double newton = length + slope / (step.energy + response_.dot(step.correlation.cwiseAbs2()));
      const bool trusted = newton > low && newton < high && (round % 2 == 0 || high - low < last_width / 2);
      length = trusted ? newton : (low + high) / 2;
      if (round % 2 == 0) last_width = high - low;
    }
    respond(correlation_ + low * step.correlation);
    return low;
  }

  const Quadratic& model_;
  const SeparablePenalty& penalty_;
  DualSpace& space_;
  const IndexList& columns_;
  Vector centre_, correlation_, coef_, response_;
  double reach_ = 1e4;  // the proximal step times the column's curvature
  Index steps_ = 0, rounds_ = 0;
  bool stuck_ = false;
};

}  // namespace

double minimize_by_dual(Quadratic& model, const SeparablePenalty& penalty, Factoring factoring,
                        StepCounter& counter, const std::function<bool(const Vector&, const Vector&)>& done) {
  std::unique_ptr<DualSpace> space;
  if (const auto* gram = dynamic_cast<const GramModel*>(&model)) {
    space = std::make_unique<CoefficientSpace>(*gram);
  } else {
    space = std::make_unique<RowSpace>(model, factoring);
  }
  const IndexList& columns = model.coordinates().columns();
  const Vector start = model.coef(), neg_gradient = model.correlations();
  const double penalty_before = penalty.total(columns, start);
  DualNewton newton(model, penalty, *space);
  Vector best = start;
  double decrease = 0;
  bool certified = false;
  Index extra_steps = 0;
  for (Index last_gain = 0; counter.left() && newton.rounds() < last_gain + 6;) {
    const Vector coef = newton.advance(), correlation = neg_gradient - model.times(coef - start);
    const double penalty_now = penalty.total(columns, coef);
    const double fall = (neg_gradient + correlation).dot(coef - start) / 2 + penalty_before - penalty_now;
    const double noise = 1e-14 * (std::abs(decrease) + penalty_before);
    const bool better = fall >= decrease - noise;
    const bool gained = fall > decrease + noise, holds = better && done(coef, correlation);
    if (gained) last_gain = newton.rounds();
    if (holds || gained || (better && !certified)) {
      best = coef;
      certified = holds;
    }
    decrease = std::max(decrease, fall);
    counter.spend(best);
    model.coordinates().design().threads().poll();
    // A tiny gradient can hide a large gain in the directions that the proximal term holds back.
    if (certified && (++extra_steps > 12 || !newton.loosen(gained))) break;
  }
  model.set_all(best);
  return decrease;
}

}  // namespace proxfit
