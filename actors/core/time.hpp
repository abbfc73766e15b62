#pragma once

#include <chrono>

namespace weft::actors {

/// Protocols never read a clock: they are told the time, which a simulator may make up.
using Time = std::chrono::steady_clock::time_point;
using Duration = std::chrono::milliseconds;

inline constexpr Time never = Time::max();
/// A timeout that in practice never ends, and that can be added to a Time twice without overflow.
inline constexpr Duration for_ever = std::chrono::years(100);

inline double seconds(std::chrono::duration<double> duration) {
  return duration.count();
}

}  // namespace weft::actors
