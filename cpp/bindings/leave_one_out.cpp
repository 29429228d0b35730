// Leave-one-out residuals and degrees of freedom.
#include "bindings/convert.hpp"
#include "fit/leave_one_out/held_out.hpp"
#include "fit/leave_one_out/pooled.hpp"
#include "fit/leave_one_out/ridge.hpp"

namespace proxfit::bindings {
namespace {

using Residuals = py::array_t<double, py::array::c_style>;

// A column for each row of the data.
Eigen::Map<Matrix> by_row(Residuals& out) {
  return {out.mutable_data(), out.size() / out.shape(0), out.shape(0)};
}

// The second round removes the rounding of a large mean.
Matrix centred_targets(const Job& job) {
  Matrix targets = job.targets();
  for (int round = 0; job.centre() && round < 2; ++round) {
    for (auto target : targets.colwise()) target.array() -= job.weights().dot(target) / job.weights().sum();
  }
  return targets;
}

// Either may be None. With a pool, the table gets the losses in place of the residuals.
ResidualSink sink_into(const py::object& table, const py::object& pool) {
  auto* pooled = pool.cast<PooledLosses*>();
  if (table.is_none()) return std::bind_front(&PooledLosses::add, pooled);
  auto array = table.cast<Residuals>();
  return [pooled, out = by_row(array)](Indices rows, Index top, const MatrixView& residuals) mutable {
    if (pooled != nullptr) pooled->add(rows, top, residuals);
    for (Index s = 0; s < count(rows); ++s) {
      if (pooled != nullptr) {
        out.col(rows[s]).segment(top, residuals.rows()) = residuals.col(s).cwiseAbs2();
      } else {
        out.col(rows[s]).segment(top, residuals.rows()) = residuals.col(s);
      }
    }
  };
}

std::optional<FoldScales> fold_scales(const Job& job, const py::object& variances) {
  if (variances.is_none()) return {};
  return FoldScales(job.design(), job.weights(), job.centre(), to_vector(variances));
}

// `ratios` is None if every fold has the full fit's penalty.
py::tuple fill_ridge_loo(const py::object& data, const py::object& settings, const py::object& penalties,
                         const py::object& grid, const py::object& ratios, const py::object& variances,
                         const py::object& table, const py::object& pool) {
  const ResidualSink sink = sink_into(table, pool);
  Job job(data, settings);
  const RidgeData ridge{job.design(), job.weights(), job.centre(), to_vector(penalties), job.planner()};
  const Vector lams = to_vector(grid);
  const FoldPenalties own{to_vector(ratios), fold_scales(job, variances)};
  WholeFits whole;
  {
    const py::gil_scoped_release released;
    whole = ridge_loo(ridge, centred_targets(job), lams, own.ratios.size() > 0 ? &own : nullptr, sink);
  }
  return py::make_tuple(from_matrix(whole.values), whole.dual, from_vector(whole.df));
}

void pool_table(PooledLosses& pool, Residuals residuals) {
  const auto table = by_row(residuals);
  const py::gil_scoped_release released;
  const IndexList rows = first_indices(table.cols());
  for (Index first = 0; first < table.cols(); first += 128) {
    const Index size = std::min<Index>(128, table.cols() - first);
    pool.add(Indices(rows).subspan(first, size), 0, table.middleCols(first, size));
  }
}

py::array ridge_traces(const py::object& data, const py::object& settings, const py::object& penalties,
                       const py::object& lams) {
  Job job(data, settings);
  const RidgeData ridge{job.design(), job.weights(), job.centre(), to_vector(penalties), job.planner()};
  Vector values = to_vector(lams);
  {
    const py::gil_scoped_release released;
    values = ridge_df(ridge, values);
  }
  return from_vector(values);
}

void fill_elastic_net_loo(const py::object& data, const py::object& columns, const py::object& scales,
                          const py::object& settings, double l1, double l2, const py::object& lams,
                          const Residuals& coefs, const py::object& ratios, const py::object& variances,
                          bool approximate, Residuals out) {
  Job job(data, settings);
  ElasticNet penalty(l1, l2, to_column_terms(columns, scales));
  const FullFits fits{.design = job.design(),
                      .weights = job.weights(),
                      .centre = job.centre(),
                      .target = centred_targets(job),
                      .penalty = penalty,
                      .lams = to_vector(lams),
                      .coefs = Eigen::Map<const Matrix>(coefs.data(), coefs.shape(1), coefs.shape(0)),
                      .ratios = to_vector(ratios),
                      .scales = fold_scales(job, variances)};
  auto table = by_row(out);
  const py::gil_scoped_release released;
  job.planner().trace.note(approximate ? Method("approximate_loo") : Method("homotopy_loo"),
                           job.design().cols());
  if (approximate) return approximate_loo(fits, table);
  exact_loo(fits, table, [&] { job.tick(); });
}

}  // namespace

void bind_leave_one_out(py::module_& module) {
  py::class_<PooledLosses>(module, "PooledLosses", py::module_local())
      .def(py::init([](const py::object& weights, Index targets, Index lams, bool per_target) {
        return std::make_unique<PooledLosses>(to_vector(weights), targets, lams, per_target);
      }))
      .def("add_table", pool_table)
      .def("result", [](const PooledLosses& pool) {
        const auto [mean, spread] = pool.result();
        return py::make_tuple(from_vector(mean), from_vector(spread));
      });
  module.def("fill_ridge_loo", fill_ridge_loo);
  module.def("fill_elastic_net_loo", fill_elastic_net_loo);
  module.def("ridge_traces", ridge_traces);
}

}  // namespace proxfit::bindings
