// Questions and advice to the operating system. They change only the speed, and the advice is only for Linux.
#pragma once

#include <chrono>
#include <cstddef>
#include <thread>

namespace proxfit::os {

constexpr std::size_t kHugePage = std::size_t{1} << 21;

// Faulting in small pages costs several passes over the same memory.
void prefer_huge_pages(void* start, std::size_t bytes);

// The cores that this thread may use.
int count_cores();
// Confines a thread to the caller's core, or to the others that the caller may use.
void move_to_this_core(std::thread& thread);
void keep_off_this_core(std::thread& thread);
// How long a thread has run; the time of day where that is not known.
std::chrono::nanoseconds time_on_core(std::thread& thread);

}  // namespace proxfit::os
