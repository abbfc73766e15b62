#pragma once

// What a command shows while it runs. Thread-safe. Each line is made printable, and flushed.

#include <string>
#include <string_view>
#include <vector>
#include <weft/log.hpp>
#include "actors/job/common/text.hpp"

namespace weft::cli {

using job::counted;
using job::printable;
using job::quote;

/// A line on standard output.
void say(std::string_view line);
using Rows = std::vector<std::vector<std::string>>;
/// Lines on standard output, whose cells are aligned in columns.
void say_table(const Rows& rows);

/// From now on, standard error has one JSON object a line: the whole log, and all that is said.
void log_as_json();
/// On standard error. As text, LogLevel::info is left out. `node` is a simulated site that said it.
void log(LogLevel level, std::string_view message, std::string_view node = {});
/// Why the command has failed, in any number of lines.
void complain(const std::string& message);

/// Draws a bar, from 0 to 1, if standard output is a terminal. The next line takes its place.
void show_progress(std::string_view before, double fraction, std::string_view after);

}  // namespace weft::cli
