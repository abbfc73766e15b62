#pragma once

// Thread-safe. Setting a handler waits for a line that is being logged, and does not throw.

#include <cstdint>
#include <functional>
#include <string_view>

namespace weft {

enum class LogLevel : std::uint8_t { info, warning, error };

using LogHandler = std::function<void(LogLevel, std::string_view message)>;

/// Sets the log handler of the whole process, and returns the previous one. The handler is called
/// on any thread, one line at a time, and must not call Weft or throw. By default, and after an
/// empty handler, warnings and errors go to standard error.
LogHandler set_log_handler(LogHandler handler);

}  // namespace weft
