// The fits with an elastic-net penalty.
#include <map>

#include "bindings/convert.hpp"
#include "fit/path.hpp"
#include "fit/ridge.hpp"
#include "fit/textbook.hpp"
#include "penalty/elastic_net.hpp"

namespace proxfit::bindings {
namespace {

const std::map<std::string, RidgeChoice> kRidgeMethods{
    {"ridge", RidgeChoice::kAuto}, {"cholesky", RidgeChoice::kDirect}, {"cg", RidgeChoice::kIterative}};
const std::map<std::string, Recurrence> kRecurrences{{"pgd", Recurrence::kProximalGradient},
                                                     {"fista", Recurrence::kFista},
                                                     {"gd", Recurrence::kWeightDecay},
                                                     {"sweeps", Recurrence::kCoordinateDescent}};

// Reports target t at strength s at the place s * targets + t.
void fit_all(Job& job, Penalty& penalty, const Vector& strengths, const std::string& method,
             const Settings& settings, const Report& report) {
  const Index targets = job.targets().cols(), width = job.design().cols() * job.outputs();
  for (Index t = 0; t < targets; ++t) {
    const std::unique_ptr<Loss> loss = job.loss(t);
    Settings own = settings;
    if (settings.start.size() > 0) own.start = settings.start.segment(t * width, width);
    if (!kRecurrences.contains(method)) {
      fit_path(job.design(), *loss, penalty, strengths, own,
               [&](Index s, Fit fit) { report(s * targets + t, std::move(fit)); });
      continue;
    }
    for (Index s = 0; s < count(strengths); ++s) {
      Fit fit = fit_textbook(job.design(), *loss, penalty, strengths[s], kRecurrences.at(method), own);
      own.start.setZero(width);
      own.start(fit.coef.ids) = fit.coef.values;
      report(s * targets + t, std::move(fit));
    }
  }
}

py::tuple fit_elastic_net(const py::object& data, const py::object& columns, const py::object& scales,
                          const py::object& settings, double l1, double l2, const py::object& lams,
                          const std::string& method, bool dense) {
  Job job(data, settings);
  ElasticNet penalty(l1, l2, to_column_terms(columns, scales));
  const Settings options = to_settings(settings);
  const Vector given = to_vector(lams);
  const Index targets = job.targets().cols();
  FitTable table(count(given) * targets, job.design().cols() * job.outputs(), job.outputs(), dense);
  {
    const py::gil_scoped_release released;
    IndexList order = first_indices(count(given));
    std::ranges::stable_sort(order, std::ranges::greater(), [&](Index s) { return given[s]; });
    const Vector strengths = given(order);
    const Report report = [&](Index place, Fit fit) {
      table.put(order[place / targets] * targets + place % targets, std::move(fit));
      job.tick();
    };
    if (kRidgeMethods.contains(method)) {
      fit_ridge(job.design(), job.targets(), job.weights(), job.centre(), penalty, strengths,
                kRidgeMethods.at(method), options, report);
    } else {
      fit_all(job, penalty, strengths, method, options, report);
    }
  }
  return table.to_python();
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
  module.def("l1_entry", l1_entry);
  module.def("soft_threshold", shrink);
}

}  // namespace proxfit::bindings
