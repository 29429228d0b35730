// A few lams that stand for many: 1 / (x + lams[l]) is the sum over k of weights(k, l) / (x + nodes[k]), to
// 13 digits at every eigenvalue x of a matrix. What is linear in inverse(T + lam I) is then needed only at
// the nodes.
#pragma once

#include "linalg/tridiagonal.hpp"

namespace proxfit {

struct RationalInterpolation {
  Vector nodes;
  Matrix weights;  // empty where the nodes are just the lams

  // T + lam I is positive definite, apart from zeros of a diagonal T, which are left out. The nodes are just
  // the lams, unless it may `choose`.
  RationalInterpolation(const Tridiagonal& t, const Vector& lams, bool choose);

  // From a column for each node to one for each lam, in each of several groups.
  Matrix spread(Matrix at_nodes, ThreadPool& threads) const;
};

// The same interpolation a node at a time, for a constant plus terms a / (x + lam) with each x known only to
// lie in a positive range. A node's increment is what the earlier terms miss there.
struct NewtonForm {
  IndexList nodes;            // places in the lams
  Matrix functions;           // by lam and node: 1 at that node, 0 at those before it, and within 1 elsewhere
  std::vector<double> rates;  // about the share of the error that each node leaves; 0 once no lam is left

  NewtonForm(double least, double greatest, const Vector& lams);
};

}  // namespace proxfit
