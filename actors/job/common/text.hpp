// Text helpers for the messages of weft::job and of the `weft` command.
#pragma once

#include <fmt/format.h>

#include <cctype>
#include <cstdint>
#include <string>
#include <string_view>

#include "runtime/base/text.hpp"

namespace weft::job {

using detail::printable;

/// Text from a user or a peer, escaped and in double quotes. Long text is cut short.
inline std::string quote(std::string_view text) {
  constexpr std::size_t longest = 80;
  return fmt::format("{:?}{}", text.substr(0, longest), text.size() > longest ? "..." : "");
}

inline std::string lower_case(std::string_view text) {
  std::string out;
  for (const unsigned char letter : text) out += static_cast<char>(std::tolower(letter));
  return out;
}

/// "1 site" or "4 sites".
inline std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace weft::job
