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

#include "kernels/memory_usage.hpp"
#include "kernels/resources.hpp"

namespace weft::kernels {
namespace {

constexpr std::size_t alignment = 64;
constexpr std::size_t large_page = std::size_t{2} << 20U;

// So that one long graph of small tensors does not fill the cache.
constexpr std::size_t most_blocks_of_a_size = 1024;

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

MemoryPool::MemoryPool(std::size_t cache_bytes) : cache_bytes_(cache_bytes) {}

MemoryPool::~MemoryPool() {
  for (FreeList& list : free_lists_) {
    while (list.count != 0) delete_block(pop(list));
  }
}

Memory MemoryPool::allocate(std::size_t bytes) {
  // A system that overcommits would grant such a block, and kill the process once it is used.
  if (bytes > memory_limit()) {
    refuse(bytes, "this process may use " + std::to_string(memory_limit()) + " bytes of memory");
  }
  try {
    const std::size_t size = block_size(bytes);
    const bool is_kept = size <= cache_bytes_ / 2;
    std::byte* block = is_kept ? reuse(size) : nullptr;
    if (block == nullptr) block = new_block(is_kept ? size : bytes);
    usage_of(weft::cpu()).count(bytes, 1);
    return {block, [this, bytes, is_kept](std::byte* done) {
              usage_of(weft::cpu()).count(bytes, -1);
              is_kept ? keep(done, block_size(bytes)) : delete_block(done);
            }};
  } catch (const std::bad_alloc&) {
    refuse(bytes, "out of memory");
  }
}

std::size_t MemoryPool::idle_bytes() const {
  const std::scoped_lock lock(mutex_);
  return idle_bytes_;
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
  return list.count != 0 ? pop(list) : nullptr;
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

}  // namespace weft::kernels
