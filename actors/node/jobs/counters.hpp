#pragma once

#include <atomic>
#include <cstdint>

namespace weft::actors {

/// A node's statistics, which its owner may read on any thread.
struct NodeCounters {
  std::atomic<std::uint64_t> samples = 0;  ///< Samples trained on, in finished rounds.
  std::atomic<std::uint64_t> jobs = 0;     ///< Jobs currently held, for all drivers.
};

}  // namespace weft::actors
