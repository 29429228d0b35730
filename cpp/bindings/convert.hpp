// Between the Python layer's checked records (Data, Columns, Settings) and the core's types.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "fit/fit.hpp"
#include "penalty/penalty.hpp"

namespace proxfit::bindings {

namespace py = pybind11;

// An array that is not aligned is copied.
template <class T>
using Array = py::array_t<T, py::array::f_style | py::array::forcecast |
                                 static_cast<int>(py::detail::npy_api::NPY_ARRAY_ALIGNED_)>;

// None becomes empty, and a vector becomes one column.
Matrix to_matrix(const py::handle& array);
Vector to_vector(const py::handle& array);
py::array from_matrix(const Matrix& matrix);
py::array from_vector(const Vector& vector);

ColumnTerms to_column_terms(const py::handle& columns, const py::handle& scales);

// Python holds a loss or a penalty as one of these, and each job makes its own from it.
struct LossRecipe {
  MakeLoss make;
};
struct PenaltyRecipe {
  MakePenalty make;
};

// The data and the threads of one call. Construct and destroy it with the GIL; its methods do not need it.
class Job {
 public:
  // A job that `fits` coefficients refuses a column that may be constant up to rounding.
  Job(const py::handle& data, const py::handle& settings, bool fits = true);

  ThreadPool& threads() { return threads_; }
  const Design& design() const { return *design_; }
  const Matrix& targets() const { return targets_; }
  const Vector& weights() const { return weights_; }
  bool centre() const { return centre_; }
  const Settings& settings() const { return settings_; }
  const Planner& planner() const { return *settings_.planner; }
  Index outputs() const { return outputs_; }
  // The targets that are fitted apart, each with a loss of its own.
  Index problems() const { return problems_; }
  std::unique_ptr<Loss> loss(Index problem);

  // Counts a finished fit, for the caller's monitor.
  void tick() { ++finished_; }

 private:
  std::unique_ptr<Design> read_design(const py::object& x);
  void check() const;

  py::object monitor_;
  ThreadPool threads_;
  std::vector<py::object> arrays_;  // keeps X alive
  Matrix targets_, offset_;
  Vector weights_;
  Settings settings_;
  MakeLoss make_loss_;
  bool centre_;
  Index outputs_, problems_, finished_ = 0;
  std::unique_ptr<Design> design_;
};

// Collects fits without the GIL, and hands them over as the fields of the Python layer's Fits.
class FitTable {
 public:
  // Coefficients go to a dense array, or to the three arrays of a CSR matrix.
  FitTable(Index fits, Index width, Index outputs, bool dense);

  void put(Index place, Fit fit);
  bool empty() const { return fits_[0].solver.empty(); }
  py::tuple to_python() const;

 private:
  py::object sparse_coefs() const;

  Index width_, outputs_;
  py::object dense_;
  double* table_ = nullptr;
  std::vector<Fit> fits_;
};

// Each adds its functions to the module.
void bind_objects(py::module_& module);
void bind_planner(py::module_& module);
void bind_fits(py::module_& module);
void bind_data(py::module_& module);
void bind_leave_one_out(py::module_& module);

}  // namespace proxfit::bindings
