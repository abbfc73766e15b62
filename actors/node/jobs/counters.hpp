#pragma once

#include <atomic>
#include <cstdint>

namespace weft::actors {

/// What a node counts for its owner, who may read it on any thread.
struct NodeCounters {
  std::atomic<std::uint64_t> samples = 0;  ///< Trained on, in the rounds that have finished.
  std::atomic<std::uint64_t> jobs = 0;     ///< Held now, for all drivers.
};

}  // namespace weft::actors
