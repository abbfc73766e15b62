// Text helpers for the messages of weft::job and of the `weft` command.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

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

/// A line for each row, with the columns aligned.
inline std::vector<std::string> table_lines(const std::vector<std::vector<std::string>>& rows) {
  const auto characters = [](const std::string& cell) {
    const auto starts_one = [](unsigned char byte) { return (byte & 0xC0) != 0x80; };
    return static_cast<std::size_t>(std::ranges::count_if(cell, starts_one));
  };
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], characters(row[i]));
  }
  std::vector<std::string> lines;
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i)
      line += row[i] + std::string(widths[i] + 2 - characters(row[i]), ' ');
    lines.push_back(line.substr(0, line.find_last_not_of(' ') + 1));
  }
  return lines;
}

}  // namespace weft::job
