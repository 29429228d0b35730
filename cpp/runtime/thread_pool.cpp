#include "runtime/thread_pool.hpp"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "runtime/os.hpp"

namespace proxfit {

using namespace std::chrono_literals;

namespace {

// Waits without giving up the core, which another process would keep for milliseconds. Returns ready().
template <class Ready>
bool spin_until(const Ready& ready, std::chrono::microseconds limit) {
  const auto patience = std::chrono::steady_clock::now() + limit;
  while (!ready()) {
    if (std::chrono::steady_clock::now() > patience) return false;
  }
  return true;
}

}  // namespace

int default_threads() {
  const char* text =
      std::getenv("OMP_NUM_THREADS");  // NOLINT(concurrency-mt-unsafe): the caller holds the GIL
  const long limit = text != nullptr ? std::strtol(text, nullptr, 10) : 0, cores = os::count_cores();
  return static_cast<int>(limit > 0 ? std::min(limit, cores) : cores);
}

ThreadPool::ThreadPool(int threads, std::function<void()> check) : size_(threads), check_(std::move(check)) {}

ThreadPool::~ThreadPool() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  wake_.notify_all();
  for (Worker& worker : workers_) {
    // One that cannot get its own core would hold up the caller for milliseconds.
    if (!spin_until([&] { return worker.ended.load(); }, 60us)) {
      // The lock keeps it alive: moving a thread that has exited would pin the caller instead.
      const std::scoped_lock lock(mutex_);
      if (!worker.ended) os::move_to_this_core(worker.thread);
    }
    worker.thread.join();
  }
}

void ThreadPool::poll() {
  if (failed_.load(std::memory_order_relaxed)) throw std::runtime_error("another task failed");
  if (std::this_thread::get_id() != owner_ || Clock::now() - last_check_ < 50ms) return;
  check_();
  last_check_ = Clock::now();
}

bool ThreadPool::worth_sharing(double cycles) const {
  if (std::this_thread::get_id() != owner_ || size_ < 2 || task_ != nullptr) return false;
  return cycles > (workers_.empty() ? kStartCycles : kShareCycles);
}

void ThreadPool::start_workers(Index workers) {
  while (count(workers_) < workers) {
    Worker& worker = workers_.emplace_back();
    try {
      worker.thread = std::thread([this, &worker] { work_loop(worker); });
    } catch (const std::exception&) {
      workers_.pop_back();
      size_ = static_cast<int>(workers_.size()) + 1;  // the system allows no more
      return;
    }
    // After a NumPy product, BLAS threads spin on the other cores. The system takes those for busy, and would
    // leave a new thread on its maker's core.
    os::keep_off_this_core(worker.thread);
  }
}

// A worker that lost its core in the middle of a task finishes on the caller's, which would only be waiting.
void ThreadPool::wait_for(Worker& worker) {
  const auto done = [&] { return !worker.busy; };
  if (spin_until(done, 10us)) return;
  for (auto before = os::time_on_core(worker.thread); !spin_until(done, 20us);) {
    const auto now = os::time_on_core(worker.thread);
    if (std::exchange(before, now) != now) continue;
    os::move_to_this_core(worker.thread);
    while (!done()) std::this_thread::yield();
    os::keep_off_this_core(worker.thread);
  }
}

void ThreadPool::share(Index tasks, const std::function<void(Index)>& task) {
  start_workers(std::min<Index>(size_, tasks) - 1);
  task_ = &task;
  tasks_ = tasks;
  next_ = 0;
  open_ = true;
  {
    const std::scoped_lock lock(mutex_);
    ++round_;
  }
  wake_.notify_all();
  take_tasks();
  // A worker that has not arrived by now is not waited for.
  open_ = false;
  for (Worker& worker : workers_) wait_for(worker);
  task_ = nullptr;
  failed_ = false;
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadPool::take_tasks() {
  try {
    for (Index i = next_++; i < tasks_; i = next_++) {
      poll();
      (*task_)(i);
    }
  } catch (...) {
    const std::scoped_lock lock(mutex_);
    if (!failed_.exchange(true)) error_ = std::current_exception();
  }
}

void ThreadPool::work_loop(Worker& worker) {
  for (Index seen = 0; !closing_;) {
    const auto ready = [&] { return round_ != seen || closing_; };
    // Rounds can follow each other faster than a thread wakes.
    if (!spin_until(ready, 40us)) {
      std::unique_lock lock(mutex_);
      wake_.wait(lock, ready);
    }
    seen = round_;
    worker.busy = true;
    if (open_) take_tasks();
    worker.busy = false;
  }
  const std::scoped_lock lock(mutex_);
  worker.ended = true;
}

}  // namespace proxfit
