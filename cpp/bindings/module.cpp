// The extension module. CMake builds it once per instruction set, under a name of its own.
#include "bindings/convert.hpp"
#include "runtime/os.hpp"

namespace py = pybind11;

PYBIND11_MODULE(PROXFIT_MODULE, module) {
  py::register_local_exception<proxfit::UnusableValues>(module, "UnusableValues", PyExc_ValueError);
  module.attr("eigen_version") = EIGEN_VERSION_STRING;
  module.attr("vector_bits") = 8 * proxfit::simd::kLanes<double> * sizeof(double);
  module.def("count_cores", proxfit::os::count_cores);
  module.def("default_threads", proxfit::default_threads);
  proxfit::bindings::bind_objects(module);
  proxfit::bindings::bind_planner(module);
  proxfit::bindings::bind_data(module);
  proxfit::bindings::bind_fits(module);
  proxfit::bindings::bind_leave_one_out(module);
}
