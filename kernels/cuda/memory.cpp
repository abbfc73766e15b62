#include "kernels/cuda/memory.hpp"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>

namespace weft::kernels::cuda {

Heap::Heap(Device device, std::size_t total_bytes)
    : device_(device), total_bytes_(total_bytes), stream_(make_stream()) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, device.index};
  cudaMemPool_t pool = nullptr;
  check(cudaMemPoolCreate(&pool, &properties));
  pool_.reset(pool);
  // By default a pool gives its idle memory back at every wait.
  std::uint64_t keep = std::numeric_limits<std::uint64_t>::max();
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep));
}

Memory Heap::allocate(std::size_t bytes) {
  void* block = nullptr;
  const cudaError_t status =
      bytes > total_bytes_
          ? cudaErrorMemoryAllocation
          : cudaMallocFromPoolAsync(&block, std::max<std::size_t>(bytes, 1), pool_.get(), stream());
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
  check(cudaMemPoolGetAttribute(pool_.get(), cudaMemPoolAttrReservedMemCurrent, &reserved));
  check(cudaMemPoolGetAttribute(pool_.get(), cudaMemPoolAttrUsedMemCurrent, &used));
  return outside + reserved - used;
}

Memory Arena::allocate(std::size_t bytes, Heap& heap) {
  auto block = std::ranges::find_if(
      blocks_, [&](const Block& old) { return old.bytes == bytes && old.allocation.expired(); });
  if (block == blocks_.end()) block = blocks_.insert(block, {bytes, heap.allocate(bytes)});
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
  for (auto& owner : emptied_) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    owner.reset(event);
  }
}

std::byte* Staging::take(std::size_t bytes) {
  if (used_ + bytes > half_bytes) {
    check(cudaEventRecord(emptied_[half_].get(), stream_));
    check(cudaEventSynchronize(emptied_[1 - half_].get()));  // At once, if never recorded.
    half_ = 1 - half_;
    used_ = 0;
  }
  constexpr std::size_t alignment = 64;
  std::byte* room = memory_.get() + (half_ * half_bytes) + used_;
  used_ += (bytes + alignment - 1) / alignment * alignment;
  return room;
}

}  // namespace weft::kernels::cuda
