#pragma once

// The three kinds of memory that the back end hands out. Each is safe to reuse at once, because all
// the work that touches it runs in order on one stream.

#include <array>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "kernels/backend.hpp"
#include "kernels/cuda/handles.hpp"

namespace weft::kernels::cuda {

/// A stream, and device memory that is allocated and freed in that stream's order, from a pool that
/// all the heaps of a device share. Lives as long as its blocks. Thread-safe. Its device must be
/// current, except to drop a block.
class Heap : public std::enable_shared_from_this<Heap> {
 public:
  Heap(Device device, std::size_t total_bytes);
  ~Heap() { trim(); }

  cudaStream_t stream() const { return stream_.get(); }

  /// As Backend::allocate, and aligned to 256 bytes.
  Memory allocate(std::size_t bytes);
  std::size_t free_bytes() const;
  /// Waits for the stream, and gives the pool's unused memory back to the device.
  void trim() const noexcept;

 private:
  Device device_;
  std::size_t total_bytes_;
  OwnedStream stream_;
  cudaMemPool_t pool_;
};

/// The scratch memory of a stream's CUDA graphs. A graph has fixed addresses, so nothing else may
/// use its blocks while it exists. The graphs run one at a time, so they may share the blocks.
class Arena {
 public:
  /// Reuses the smallest freed block that is large enough, or else allocates a new block from
  /// `heap`.
  Memory allocate(std::size_t bytes, Heap& heap);

 private:
  struct Block {
    std::size_t bytes;
    Memory memory;
    std::weak_ptr<Memory> allocation;
  };

  std::vector<Block> blocks_;  ///< The smallest comes first.
};

/// Pinned host memory, which a copy needs in order to run in the background. It has two halves, so
/// that one fills while the stream empties the other.
class Staging {
 public:
  static constexpr std::size_t half_bytes = std::size_t{2} << 20U;

  explicit Staging(cudaStream_t stream);

  /// Returns space for one copy of at most half_bytes. The copy must be queued before the next call
  /// of take(), and the space stays valid through that next call. Waits only if the stream is a
  /// whole half behind.
  std::byte* take(std::size_t bytes);

 private:
  cudaStream_t stream_;
  Owned<std::byte*, cudaFreeHost> memory_;
  std::array<OwnedEvent, 2> emptied_{make_event(), make_event()};
  std::size_t half_ = 0;
  std::size_t used_ = 0;
};

}  // namespace weft::kernels::cuda
