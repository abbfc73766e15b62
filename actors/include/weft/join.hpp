#pragma once

// join() is thread-safe, though the loader that it returns is not.

#include <string>
#include <utility>
#include <vector>
#include <weft/loader.hpp>
#include <weft/node.hpp>

namespace weft {

/// Matches the rows of published datasets by id, for vertical learning, and keeps the ids that all
/// of them have. Each step of the result has one batch for each dataset, at its site. Waits.
///
///     for (const auto& batches : weft::join({{bank, "accounts"}, {shop, "orders"}})) ...
///
/// The driver sees a keyed hash of every id, and each site learns which of its rows are shared.
/// Throws if a dataset is not released, has no ids or has one twice, or if no id is shared.
JoinedLoader join(const std::vector<std::pair<Node, std::string>>& datasets,
                  const LoaderOptions& options = {});

}  // namespace weft
