// weft launch: runs a program as the driver of a launcher's other ranks.

#include "apps/cli/commands.hpp"
#include "apps/cli/signals.hpp"

namespace weft::cli {

std::filesystem::path own_program() {
  return std::filesystem::read_symlink("/proc/self/exe");
}

void run_launch(LaunchOptions options) {
  queue_signals();
  options.take_signal = take_signal;
  options.node_program = own_program();
  if (const int status = launch(options)) throw DriverFailed{status};
}

}  // namespace weft::cli
