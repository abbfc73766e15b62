#pragma once

// Requests to a coordinator, such as those of `weft submit`. They use the port and the mutual TLS
// that sites use. A request and its answer are bytes, whose meaning is up to the handler. See
// docs/protocol.md.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>
#include <weft/authority.hpp>
#include <weft/error.hpp>
#include <weft/tls.hpp>

namespace weft {

class Cluster;

/// The largest request, and the largest answer.
inline constexpr std::size_t max_request_bytes = std::size_t{1} << 20;

/// The client at the other end of a connection.
struct Requester {
  /// The name in its certificate. Without TLS, only its own claim.
  std::string name;
  /// `submitter`, or `coordinator` for a client with this coordinator's own certificate.
  CertificateRole role = CertificateRole::submitter;
  bool authenticated = false;    ///< Whether a certificate proves the name and the role.
  std::uint64_t connection = 0;  ///< Never 0, and never reused in this process.
  std::string address;           ///< Its HOST:PORT.
};

/// Both functions run in one actor that has a thread of its own, one call at a time. They may wait
/// for the disk: no site waits for them, but the other clients do.
struct RequestHandler {
  /// Returns the answer. The text of an exception reaches the client, as a RequestRefused, and the
  /// connection stays open. The request is aligned for a FlatBuffer, and is not verified.
  std::function<std::vector<std::uint8_t>(const Requester&, std::span<const std::uint8_t>)> answer;
  /// Called once for each connection that has ended, after its last request. May be empty.
  std::function<void(const Requester&)> closed;
};

/// Answers requests at each address where the cluster listens, for as long as this object exists.
/// With TLS, a client needs a submitter's certificate, or the coordinator's own.
///
/// A connection has one request at a time. It ends when its client has been silent for the
/// cluster's `heartbeat_timeout`, or has made no request for 10 minutes. There may be 128
/// connections, and 64 of one name.
class RequestServer {
 public:
  /// Throws if the cluster already has a RequestServer.
  RequestServer(Cluster& cluster, RequestHandler handler);
  RequestServer(const RequestServer&) = delete;
  RequestServer& operator=(const RequestServer&) = delete;
  /// Waits for a call of the handler that is running. The handler is never called afterwards, not
  /// even for the connections that are still open.
  ~RequestServer();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// How a client reaches a coordinator.
struct ClientOptions {
  /// Without these, the address must be on loopback, unless `insecure` is set.
  std::optional<TlsFiles> tls;
  bool insecure = false;
  /// An HTTP proxy, as [http://][USER:PASSWORD@]HOST:PORT. May be empty.
  std::string proxy;
  /// The longest that connecting and the handshake may take.
  std::chrono::milliseconds connect_timeout = std::chrono::seconds(10);
  /// A coordinator that has sent nothing for this long is lost. A busy one still sends heartbeats.
  std::chrono::milliseconds heartbeat_timeout = std::chrono::seconds(20);
  /// The longest that one request and its answer may take.
  std::chrono::milliseconds request_timeout = std::chrono::minutes(10);
  /// A request to stop ends any wait with an Error.
  std::stop_token stop;
};

/// The coordinator has received a request, and its handler has thrown. The text is the handler's.
class RequestRefused : public Error {
 public:
  using Error::Error;
};

/// One connection to a RequestServer. It needs no Cluster and starts no thread, so it is silent
/// between requests: after a pause of 20 seconds, by default, the coordinator ends the connection.
/// Not thread-safe.
class RequestClient {
 public:
  /// Connects to [NAME@]HOST:PORT, and waits until the coordinator has accepted this client.
  /// Throws an Error if it cannot connect, if the peer is no coordinator, or if it is refused.
  explicit RequestClient(const std::string& address, const ClientOptions& options = {});
  RequestClient(RequestClient&& other) noexcept;
  RequestClient& operator=(RequestClient&& other) noexcept;
  ~RequestClient();

  /// The coordinator's name.
  const std::string& coordinator() const;
  /// Sends a request, and waits for its answer. After a RequestRefused, or an Error for a request
  /// over `max_request_bytes`, the connection can still be used. After any other Error it is lost,
  /// and the handler may or may not have had the request.
  std::vector<std::uint8_t> ask(std::span<const std::uint8_t> request);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft
