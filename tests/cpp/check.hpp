// The few things that the contract tests share.
#pragma once

#include <iostream>
#include <random>
#include <source_location>
#include <string>

#include "runtime/thread_pool.hpp"

namespace proxfit::testing {

inline int failures = 0;
inline std::string subject;  // what is being checked, for the report

inline void check(bool holds, std::source_location where = std::source_location::current()) {
  if (holds) return;
  ++failures;
  std::cerr << where.file_name() << ':' << where.line() << ": fails for " << subject << '\n';
}

inline bool near(double found, double expected, double tol = 1e-11) {
  return std::abs(found - expected) <= tol * (1 + std::abs(expected));
}

inline bool near(const Matrix& found, const Matrix& expected, double tol = 1e-11) {
  return found.rows() == expected.rows() && found.cols() == expected.cols() &&
         (found - expected).norm() <= tol * (1 + expected.norm());
}

inline Matrix lower(const Matrix& matrix) { return matrix.triangularView<Eigen::Lower>(); }

inline Matrix random(Index rows, Index cols) {
  static std::mt19937 generator(0);  // NOLINT(bugprone-random-generator-seed)
  std::normal_distribution<double> normal;
  return Matrix::NullaryExpr(rows, cols, [&] { return normal(generator); });
}

void check_kernels(ThreadPool& threads);
void check_designs(ThreadPool& threads);
void check_losses(ThreadPool& threads);
void check_penalties();

}  // namespace proxfit::testing
