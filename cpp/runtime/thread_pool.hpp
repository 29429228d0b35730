// The threads of one call. They end with it, so nothing is left to break a fork or to share between calls.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "runtime/types.hpp"

namespace proxfit {

// Every core, within OMP_NUM_THREADS, which joblib sets in its workers.
int default_threads();

class ThreadPool {
 public:
  // `check` runs on the calling thread about every 50 ms, and stops the work by throwing.
  ThreadPool(int threads, std::function<void()> check);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  // Runs task(0), ..., task(tasks - 1), in parallel if `cycles` of work repay it. A call from inside a task
  // is serial. Callers cut tasks by problem size alone, which makes results independent of the thread count.
  template <class Task>
  void run(Index tasks, double cycles, const Task& task) {
    if (tasks > 1 && worth_sharing(cycles)) return share(tasks, std::cref(task));
    for (Index i = 0; i < tasks; ++i) {
      if (cycles > kStartCycles) poll();
      task(i);
    }
  }

  // Runs task(begin, end) over [0, size) in blocks.
  template <class Task>
  void run_blocks(Index size, Index block, double cycles, const Task& task) {
    run(blocks_of(size, block), cycles, [&](Index i) { task(i * block, std::min(size, (i + 1) * block)); });
  }

  // The sum of vectors that start at zero, and that task(part, vector) adds to.
  template <class Task>
  Vector sum(Index parts, Index size, double cycles, const Task& task) {
    Vector total(size);
    Matrix others(round_up(size, 8), parts - 1);
    run(parts, cycles, [&](Index part) {
      VectorSlot own = part == 0 ? VectorSlot(total) : VectorSlot(others.col(part - 1).head(size));
      own.setZero();
      task(part, own);
    });
    for (const auto other : others.colwise()) total += other.head(size);
    return total;
  }

  // Throws if the work should stop. Any thread may call it.
  void poll();

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr double kStartCycles = 1e6;  // repays starting the threads
  static constexpr double kShareCycles = 4e4;  // repays handing over to threads that are running

  struct Worker {
    std::thread thread;
    std::atomic<bool> busy = false, ended = false;
  };

  bool worth_sharing(double cycles) const;
  void start_workers(Index workers);
  void wait_for(Worker& worker);
  void share(Index tasks, const std::function<void(Index)>& task);
  void take_tasks();
  void work_loop(Worker& worker);

  int size_;
  std::function<void()> check_;
  std::thread::id owner_ = std::this_thread::get_id();
  Clock::time_point last_check_ = Clock::now();
  std::list<Worker> workers_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::exception_ptr error_;
  const std::function<void(Index)>* task_ = nullptr;
  Index tasks_ = 0;
  std::atomic<Index> next_ = 0, round_ = 0;
  std::atomic<bool> open_ = false, failed_ = false, closing_ = false;
};

}  // namespace proxfit
