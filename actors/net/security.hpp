#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <weft/status.hpp>
#include <weft/tls.hpp>

#include "actors/net/address.hpp"
#include "actors/net/tls.hpp"

namespace weft::actors {

/// The TLS settings of a node or driver, which also decide the addresses that its links may use.
class Security {
 public:
  /// Reads the TLS files, if given.
  Security(const std::optional<TlsFiles>& tls, bool insecure);

  /// Null without TLS.
  const std::shared_ptr<const Credentials>& credentials() const { return credentials_; }
  /// This end's identity. An empty `name` means the certificate's name or, without TLS, `fallback`.
  /// Throws if the name is ill-formed, or the certificate is for another name or role.
  Identity identify(const std::string& name, Role role, const std::string& fallback = {}) const;

  /// Throws "cannot ACTION ..." if the address is off loopback, and neither TLS nor `insecure` is
  /// set. It makes no DNS lookup, and sends no packet.
  void allow(std::string_view action, const Address& address) const;
  /// Address::parse, and then allow().
  Address parse(std::string_view action, const std::string& address) const;
  /// Starts a TLS session, or returns null without TLS. `host` is the host that was dialled.
  std::unique_ptr<TlsSession> open(TlsSession::Side side, const std::string& host = {}) const;
  /// A status that has only this name, and the dates of this end's certificate.
  Status own_status(std::string name) const;

 private:
  std::shared_ptr<const Credentials> credentials_;
  bool insecure_;
};

/// Throws if the dialled address has a NAME@, and the peer that answered has another name.
void check_peer_name(const Address& dialled, const Identity& answerer);

}  // namespace weft::actors
