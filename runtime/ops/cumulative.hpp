#pragma once

#include <cstdint>

namespace weft::detail {

/// What Op::cumulative accumulates. The numbers are stored in plans.
enum class Accumulation : std::uint8_t { sum, product, log_sum_exp };

}  // namespace weft::detail
