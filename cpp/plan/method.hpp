// The names of the methods, as a fit's trace gives them. docs/algorithms.md describes each.
#pragma once

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>
#include <string_view>

namespace proxfit {

// In the order of the data's flow, which is that of a trace.
constexpr auto kMethods = std::to_array<std::string_view>(
    {// What stands for the rows
     "dask_pass", "r_factor", "fold_r_factors", "rounded_gram", "ridge_of_unpenalized",
     // Paths
     "all_columns", "working_set", "continuation", "inexact_solve",
     // Models of a subproblem
     "proximal_newton", "bfgs", "extrapolation", "gram", "low_precision_gram", "residual",
     // Their solvers
     "active_set", "gram_sweeps", "plain_sweeps", "coordinate_descent", "focused_sweeps", "gradient_steps",
     "conjugate_gradient", "kronecker", "dual_newton", "block_newton",
     // Optimality checks
     "batched_check", "quantized_check", "short_column_screening",
     // Ridge
     "warm_start", "ridge_cg", "quantized_cg", "low_precision_cholesky", "cholesky", "spectral", "qr",
     // Leave-one-out
     "ridge_loo", "loo_by_rows", "loo_by_eigenvectors", "loo_by_row_spectrum", "rational_interpolation",
     "homotopy_loo", "approximate_loo", "loo_refit",
     // Textbook and non-convex solvers
     "pgd", "fista", "gd", "cyclic_sweeps", "step_screening", "local_search", "best_subset",
     "budget_search"});

class Method {
 public:
  // A misspelt name does not compile.
  consteval Method(const char* name)
      : Method(std::string_view(name)) {}  // NOLINT(google-explicit-constructor)
  constexpr explicit Method(std::string_view name)
      : index_(std::ranges::find(kMethods, name) - kMethods.begin()) {
    if (index_ == kMethods.size()) throw std::invalid_argument("no method is named " + std::string(name));
  }

  std::size_t index() const { return index_; }
  bool operator==(const Method&) const = default;

 private:
  std::size_t index_;
};

// The methods that the planner may take or leave. The others run where none of these does.
constexpr auto kChoices = std::to_array<Method>({"r_factor",
                                                 "fold_r_factors",
                                                 "rounded_gram",
                                                 "ridge_of_unpenalized",
                                                 "all_columns",
                                                 "continuation",
                                                 "inexact_solve",
                                                 "bfgs",
                                                 "extrapolation",
                                                 "gram",
                                                 "low_precision_gram",
                                                 "gram_sweeps",
                                                 "plain_sweeps",
                                                 "focused_sweeps",
                                                 "gradient_steps",
                                                 "kronecker",
                                                 "dual_newton",
                                                 "batched_check",
                                                 "quantized_check",
                                                 "short_column_screening",
                                                 "warm_start",
                                                 "ridge_cg",
                                                 "quantized_cg",
                                                 "low_precision_cholesky",
                                                 "cholesky",
                                                 "spectral",
                                                 "loo_by_rows",
                                                 "loo_by_eigenvectors",
                                                 "loo_by_row_spectrum",
                                                 "rational_interpolation",
                                                 "step_screening"});

struct Choice : Method {
  consteval Choice(const char* name)
      : Choice(std::string_view(name)) {}  // NOLINT(google-explicit-constructor)
  constexpr explicit Choice(std::string_view name) : Method(name) {
    if (std::ranges::count(kChoices, Method(name)) == 0)
      throw std::invalid_argument(std::string(name) +
                                  " cannot be forced or forbidden: choose its rival instead");
  }
};

}  // namespace proxfit
