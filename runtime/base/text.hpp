#pragma once

#include <string>
#include <string_view>
#include <weft/log.hpp>

namespace weft::detail {

/// Text from a user or a peer, with control characters escaped: it cannot forge a line of a log or
/// steer a terminal.
std::string printable(std::string_view text);

/// Hands one line, made printable, to the log handler.
void log(LogLevel level, std::string_view message);

}  // namespace weft::detail
