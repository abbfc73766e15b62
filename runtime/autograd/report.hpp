#pragma once

#include <span>
#include <string>
#include <vector>
#include <weft/report.hpp>

namespace weft::detail {

/// The lines of a report, a log or an error that are about missing parameters.
std::vector<std::string> describe(std::span<const MissingGradient> missing);

}  // namespace weft::detail
