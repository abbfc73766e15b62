#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>
#include <weft/launch.hpp>

#include "actors/net/launch_messages.hpp"
#include "actors/net/socket.hpp"

namespace weft::job {

/// The launched program, and the socket at which its clusters ask for nodes. Unlike a ChildProcess,
/// it has this process's standard streams and gets its signals. It cannot outlive this object or
/// this process. Nothing here waits.
class DriverProcess {
 public:
  /// If the program cannot be run, that is logged, and its status is 126 or 127, as in a shell.
  DriverProcess(std::vector<std::string> command, actors::LaunchOffer offer);
  DriverProcess(const DriverProcess&) = delete;
  DriverProcess& operator=(const DriverProcess&) = delete;
  ~DriverProcess();

  /// Answers the program's clusters, notices its end, and returns what the ranks are to know.
  const actors::LaunchState& serve();
  /// The sockets on which serve() has work when they are readable.
  std::vector<int> descriptors() const;
  void forward(const ReceivedSignal& signal);

 private:
  void start(std::vector<std::string> command);
  void accept_cluster();
  void read_request();
  void notice_end();

  actors::LaunchOffer offer_;
  actors::Socket listener_;
  std::optional<actors::Socket> cluster_;  ///< The connection of the cluster that has the nodes.
  std::string request_;
  std::string program_;
  pid_t pid_ = -1;
  bool shares_terminal_;
  int forwarded_ = 0;  ///< The last signal that it was sent.
  actors::LaunchState state_;
};

}  // namespace weft::job
