#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>
#include <weft/tls.hpp>

#include "actors/messages/packet.hpp"

namespace weft::actors {

/// Proof that the holder of a certificate vouches for some bytes.
struct Signature {
  std::string chain;  ///< In PEM: the signer's certificate, then any intermediate ones.
  std::vector<std::uint8_t> bytes;
};

/// The certificate and key of a node or driver, and the authorities that it trusts. Each use checks
/// whether the files have changed. If the new files are invalid, it warns and keeps the old ones.
/// Thread-safe.
class Credentials {
 public:
  /// Throws an Error that names the file and the cause.
  explicit Credentials(const TlsFiles& files);
  Credentials(const Credentials&) = delete;
  Credentials& operator=(const Credentials&) = delete;
  ~Credentials();

  /// The certificate's name and role, which a renewal cannot change.
  const Identity& identity() const { return identity_; }
  /// When the certificate expires, or an intermediate one if that is sooner.
  std::chrono::sys_seconds expiry() const;
  /// As identity(), with the dates of the present certificate.
  Identity dated_identity() const;
  /// Returns the identity with this role and name, or with the certificate's name if `name` is
  /// empty. Throws if the certificate does not allow that identity.
  Identity claim(const std::string& name, Role role) const;

  /// Signs `message`, which must itself say what the signature is for. No signature made here is
  /// valid in a TLS handshake.
  Signature sign(std::span<const std::uint8_t> message) const;
  /// Returns the signer's identity. Throws unless the chain leads to a trusted authority, is
  /// neither expired nor revoked, and its key signed exactly this message.
  Identity verify(std::span<const std::uint8_t> message, const Signature& signature) const;

  struct Files;
  Files& files() const { return *files_; }

 private:
  std::unique_ptr<Files> files_;
  Identity identity_;
};

/// The warning for a certificate that is overdue, or nothing. Its text changes once a day.
std::optional<std::string> expiry_warning(const Identity& holder);

/// Throws unless a certificate for `certified` entitles its holder to be `claimed`. Apart from its
/// own role, a coordinator or a submitter may observe.
void check_claim(const Identity& claimed, const Identity& certified);

}  // namespace weft::actors
