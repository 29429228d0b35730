// The fits, one function for each kind of penalty.
#include <map>

#include "bindings/convert.hpp"
#include "fit/nonconvex/nonconvex.hpp"
#include "fit/path/path.hpp"
#include "fit/path/tall.hpp"
#include "fit/ridge/ridge.hpp"
#include "fit/textbook/textbook.hpp"
#include "penalty/elastic_net.hpp"
#include "solver/proximal_gradient.hpp"

namespace proxfit::bindings {
namespace {

const std::map<std::string, RidgeChoice> kRidgeMethods{
    {"ridge", RidgeChoice::kAuto}, {"cholesky", RidgeChoice::kDirect}, {"cg", RidgeChoice::kIterative}};
const std::map<std::string, Recurrence> kRecurrences{{"pgd", Recurrence::kProximalGradient},
                                                     {"fista", Recurrence::kFista},
                                                     {"gd", Recurrence::kWeightDecay},
                                                     {"sweeps", Recurrence::kCoordinateDescent}};

// The caller's value(coefs) and prox(values, step), on flat standardized coefficients.
class PythonPenalty final : public ProximalPenalty {
 public:
  PythonPenalty(py::object penalty, ColumnTerms terms)
      : ProximalPenalty(std::move(terms)), penalty_(std::move(penalty)) {}

  double total(Indices /*columns*/, const Vector& coefs) const override {
    if (strength_ == 0) return 0;
    const py::gil_scoped_acquire gil;
    return strength_ * penalty_.attr("value")(from_vector(coefs)).cast<double>();
  }

  void prox_all(Indices /*columns*/, VectorSlot coefs, double step) const override {
    if (strength_ == 0 || !coefs.allFinite()) return;
    const py::gil_scoped_acquire gil;
    coefs = to_vector(penalty_.attr("prox")(from_vector(coefs), strength_ * step));
  }

