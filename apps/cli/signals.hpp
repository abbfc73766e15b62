#pragma once

#include <stop_token>

namespace weft::cli {

/// Installs handlers so that SIGINT and SIGTERM only request a stop, through the returned token. A
/// second SIGINT ends the process at once. Call this function only once.
std::stop_token stop_on_signals();

/// The signal that requested the stop, or 0.
int stop_signal();

/// The exception that ends a command which a signal stopped before it was done.
struct Interrupted {
  int signal;
};

}  // namespace weft::cli
