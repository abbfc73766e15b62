#pragma once

#include <optional>
#include <stop_token>
#include <weft/launch.hpp>

namespace weft::cli {

/// Installs handlers so that SIGINT and SIGTERM only request a stop, through the returned token. A
/// second SIGINT ends the process at once. Call this function only once.
std::stop_token stop_on_signals();

/// The signal that requested the stop, or 0.
int stop_signal();

/// For the signals that a launcher may send to all its processes: SIGTERM, SIGINT, SIGHUP, SIGUSR1
/// and SIGUSR2. The first ignores them. The second keeps them for take_signal(), except for those
/// that are ignored already, as under nohup.
void ignore_signals();
void queue_signals();
std::optional<ReceivedSignal> take_signal();

/// The exception that ends a command which a signal stopped before it was done.
struct Interrupted {
  int signal;
};

}  // namespace weft::cli
