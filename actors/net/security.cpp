#include "actors/net/security.hpp"

#include <fmt/core.h>

namespace weft::actors {

Security::Security(const std::optional<TlsFiles>& tls, bool insecure)
    : credentials_(tls ? std::make_shared<Credentials>(*tls) : nullptr), insecure_(insecure) {
  // Try a session here, so that a key that TLS cannot use fails at startup, not on each connection.
  open(TlsSession::Side::accepted);
}

Identity Security::identify(const std::string& name, Role role, const std::string& fallback) const {
  Identity identity{name.empty() ? fallback : name, role};
  if (!credentials_ || !name.empty()) check_name(identity.name, role);
  return credentials_ ? credentials_->claim(name, role) : identity;
}

void Security::allow(std::string_view action, const Address& address) const {
  if (credentials_ || insecure_ || address.is_loopback()) return;
  fail_to(action, address.where(),
          "off loopback a link needs TLS; set tls, or allow it in the clear with insecure");
}

Address Security::parse(std::string_view action, const std::string& address) const {
  Address parsed = Address::parse(action, address);
  allow(action, parsed);
  return parsed;
}

std::unique_ptr<TlsSession> Security::open(TlsSession::Side side, const std::string& host) const {
  return credentials_ ? std::make_unique<TlsSession>(credentials_, side, host) : nullptr;
}

Status Security::own_status(std::string name) const {
  const Identity own = credentials_ ? credentials_->dated_identity() : Identity();
  return {.name = std::move(name),
          .certificate_expiry = own.certificate_expiry,
          .certificate_overdue = own.certificate_overdue};
}

void check_peer_name(const Address& dialled, const Identity& answerer) {
  if (dialled.name.empty() || dialled.name == answerer.name) return;
  throw Error(fmt::format(R"("{}" answered where "{}" was expected)", answerer.name, dialled.name));
}

}  // namespace weft::actors
