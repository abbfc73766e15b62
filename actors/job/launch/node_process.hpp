#pragma once

#include <deque>
#include <optional>
#include <string>
#include <weft/device.hpp>

#include "actors/core/time.hpp"
#include "actors/job/simulate/child_process.hpp"

namespace weft::job {

/// The device of a rank's node: the GPU of its local rank, going round if there are fewer GPUs than
/// ranks. Throws if `wanted` is a kind that the machine lacks.
DeviceList::Entry device_for(int local_rank, std::optional<Device::Kind> wanted,
                             const DeviceList& devices);

/// The quota of a node that may use all of its machine's memory, and its device's.
std::uint64_t whole_memory(const DeviceList& devices, const DeviceList::Entry& chosen);
/// The keys of a site's file that give a node its device, threads, memory and the driver's files.
std::string resources_to_toml(const DeviceList& devices, const DeviceList::Entry& chosen,
                              int threads);

/// A `weft node` process that joins a driver, and is started again if it dies. So a launcher, which
/// watches only the rank's own process, does not see that death. The node is killed with this
/// object. Nothing here waits.
class NodeProcess {
 public:
  /// `site_file` is the text of the node's settings.
  NodeProcess(std::string program, std::string name, std::string site_file);

  /// Logs the node's warnings and errors, and restarts it if it has ended. Throws if it keeps
  /// ending before it is ready. Call it every `poll_interval`.
  void supervise();
  /// Kills a node that was ready, so that supervise() starts it again.
  void restart();

 private:
  void read_output(actors::Time now);
  void log_held(actors::Time until);

  std::string program_;
  std::string name_;
  std::string site_file_;
  std::optional<ChildProcess> child_;
  actors::Time start_at_;
  bool is_ready_ = false;
  int failed_starts_ = 0;
  std::string early_output_;  ///< What the node has written before it was ready.
  /// Lines of its log, each with the time at which to pass it on.
  std::deque<std::pair<actors::Time, std::string>> held_;
};

}  // namespace weft::job
