#pragma once

// Nothing here waits, except a move home.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>
#include <weft/tensor.hpp>

namespace weft {

/// Tensors by name, such as a batch's "input_ids" and "attention_mask".
using NamedTensors = std::map<std::string, Tensor>;

/// Rows to learn from, at home or on a node: features and perhaps labels, with the rows along their
/// first axis. They keep their own type, such as uint8 for pixels. Each batch is converted to what
/// the model takes. Immutable, cheap to copy, and thread-safe.
class Dataset {
 public:
  /// The most feature tensors, and also the most label tensors.
  static constexpr std::size_t max_tensors = 32;
  static constexpr std::size_t max_name_bytes = 128;

  /// Throws unless the features and labels have the same number of rows, and are in one place.
  /// Their names are "features" and "labels".
  explicit Dataset(const Tensor& features, const std::optional<Tensor>& labels = {});
  /// For a model with several inputs, or a loss with several labels. Each tensor goes to the input
  /// that has its name. There must be at least one feature tensor.
  explicit Dataset(const NamedTensors& features, const NamedTensors& labels = {});

  std::int64_t size() const;
  /// The only tensor of features, or of labels. These throw if there are several.
  Tensor features() const;
  std::optional<Tensor> labels() const;
  NamedTensors named_features() const;
  NamedTensors named_labels() const;
  Place place() const;

  /// A copy of the given rows, in that order and in the same place. Throws if one is out of range.
  Dataset select(const std::vector<std::int64_t>& rows) const;
  Dataset to(const Place& place, Caller at = Caller()) const;
  /// A dataset with `function` applied to each tensor, under the same names.
  Dataset transform(const std::function<Tensor(const Tensor&)>& function) const;

 private:
  struct Tensors {
    NamedTensors features;
    NamedTensors labels;
  };

  std::shared_ptr<const Tensors> tensors_;
};

/// How a Shard divides the rows. If they do not divide evenly, the first shares get one more row.
enum class Partition : std::uint8_t {
  iid,         ///< Equal shares of the rows, shuffled by the seed.
  contiguous,  ///< Equal blocks of consecutive rows.
};

/// One of `count` shares of some rows, for simulating sites.
struct Shard {
  std::int64_t index = 0;
  std::int64_t count = 1;
  Partition partition = Partition::iid;
  std::uint64_t seed = 0;
  /// If given, the shard is exactly these rows, as from a Partitioner. They must ascend.
  std::optional<std::vector<std::int64_t>> listed;

  /// The indices of the shard's rows among `total`. They ascend, and are the same on every
  /// platform. Throws unless 0 <= index < count.
  std::vector<std::int64_t> rows(std::int64_t total) const;
};

}  // namespace weft
