#pragma once

// Weft's Prometheus metrics. They cover the whole process, over all its clusters, and a metric is
// absent until it has a value. docs/monitoring.md lists them. Everything here is thread-safe.

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <weft/training.hpp>

namespace weft::monitoring {
class HttpServer;
}

namespace weft::metrics {

/// Every metric, in Prometheus's text format. Waits for no node, and for no computation.
std::string text();

/// Record the training loss and the gradient norm, for a program with its own training loop. A
/// Federation records both for each round.
void record_loss(double loss);
void record_gradient_norm(double norm);
/// Records an evaluation's loss, and its accuracy and AUCs if it has them.
void record_evaluation(const Evaluation& evaluation);

struct ServerOptions {
  /// Decides the answer to /readyz, and is called on the server's threads. If it is empty, the
  /// program is always ready.
  std::function<bool()> is_ready;
  /// Whether the server may listen on an address other than loopback. Anyone who can reach the port
  /// can then read the metrics.
  bool is_public = false;
};

/// Serves /metrics, /targets, /healthz and /readyz over plain HTTP, from threads of its own.
class Server {
 public:
  /// Listens at HOST:PORT, where HOST is an IPv4 address or "localhost", and port 0 picks a free
  /// port. Throws an Error if it cannot listen there, or if HOST is not loopback and `is_public` is
  /// false.
  explicit Server(std::string_view address, const ServerOptions& options = {});
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  /// Waits for the requests under way.
  ~Server();

  /// HOST:PORT, with the port that was picked.
  std::string address() const;

 private:
  std::unique_ptr<monitoring::HttpServer> http_;
};

}  // namespace weft::metrics
