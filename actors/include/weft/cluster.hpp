#pragma once

#include <chrono>
#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>
#include <weft/node.hpp>
#include <weft/site.hpp>
#include <weft/status.hpp>
#include <weft/tls.hpp>

namespace weft {

namespace actors {
class Runtime;
}

struct ClusterOptions {
  /// How many threads compute for the nodes in this process. 0 means available_cores().
  int threads = 0;
  /// The longest that connecting and the handshake may take.
  std::chrono::milliseconds connect_timeout = std::chrono::seconds(10);
  /// A peer that has sent nothing for this long is lost. A busy one still sends heartbeats.
  std::chrono::milliseconds heartbeat_timeout = std::chrono::seconds(20);
  /// The longest that a connected node may take over a request, and that any wait may last.
  std::chrono::milliseconds request_timeout = std::chrono::hours(1);
  /// How many bytes of tensors may wait for one peer to read them. Beyond that, the peer counts as
  /// lost. One message counts for at most a quarter of this.
  std::uint64_t max_backlog = std::uint64_t{2} << 30;

  /// The name by which nodes know this program. By default its certificate's name, or else "home".
  std::string name;
  /// The TLS files, with a coordinator's certificate, for this program's links as a driver. Without
  /// them, links must stay on loopback, unless `insecure` is set. A node has its own, in its
  /// SiteConfig.
  std::optional<TlsFiles> tls;
  bool insecure = false;
};

/// The bytes that have crossed a cluster's sockets.
struct Traffic {
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
};

/// A result of Cluster::find: a listing, and the node that publishes it.
struct Found {
  Node node;
  Listing listing;
};

/// Weft's runtime inside a program: its actors, and its links to other nodes. A program may have
/// any number of clusters, at once or in turn. Thread-safe. A call that fails throws an Error.
class Cluster {
 public:
  explicit Cluster(const ClusterOptions& options = {});
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  /// Stops the cluster's nodes, each after its current step, and fails every call that still waits.
  /// Work that has only been queued is dropped, so call sync() first if it matters. It waits only
  /// for the last optimiser steps of served models, for up to 10 seconds.
  ~Cluster();

  /// Starts a node in this process, and drives it. Names within a cluster must differ.
  Node spawn(const SiteConfig& config);
  /// The same, with nothing published. A template, so that no list in braces is taken for a string.
  template <std::convertible_to<std::string> Name>
  Node spawn(const Name& name) {
    SiteConfig config;
    config.name = name;
    return spawn(config);
  }
  /// Drives the node that listens at HOST:PORT, or at NAME@HOST:PORT if it must have that name.
  /// HOST is a name, an IPv4 address, or an IPv6 address in brackets. Waits for the handshake.
  Node connect(const std::string& address);
  /// Like connect(), but does not wait, and redials with back-off whenever there is no link. A link
  /// that connect() has made counts. Throws only for an address that can never work.
  void invite(const std::string& address);
  /// Drives every site that joins at HOST:PORT, and answers ask_status there. Returns the bound
  /// address, with port 0 replaced by the free port that was chosen.
  std::string listen(const std::string& address);
  /// Drives the nodes that `weft launch` starts for this program, and returns them by rank: they
  /// are named "rank-1", "rank-2" and so on. Waits until all are connected, also when it is called
  /// again after one was lost. A node that is restarted appears in nodes() by itself.
  ///
  /// The links have their own TLS, whatever the cluster's options say. Only one cluster at a time
  /// can drive these nodes, and the next gets fresh ones. Throws unless is_launched(), if a rank
  /// does not come within the launch's timeout, or on a request to `stop`. See docs/launching.md.
  std::vector<Node> launched(const std::stop_token& stop = {});
  /// Starts a node in this process for others to drive, until the cluster ends. It listens, joins,
  /// or both, and this does not wait for a driver.
  Site serve(const SiteConfig& config);
  /// The owner's handle to a node that spawn() has started. Throws for any other.
  Site site(const Node& node) const;

  /// The connected nodes, in the order of their names. A site that was lost and has reconnected is
  /// a new Node with the old name. Does not wait.
  std::vector<Node> nodes() const;
  /// Waits until at least `count` nodes are connected or the timeout passes, and returns whether
  /// they are connected.
  bool wait_for(std::size_t count, std::chrono::milliseconds timeout) const;

  /// Finds the listings of the connected nodes that have each of `words` as their name or as a tag,
  /// in the order that the nodes were added. Waits.
  std::vector<Found> find(const std::vector<std::string>& words) const;
  /// Node::sync for every node that has been given work since it was last synchronised.
  void sync() const;

  /// The calling program's own CPU.
  Place home() const;
  Traffic traffic() const;

  /// For Weft's own use.
  const std::shared_ptr<actors::Runtime>& runtime() const { return runtime_; }

 private:
  std::shared_ptr<actors::Runtime> runtime_;
};

/// Whether this program is the driver of `weft launch`, or of `weft train` under a launcher, so
/// that Cluster::launched can give it nodes. It only reads the environment.
bool is_launched();

/// Asks the driver or node that listens at [NAME@]HOST:PORT for its status, and waits. It uses only
/// these options: `tls`, with any certificate but a site's, `insecure`,
/// `connect_timeout` and `heartbeat_timeout`. Throws an Error if it gets no status.
Status ask_status(const std::string& address, const ClusterOptions& options = {});

}  // namespace weft
