// The losses and the penalties. Each class in proxfit.losses and proxfit.penalties calls one function here.
#include "bindings/convert.hpp"
#include "loss/poisson.hpp"
#include "penalty/elastic_net.hpp"
#include "penalty/group.hpp"
#include "penalty/power.hpp"

namespace proxfit::bindings {
namespace {

// The caller's value(coefs) and prox(values, step), on flat standardized coefficients.
class PythonPenalty final : public ProximalPenalty {
 public:
  PythonPenalty(py::handle penalty, ColumnTerms terms)
      : ProximalPenalty(std::move(terms)), penalty_(penalty) {}

  double total(Indices /*columns*/, const Vector& coefs) const override {
    if (lam_ == 0) return 0;
    const py::gil_scoped_acquire gil;
    return lam_ * penalty_.attr("value")(from_vector(coefs)).cast<double>();
  }

  void prox_all(Indices /*columns*/, VectorSlot coefs, double step) const override {
    if (lam_ == 0 || !coefs.allFinite()) return;
    const py::gil_scoped_acquire gil;
    coefs = to_vector(penalty_.attr("prox")(from_vector(coefs), lam_ * step));
  }

 private:
  py::handle penalty_;  // its recipe keeps it alive
};

template <class Kind, class... Parameters>
LossRecipe loss_of(Parameters... parameters) {
  return {[=](Observations data, ThreadPool& threads) {
    return std::make_unique<Kind>(parameters..., std::move(data), threads);
  }};
}

template <class Kind, class... Parameters>
PenaltyRecipe penalty_of(Parameters... parameters) {
  return {[... parameters = std::move(parameters)](ColumnTerms terms) {
    return std::make_unique<Kind>(parameters..., std::move(terms));
  }};
}

// The prox of all values, as one target's coefficients.
py::array apply_prox(const PenaltyRecipe& recipe, const py::object& values, Index outputs, double step) {
  Vector coefs = to_vector(values);
  IndexList columns = first_indices(count(coefs));
  for (Index& j : columns) j /= outputs;
  recipe.make({})->prox_all(columns, coefs, step);
  return from_vector(coefs);
}

py::array shrink(const py::object& values, const py::object& thresholds) {
  return from_vector(to_vector(values).binaryExpr(to_vector(thresholds), &soft_threshold));
}

}  // namespace

void bind_objects(py::module_& module) {
  py::class_<LossRecipe>(module, "Loss", py::module_local());  // NOLINT(bugprone-unused-raii)
  module.def("squared_loss", [] { return LossRecipe{make_squared_loss}; });
  module.def("logistic_loss", [] { return LossRecipe{make_logistic_loss}; });
  module.def("multinomial_loss", [] { return LossRecipe{make_multinomial_loss}; });
  module.def("poisson_loss", loss_of<PoissonLoss>);

  py::class_<PenaltyRecipe>(module, "Penalty", py::module_local()).def("prox", apply_prox);
  module.def("elastic_net_penalty", penalty_of<ElasticNet, double, double>);
  module.def("power_penalty", penalty_of<Power, double, double>);
  module.def("group_penalty", [](const Array<Index>& labels, const py::object& weights,
                                 const py::object& factors, double l1, double l2) {
    return penalty_of<GroupLasso>(IndexList(labels.data(), labels.data() + labels.size()), to_vector(weights),
                                  to_vector(factors), l1, l2);
  });
  module.def("python_penalty", penalty_of<PythonPenalty, py::object>);
  module.def("soft_threshold", shrink);
}

}  // namespace proxfit::bindings
