#pragma once

// How reports, logs and metrics name a parameter.

#include <span>
#include <string>
#include <vector>

#include "runtime/core/cell.hpp"

namespace weft::detail {

/// The parameters' names, changed where needed so that no two on one node are the same.
std::vector<std::string> unique_names(std::span<const Cell* const> parameters);

}  // namespace weft::detail
