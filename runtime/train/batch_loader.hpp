#pragma once

#include <future>
#include <vector>
#include <weft/row_source.hpp>

namespace weft::detail {

/// Takes batches from a RowSource. If they are slow to make, as when images are decoded, another
/// thread makes the next one while the caller trains. The destructor waits for that thread.
class BatchLoader {
 public:
  /// The rows must outlive this object.
  explicit BatchLoader(const RowSource& rows) : rows_(rows) {}

  /// As RowSource::take. After prefetch(), it must be given the same arguments.
  Dataset take(const std::vector<std::int64_t>& numbers, std::uint64_t key);
  /// Says which batch will be taken next. An error in making it is thrown by take().
  void prefetch(std::vector<std::int64_t> numbers, std::uint64_t key);

 private:
  Dataset make(const std::vector<std::int64_t>& numbers, std::uint64_t key);

  const RowSource& rows_;
  bool is_slow_ = false;  ///< Whether the last batch took much longer than starting a thread does.
  std::future<Dataset> next_;
};

}  // namespace weft::detail
