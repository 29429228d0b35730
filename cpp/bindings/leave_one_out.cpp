// Leave-one-out residuals and degrees of freedom.
#include "bindings/convert.hpp"

namespace proxfit::bindings {

void bind_leave_one_out(py::module_& /*module*/) {}

}  // namespace proxfit::bindings
