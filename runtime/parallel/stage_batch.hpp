#pragma once

#include <cstdint>
#include <vector>

#include "runtime/ir/array.hpp"
#include "runtime/tensor/free_length.hpp"

namespace weft::detail {

inline constexpr std::size_t max_parallel_nodes = 4096;
inline constexpr std::size_t max_microbatches = 4096;

/// A replica's share of a batch, as one stage needs it.
struct StageBatch {
  std::int64_t key = 0;
  std::int64_t first_row = 0;              ///< Where the share starts in the batch.
  std::int64_t batch_rows = 0;             ///< Of the whole batch.
  std::vector<std::int64_t> microbatches;  ///< The rows of each. There may be none.
  Lengths lengths;                         ///< The named ones.
  /// The stage's inputs for which JoinedInputs::is_fed holds, in order. None without any rows.
  std::vector<Array> tensors;
};

}  // namespace weft::detail
