#pragma once

// Argument checks and weight initialisation for the layers' constructors.

#include <fmt/core.h>

#include <cmath>
#include <string_view>
#include <weft/ops.hpp>

#include "runtime/nn/deferred_weights.hpp"
#include "runtime/tensor/access.hpp"

namespace weft::detail {

inline void check_size(std::string_view layer, std::string_view name, std::int64_t size) {
  if (size <= 0) throw Error(fmt::format("{}: {} must be above 0, and is {}", layer, name, size));
}

inline void check_probability(std::string_view layer, std::string_view name, double share) {
  if (share >= 0 && share <= 1) return;
  throw Error(fmt::format("{}: {} must be between 0 and 1, and is {}", layer, name, share));
}

inline void check_parts(std::string_view layer, std::int64_t size, std::int64_t count,
                        std::string_view parts) {
  if (count > 0 && size % count == 0) return;
  throw Error(fmt::format("{}: {} cannot be split into {} {}", layer, size, count, parts));
}

/// Initial weights, drawn uniformly from within `gain` / sqrt(fan_in) of zero.
inline Tensor uniform_init(const Shape& shape, std::int64_t fan_in, double gain = 1) {
  const double bound = gain / std::sqrt(static_cast<double>(fan_in));
  return initial_weight(shape, [&] { return rand(shape) * (2 * bound) - bound; });
}

}  // namespace weft::detail
