#include "bindings/convert.hpp"

namespace proxfit::bindings {
namespace {

template <std::size_t N>
struct Name {
  char text[N];
  // NOLINTNEXTLINE(google-explicit-constructor)
  constexpr Name(const char (&given)[N]) { std::copy_n(given, N, text); }
};

// record.name. Making the name anew for each of a call's fields would take a thirtieth of a small fit.
template <Name name>
py::object field(const py::handle& record) {
  static const py::handle key = PyUnicode_InternFromString(name.text);
  return record.attr(key);
}

template <class T>
DenseMatrix<T> view(const py::array& x) {
  const auto step = [&](int axis) {
    return x.shape(axis) == 1 ? 1 : x.strides(axis) / static_cast<Index>(sizeof(T));
  };
  return {static_cast<const T*>(x.data()), x.shape(0), x.shape(1), step(0), step(1)};
}

Settings to_settings(const py::handle& settings) {
  const py::object step = field<"step">(settings);
  const bool backtrack = py::isinstance<py::str>(step);
  static const Planner untraced;
  const auto* planner = field<"planner">(settings).cast<const Planner*>();
  return {.planner = planner != nullptr ? planner : &untraced,
          .tol = field<"tol">(settings).cast<double>(),
          .max_iter = field<"max_iter">(settings).cast<Index>(),
          .step = step.is_none() || backtrack ? 0 : step.cast<double>(),
          .backtrack = backtrack,
          .history = field<"history">(settings).cast<bool>(),
          .df = field<"df">(settings).cast<bool>(),
          .start = to_vector(field<"start">(settings))};
}

py::array_t<double> zeros(Index rows, Index cols) {
  // NumPy's zeros cost nothing until they are written to.
  if (rows * cols > 1 << 14) return py::module_::import("numpy").attr("zeros")(py::make_tuple(rows, cols));
  py::array_t<double> table({rows, cols});
  std::fill_n(table.mutable_data(), rows * cols, 0.0);
  return table;
}

}  // namespace

Matrix to_matrix(const py::handle& array) {
  if (array.is_none()) return {};
  const auto values = array.cast<Array<double>>();
  return Eigen::Map<const Matrix>(values.data(), values.shape(0), values.ndim() > 1 ? values.shape(1) : 1);
}

Vector to_vector(const py::handle& array) {
  if (array.is_none()) return {};
  const auto values = array.cast<Array<double>>();
  return Eigen::Map<const Vector>(values.data(), values.size());
}

py::array from_matrix(const Matrix& matrix) {
  return Array<double>({matrix.rows(), matrix.cols()}, matrix.data());
}

py::array from_vector(const Vector& vector) { return Array<double>(vector.size(), vector.data()); }

ColumnTerms to_column_terms(const py::handle& columns, const py::handle& scales) {
  return {to_vector(field<"factors">(columns)), to_vector(scales), to_vector(field<"lower">(columns)),
          to_vector(field<"upper">(columns))};
}

Job::Job(const py::handle& data, const py::handle& settings, bool fits)
    : monitor_(field<"monitor">(settings)),
      threads_(field<"threads">(settings).cast<int>(), [this] { check(); }),
      targets_(to_matrix(field<"y">(data))),
      offset_(to_matrix(field<"offset">(data))),
      weights_(to_vector(field<"weights">(data))),
      settings_(to_settings(settings)),
      make_loss_(field<"native">(field<"loss">(data))().cast<const LossRecipe&>().make),
      centre_(field<"needs_centring">(data).cast<bool>()),
      outputs_(field<"n_outputs">(data).cast<Index>()),
      problems_(field<"joint">(data).cast<bool>() ? 1 : targets_.cols()) {
  if (weights_.size() == 0) weights_.setOnes(targets_.rows());
  design_ = read_design(field<"X">(data));
  if (fits && centre_ && design_->has_narrow_column(weights_, field<"resolution">(data).cast<double>()))
    throw UnusableValues();
}

std::unique_ptr<Design> Job::read_design(const py::object& x) {
  const Vector* centre_by = centre_ ? &weights_ : nullptr;
  arrays_.push_back(x);
  if (py::isinstance<py::array>(x)) {
    const auto dense = x.cast<py::array>();
    return dense.itemsize() == 4 ? make_design(view<float>(dense), centre_by, threads_)
                                 : make_design(view<double>(dense), centre_by, threads_);
  }
  const auto values = x.attr("data").cast<Array<double>>();
  const auto indices = x.attr("indices").cast<Array<std::int32_t>>();
  const auto starts = x.attr("indptr").cast<Array<std::int64_t>>();
  arrays_.insert(arrays_.end(), {values, indices, starts});
  return make_design(
      SparseMatrix{values.data(), indices.data(), starts.data(), targets_.rows(), starts.size() - 1},
      centre_by, threads_);
}

std::unique_ptr<Loss> Job::loss(Index problem) {
  const Index width = targets_.cols() / problems_;
  return make_loss_({targets_.middleCols(problem * width, width), weights_, offset_, centre_, outputs_},
                    threads_);
}

void Job::check() const {
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  if (!monitor_.is_none()) monitor_(finished_);
}

FitTable::FitTable(Index fits, Index width, Index outputs, bool dense)
    : width_(width), outputs_(outputs), fits_(fits) {
  if (!dense) return;
  py::array_t<double> table = zeros(fits, width);
  table_ = table.mutable_data();
  dense_ = std::move(table);
}

void FitTable::put(Index place, Fit fit) {
  if (table_ != nullptr) scatter(std::exchange(fit.coef, {}), table_ + place * width_);
  fits_[place] = std::move(fit);
}

py::object FitTable::sparse_coefs() const {
  Array<std::int64_t> starts(count(fits_) + 1);
  std::int64_t* start = starts.mutable_data();
  start[0] = 0;
  for (Index f = 0; f < count(fits_); ++f) start[f + 1] = start[f] + count(fits_[f].coef.ids);
  Array<double> values(start[count(fits_)]);
  Array<std::int64_t> ids(values.size());
  for (Index f = 0; f < count(fits_); ++f) {
    std::ranges::copy(fits_[f].coef.ids, ids.mutable_data() + start[f]);
    std::copy_n(fits_[f].coef.values.data(), start[f + 1] - start[f], values.mutable_data() + start[f]);
  }
  return py::make_tuple(values, ids, starts);
}

py::tuple FitTable::to_python() const {
  static const std::array<py::handle, 4> kProofs{
      PyUnicode_InternFromString("duality_gap"), PyUnicode_InternFromString("backward_error"),
      PyUnicode_InternFromString("fixed_point"), PyUnicode_InternFromString("exhaustive")};
  const Index size = count(fits_);
  py::array_t<double> intercepts({size, outputs_}), objectives(size), gaps(size);
  py::list iterations, proofs, statuses, solvers, histories, dfs;
  for (Index f = 0; f < size; ++f) {
    const Fit& fit = fits_[f];
    std::copy_n(fit.intercept.data(), outputs_, intercepts.mutable_data(f));
    objectives.mutable_at(f) = fit.objective;
    gaps.mutable_at(f) = fit.gap;
    iterations.append(fit.iterations);
    proofs.append(kProofs[static_cast<std::size_t>(fit.proof)]);
    statuses.append(static_cast<int>(fit.status));
    solvers.append(fit.solver);
    dfs.append(std::isnan(fit.df.value) ? py::none()
                                        : py::object(py::make_tuple(fit.df.value, fit.df.exact)));
    if (fit.history.empty()) continue;
    py::array_t<double> values(count(fit.history)), iterates = zeros(count(fit.history), width_);
    for (Index k = 0; k < count(fit.history); ++k) {
      values.mutable_at(k) = fit.history[k].objective;
      scatter(fit.history[k].coef, iterates.mutable_data(k));
    }
    histories.append(py::make_tuple(values, iterates));
  }
  return py::make_tuple(table_ != nullptr ? dense_ : sparse_coefs(), intercepts, objectives, gaps, iterations,
                        proofs, statuses, solvers, dfs, histories);
}

}  // namespace proxfit::bindings
