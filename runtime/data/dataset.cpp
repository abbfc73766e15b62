#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>
#include <weft/dataset.hpp>
#include <weft/ops.hpp>

#include "kernels/philox.hpp"
#include "runtime/data/shuffle.hpp"
#include "runtime/data/tensor_names.hpp"
#include "runtime/tensor/access.hpp"

namespace weft {
namespace {

/// Returns new handles to the same values, which the caller's in-place ops cannot change.
NamedTensors snapshots(NamedTensors tensors) {
  for (auto& [name, tensor] : tensors) tensor = detail::snapshot(tensor);
  return tensors;
}

void check_tensors(const NamedTensors& tensors, std::string_view kind,
                   const NamedTensors& features) {
  if (tensors.size() > Dataset::max_tensors) {
    throw Error(fmt::format("a dataset may have {} tensors of {}, and this has {}",
                            Dataset::max_tensors, kind, tensors.size()));
  }
  const auto& [first_name, first] = *features.begin();
  for (const auto& [name, tensor] : tensors) {
    if (name.empty() || name.size() > Dataset::max_name_bytes) {
      throw Error(fmt::format("the name of a dataset's {} must have 1 to {} bytes", kind,
                              Dataset::max_name_bytes));
    }
    if (tensor.rank() == 0) {
      throw Error(fmt::format("a dataset's {} need an axis of rows, and these are a scalar",
                              data::tensor_title(kind, name)));
    }
    if (const std::int64_t count = tensor.size(0); first.size(0) != count) {
      throw Error(fmt::format("a dataset has {} rows of {}, but {} {}", to_string(first.size(0)),
                              data::tensor_title("features", first_name), count,
                              data::tensor_title(kind, name)));
    }
    if (tensor.place() != first.place()) {
      throw Error(fmt::format("a dataset's {} are on {}, and its {} on {}",
                              data::tensor_title("features", first_name), to_string(first.place()),
                              data::tensor_title(kind, name), to_string(tensor.place())));
    }
  }
}

Tensor only_tensor(const NamedTensors& tensors, std::string_view kind) {
  if (tensors.size() == 1) return detail::snapshot(tensors.begin()->second);
  throw Error(fmt::format("the dataset has several tensors of {0}, {1}; use named_{0}()", kind,
                          data::list_names(tensors)));
}

}  // namespace

// A Feistel network permutes all integers of an even number of bits. It is applied repeatedly until
// the result is below `total` (cycle walking).
std::int64_t detail::shuffled(std::int64_t row, std::int64_t total, std::uint64_t seed) {
  constexpr std::uint64_t first_stream =
      0x7368617264000000;  // "shard" in ASCII, distinct from the ops' random streams.
  constexpr std::uint64_t rounds = 8;
  const auto last = static_cast<std::uint64_t>(total - 1);
  // Halves of under 4 bits would mix poorly.
  const unsigned half = std::max(4U, (static_cast<unsigned>(std::bit_width(last)) + 1) / 2);
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;
  auto bits = static_cast<std::uint64_t>(row);
  do {
    for (std::uint64_t round = 0; round < rounds; ++round) {
      const std::uint64_t low = bits & mask;
      const std::uint64_t noise = kernels::random_bits(seed, first_stream + round, low);
      bits = (low << half) | (((bits >> half) ^ noise) & mask);
    }
  } while (bits > last);
  return static_cast<std::int64_t>(bits);
}

Dataset::Dataset(const Tensor& features, const std::optional<Tensor>& labels)
    : Dataset(NamedTensors{{"features", features}},
              labels ? NamedTensors{{"labels", *labels}} : NamedTensors()) {}

Dataset::Dataset(const NamedTensors& features, const NamedTensors& labels)
    : tensors_(std::make_shared<const Tensors>(snapshots(features), snapshots(labels))) {
  if (features.empty()) throw Error("a dataset needs a tensor of features");
  check_tensors(features, "features", features);
  check_tensors(labels, "labels", features);
}

std::int64_t Dataset::size() const {
  return tensors_->features.begin()->second.size(0);
}

Tensor Dataset::features() const {
  return only_tensor(tensors_->features, "features");
}

std::optional<Tensor> Dataset::labels() const {
  if (tensors_->labels.empty()) return {};
  return only_tensor(tensors_->labels, "labels");
}

NamedTensors Dataset::named_features() const {
  return snapshots(tensors_->features);
}

NamedTensors Dataset::named_labels() const {
  return snapshots(tensors_->labels);
}

Place Dataset::place() const {
  return tensors_->features.begin()->second.place();
}

Dataset Dataset::transform(const std::function<Tensor(const Tensor&)>& function) const {
  Tensors result{named_features(), named_labels()};
  for (NamedTensors* tensors : {&result.features, &result.labels}) {
    for (auto& [name, tensor] : *tensors) tensor = function(tensor);
  }
  return Dataset(result.features, result.labels);
}

Dataset Dataset::select(const std::vector<std::int64_t>& rows) const {
  const std::int64_t total = size();
  for (const std::int64_t row : rows) {
    if (row < 0 || row >= total) {
      throw Error(fmt::format("there is no row {} in a dataset of {} rows", row, total));
    }
  }
  const detail::Untracked untracked;
  const Tensor index = tensor(rows).to(place());
  return transform([&](const Tensor& all) { return index_select(all, 0, index); });
}

Dataset Dataset::to(const Place& place, Caller at) const {
  return transform([&](const Tensor& all) { return all.to(place, at); });
}

std::vector<std::int64_t> Shard::rows(std::int64_t total) const {
  if (index < 0 || index >= count) {
    throw Error(fmt::format("there is no shard {} among {}; they count from 0", index, count));
  }
  if (total < 0) throw Error(fmt::format("cannot share {} rows", total));
  if (listed) {
    const bool ascend = std::ranges::adjacent_find(*listed, std::greater_equal()) == listed->end();
    if (ascend && (listed->empty() || (listed->front() >= 0 && listed->back() < total)))
      return *listed;
    throw Error(fmt::format("a shard's rows must ascend, and lie from 0 to {}", total - 1));
  }
  const std::int64_t longer = total % count;
  std::vector<std::int64_t> rows(
      static_cast<std::size_t>(total / count + (index < longer ? 1 : 0)));
  std::iota(rows.begin(), rows.end(), index * (total / count) + std::min(index, longer));
  if (partition == Partition::iid) {
    for (std::int64_t& row : rows) row = detail::shuffled(row, total, seed);
    std::ranges::sort(rows);
  }
  return rows;
}

}  // namespace weft
