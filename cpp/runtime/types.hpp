// The array types that every layer shares.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

namespace proxfit {

using Index = Eigen::Index;
using Vector = Eigen::VectorXd;
using Matrix = Eigen::MatrixXd;
using VectorView = Eigen::Ref<const Vector>;
using MatrixView = Eigen::Ref<const Matrix>;
using VectorSlot = Eigen::Ref<Vector>;
using MatrixSlot = Eigen::Ref<Matrix>;
using IndexList = std::vector<Index>;
using Indices = std::span<const Index>;

constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class Container>
Index count(const Container& items) {
  return static_cast<Index>(items.size());
}

inline IndexList first_indices(Index size) {
  IndexList indices(size);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

constexpr Index blocks_of(Index size, Index block) { return (size + block - 1) / block; }
constexpr Index round_up(Index size, Index block) { return blocks_of(size, block) * block; }
constexpr double square(double value) { return value * value; }

// A product of sizes as an amount of work; it cannot overflow.
template <class... Sizes>
constexpr double work(Sizes... sizes) {
  return (static_cast<double>(sizes) * ...);
}

// Bounds the rounding of a sum of this many terms, in epsilons of their size. Errors of independent signs
// grow as a root (Ipsen & Zhou, arXiv:1906.10465).
inline double sum_rounding(Index terms) { return 16 + std::sqrt(work(terms)) / 4; }

}  // namespace proxfit
