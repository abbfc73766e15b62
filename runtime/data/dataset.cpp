#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>
#include <weft/dataset.hpp>
#include <weft/ops.hpp>

#include "kernels/philox.hpp"
#include "runtime/data/shuffle.hpp"
#include "runtime/tensor/access.hpp"

namespace weft {
namespace {

/// The value, in a cell that the caller's in-place ops cannot reach.
Tensor own_rows(const Tensor& tensor, std::string_view what) {
  if (tensor.rank() == 0) {
    throw Error(fmt::format("a dataset's {} need an axis of rows, and these are a scalar", what));
  }
  return detail::snapshot(tensor);
}

}  // namespace

// A Feistel network permutes the numbers of an even count of bits. It is applied again until the
// result is a row.
std::int64_t detail::shuffled(std::int64_t row, std::int64_t total, std::uint64_t seed) {
  constexpr std::uint64_t first_stream =
      0x7368617264000000;  // "shard", apart from the ops' streams.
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
    : features_(own_rows(features, "features")) {
  if (!labels) return;
  labels_ = own_rows(*labels, "labels");
  if (const std::int64_t count = labels_->size(0); count != size()) {
    throw Error(fmt::format("a dataset has {} rows of features, but {} labels", size(), count));
  }
  if (labels_->place() != place()) {
    throw Error(fmt::format("a dataset's features are on {}, and its labels on {}",
                            to_string(place()), to_string(labels_->place())));
  }
}

std::int64_t Dataset::size() const {
  return features_.size(0);
}

Tensor Dataset::features() const {
  return detail::snapshot(features_);
}

std::optional<Tensor> Dataset::labels() const {
  if (!labels_) return {};
  return detail::snapshot(*labels_);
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
  const Tensor features = index_select(features_, 0, index);
  return labels_ ? Dataset(features, index_select(*labels_, 0, index)) : Dataset(features);
}

Dataset Dataset::to(const Place& place, Caller at) const {
  const Tensor features = features_.to(place, at);
  return labels_ ? Dataset(features, labels_->to(place, at)) : Dataset(features);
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
