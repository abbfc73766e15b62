#include "kernels/memory_pool.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>
#include <new>
#include <string>
#include <utility>
#include <weft/error.hpp>

#include "kernels/allocation_limit.hpp"
#include "kernels/memory_usage.hpp"
#include "kernels/resources.hpp"

namespace weft::kernels {
namespace {

constexpr std::size_t alignment = 64;
constexpr std::size_t large_page = std::size_t{2} << 20U;

// So that one long graph of small tensors does not fill the cache.
constexpr std::size_t most_blocks_of_a_size = 1024;

thread_local AllocationLimit* allocation_limit = nullptr;

/// Rounds up to 4, 5, 6 or 7 times a power of two, so that near sizes share their blocks.
std::size_t block_size(std::size_t bytes) {
  if (bytes <= alignment) return alignment;
  const std::size_t step = std::bit_floor(bytes) / 4;
  return (bytes + step - 1) & ~(step - 1);
}

[[noreturn]] void refuse(std::size_t bytes, const std::string& cause) {
  throw Error("cannot allocate " + std::to_string(bytes) + " bytes: " + cause);
}

std::byte* new_block(std::size_t bytes) {
  auto* block = static_cast<std::byte*>(operator new(bytes, std::align_val_t{alignment}));
  // Huge pages cause far fewer page faults and TLB misses. madvise is only a hint, and may fail.
  void* pages = block;
  if (bytes >= 2 * large_page && std::align(large_page, large_page, pages, bytes) != nullptr) {
    madvise(pages, bytes / large_page * large_page, MADV_HUGEPAGE);
  }
  return block;
}

void delete_block(std::byte* block) {
  operator delete(block, std::align_val_t{alignment});
}

}  // namespace

AllocationLimit::AllocationLimit(std::uint64_t bytes, std::string complaint)
    : left_(bytes),
      complaint_(std::move(complaint)),
      outer_(std::exchange(allocation_limit, this)) {}

AllocationLimit::~AllocationLimit() {
  allocation_limit = outer_;
}

void AllocationLimit::charge(std::size_t bytes) {
  AllocationLimit* const limit = allocation_limit;
  if (limit == nullptr) return;
  if (bytes > limit->left_) throw Error(limit->complaint_);
  limit->left_ -= bytes;
}

void AllocationLimit::refund(std::size_t bytes) {
  if (allocation_limit != nullptr) allocation_limit->left_ += bytes;
}

MemoryPool::MemoryPool(std::size_t cache_bytes) : cache_bytes_(cache_bytes) {}

MemoryPool::~MemoryPool() {
  for (FreeList& list : free_lists_) {
    while (list.count != 0) delete_block(pop(list));
  }
}

Memory MemoryPool::allocate(std::size_t bytes) {
  AllocationLimit::charge(bytes);
  // A system that overcommits would grant such a block, and kill the process once it is used.
  if (bytes > memory_limit()) {
    refuse(bytes, "this process may use " + std::to_string(memory_limit()) + " bytes of memory");
  }
  try {
    const std::size_t size = block_size(bytes);
    const bool is_kept = size <= cache_bytes_ / 2;
    std::byte* block = is_kept ? reuse(size) : reuse_large(bytes);
    if (block == nullptr) block = new_block(is_kept ? size : bytes);
    usage_of(weft::cpu()).count(bytes, 1);
    return {block, [this, bytes, is_kept](std::byte* done) {
              AllocationLimit::refund(bytes);
              usage_of(weft::cpu()).count(bytes, -1);
              is_kept ? keep(done, block_size(bytes)) : keep_large(done, bytes);
            }};
  } catch (const std::bad_alloc&) {
    refuse(bytes, "out of memory");
  }
}

std::shared_ptr<const void> MemoryPool::keep_large_blocks() {
  if (cache_bytes_ == 0) return nullptr;
  {
    const std::scoped_lock lock(mutex_);
    if (large_keepers_++ == 0) peak_bytes_ = 0;
  }
  return {this, [](MemoryPool* pool) {
            const std::scoped_lock lock(pool->mutex_);
            if (--pool->large_keepers_ == 0) pool->drop_large_beyond(0);
          }};
}

std::size_t MemoryPool::idle_bytes() const {
  const std::scoped_lock lock(mutex_);
  return idle_bytes_ + large_bytes_;
}

MemoryPool::FreeList& MemoryPool::list_for(std::size_t block_bytes) {
  const auto power = static_cast<std::size_t>(std::bit_width(block_bytes)) - 1;
  FreeList& list = free_lists_[(4 * power) + ((block_bytes >> (power - 2)) % 4)];
  list.block_bytes = block_bytes;
  list.last_used = ++clock_;
  return list;
}

std::byte* MemoryPool::pop(FreeList& list) {
  std::byte* block = list.top;
  std::memcpy(static_cast<void*>(&list.top), block, sizeof list.top);
  --list.count;
  idle_bytes_ -= list.block_bytes;
  return block;
}

std::byte* MemoryPool::reuse(std::size_t block_bytes) {
  const std::scoped_lock lock(mutex_);
  FreeList& list = list_for(block_bytes);
  if (list.count != 0) return pop(list);
  make_room_for(block_bytes);
  return nullptr;
}

std::byte* MemoryPool::reuse_large(std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(large_, bytes, [](const auto& idle) { return idle.second; });
  if (found == large_.end()) {
    make_room_for(bytes);
    return nullptr;
  }
  std::byte* const block = found->first;
  large_.erase(found);
  large_bytes_ -= bytes;
  return block;
}

void MemoryPool::keep_large(std::byte* block, std::size_t bytes) {
  std::unique_lock lock(mutex_);
  if (large_keepers_ == 0) {
    lock.unlock();
    return delete_block(block);
  }
  large_.emplace_back(block, bytes);
  large_bytes_ += bytes;
}

/// Called before a new block comes from the system.
void MemoryPool::make_room_for(std::size_t bytes) {
  if (large_keepers_ == 0) return;
  const std::size_t in_use = static_cast<std::size_t>(usage_of(weft::cpu()).bytes.load()) + bytes;
  peak_bytes_ = std::max(peak_bytes_, in_use);
  // Without some slack, one more small block at the peak would cost a large one.
  drop_large_beyond(peak_bytes_ - in_use + (cache_bytes_ / 4));
}

void MemoryPool::drop_large_beyond(std::size_t bytes) {
  for (; large_bytes_ > bytes; large_.pop_front()) {
    delete_block(large_.front().first);
    large_bytes_ -= large_.front().second;
  }
}

void MemoryPool::keep(std::byte* block, std::size_t block_bytes) {
  const std::scoped_lock lock(mutex_);
  FreeList& list = list_for(block_bytes);
  if (list.count == most_blocks_of_a_size) delete_block(pop(list));
  while (idle_bytes_ + block_bytes > cache_bytes_) {
    const auto staleness = [](const FreeList& s) { return std::pair(s.count == 0, s.last_used); };
    delete_block(pop(*std::ranges::min_element(free_lists_, {}, staleness)));
  }
  std::memcpy(block, static_cast<const void*>(&list.top), sizeof list.top);
  list.top = block;
  ++list.count;
  idle_bytes_ += block_bytes;
}

MemoryPool& cpu_pool() {
  static auto* const pool = new MemoryPool(pool_cache_bytes);
  return *pool;
}

}  // namespace weft::kernels
