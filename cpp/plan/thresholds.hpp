// The planner's thresholds, each with its source. planner.hpp reads this list twice.
//
// - kTimed: a crossover found by timing. `benchmarks/tune.py refit` measures it again, and rewrites it here.
// - kCounted: follows from a count of operations, or from the kernels' rates in cycles.
// - kMemory: a limit on memory.
// - kAccuracy: how much time more digits are worth.

// The R factor of tall data
THRESHOLD(tall_ratio, 4, kTimed)            // rows per column, at least
THRESHOLD(least_compressed, 1e5, kTimed)    // values of X times fits
THRESHOLD(widest_for_one_fit, 400, kTimed)  // columns
THRESHOLD(widest_for_path, 1200, kTimed)
THRESHOLD(very_tall_ratio, 8, kTimed)
THRESHOLD(widest_if_very_tall, 2000, kTimed)
THRESHOLD(widest_for_local_search, 100, kTimed)  // it makes few passes
THRESHOLD(fits_per_search, 10, kCounted)         // what a budget or a curved penalty counts as
THRESHOLD(least_fold_factors, 5e4, kTimed)       // values of X
THRESHOLD(fold_factor_room, 2e7, kMemory)        // values in all folds' factors, if that is more than X has
THRESHOLD(least_threaded_folds, 4e5, kTimed)     // values of X times fits; below it, threads wait for the GIL
THRESHOLD(newton_fit_cost, 10, kCounted)         // in squared-loss fits

// One fit from a rounded Gram matrix, and ridge with unpenalized columns
THRESHOLD(least_rounded, 2e6, kTimed)  // values of X
THRESHOLD(narrowest_rounded, 130, kTimed)
THRESHOLD(widest_rounded, 1000, kTimed)
THRESHOLD(rounded_ratio, 20, kTimed)  // rows per column
THRESHOLD(least_split_ridge, 5e4, kTimed)
THRESHOLD(narrowest_sparse_split_ridge, 2000, kTimed)
THRESHOLD(most_split_columns, 50, kTimed)

// Working sets
THRESHOLD(always_all_columns, 16, kTimed)  // coefficients
THRESHOLD(most_all_columns, 512, kTimed)
THRESHOLD(cheap_gram, 4e6, kTimed)          // rows times coefficients squared
THRESHOLD(join_at, 0.95, kTimed)            // the share of its entry threshold at which a column joins,
THRESHOLD(leave_at, 0.9, kTimed)            // an idle one leaves,
THRESHOLD(leave_late_at, 0.96, kTimed)      // and leaves just before a Gram matrix is built
THRESHOLD(first_set_by_columns, 4, kTimed)  // its size squared, per column of X
THRESHOLD(first_set_by_rows, 64, kTimed)
THRESHOLD(added_per_violator, 3, kTimed)
THRESHOLD(large_set, 1200, kTimed)           // is solved inexactly after a long jump
THRESHOLD(support_per_violator, 20, kTimed)  // below it, a set is far from complete

// Continuation, and the tolerance of a subproblem
THRESHOLD(long_jump, 0.008, kTimed)  // a ratio of lams
THRESHOLD(first_continuation, 0.03, kTimed)
THRESHOLD(next_continuation, 0.25, kTimed)
THRESHOLD(growing_tol, 1e-3, kTimed)  // on a huge set that may still grow
THRESHOLD(huge_set, 2500, kTimed)
THRESHOLD(small_set, 256, kTimed)
THRESHOLD(cheap_small_iteration, 1e6, kAccuracy)  // values read; such iterations go on to rounding level
THRESHOLD(cheap_iteration, 1e5, kAccuracy)
THRESHOLD(path_iterations, 50, kAccuracy)  // a path counts as so many passes

// Optimality checks
THRESHOLD(batch_room, 4e6, kMemory)  // values, or a share of X
THRESHOLD(batch_share, 12, kMemory)
THRESHOLD(lams_per_batch, 8, kTimed)  // twice as many on all columns of dense data
THRESHOLD(batch_span, 0.5, kTimed)    // a ratio of lams
THRESHOLD(wide_ratio, 2, kTimed)      // columns per row
THRESHOLD(narrowest_quantized, 1000, kTimed)
THRESHOLD(tallest_quantized, 20000, kTimed)  // its error grows with the root of the rows
THRESHOLD(beyond_cache, 4e6, kTimed)         // values
THRESHOLD(lams_for_quantizing, 16, kTimed)   // within the cache
THRESHOLD(quantized_room, 64, kMemory)       // values of X per entry of a Gram matrix beside it

