#pragma once

// The lines of text with which the processes of a launch find each other. docs/protocol.md gives
// their format. Each parse() throws an Error for a line that is malformed or of another version.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "actors/core/time.hpp"

namespace weft::actors {

/// Rank 0's `weft` sets this variable for the driver. It holds the address of a Unix socket, at
/// which the driver gets a LaunchOffer and answers with a LaunchState.
inline constexpr const char* launch_variable = "WEFT_LAUNCH";
/// A driver has at most 4,096 links.
inline constexpr int max_launch_size = 4000;
inline constexpr std::size_t max_launch_line_bytes = 4096;

/// The name of a rank's node, such as "rank-3".
std::string rank_name(int rank);

/// What rank 0 writes into a shared folder for the other ranks.
struct RendezvousRecord {
  static RendezvousRecord parse(std::string_view line);
  std::string line() const;

  std::string secret;
  std::vector<std::string> addresses;  ///< Rank 0's HOST:PORT on each interface, the best first.
};

/// What rank 0's `weft` tells a cluster that asks for the launch's nodes.
struct LaunchOffer {
  /// Sent in place of an offer while another cluster has the nodes.
  static constexpr std::string_view taken = "taken\n";

  static LaunchOffer parse(std::string_view line);
  std::string line() const;

  int size = 1;  ///< The number of ranks, the driver included.
  Duration timeout{};
  std::string secret;
  std::string listen;   ///< The HOST:0 at which the driver is to listen.
  std::string metrics;  ///< Where the driver is to serve metrics. May be empty.
  bool metrics_public = false;
};

/// Whether, and to whom, nodes serve metrics.
enum class NodeMetrics : std::uint8_t { none, loopback, everyone };

/// What the driver tells rank 0's `weft`, and what that tells every other rank.
struct LaunchState {
  static LaunchState parse(std::string_view line);
  std::string line() const;

  std::uint16_t port = 0;  ///< Where the driver listens. 0 while no cluster asks for nodes.
  NodeMetrics metrics = NodeMetrics::none;
  std::optional<int> exit_status;  ///< The driver's, once it has ended.

  friend bool operator==(const LaunchState&, const LaunchState&) = default;
};

}  // namespace weft::actors
