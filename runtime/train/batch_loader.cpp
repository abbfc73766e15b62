#include "runtime/train/batch_loader.hpp"

#include <chrono>

#include "runtime/tensor/access.hpp"

namespace weft::detail {

Dataset BatchLoader::take(const std::vector<std::int64_t>& numbers, std::uint64_t key) {
  return next_.valid() ? next_.get() : make(numbers, key);
}

void BatchLoader::prefetch(std::vector<std::int64_t> numbers, std::uint64_t key) {
  if (!is_slow_) return;
  // With both policies, take() makes the batch if no thread can be started.
  next_ = std::async(std::launch::async | std::launch::deferred,
                     [this, numbers = std::move(numbers), key] { return make(numbers, key); });
}

Dataset BatchLoader::make(const std::vector<std::int64_t>& numbers, std::uint64_t key) {
  const Untracked untracked;
  const auto start = std::chrono::steady_clock::now();
  Dataset rows = rows_.take(numbers, key);
  is_slow_ = std::chrono::steady_clock::now() - start > std::chrono::milliseconds(1);
  return rows;
}

}  // namespace weft::detail
