// Counts what ran. Counts do not depend on the order, so folds on several threads can share one trace.
#pragma once

#include <atomic>

#include "plan/method.hpp"
#include "runtime/types.hpp"

namespace proxfit {

class Trace {
 public:
  struct Step {
    std::atomic<Index> runs, abandoned, size;
  };

  // `size` counts the coefficients that the method worked on.
  void note(Method method, Index size) {
    Step& step = steps_[method.index()];
    ++step.runs;
    for (Index largest = step.size; largest < size && !step.size.compare_exchange_weak(largest, size);) {
    }
  }
  // A run that was noted has left its work to another method.
  void abandon(Method method) { ++steps_[method.index()].abandoned; }

  const auto& steps() const { return steps_; }

 private:
  std::array<Step, kMethods.size()> steps_{};
};

}  // namespace proxfit
