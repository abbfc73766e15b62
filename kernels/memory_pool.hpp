#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <utility>

#include "kernels/backend.hpp"

// GCC has a macro for AddressSanitizer, and Clang a feature test.
#if defined(__SANITIZE_ADDRESS__)
#define WEFT_ADDRESS_SANITIZER
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define WEFT_ADDRESS_SANITIZER
#endif
#endif

namespace weft::kernels {

/// How much idle memory the CPU's pool keeps. None under AddressSanitizer, which must see each
/// block's true size and life.
#ifdef WEFT_ADDRESS_SANITIZER
inline constexpr std::size_t pool_cache_bytes = 0;
#else
inline constexpr std::size_t pool_cache_bytes = std::size_t{64} << 20U;
#endif

/// Host memory that is kept for reuse. malloc hands large blocks back to the system, and a training
/// step would then fault in every page of them again. Thread-safe, and must outlive its blocks.
class MemoryPool {
 public:
  /// Keeps at most `cache_bytes` of idle blocks, none of them over half of that.
  explicit MemoryPool(std::size_t cache_bytes);
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;
  ~MemoryPool();

  /// As Backend::allocate.
  Memory allocate(std::size_t bytes);

  /// While a result of this exists, the pool also keeps the blocks that are too large for its
  /// cache, for work that needs the same sizes again and again. The system would clear each of
  /// their pages anew. They raise the most memory that has been in use by at most a quarter of the
  /// cache.
  std::shared_ptr<const void> keep_large_blocks();

  std::size_t idle_bytes() const;

 private:
  /// The idle blocks of one size, linked through their first bytes, with the most recently freed on
  /// top.
  struct FreeList {
    std::byte* top = nullptr;
    std::size_t count = 0;
    std::size_t block_bytes = 0;
    std::uint64_t last_used = 0;
  };

  FreeList& list_for(std::size_t block_bytes);
  std::byte* pop(FreeList& list);
  std::byte* reuse(std::size_t block_bytes);
  void keep(std::byte* block, std::size_t block_bytes);
  std::byte* reuse_large(std::size_t bytes);
  void keep_large(std::byte* block, std::size_t bytes);
  void make_room_for(std::size_t bytes);
  void drop_large_beyond(std::size_t bytes);

  std::size_t cache_bytes_;
  mutable std::mutex mutex_;
  std::array<FreeList, 256> free_lists_;  // Four sizes for each power of two.
  std::size_t idle_bytes_ = 0;
  std::uint64_t clock_ = 0;

  int large_keepers_ = 0;
  std::deque<std::pair<std::byte*, std::size_t>>
      large_;  ///< Idle, with sizes. The oldest is first.
  std::size_t large_bytes_ = 0;
  std::size_t peak_bytes_ = 0;  ///< The most that has been in use since there were keepers.
};

/// The pool of cpu_backend(). Never destroyed.
MemoryPool& cpu_pool();

}  // namespace weft::kernels
