#pragma once

#include <span>
#include <weft/report.hpp>

namespace weft::detail {

/// Logs each parameter once for each cause that a pass finds, and once for each that a step finds.
void log_once(std::span<const MissingGradient> missing);

}  // namespace weft::detail
