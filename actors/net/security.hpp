#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <weft/tls.hpp>

#include "actors/net/address.hpp"
#include "actors/net/tls.hpp"

namespace weft::actors {

/// How one party's links are protected, and so where they may go.
class Security {
 public:
  /// Reads the files.
  Security(const std::optional<TlsFiles>& tls, bool insecure);

  /// Null without TLS.
  const std::shared_ptr<const Credentials>& credentials() const { return credentials_; }
  /// Who the party is. An empty name is the certificate's or, without one, `fallback`. Throws if
  /// the name is ill-formed, or the certificate is for another name or role.
  Identity identify(const std::string& name, Role role, const std::string& fallback = {}) const;

  /// Throws "cannot ACTION ..." if it is off loopback, and links there would be in the clear
  /// although nobody has asked for that. No name is looked up for this, and no packet sent.
  void allow(std::string_view action, const Address& address) const;
  /// Address::parse, and then allow().
  Address parse(std::string_view action, const std::string& address) const;
  /// Null without TLS. `host` is the one that was dialled.
  std::unique_ptr<TlsSession> open(TlsSession::Side side, const std::string& host = {}) const;
  /// When the party's own certificate ends.
  std::optional<std::chrono::sys_seconds> certificate_expiry() const;

 private:
  std::shared_ptr<const Credentials> credentials_;
  bool insecure_;
};

/// Throws if the address that was dialled asks for another name.
void check_answerer(const Address& dialled, const Identity& answerer);

}  // namespace weft::actors
