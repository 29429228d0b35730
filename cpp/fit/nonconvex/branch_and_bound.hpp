// The subset of columns with the least residual sum of squares, among those whose costs fit a budget.
//
// A node regresses on the columns that it includes, and holds what is left of the candidates. A QR
// factorization that always takes the most useful column next gives a good subset, and the fit of all the
// candidates, which no subset beats. Child j includes the first j of those columns and excludes the next.
#pragma once

#include <optional>

#include "runtime/thread_pool.hpp"

namespace proxfit {

struct SubsetProof {
  std::optional<IndexList> better;  // the best subset that was found, if it beats the one that was known
  bool complete = false;            // no other subset is better
  double cycles = 0;
};

// The last column of `table` is the target. `known` is the residual sum of squares of some subset that fits.
// The search stops after about `most_cycles`, as counted from the sizes of its steps.
SubsetProof search_subsets(const Matrix& table, const Vector& costs, double budget, double known,
                           double most_cycles, ThreadPool& threads);

}  // namespace proxfit
