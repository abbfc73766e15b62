#pragma once

#include <stop_token>

namespace weft::cli {

/// From now on SIGINT and SIGTERM only request a stop, through the token. A second SIGINT ends the
/// process at once. Call it only once.
std::stop_token stop_on_signals();

/// The signal that requested the stop, or 0.
int stop_signal();

/// Unwinds a command that was stopped before it was done.
struct Interrupted {
  int signal;
};

}  // namespace weft::cli
