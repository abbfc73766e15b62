#pragma once

// Nothing here waits, except a move home.

#include <cstdint>
#include <optional>
#include <vector>
#include <weft/tensor.hpp>

namespace weft {

/// Rows to learn from, anywhere: features and perhaps labels, with the rows along their first axis.
/// They keep their own type, such as uint8 for pixels. Each batch is converted to what the model
/// takes. Immutable, cheap to copy, and thread-safe.
class Dataset {
 public:
  /// Throws unless both have the same number of rows, and are in one place.
  explicit Dataset(const Tensor& features, const std::optional<Tensor>& labels = {});

  std::int64_t size() const;
  Tensor features() const;
  std::optional<Tensor> labels() const;
  Place place() const { return features_.place(); }

  /// A copy of the given rows, in that order and in the same place. Throws if one is out of range.
  Dataset select(const std::vector<std::int64_t>& rows) const;
  Dataset to(const Place& place, Caller at = Caller()) const;

 private:
  Tensor features_;
  std::optional<Tensor> labels_;
};

enum class Partition : std::uint8_t {
  iid,         ///< Equal shares of the rows, shuffled by the seed.
  contiguous,  ///< Equal runs of rows. In both, the first shares are longer by one.
};

/// One of `count` shares of some rows, for simulating sites.
struct Shard {
  std::int64_t index = 0;
  std::int64_t count = 1;
  Partition partition = Partition::iid;
  std::uint64_t seed = 0;
  /// If given, just these rows, as from a Partitioner. They must ascend.
  std::optional<std::vector<std::int64_t>> listed;

  /// Which of `total` rows are in it, ascending, and the same on every platform. Throws unless
  /// 0 <= index < count.
  std::vector<std::int64_t> rows(std::int64_t total) const;
};

}  // namespace weft
