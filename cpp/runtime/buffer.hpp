// Uninitialized, aligned scratch memory.
#pragma once

#include <cstdint>
#include <memory>

#include "runtime/os.hpp"
#include "runtime/types.hpp"

namespace proxfit {

template <class T>
class Buffer {
 public:
  using Table = Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>>;

  Buffer() = default;
  explicit Buffer(Index size) { reserve(size); }

  // Growing discards the contents.
  void reserve(Index size) {
    if (size <= size_) return;
    const std::size_t bytes = size * sizeof(T);
    const std::size_t alignment = bytes >= os::kHugePage ? os::kHugePage : 64;
    const std::size_t padded = round_up(static_cast<Index>(bytes), static_cast<Index>(alignment));
    memory_.reset();
    size_ = 0;
    memory_.reset(new char[padded + alignment]);
    char* start = memory_.get() + (-reinterpret_cast<std::uintptr_t>(memory_.get()) & (alignment - 1));
    if (alignment == os::kHugePage) os::prefer_huge_pages(start, padded);
    data_ = reinterpret_cast<T*>(start);
    size_ = size;
  }

  Table table(Index rows, Index cols) {
    reserve(rows * cols);
    return Table(data_, rows, cols);
  }

  T* data() const { return data_; }
  Index size() const { return size_; }

 private:
  std::unique_ptr<char[]> memory_;
  T* data_ = nullptr;
  Index size_ = 0;
};

}  // namespace proxfit
