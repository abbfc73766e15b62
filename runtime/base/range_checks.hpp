#pragma once

// Range checks for settings. Each returns the value if it is in range, and otherwise throws.

#include <fmt/core.h>

#include <cmath>
#include <string_view>
#include <weft/error.hpp>

namespace weft::detail {

template <class Number>
Number required(Number value, bool fits, std::string_view name, std::string_view range) {
  if (!fits) throw Error(fmt::format("{} must be {}, and is {}", name, range, value));
  return value;
}

inline double positive(double value, std::string_view name) {
  return required(value, std::isfinite(value) && value > 0, name, "finite and above 0");
}

inline double not_negative(double value, std::string_view name) {
  return required(value, std::isfinite(value) && value >= 0, name, "finite and not negative");
}

inline double below_one(double value, std::string_view name) {
  return required(value, value >= 0 && value < 1, name, "at least 0 and less than 1");
}

inline double share(double value, std::string_view name) {
  return required(value, value > 0 && value <= 1, name, "above 0 and at most 1");
}

inline double proportion(double value, std::string_view name) {
  return required(value, value >= 0 && value <= 1, name, "from 0 to 1");
}

inline std::int64_t count_from(std::int64_t least, std::int64_t value, std::string_view name) {
  constexpr std::int64_t most = 1'000'000'000;
  return required(value, value >= least && value <= most, name,
                  fmt::format("from {} to {}", least, most));
}

/// `fraction * count`, rounded up. The factor just below 1 keeps floating-point error from turning
/// 0.07 of 100 into 8.
inline std::int64_t share_of(double fraction, std::int64_t count) {
  return static_cast<std::int64_t>(std::ceil(fraction * static_cast<double>(count) * (1 - 1e-12)));
}

}  // namespace weft::detail
