#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace weft::kernels {

/// A scope in which this thread may allocate only so many more bytes of host tensors than it frees.
/// An allocation past that throws an Error with `complaint`, and takes no memory. The innermost
/// scope counts.
class AllocationLimit {
 public:
  AllocationLimit(std::uint64_t bytes, std::string complaint);
  AllocationLimit(const AllocationLimit&) = delete;
  AllocationLimit& operator=(const AllocationLimit&) = delete;
  ~AllocationLimit();

  /// Count an allocation, and its end, against this thread's scope, if it has one.
  static void charge(std::size_t bytes);
  static void refund(std::size_t bytes);

 private:
  std::uint64_t left_;
  std::string complaint_;
  AllocationLimit* outer_;
};

}  // namespace weft::kernels
