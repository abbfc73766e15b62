#pragma once

// What Weft tells Prometheus. It counts all that it does in this process, in every cluster, and a
// metric is absent until it has a value. docs/monitoring.md lists them. All here is thread-safe.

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

/// For a program with a training loop of its own. A Federation records both for each round.
void record_loss(double loss);
void record_gradient_norm(double norm);
/// Its loss, and its accuracy if it has one.
void record_evaluation(const Evaluation& evaluation);

struct ServerOptions {
  /// For /readyz, and called on the server's threads. If it is empty, the program is always ready.
  std::function<bool()> is_ready;
  /// Whether it may listen off loopback, where all who reach the port can read the metrics.
  bool is_public = false;
};

/// Serves /metrics, /healthz and /readyz over plain HTTP, from threads of its own.
class Server {
 public:
  /// At HOST:PORT, where HOST is an IPv4 address or "localhost", and port 0 picks a free one.
  /// Throws if it cannot listen there, or may not.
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
