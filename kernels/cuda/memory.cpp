#include "kernels/cuda/memory.hpp"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <mutex>
#include <string>

#include "kernels/memory_usage.hpp"

namespace weft::kernels::cuda {
namespace {

/// A device has one pool, which lasts as long as the process. Each pool reserves addresses for more
/// than the device's whole memory, so a pool for each of many sites would run out of them.
cudaMemPool_t pool_of(Device device) {
  static constinit std::mutex mutex;
  static constinit std::array<cudaMemPool_t, max_gpus> pools{};
  const std::scoped_lock lock(mutex);
  cudaMemPool_t& pool = pools.at(device.index);
  if (pool != nullptr) return pool;
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, device.index};
  cudaMemPool_t created = nullptr;
  check(cudaMemPoolCreate(&created, &properties));
  pool = created;
  // By default a pool gives its idle memory back at every wait.
  std::uint64_t keep = std::numeric_limits<std::uint64_t>::max();
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep));
  return pool;
}

}  // namespace

Heap::Heap(Device device, std::size_t total_bytes)
    : device_(device), total_bytes_(total_bytes), stream_(make_stream()), pool_(pool_of(device)) {}

// A block counts as in use until the host has seen the stream pass the point where it was freed.
void Heap::trim() const noexcept {
  if (failed(cudaSetDevice(device_.index)) || failed(cudaStreamSynchronize(stream()))) return;
  failed(cudaMemPoolTrimTo(pool_, 0));
}

Memory Heap::allocate(std::size_t bytes) {
  void* block = nullptr;
  const cudaError_t status =
      bytes > total_bytes_
          ? cudaErrorMemoryAllocation
          : cudaMallocFromPoolAsync(&block, std::max<std::size_t>(bytes, 1), pool_, stream());
  if (failed(status) && status == cudaErrorMemoryAllocation) {
    throw Error("cannot allocate " + std::to_string(bytes) + " bytes: " + to_string(device_) +
                " is out of memory, with " + std::to_string(free_bytes()) + " of " +
                std::to_string(total_bytes_) + " bytes free");
  }
  check(status);
  return {static_cast<std::byte*>(block), [heap = shared_from_this()](std::byte* dropped) {
            failed(cudaSetDevice(heap->device_.index));
            failed(cudaFreeAsync(dropped, heap->stream()));
          }};
}

std::size_t Heap::free_bytes() const {
  std::size_t outside = 0;
  std::size_t total = 0;
  std::uint64_t reserved = 0;
  std::uint64_t used = 0;
  check(cudaMemGetInfo(&outside, &total));
  check(cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrReservedMemCurrent, &reserved));
  check(cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrUsedMemCurrent, &used));
  return outside + reserved - used;
}

Memory Arena::allocate(std::size_t bytes, Heap& heap) {
  const auto large_enough = std::ranges::lower_bound(blocks_, bytes, {}, &Block::bytes);
  auto block = std::find_if(large_enough, blocks_.end(),
                            [](const Block& old) { return old.allocation.expired(); });
  if (block == blocks_.end()) block = blocks_.insert(large_enough, {bytes, heap.allocate(bytes)});
  // Each allocation gets a reference count of its own, apart from the arena's reference, since an
  // op overwrites an input only if nothing else refers to that input.
  const auto allocation = std::make_shared<Memory>(block->memory);
  block->allocation = allocation;
  return {allocation, allocation->get()};
}

Staging::Staging(cudaStream_t stream) : stream_(stream) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, 2 * half_bytes));
  memory_.reset(static_cast<std::byte*>(memory));
}

std::byte* Staging::take(std::size_t bytes) {
  if (used_ + bytes > half_bytes) {
    check(cudaEventRecord(emptied_[half_].get(), stream_));
    check(cudaEventSynchronize(emptied_[1 - half_].get()));
    half_ = 1 - half_;
    used_ = 0;
  }
  constexpr std::size_t alignment = 64;
  std::byte* room = memory_.get() + (half_ * half_bytes) + used_;
  used_ += (bytes + alignment - 1) / alignment * alignment;
  return room;
}

}  // namespace weft::kernels::cuda