// The cost of a product and of a Gram matrix, in cycles
THRESHOLD(dense_entry, 0.25, kCounted)
THRESHOLD(sparse_entry, 2, kCounted)
THRESHOLD(row_overhead, 12, kCounted)
THRESHOLD(call_overhead, 3000, kCounted)
THRESHOLD(dense_pairs_per_cycle, 80, kCounted)
THRESHOLD(dense_packing, 0.7, kCounted)
THRESHOLD(sparse_packing, 6, kCounted)
THRESHOLD(cubes_per_cycle, 150, kCounted)  // of a Cholesky factor

// The model of a subproblem. Costs are in products.
THRESHOLD(largest_gram, 8192, kMemory)  // 512 MB
THRESHOLD(largest_inexact_factor, 600, kTimed)
THRESHOLD(smooth_gram_cost, 150, kTimed)
THRESHOLD(smooth_outputs_gram_cost, 150, kTimed)
THRESHOLD(kronecker_cost, 30, kTimed)
THRESHOLD(multi_output_gram_cost, 80, kTimed)
THRESHOLD(inexact_gram_cost, 8, kTimed)
THRESHOLD(largest_sparse_factor, 900, kTimed)
THRESHOLD(sparse_factor_cost, 10, kTimed)
THRESHOLD(gram_per_entry, 4, kTimed)  // its entries per stored value of the set
THRESHOLD(sparse_gram_per_entry, 20, kTimed)
THRESHOLD(largest_curved_gram, 2048, kTimed)  // with several outputs
THRESHOLD(low_precision_passes, 50, kTimed)   // its size squared, per column of X
THRESHOLD(most_low_precision_solves, 7, kCounted)
THRESHOLD(least_low_precision_hessian, 3e6, kTimed)
THRESHOLD(step_per_product, 0.7, kTimed)
THRESHOLD(most_bfgs_updates, 100, kTimed)

// Iterative solvers, in steps
THRESHOLD(patience, 60, kTimed)  // plus twice the cost of a Gram matrix
THRESHOLD(gradient_patience, 32, kTimed)
THRESHOLD(gradient_step_cost, 12, kTimed)
THRESHOLD(rows_per_sweep, 8, kTimed)  // the cost of solving in the rows instead
THRESHOLD(wide_diagonal_share, 0.05, kTimed)
THRESHOLD(rows_factored_at_once, 600, kTimed)
THRESHOLD(most_rows_factored, 2000, kTimed)

// Ridge. Costs are in values read.
THRESHOLD(largest_sparse_gram, 12000, kMemory)  // 1.2 GB
THRESHOLD(largest_dense_copy, 5e7, kMemory)     // 400 MB
THRESHOLD(factors_per_spectrum, 8, kTimed)
THRESHOLD(ridge_cubes_per_read, 200, kCounted)
THRESHOLD(ample_cg_steps, 60, kTimed)  // for most sparse data
THRESHOLD(large_sparse_gram, 2000, kTimed)
THRESHOLD(fewest_cg_steps, 15, kTimed)  // beside such a matrix
THRESHOLD(least_low_precision_side, 96, kTimed)
THRESHOLD(side_per_target, 12, kTimed)
THRESHOLD(least_low_precision_values, 1e5, kTimed)
THRESHOLD(least_integer_side, 300, kTimed)  // the time saved must pay for a pass or two more
THRESHOLD(cheap_qr, 3e6, kTimed)            // operations
THRESHOLD(ridge_batch_room, 2e6, kMemory)
THRESHOLD(ridge_batch_share, 24, kMemory)
// Columns per row. The primal form copes better with unlike scales.
THRESHOLD(row_spectrum_ratio, 1.25, kAccuracy)

// Leave-one-out
THRESHOLD(loo_batch_room, 1536, kMemory)  // targets times lams
THRESHOLD(basis_per_target, 8, kMemory)
THRESHOLD(eigenvector_cost, 16, kTimed)
THRESHOLD(fewest_interpolated, 8, kTimed)  // lams
THRESHOLD(interpolation_cost, 200, kTimed)
THRESHOLD(rows_per_correction, 17, kTimed)
THRESHOLD(loo_table_room, 4e8, kMemory)
THRESHOLD(sparse_loo_table_cost, 100, kTimed)

// Textbook and non-convex solvers
THRESHOLD(usual_steps, 200, kCounted)
THRESHOLD(pass_overhead, 1e4, kCounted)  // values
THRESHOLD(gram_columns_per_pass, 32, kCounted)
THRESHOLD(least_step_screening, 2e4, kTimed)
THRESHOLD(swept_dense_gram, 400, kTimed)
THRESHOLD(swept_sparse_gram, 200, kTimed)
THRESHOLD(cheap_lasso, 3e5, kAccuracy)  // values of X, below which the Lasso is always tried as a start
