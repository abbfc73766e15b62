#pragma once

#include <cstdint>

/// Sets how many seconds to add to the time of day in this process. Its steady clock and its child
/// processes are not affected.
extern "C" [[gnu::visibility("default")]] void weft_set_clock_error(std::int64_t seconds) noexcept;
