// The planner, for the choices that Python makes, for the trace, and for tests that force a route.
#include "bindings/convert.hpp"

namespace proxfit::bindings {
namespace {

Method method_of(const py::handle& name) { return Method(std::string_view(name.cast<std::string>())); }

std::unique_ptr<Planner> make_planner(const py::iterable& forced, const py::iterable& forbidden,
                                      const py::dict& thresholds) {
  auto planner = std::make_unique<Planner>();
  for (const py::handle name : forced) planner->forced.set(Choice(name.cast<std::string>()).index());
  for (const py::handle name : forbidden) planner->forbidden.set(Choice(name.cast<std::string>()).index());
  std::size_t found = 0;
  planner->tuning.for_each([&](const char* name, double& value) {
    if (found == thresholds.size() || !thresholds.contains(name)) return;
    value = thresholds[name].cast<double>();
    ++found;
  });
  if (found < thresholds.size()) throw std::invalid_argument("some threshold has no such name");
  return planner;
}

py::list read_trace(const Planner& planner) {
  py::list steps;
  for (std::size_t m = 0; m < kMethods.size(); ++m) {
    const Trace::Step& step = planner.trace.steps()[m];
    if (step.runs > 0) steps.append(py::make_tuple(kMethods[m], +step.runs, +step.abandoned, +step.size));
  }
  return steps;
}

}  // namespace

void bind_planner(py::module_& module) {
  py::class_<ProblemShape>(module, "ProblemShape", py::module_local())
      .def(py::init<Index, Index, double, bool, Index, Index, bool>());
  py::class_<Planner>(module, "Planner", py::module_local())
      .def(py::init())
      .def(py::init(&make_planner))
      .def_static("is_choice",
                  [](const py::handle& name) { return std::ranges::count(kChoices, method_of(name)) > 0; })
      .def("compresses", &Planner::compresses)
      .def("compresses_folds", &Planner::compresses_folds)
      .def("threads_folds", &Planner::threads_folds)
      .def("rounds_gram", &Planner::rounds_gram)
      .def("splits_ridge", &Planner::splits_ridge)
      .def("loo_by_rows", &Planner::loo_by_rows)
      .def("note", [](Planner& planner, const py::str& name,
                      Index size) { planner.trace.note(method_of(name), size); })
      .def("abandon", [](Planner& planner, const py::str& name) { planner.trace.abandon(method_of(name)); })
      .def("trace", read_trace);
  py::list methods;
  for (const std::string_view name : kMethods) methods.append(name);
  module.attr("METHODS") = py::tuple(methods);
}

}  // namespace proxfit::bindings
