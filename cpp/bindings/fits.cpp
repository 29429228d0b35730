// Hands a checked problem to the driver that Python names.
#include <map>

#include "bindings/convert.hpp"
#include "fit/nonconvex/nonconvex.hpp"
#include "fit/path/path.hpp"
#include "fit/path/rounded_gram.hpp"
#include "fit/ridge/ridge.hpp"
#include "fit/textbook/textbook.hpp"
#include "solver/proximal_gradient.hpp"

namespace proxfit::bindings {
namespace {

// Fits decreasing lams, and reports problem t at lam s at the place s * problems + t.
using Driver = std::function<void(Job&, ProximalPenalty&, const Vector& lams, const Report&)>;

// `fit` takes one problem, and a penalty of this kind.
template <class Kind>
Driver each_problem(const std::function<void(const Design&, const Loss&, Kind&, const Vector&,
                                             const Settings&, const Report&)>& fit) {
  return [fit](Job& job, ProximalPenalty& penalty, const Vector& lams, const Report& report) {
    const Index width = job.design().cols() * job.outputs();
    for (Index t = 0; t < job.problems(); ++t) {
      Settings own = job.settings();
      if (own.start.size() > 0) own.start = job.settings().start.segment(t * width, width);
      fit(job.design(), *job.loss(t), dynamic_cast<Kind&>(penalty), lams, own,
          [&](Index s, Fit found) { report(s * job.problems() + t, std::move(found)); });
    }
  };
}

Driver textbook(Recurrence recurrence) {
  return each_problem<ProximalPenalty>([=](const Design& design, const Loss& loss, ProximalPenalty& penalty,
                                           const Vector& lams, Settings settings, const Report& report) {
    for (Index s = 0; s < count(lams); ++s) {
      Fit fit = fit_textbook(design, loss, penalty, lams[s], recurrence, settings);
      settings.start.setZero(design.cols() * loss.outputs());
      scatter(fit.coef, settings.start.data());
      report(s, std::move(fit));
    }
  });
}

Driver ridge(RidgeChoice choice) {
  return [=](Job& job, ProximalPenalty& penalty, const Vector& lams, const Report& report) {
    fit_ridge(job.design(), job.targets(), job.weights(), job.centre(), dynamic_cast<ElasticNet&>(penalty),
              lams, choice, job.settings(), report);
  };
}

// The one "lam" is the budget.
void ball(const Design& design, const Loss& loss, Power& penalty, const Vector& budget,
          const Settings& settings, const Report& report) {
  const bool counts = penalty.power() == 0;
  settings.planner->trace.note(counts ? Method("best_subset") : Method("local_search"), design.cols());
  report(0, (counts ? fit_best_subset : fit_nonconvex_ball)(design, loss, penalty, budget[0], settings));
}

void rounded_gram(Job& job, ProximalPenalty& penalty, const Vector& lam, const Report& report) {
  job.planner().trace.note("rounded_gram", job.design().cols());
  auto fit = fit_by_rounded_gram(job.design(), job.targets().col(0), job.weights(), job.centre(),
                                 dynamic_cast<Penalty&>(penalty), lam[0], job.settings());
  if (fit) return report(0, std::move(*fit));
  job.planner().trace.abandon("rounded_gram");
}

const std::map<std::string, Driver> kDrivers{{"working_set", each_problem<Penalty>(fit_path)},
                                             {"rounded_gram", rounded_gram},
                                             {"local_search", each_problem<Power>(fit_nonconvex_path)},
                                             {"ball", each_problem<Power>(ball)},
                                             {"ridge", ridge(RidgeChoice::kAuto)},
                                             {"cholesky", ridge(RidgeChoice::kDirect)},
                                             {"cg", ridge(RidgeChoice::kIterative)},
                                             {"pgd", textbook(Recurrence::kProximalGradient)},
                                             {"fista", textbook(Recurrence::kFista)},
                                             {"gd", textbook(Recurrence::kWeightDecay)},
                                             {"sweeps", textbook(Recurrence::kCoordinateDescent)}};

// None if the driver gave up, which only "rounded_gram" may.
py::object fit(const py::object& data, const py::object& columns, const py::object& scales,
               const py::object& settings, const PenaltyRecipe& recipe, const py::object& lams,
               const std::string& driver, bool dense) {
  Job job(data, settings);
  const auto penalty = recipe.make(to_column_terms(columns, scales));
  const Vector given = to_vector(lams);
  const Index problems = job.problems();
  FitTable table(count(given) * problems, job.design().cols() * job.outputs(), job.outputs(), dense);
  {
    const py::gil_scoped_release released;
    IndexList order = first_indices(count(given));
    std::ranges::stable_sort(order, std::ranges::greater(), [&](Index s) { return given[s]; });
    kDrivers.at(driver)(job, *penalty, given(order), [&](Index place, Fit found) {
      table.put(order[place / problems] * problems + place % problems, std::move(found));
      job.tick();
    });
  }
  return table.empty() ? py::none() : py::object(table.to_python());
}

double lam_max(const py::object& data, const py::object& columns, const py::object& scales,
               const py::object& settings, const PenaltyRecipe& recipe) {
  Job job(data, settings);
  const auto made = recipe.make(to_column_terms(columns, scales));
  auto& penalty = dynamic_cast<Penalty&>(*made);
  const py::gil_scoped_release released;
  double lam = 0;
  for (Index t = 0; t < job.problems(); ++t) {
    lam = std::max(
        lam, penalty.shape() == Shape::kNonconvex
                 ? nonconvex_entry_lam(job.design(), *job.loss(t), dynamic_cast<Power&>(penalty),
                                       job.settings().nested(0, 0))
                 : entry_lam(job.design(), *job.loss(t), penalty, job.settings().nested(1e-10, 100000)));
  }
  return lam;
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

}  // namespace

void bind_fits(py::module_& module) {
  module.def("fit", fit);
  module.def("lam_max", lam_max);
  module.def("descend", descend);
  module.attr("CONVERGED") = static_cast<int>(Status::kConverged);
  module.attr("OUT_OF_ITERATIONS") = static_cast<int>(Status::kOutOfIterations);
  module.attr("STALLED") = static_cast<int>(Status::kStalled);
  module.attr("SEPARABLE") = static_cast<int>(Status::kSeparable);
}

}  // namespace proxfit::bindings
