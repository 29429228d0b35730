#include "runtime/team.hpp"

#include <new>
#include <stdexcept>
#include <system_error>
#include <utility>

#ifdef __linux__
#include <pthread.h>
#include <sched.h>
#endif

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

// After a NumPy product, BLAS threads spin on the other cores. The system takes those for busy, and would
// leave a new thread on its maker's core.
void keep_off_this_core([[maybe_unused]] std::thread& worker) {
#ifdef __linux__
  cpu_set_t allowed;
  const int core = sched_getcpu();
  if (core < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < 2) return;
  CPU_CLR(core, &allowed);
  pthread_setaffinity_np(worker.native_handle(), sizeof allowed, &allowed);
#endif
}

// glibc returns freed memory to the system until it has seen one large block freed, and from then on keeps up
// to twice that much. Without this, a sparse fit can spend a third of its time faulting its scratch back
// in.
void let_scratch_be_reused() {
  static std::atomic<bool> done = false;
  if (!done.exchange(true)) ::operator delete(::operator new(31 << 20, std::nothrow));
}

}  // namespace

Team::Team(int threads, std::function<void()> check) : threads_(threads), check_(std::move(check)) {}

Team::~Team() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  wake_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void Team::poll() {
  if (failed_.load(std::memory_order_relaxed)) throw std::runtime_error("another task failed");
  if (std::this_thread::get_id() != owner_ || Clock::now() - last_check_ < 50ms) return;
  check_();
  last_check_ = Clock::now();
}

bool Team::worth_sharing(double cycles) const {
  if (std::this_thread::get_id() != owner_ || threads_ < 2 || task_ != nullptr) return false;
  return cycles > (workers_.empty() ? kStartCycles : kShareCycles);
}

void Team::share(Index tasks, const std::function<void(Index)>& task) {
  if (workers_.empty()) let_scratch_be_reused();
  try {
    while (count(workers_) + 1 < std::min<Index>(threads_, tasks))
      keep_off_this_core(workers_.emplace_back([this] { serve(); }));
  } catch (const std::system_error&) {
    threads_ = static_cast<int>(workers_.size()) + 1;  // the system allows no more
  }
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
  while (!spin_until([&] { return inside_ == 0; }, 500us)) std::this_thread::yield();
  task_ = nullptr;
  failed_ = false;
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void Team::take_tasks() {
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

void Team::serve() {
  for (Index seen = 0; !closing_;) {
    const auto ready = [&] { return round_ != seen || closing_; };
    // Rounds can follow each other faster than a thread wakes. On a shared core, though, a longer spin uses
    // up the
    // thread's turn, and it is then stopped in the middle of a task.
    if (!spin_until(ready, 40us)) {
      std::unique_lock lock(mutex_);
      wake_.wait(lock, ready);
    }
    seen = round_;
    ++inside_;
    if (open_) take_tasks();
    --inside_;
  }
}

}  // namespace proxfit
