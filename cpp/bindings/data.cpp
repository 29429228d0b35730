// What Python asks about the data without fitting it.
#include "bindings/convert.hpp"
#include "design/r_factor.hpp"

namespace proxfit::bindings {
namespace {

// The means and the variances.
py::tuple column_moments(const py::object& data, const py::object& settings) {
  Job job(data, settings, /*fits=*/false);
  Vector means, variances;
  {
    const py::gil_scoped_release released;
    const ColumnMoments moments(job.design(), job.weights(), job.weights());
    means = job.design().shift() + moments.sums / job.weights().sum();
    variances = moments.spreads(job.weights(), true) / job.weights().sum();
  }
  return py::make_tuple(from_vector(means), from_vector(variances));
}

// The means come in two parts, the larger of which is exact.
py::tuple factor_rows(const py::object& data, const py::object& settings, const py::object& levels,
                      double doubtful) {
  Job job(data, settings, /*fits=*/false);
  const Vector outer_levels = to_vector(levels);
  Vector origin = Vector::Zero(job.design().cols() + job.targets().cols());
  RFactor result;
  {
    const py::gil_scoped_release released;
    Matrix targets = job.targets();
    const IndexList typical = typical_rows(job.weights());
    origin.head(job.design().cols()) = job.design().shift();
    for (Index t = 0; job.centre() && t < targets.cols(); ++t)
      origin[job.design().cols() + t] = remove_typical_value(targets.col(t), typical);
    result = r_factor(job.design(), targets, job.weights(), job.centre(),
                      outer_levels.size() > 0 ? outer_levels : origin, doubtful);
    if (!result.factor.allFinite()) throw UnusableValues();
  }
  return py::make_tuple(from_matrix(result.factor), from_vector(origin), from_vector(result.means),
                        result.distortion, result.rounding, from_vector(result.partial_norms));
}

using Product = std::function<void(MatrixView, MatrixSlot)>;

py::array call_product(const Product& product, const Array<double>& values, Index rows) {
  Array<double> result({rows, static_cast<Index>(values.shape(1))});
  const Eigen::Map<const Matrix> in(values.data(), values.shape(0), values.shape(1));
  Eigen::Map<Matrix> out(result.mutable_data(), rows, in.cols());
  {
    const py::gil_scoped_release released;
    product(in, out);
  }
  return result;
}

// X' values
py::array correlate(const py::object& data, const py::object& settings, const Array<double>& values) {
  Job job(data, settings);
  const Design& x = job.design();
  return call_product(std::bind_front(&Design::correlate, &x, x.all()), values, x.cols());
}

// X[:, columns] coefs
py::array multiply(const py::object& data, const py::object& settings, const Array<std::int64_t>& columns,
                   const Array<double>& coefs) {
  Job job(data, settings);
  const IndexList ids(columns.data(), columns.data() + columns.size());
  return call_product(std::bind_front(&Design::multiply, &job.design(), Indices(ids)), coefs,
                      job.design().rows());
}

// The loss at many linear predictors, side by side in `linear`, and the state of the last.
py::tuple evaluate_loss(const py::object& data, const py::object& settings, const Array<double>& linear) {
  Job job(data, settings, /*fits=*/false);
  const Eigen::Map<const Matrix> table(linear.data(), linear.shape(0), linear.shape(1));
  Vector values(table.cols() / job.outputs());
  LossPoint point;
  {
    const py::gil_scoped_release released;
    for (Index t = 0; t < job.problems(); ++t) {
      const auto loss = job.loss(t);
      for (Index k = t; k < count(values); k += job.problems()) {
        loss->evaluate(table.middleCols(k * job.outputs(), job.outputs()), point);
        values[k] = point.value;
      }
    }
  }
  return py::make_tuple(from_vector(values), from_matrix(point.state));
}

// The least and the greatest index, and whether the indices increase within each line. `starts` is valid.
template <class T>
py::tuple inspect_indices(const py::array_t<T, py::array::c_style>& indices,
                          const Array<std::int64_t>& starts) {
  const T* index = indices.data();
  const std::int64_t* start = starts.data();
  const Index size = start[starts.size() - 1];
  T least = size > 0 ? index[0] : 0, greatest = least;
  Index descents = 0;
  {
    const py::gil_scoped_release released;
    // In runs that stay in cache, with a count as narrow as the indices, so that it shares their registers.
    constexpr Index kRun = 4096;
    for (Index begin = 1, line = 1; begin < size; begin += kRun) {
      const Index end = std::min(begin + kRun, size);
      T low = least, high = greatest, found = 0;
      for (Index e = begin; e < end; ++e) {
        low = index[e] < low ? index[e] : low;
        high = index[e] > high ? index[e] : high;
        found += index[e] <= index[e - 1] ? 1 : 0;
      }
      for (; start[line] < end; ++line) {
        const Index e = start[line];
        if (e > start[line - 1]) found -= index[e] <= index[e - 1] ? 1 : 0;
      }
      least = low;
      greatest = high;
      descents += found;
    }
  }
  return py::make_tuple(least, greatest, descents == 0);
}

}  // namespace

void bind_data(py::module_& module) {
  module.def("column_moments", column_moments);
  module.def("multiply", multiply);
  module.def("correlate", correlate);
  module.def("evaluate_loss", evaluate_loss);
  module.def("factor_rows", factor_rows);
  module.def("inspect_indices", inspect_indices<std::int32_t>);
  module.def("inspect_indices", inspect_indices<std::int64_t>);
}

}  // namespace proxfit::bindings
