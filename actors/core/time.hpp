#pragma once

#include <chrono>

namespace weft::actors {

/// Protocols never read a clock: they are told the time, which a simulator may make up.
using Time = std::chrono::steady_clock::time_point;
using Duration = std::chrono::milliseconds;

inline constexpr Time never = Time::max();
/// As good as for ever, and safe to add to a time, even twice.
inline constexpr Duration for_ever = std::chrono::years(100);

inline double seconds(std::chrono::duration<double> duration) {
  return duration.count();
}

}  // namespace weft::actors