 private:
  py::object penalty_;
};

// Fits decreasing strengths, and reports target t at strength s at the place s * targets + t.
using FitTargets = std::function<void(const Vector& strengths, const Settings&, const Report&)>;
// The same for one target.
using FitTarget = std::function<void(const Loss&, const Vector& strengths, const Settings&, const Report&)>;

py::tuple tabulate(Job& job, const py::object& settings, const py::object& lams, bool dense,
                   const FitTargets& fit_targets) {
  const Settings options = to_settings(settings);
  const Vector given = to_vector(lams);
  const Index targets = job.targets().cols();
  FitTable table(count(given) * targets, job.design().cols() * job.outputs(), job.outputs(), dense);
  {
    const py::gil_scoped_release released;
    IndexList order = first_indices(count(given));
    std::ranges::stable_sort(order, std::ranges::greater(), [&](Index s) { return given[s]; });
    fit_targets(given(order), options, [&](Index place, Fit fit) {
      table.put(order[place / targets] * targets + place % targets, std::move(fit));
      job.tick();
    });
  }
  return table.to_python();
}

FitTargets each_target(Job& job, FitTarget fit_target) {
  return [&job, fit_target = std::move(fit_target)](const Vector& strengths, const Settings& settings,
                                                    const Report& report) {
    const Index targets = job.targets().cols(), width = job.design().cols() * job.outputs();
    for (Index t = 0; t < targets; ++t) {
      Settings own = settings;
      if (settings.start.size() > 0) own.start = settings.start.segment(t * width, width);
      fit_target(*job.loss(t), strengths, own,
                 [&](Index s, Fit fit) { report(s * targets + t, std::move(fit)); });
    }
  };
}

FitTargets by_recurrence(Job& job, ProximalPenalty& penalty, Recurrence recurrence) {
  return each_target(job, [&job, &penalty, recurrence](const Loss& loss, const Vector& strengths,
                                                       Settings settings, const Report& report) {
    for (Index s = 0; s < count(strengths); ++s) {
      Fit fit = fit_textbook(job.design(), loss, penalty, strengths[s], recurrence, settings);
      settings.start.setZero(job.design().cols() * job.outputs());
      scatter(fit.coef, settings.start.data());
      report(s, std::move(fit));
    }
  });
}

FitTargets by_method(Job& job, Penalty& penalty, const std::string& method) {
  if (kRecurrences.contains(method)) return by_recurrence(job, penalty, kRecurrences.at(method));
  return each_target(job, [&job, &penalty](const Loss& loss, const Vector& strengths,
                                           const Settings& settings, const Report& report) {
    if (penalty.shape() != Shape::kNonconvex)
      return fit_path(job.design(), loss, penalty, strengths, settings, report);
    fit_nonconvex_path(job.design(), loss, dynamic_cast<Power&>(penalty), strengths, settings, report);
  });
}

py::tuple fit_elastic_net(const py::object& data, const py::object& columns, const py::object& scales,
                          const py::object& settings, double l1, double l2, const py::object& lams,
                          const std::string& method, bool dense) {
  Job job(data, settings);
  ElasticNet penalty(l1, l2, to_column_terms(columns, scales));
  if (!kRidgeMethods.contains(method))
    return tabulate(job, settings, lams, dense, by_method(job, penalty, method));
  return tabulate(job, settings, lams, dense,
                  [&](const Vector& strengths, const Settings& options, const Report& report) {
                    fit_ridge(job.design(), job.targets(), job.weights(), job.centre(), penalty, strengths,
                              kRidgeMethods.at(method), options, report);
                  });
}

// None if the data does not suit the method.
py::object fit_tall_elastic_net(const py::object& data, const py::object& columns, const py::object& scales,
                                const py::object& settings, double l1, double l2, double lam) {
  Job job(data, settings);
  ElasticNet penalty(l1, l2, to_column_terms(columns, scales));
  const Settings options = to_settings(settings);
  std::optional<Fit> fit;
  {
    const py::gil_scoped_release released;
    fit = fit_by_rounded_gram(job.design(), job.targets().col(0), job.weights(), job.centre(), penalty, lam,
                              options);
  }
  if (!fit) return py::none();
  FitTable table(1, job.design().cols(), 1, true);
  table.put(0, std::move(*fit));
  return table.to_python();
}

// Under the method "ball", each of `lams` is a budget.
py::tuple fit_power(const py::object& data, const py::object& columns, const py::object& scales,
                    const py::object& settings, double weight, double power, const py::object& lams,
                    const std::string& method, bool dense) {
  Job job(data, settings);
  Power penalty(weight, power, to_column_terms(columns, scales));
  if (method != "ball") return tabulate(job, settings, lams, dense, by_method(job, penalty, method));
  const auto fit_ball = [&](const Loss& loss, const Vector& budgets, const Settings& options,
                            const Report& report) {
    for (Index s = 0; s < count(budgets); ++s)
      report(s, (power == 0 ? fit_best_subset : fit_nonconvex_ball)(job.design(), loss, penalty, budgets[s],
                                                                    options));
  };
  return tabulate(job, settings, lams, dense, each_target(job, fit_ball));
}

py::tuple fit_custom(const py::object& data, const py::object& columns, const py::object& scales,
                     const py::object& settings, const py::object& custom, const py::object& lams,
                     const std::string& method, bool dense) {
  Job job(data, settings);
  PythonPenalty penalty(custom, to_column_terms(columns, scales));
  return tabulate(job, settings, lams, dense, by_recurrence(job, penalty, kRecurrences.at(method)));
}

// `proceed(x, step, moved)` follows each step, and returns the next one's size, or 0 to stop.
void descend(const py::object& gradient, const py::object& value, const py::object& prox,
             const py::object& start, double step, bool accelerate, const py::object& proceed) {
  const bool backtrack = !value.is_none();
  Composite problem;
  problem.smooth = [&](const Vector& x, Vector* slope) {
    if (slope != nullptr) *slope = to_vector(gradient(from_vector(x)));
    return backtrack ? value(from_vector(x)).cast<double>() : 0;
  };
  problem.prox = [&](Vector& v, double size) { v = to_vector(prox(from_vector(v), size)); };
  ProximalGradient descent(std::move(problem), to_vector(start), accelerate, backtrack);
  while (step > 0) {
    step = descent.advance(step);
    step = proceed(from_vector(descent.x()), step, descent.moved()).cast<double>();
  }
}

double power_entry(const py::object& data, const py::object& columns, const py::object& scales,
                   const py::object& settings, double power) {
  Job job(data, settings);
  Power penalty(1, power, to_column_terms(columns, scales));
  const py::gil_scoped_release released;
  double strength = 0;
  for (Index t = 0; t < job.targets().cols(); ++t)
    strength = std::max(strength, nonconvex_entry_strength(job.design(), *job.loss(t), penalty));
  return strength;
}

py::array power_prox(const py::object& values, double weight, double power) {
  Vector coefs = to_vector(values);
  Power(weight, power, {}).prox_all(first_indices(count(coefs)), coefs, 1);
  return from_vector(coefs);
}

double l1_entry(const py::object& data, const py::object& columns, const py::object& scales,
                const py::object& settings) {
  Job job(data, settings);
  ElasticNet penalty(1, 0, to_column_terms(columns, scales));
  const Settings options{.tol = 1e-10, .max_iter = 100000, .start = {}};
  const py::gil_scoped_release released;
  double strength = 0;
  for (Index t = 0; t < job.targets().cols(); ++t) {
    strength = std::max(strength, entry_strength(job.design(), *job.loss(t), penalty, options));
  }
  return strength;
}

py::array shrink(const py::object& values, const py::object& thresholds) {
  return from_vector(to_vector(values).binaryExpr(to_vector(thresholds), &soft_threshold));
}

}  // namespace

void bind_fits(py::module_& module) {
  module.def("fit_elastic_net", fit_elastic_net);
  module.def("fit_tall_elastic_net", fit_tall_elastic_net);
  module.def("fit_power", fit_power);
  module.def("fit_custom", fit_custom);
  module.def("descend", descend);
  module.def("l1_entry", l1_entry);
  module.def("power_entry", power_entry);
  module.def("power_prox", power_prox);
  module.def("soft_threshold", shrink);
}

}  // namespace proxfit::bindings
