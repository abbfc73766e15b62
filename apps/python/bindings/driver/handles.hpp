#pragma once

// What Python holds of a cluster and of a node.

#include <atomic>
#include <memory>
#include <weft/cluster.hpp>

#include "apps/python/bindings/call.hpp"

namespace weft::python {

/// Python's `Node` is a `Place`, that of the node's CPU.
struct NodePlace : Place {
  NodePlace(const Node& of_node) : Place(of_node), handle(of_node) {}

  Node handle;
};

/// A Cluster that Python ends by close(), and not by garbage collection, which may run on any
/// thread and holds the GIL. weft/_cluster.py closes those that are left at exit.
class OpenCluster {
 public:
  explicit OpenCluster(const ClusterOptions& options)
      : cluster_(std::make_shared<Cluster>(options)) {}

  /// Calls `function` with the cluster, inside a CallScope. Throws if the cluster is closed.
  template <class Function>
  auto use(const Function& function) {
    const CallScope call([this] { return is_closed_.load(); });
    const std::shared_ptr<Cluster> cluster = cluster_.load();
    if (!cluster) throw Error("the cluster is closed");
    return function(*cluster);
  }

  /// Call this without the GIL. Other threads' calls end, and the last of them ends the cluster.
  void close();

 private:
  std::atomic<std::shared_ptr<Cluster>> cluster_;
  std::atomic<bool> is_closed_ = false;
};

}  // namespace weft::python
