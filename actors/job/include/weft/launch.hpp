// What `weft launch` does in each process that a launcher starts. docs/launching.md describes it.
// A launched program does not need this header: it calls Cluster::launched.
//
// Link weft::job. An Error names an option by the matching flag of the `weft` command.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>
#include <weft/device.hpp>
#include <weft/site_file.hpp>

namespace weft {

struct ReceivedSignal {
  int number = 0;
  bool is_from_terminal = false;  ///< If so, the whole foreground process group got it.
};

struct LaunchOptions {
  /// The driver, which rank 0 runs: a program, as a shell would find it, and its arguments.
  std::vector<std::string> command;
  /// The path of the `weft` command, to start the nodes.
  std::filesystem::path node_program;
  /// The number of ranks to run on this machine, the driver included, if there is no launcher.
  std::optional<int> size;
  /// Where the ranks meet: a folder that all share, or else rank 0's HOST:PORT, which needs the
  /// environment variable WEFT_SECRET. A folder whose name has a colon needs a slash too.
  std::string rendezvous = ".";
  /// With a folder: the network interface at which the others reach rank 0. By default any.
  std::string network_interface;
  /// How long the ranks wait for each other, and a node for the driver's end after a signal.
  std::chrono::milliseconds timeout = std::chrono::minutes(5);
  /// The kind of the nodes' devices. By default GPUs, where there are some.
  std::optional<Device::Kind> device;
  int threads = 0;        ///< For each node. 0 means an equal share of its machine's cores.
  Monitoring monitoring;  ///< Where the driver serves metrics, unless it does so by itself.
  /// Returns the next signal that this process has received, if any. It is called about 20 times a
  /// second, and may be empty. Rank 0 passes each signal on to the driver.
  std::function<std::optional<ReceivedSignal>()> take_signal;
};

/// Whether a launcher has started this process as one of several ranks. False in a launched driver.
/// Throws if the launcher's environment variables are malformed.
bool is_launcher_rank();

/// Does this rank's part until the driver has ended, and returns the driver's exit status as a
/// shell gives it. Throws if the ranks cannot meet, or rank 0 is lost. Messages go to the log
/// handler.
int launch(const LaunchOptions& options);

}  // namespace weft
