#include "runtime/base/text.hpp"

#include <fmt/core.h>

#include <cstdio>
#include <mutex>
#include <utility>

#include "runtime/base/warning_scope.hpp"

namespace weft {
namespace {

struct Sink {
  std::mutex mutex;
  LogHandler handler;
};

// Never destroyed, since a cluster with static lifetime may log while the program exits.
Sink& sink() {
  static auto* const instance = new Sink;
  return *instance;
}

thread_local const detail::WarningSink* thread_sink = nullptr;

}  // namespace

detail::WarningScope::WarningScope(WarningSink sink)
    : sink_(std::move(sink)), outer_(std::exchange(thread_sink, sink_ ? &sink_ : nullptr)) {}

detail::WarningScope::~WarningScope() {
  thread_sink = outer_;
}

detail::WarningSink detail::WarningScope::current() {
  return thread_sink != nullptr ? *thread_sink : WarningSink();
}

LogHandler set_log_handler(LogHandler handler) {
  const std::scoped_lock lock(sink().mutex);
  return std::exchange(sink().handler, std::move(handler));
}

std::string detail::printable(std::string_view text) {
  std::string out;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const auto next = static_cast<unsigned char>(i + 1 < text.size() ? text[i + 1] : 0);
    if (byte < 0x20 || byte == 0x7f) {
      out += fmt::format("\\x{:02x}", byte);
    } else if (byte == 0xc2 && next >= 0x80 && next < 0xa0) {  // Unicode's C1 controls.
      out += fmt::format("\\u{:04x}", next);
      ++i;
    } else {
      out += text[i];
    }
  }
  return out;
}

void detail::log(LogLevel level, std::string_view message) {
  const std::string line = printable(message);
  if (level == LogLevel::warning && thread_sink != nullptr) return (*thread_sink)(line);
  const std::scoped_lock lock(sink().mutex);
  if (sink().handler) {
    sink().handler(level, line);
  } else if (level != LogLevel::info) {
    std::fprintf(stderr, "weft: %s: %s\n", level == LogLevel::error ? "error" : "warning",
                 line.c_str());
  }
}

}  // namespace weft
