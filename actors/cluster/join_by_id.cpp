#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <weft/join.hpp>

#include "actors/cluster/runtime.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/id_hashes.hpp"
#include "runtime/tensor/access.hpp"

namespace weft {
namespace {

using Hash = std::array<std::uint8_t, detail::id_hash_bytes>;
/// Maps each id's hash to its row. Iterating in hash order tells no site how another has sorted its
/// rows.
using Index = std::map<Hash, std::int64_t>;

std::optional<Port> find_ids(const Node& node, const std::string& name) {
  for (const Listing& listing : node.list()) {
    if (listing.kind != Listing::Kind::dataset || listing.name != name) continue;
    const auto part = std::ranges::find(listing.parts, "ids", &Port::name);
    if (part != listing.parts.end()) return *part;
  }
  return {};
}

/// Fetches and validates a dataset's id hashes. A wrong index would silently train on rows that do
/// not belong together.
Index fetch_index(const Node& node, const std::string& name, std::int64_t rows) {
  const auto refuse = [&](const std::string& cause) {
    throw Error(
        detail::printable(fmt::format(R"(cannot join "{}" on {}: {})", name, node.name(), cause)));
  };
  const std::optional<Port> part = find_ids(node, name);
  if (!part) refuse("its owner has given it no ids");
  if (part->dtype != DType::uint8 || part->shape != Shape{rows, detail::id_hash_bytes}) {
    refuse(fmt::format("it has {} rows, but its ids are {}", rows,
                       to_string(detail::Spec{part->dtype, part->shape})));
  }
  const detail::Array hashes =
      detail::fetch(node.state()->runtime->driver().open(node, name, *part));
  Index index;
  for (std::int64_t row = 0; row < rows; ++row) {
    Hash hash;
    std::copy_n(hashes.data<std::uint8_t>() + row * std::ssize(hash), hash.size(), hash.begin());
    if (const auto [first, added] = index.emplace(hash, row); !added) {
      refuse(fmt::format("rows {} and {} have the same id", first->second + 1, row + 1));
    }
  }
  return index;
}

}  // namespace

JoinedLoader join(const std::vector<std::pair<Node, std::string>>& datasets,
                  const LoaderOptions& options) {
  if (datasets.empty()) throw Error("a join needs at least one dataset");
  std::vector<Dataset> joined;
  std::vector<Index> indexes;
  std::string names;
  for (const auto& [node, name] : datasets) {
    joined.push_back(node.dataset(name));
    indexes.push_back(fetch_index(node, name, joined.back().size()));
    names += fmt::format(R"({}"{}" on {})", names.empty() ? "" : " and ", name, node.name());
  }

  std::vector<std::vector<std::int64_t>> rows(indexes.size());
  for (const auto& entry : indexes.front()) {
    const auto has_it = [&](const Index& index) { return index.contains(entry.first); };
    if (!std::ranges::all_of(indexes, has_it)) continue;
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i].push_back(indexes[i].at(entry.first));
  }
  if (rows.front().empty()) {
    throw Error(detail::printable(fmt::format(
        "{} share no id; do the sites have the same join key, and spell their ids alike?", names)));
  }
  for (std::size_t i = 0; i < rows.size(); ++i) joined[i] = joined[i].select(rows[i]);
  return JoinedLoader(std::move(joined), options);
}

}  // namespace weft
