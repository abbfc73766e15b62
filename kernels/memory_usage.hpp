#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <weft/device.hpp>

namespace weft::kernels {

/// The memory that the whole process has in use on one device.
struct MemoryUsage {
  std::atomic<bool> opened = false;
  std::atomic<std::int64_t> blocks = 0;
  std::atomic<std::int64_t> bytes = 0;

  /// Counts a block of `size` bytes. `change` is 1 when it is allocated, and -1 when it is freed.
  void count(std::size_t size, int change) {
    blocks.fetch_add(change, std::memory_order_relaxed);
    bytes.fetch_add(change * static_cast<std::int64_t>(size), std::memory_order_relaxed);
  }
};

inline constexpr int max_gpus = 256;

MemoryUsage& usage_of(Device device);

}  // namespace weft::kernels
