#include "solver/coordinate_descent.hpp"

#include "solver/newton_cg.hpp"

namespace proxfit {
namespace {

constexpr Index kMemory = 6;

// Anderson acceleration (Bertrand & Massias 2021): the affine combination of the iterates (the columns) whose
// steps cancel best.
Vector extrapolate(const Matrix& iterates, const Vector& metric, ThreadPool& threads) {
  const Index size = iterates.cols() - 1;
  const Matrix steps = metric.asDiagonal() * (iterates.rightCols(size) - iterates.leftCols(size));
  Cholesky<double> factor;
  auto gram = factor.grow(size);
  for (Index a = 0; a < size; ++a) {
    for (Index b = 0; b <= a; ++b) gram(a, b) = steps.col(a).dot(steps.col(b));
  }
  gram.diagonal() *= 1 + 1e-12;
  factor.factor(Vector::Zero(size), threads);
  Vector weights = Vector::Ones(size), point = iterates.col(size);
  factor.solve(weights);
  weights /= weights.sum();
  for (Index a = 0; a + 1 < size; ++a) point += weights[a] * (iterates.col(a + 1) - iterates.col(size));
  return point;
}

// Sweeps over some coordinates, and then tries their extrapolation. Returns the fall in the objective.
double sweep_and_extrapolate(ResidualModel& model, const SeparablePenalty& penalty, const IndexList& active,
                             StepCounter& counter) {
  Matrix iterates(count(active), kMemory);
  iterates.col(0) = model.coef()(active);
  double gain = 0;
  for (Index stored = 1; stored < kMemory; ++stored) {
    if (!counter.left()) return gain;
    gain += sweep(model, penalty, active).decrease;
    counter.spend(model.coef());
    iterates.col(stored) = model.coef()(active);
  }
  Vector target = model.coef();
  target(active) =
      extrapolate(iterates, model.diagonal()(active).cwiseSqrt(), model.coordinates().design().threads());
  target = (model.coef().array() == 0).select(0, target);
  return gain + move_within_kinks(model, penalty, target);
}

// In sparse data, a few nearly dependent columns may still be moving long after the rest. They get sweeps of
// their own while those gain more for their cost than the last ones did, which took the model from `before`
// by `swept`.
double sweep_unconverged(ResidualModel& model, const SeparablePenalty& penalty, const Vector& before,
                         double swept) {
  const Coordinates& coordinates = model.coordinates();
  const Eigen::ArrayXd moves = (model.coef() - before).array().square() * model.diagonal().array();
  const double mean = moves.mean();
  IndexList unconverged = first_indices(count(moves)), columns;
  std::erase_if(unconverged, [&](Index i) { return !(moves[i] > mean); });
  for (const Index i : unconverged) columns.push_back(coordinates.columns()[i]);
  const Design& design = coordinates.design();
  const auto cost = [&](Indices some) {
    return design.entries(some) + work(15, count(some)) + work(design.rows(), coordinates.outputs());
  };
  const double share = cost(columns) / cost(coordinates.columns());
  double total = 0;
  StepCounter uncounted{.limit = static_cast<Index>(20 / share), .observe = {}};
  while (share < 0.3 && uncounted.left()) {
    const double gain = sweep_and_extrapolate(model, penalty, unconverged, uncounted);
    total += gain;
    if (!(gain > share * swept)) break;
  }
  return total;
}

// Runs of conjugate gradients grow longer while they gain more than the steps between them.
Index next_length(Index iterations, bool gained_more, Index least) {
  return gained_more ? std::min<Index>(iterations * 3 / 2, 100) : std::max(iterations / 2, least);
}

}  // namespace

Sweep sweep(Quadratic& model, const SeparablePenalty& penalty, Indices which) {
  const IndexList& columns = model.coordinates().columns();
  ThreadPool& threads = model.coordinates().design().threads();
  Sweep result;
  Index visited = 0;
  for (const Index i : which) {
    if (++visited % 256 == 0) threads.poll();
    const double old = model.coef()[i], curvature = model.diagonal()[i];
    const double value = penalty.step_alone(columns[i], old, model.correlation(i), curvature);
    if (value == old) continue;
    model.set(i, value);
    result.decrease += curvature * square(value - old) / 2;
    result.switched += (old == 0) != (value == 0) ? 1 : 0;
  }
  threads.poll();
  return result;
}

double step_together(Quadratic& model, const Penalty& penalty, double& share, Indices held) {
  const IndexList& columns = model.coordinates().columns();
  const Vector start = model.coef();
  Vector correlation = model.correlations();
  correlation(held).setZero();
  for (int round = 0; round < 30; ++round, share /= 3) {
    const Vector target = penalty.step(columns, start, correlation, model.diagonal() / share);
    const double saved = penalty.saving(columns, start, target),
                 promised = saved + correlation.dot(target - start);
    if (!(promised > 0)) return 0;
    const double gain = saved - model.try_move(target, saved - promised / 4);
    if (gain > 0.7 * promised) share *= 2;
    if (gain > 0) return gain;
  }
  return 0;
}

IndexList unpenalized_places(const Quadratic& model, const SeparablePenalty& penalty) {
  if (penalty.terms().uniform() && !penalty.free_on_a_side(0)) return {};
  IndexList places = first_indices(model.coordinates().size());
  std::erase_if(places, [&](Index i) { return !penalty.free_on_a_side(model.coordinates().columns()[i]); });
  return places;
}

void solve_unpenalized(Quadratic& model, const SeparablePenalty& penalty, Indices unpenalized, double gain) {
  for (Index round = 0; round * count(unpenalized) < std::max<Index>(model.coordinates().size(), 200);
       ++round) {
    if (sweep(model, penalty, unpenalized).decrease <= 1e-24 * gain) break;
  }
}

bool sweep_while_fast(ResidualModel& model, const SeparablePenalty& penalty, StepCounter& counter,
                      const std::function<bool(double)>& done) {
  const IndexList all = first_indices(model.coordinates().size());
  const IndexList unpenalized = unpenalized_places(model, penalty);
  double previous = kInfinity;
  for (Index round = 0; counter.left(); ++round) {
    const double gain = sweep(model, penalty, all).decrease;
    counter.spend(model.coef());
    solve_unpenalized(model, penalty, unpenalized, gain);
    const bool enough = done(gain), slow = gain > 0.4 * std::exchange(previous, gain);
    // The first sweep can gain much from what all columns share, however slow the others are.
    if (slow || gain == 0 || (enough && round >= 2)) return !slow;
  }
  return true;
}

void descend(ResidualModel& model, const SeparablePenalty& penalty, DescentOptions plan, StepCounter& counter,
             const std::function<bool(double)>& done) {
  const IndexList all = first_indices(model.coordinates().size());
  const IndexList unpenalized = unpenalized_places(model, penalty);
  double previous = kInfinity;
  for (Index iterations = 12, pause = 0; counter.left(); --pause) {
    const double first = sweep(model, penalty, all).decrease;
    counter.spend(model.coef());
    IndexList support = all;
    std::erase_if(support, [&](Index i) { return model.coef()[i] == 0; });
    const Vector before = model.coef();
    const double swept = first + sweep_and_extrapolate(model, penalty, support, counter);
    double gain = swept;
    const bool slow = swept > 0.01 * previous;
    if (slow && plan.focus) gain += sweep_unconverged(model, penalty, before, swept);
    // Newton steps come in where sweeps are slow.
    if (pause <= 0 && slow) {
      const double solved = NewtonCg(model, penalty, plan).improve(iterations, counter);
      iterations = next_length(iterations, solved > swept, 8);
      pause = solved > swept / 2 ? 0 : 4;
      gain += solved;
    }
    previous = swept;
    solve_unpenalized(model, penalty, unpenalized, gain);
    if (done(gain) || first == 0) return;
  }
}

void descend_smoothly(ResidualModel& model, const SeparablePenalty& penalty, DescentOptions plan,
                      StepCounter& counter, double gain,
                      const std::function<bool(double, const LazyVector&, const LazyVector&)>& done) {
  // A few unpenalized coordinates are left out of the test, and solved afterwards.
  IndexList few = unpenalized_places(model, penalty);
  if (count(few) * 50 > model.coordinates().size()) few.clear();
  const NewtonCg newton(model, penalty, plan);
  const Vector step =
      newton.solve(newton.neg_gradient(), counter, [&](double gained, const Vector& x, const Vector& left) {
        const auto correlation = [&] {
          Vector values = newton.correlation(x, left);
          values(few).setZero();
          return values;
        };
        return !done(gained, [&] { return model.coef() + x; }, correlation);
      });
  model.try_move(model.coef() + step, kInfinity);
  solve_unpenalized(model, penalty, few, gain);
}

void descend_together(ResidualModel& model, const SeparablePenalty& penalty, DescentOptions plan,
                      StepCounter& counter, const std::function<bool(double)>& done) {
  const IndexList unpenalized = unpenalized_places(model, penalty);
  double share = 0.5;
  for (Index iterations = 6; counter.left();) {
    double stepped = 0;
    for (int round = 0; round < 2 && counter.left(); ++round) {
      stepped += step_together(model, penalty, share);
      counter.spend(model.coef());
    }
    const double solved = NewtonCg(model, penalty, plan).improve(iterations, counter);
    iterations = next_length(iterations, solved > stepped, 4);
    solve_unpenalized(model, penalty, unpenalized, stepped + solved);
    if (done(stepped + solved) || stepped == 0) return;
  }
}

}  // namespace proxfit
