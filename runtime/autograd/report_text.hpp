#pragma once

#include <span>
#include <string>
#include <vector>
#include <weft/report.hpp>

namespace weft::detail {

/// For a log or an error: one printable line for each fault, with its parameters and what to
/// change.
std::vector<std::string> describe(std::span<const MissingGradient> missing);

}  // namespace weft::detail
