#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::cli {

/// Text from a user or a peer with its control characters escaped, so that it stays one line and
/// cannot steer a terminal.
std::string printable(std::string_view text);
/// The same in double quotes, cut short if it is long.
std::string quote(std::string_view text);
/// Any text as a JSON string. Bytes that are not UTF-8 become U+FFFD.
std::string json_text(std::string_view text);

std::string lower_case(std::string_view text);

/// "1 site" or "4 sites".
std::string counted(std::int64_t count, std::string_view noun);

/// The name that `word` is most likely a slip for, if any is close.
std::optional<std::string_view> nearest(std::string_view word,
                                        const std::vector<std::string_view>& names);

}  // namespace weft::cli
