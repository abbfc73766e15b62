#pragma once

#include <string>
#include <string_view>
#include <weft/log.hpp>

namespace weft::detail {

/// Escapes the control characters in text from a user or a peer, so that the text cannot forge a
/// log line or send commands to a terminal.
std::string printable(std::string_view text);

/// Hands one line, made printable, to the log handler.
void log(LogLevel level, std::string_view message);

}  // namespace weft::detail
