#pragma once

// The console output of the commands. Thread-safe. Each line has its unprintable characters
// escaped, and is flushed.

#include <string>
#include <string_view>
#include <vector>
#include <weft/log.hpp>
#include "actors/job/common/text.hpp"

namespace weft::cli {

using job::counted;
using job::printable;
using job::quote;

/// Prints a line on standard output.
void print_line(std::string_view line);
using Rows = std::vector<std::vector<std::string>>;
/// Prints rows on standard output, with their cells aligned in columns.
void print_table(const Rows& rows);

/// Switches standard error to one JSON object per line. It then gets the whole log, and a copy of
/// each line that say() prints.
void log_as_json();
/// Logs a message on standard error. In the text format, LogLevel::info is left out. `node` names
/// the simulated site that logged the message, if any.
void log(LogLevel level, std::string_view message, std::string_view node = {});
/// Prints on standard error why the command has failed. The message may have several lines.
void print_error(const std::string& message);

/// Draws a progress bar for a `fraction` from 0 to 1, if standard output is a terminal. The next
/// line that is printed replaces the bar.
void show_progress(std::string_view before, double fraction, std::string_view after);

}  // namespace weft::cli
