#pragma once

#include <cstdint>

namespace weft::detail {

/// Maps `row` through a seeded random permutation of `total` rows. Each row is computed
/// independently, so the cost of a shard or a batch does not depend on `total`.
std::int64_t shuffled(std::int64_t row, std::int64_t total, std::uint64_t seed);

}  // namespace weft::detail
