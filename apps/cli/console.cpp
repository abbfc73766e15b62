#include "apps/cli/console.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <iostream>
#include <mutex>
#include <sstream>
#include <utility>

#include "runtime/base/json_text.hpp"

namespace weft::cli {
namespace {

constexpr int bar_width = 30;
constexpr int usual_columns = 80;

std::mutex mutex;
bool bar_is_shown = false;
std::atomic<bool> is_json = false;

void write_line(std::ostream& out, std::string_view line) {
  const std::scoped_lock lock(mutex);
  if (std::exchange(bar_is_shown, false)) std::cout << "\r\033[K" << std::flush;
  out << printable(line) + '\n' << std::flush;
}

/// Such as 2031-01-31T12:00:00.250Z.
std::string timestamp() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  return fmt::format("{:%FT%T}.{:03}Z", fmt::gmtime(now.tv_sec), now.tv_nsec / 1'000'000);
}

/// The terminal's width, or 0 unless standard output is a terminal that can redraw a line.
int terminal_columns() {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0) return 0;
  const char* kind = std::getenv("TERM");  // NOLINT(concurrency-mt-unsafe): nothing sets it.
  if (kind != nullptr && std::string_view(kind) == "dumb") return 0;
  // Open MPI gives each rank a terminal, also if its own output goes to a file.
  if (std::getenv("OMPI_COMM_WORLD_RANK") != nullptr) return 0;  // NOLINT(concurrency-mt-unsafe)
  return size.ws_col > 0 ? size.ws_col : usual_columns;
}

}  // namespace

void print_line(std::string_view line) {
  write_line(std::cout, line);
  log(LogLevel::info, line);
}

void print_table(const Rows& rows) {
  for (const std::string& line : job::table_lines(rows)) print_line(line);
}

void log_as_json() {
  is_json = true;
}

void log(LogLevel level, std::string_view message, std::string_view node) {
  const char* name = std::array{"info", "warning", "error"}.at(static_cast<std::size_t>(level));
  if (is_json) {
    write_line(std::cerr,
               fmt::format(R"({{"time":"{}","level":"{}",{}"message":{}}})", timestamp(), name,
                           node.empty() ? "" : R"("node":)" + detail::json_text(node) + ',',
                           detail::json_text(message)));
  } else if (level != LogLevel::info) {
    write_line(std::cerr, fmt::format("{}{}{}: {}", node, node.empty() ? "" : ": ", name, message));
  }
}

void print_error(const std::string& message) {
  if (is_json) return log(LogLevel::error, message);
  // Later lines are indented, so that text from a file or a peer cannot pose as a message.
  std::istringstream lines(message);
  std::string prefix = "weft: ";
  for (std::string line; std::getline(lines, line); prefix = "  ")
    write_line(std::cerr, prefix + line);
}

void show_progress(std::string_view before, double fraction, std::string_view after) {
  const int columns = terminal_columns();
  if (columns == 0) return;
  fraction = std::clamp(fraction, 0.0, 1.0);
  const std::string tail = fmt::format("] {:3.0f}%  {}", fraction * 100, after);
  const std::string head = fmt::format("{}  [", before);
  // A line that reaches the last column wraps, and could not be redrawn.
  const int room = columns - 1;
  const int width = std::clamp(room - static_cast<int>(head.size() + tail.size()), 0, bar_width);
  const std::string filled(static_cast<std::size_t>(fraction * width), '#');
  const std::string line = fmt::format("{}{:.<{}}{}", head, filled, width, tail);

  const std::scoped_lock lock(mutex);
  std::cout << fmt::format("\r{:.{}}\033[K", line, room) << std::flush;
  bar_is_shown = true;
}

}  // namespace weft::cli
