#pragma once

#include <chrono>
#include <string>
#include <weft/job.hpp>

#include "runtime/base/interrupt.hpp"
#include "runtime/base/text.hpp"

namespace weft::job {

/// The longest that a run waits before it checks its stop token again.
inline constexpr std::chrono::milliseconds poll_interval{50};

/// Thrown to unwind a run that was asked to stop. weft::run() catches it.
struct Stopped {};

/// Passes a run's messages to its caller, and tells the run whether the caller has asked it to
/// stop.
class RunControl {
 public:
  explicit RunControl(const RunOptions& options) : options_(options) {}

  const RunOptions& options() const { return options_; }

  void info(std::string text) const { send({LogLevel::info, std::move(text)}); }
  void warn(std::string text) const { send({LogLevel::warning, std::move(text)}); }
  void send(RunMessage message) const {
    if (!options_.on_message) {
      detail::log(message.level, message.site + (message.site.empty() ? "" : ": ") + message.text);
      return;
    }
    message.text = detail::printable(message.text);
    options_.on_message(message);
  }

  void throw_if_stopped() const {
    if (options_.stop.stop_requested() || detail::poll_interrupt()) throw Stopped{};
  }

 private:
  const RunOptions& options_;
};

}  // namespace weft::job
