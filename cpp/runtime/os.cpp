#include "runtime/os.hpp"

#include <algorithm>

#ifdef __linux__
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>

#include <cstdint>
#include <ctime>
#endif

namespace proxfit::os {

int count_cores() {
#ifdef __linux__
  if (cpu_set_t cores; sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
  return static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
}

#ifdef __linux__

void prefer_huge_pages(void* start, std::size_t bytes) {
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(start) & (kHugePage - 1);
  if (skipped < bytes) madvise(static_cast<char*>(start) + skipped, bytes - skipped, MADV_HUGEPAGE);
}

void move_to_this_core(std::thread& thread) {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  if (const int core = sched_getcpu(); core >= 0) CPU_SET(core, &cores);
  pthread_setaffinity_np(thread.native_handle(), sizeof cores, &cores);
}

void keep_off_this_core(std::thread& thread) {
  cpu_set_t cores;
  const int core = sched_getcpu();
  if (core < 0 || sched_getaffinity(0, sizeof cores, &cores) != 0 || CPU_COUNT(&cores) < 2) return;
  CPU_CLR(core, &cores);
  pthread_setaffinity_np(thread.native_handle(), sizeof cores, &cores);
}

std::chrono::nanoseconds time_on_core(std::thread& thread) {
  clockid_t clock = CLOCK_MONOTONIC;
  timespec time{};
  pthread_getcpuclockid(thread.native_handle(), &clock);
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

#else

void prefer_huge_pages(void* /*start*/, std::size_t /*bytes*/) {}
void move_to_this_core(std::thread& /*thread*/) {}
void keep_off_this_core(std::thread& /*thread*/) {}
std::chrono::nanoseconds time_on_core(std::thread& /*thread*/) {
  return std::chrono::steady_clock::now().time_since_epoch();
}

#endif

}  // namespace proxfit::os
