#pragma once

#include <span>
#include <weft/report.hpp>

namespace weft::detail {

/// Logs warnings for missing gradients, at most once for each parameter and cause. Backward passes
/// and optimiser steps count separately.
void log_once(std::span<const MissingGradient> missing);

}  // namespace weft::detail
