#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>
#include <weft/requests.hpp>

#include "actors/net/link.hpp"
#include "actors/net/request_packets.hpp"
#include "actors/net/security.hpp"
#include "actors/net/socket.hpp"

namespace weft::actors {

/// The link of a client, such as `weft status` or `weft submit`. It uses no actors: each call waits
/// on the calling thread. Of the options, it uses the proxy, the timeouts and the stop token.
class ClientLink {
 public:
  /// Dials. With a `service`, also waits until a coordinator has accepted the client. `tls` is null
  /// for a link in the clear.
  ClientLink(Address address, Identity identity, Service service, std::unique_ptr<TlsSession> tls,
             const ClientOptions& options);
  /// The same, under the name and role of the certificate. Without TLS, as a submitter.
  static ClientLink open(const std::string& address, const Security& security, Service service,
                         const ClientOptions& options);

  /// The listener, once its hello has come.
  const Identity& peer() const { return peer_; }
  const Link& link() const { return link_; }

  /// Waits for the next packet. An Error has only the cause, and not the address.
  Packet receive(Duration timeout);
  /// As RequestClient::ask.
  Body ask(std::span<const std::uint8_t> request);

 private:
  void write_pending();
  void check_listener(const Hello& hello);

  Address address_;
  Service service_;
  ClientOptions options_;
  Socket socket_;
  Link link_;
  Identity peer_;
  std::vector<char> buffer_;
  std::span<const char> unread_;  ///< The part of `buffer_` that the link has yet to take.
  bool has_unread_ = false;       ///< Whether the link may hold more items, also in TLS.
  bool can_write_ = true;
  std::optional<std::string> failure_;  ///< Why the connection was lost.
};

}  // namespace weft::actors
