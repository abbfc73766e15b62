#pragma once

// The parts of an authority that enrolment uses. They are defined in authority.cpp, with the other
// code that makes certificates.

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "actors/net/secret_certificate.hpp"
#include "actors/net/x509.hpp"

namespace weft::actors {

/// A certificate is valid from so long before it is issued, for clocks that are behind.
inline constexpr std::chrono::days backdating{1};
/// How the name of an authority from Authority::create begins.
inline constexpr std::string_view authority_name_prefix = "Weft authority ";

/// A new P-256 key.
x509::Key new_key();
std::string private_pem(const x509::Key& key);

/// The role of an unexpired and unrevoked certificate in the authority's issued/ that has the name
/// of `holder`, and another role.
std::optional<Role> other_role_of(const std::filesystem::path& authority, const Identity& holder);

/// An authority whose key is at hand.
class Issuer {
 public:
  struct Issued {
    x509::Certificate certificate;
    bool is_revoked = false;
  };

  /// Reads ca.pem and ca.key. Throws if they do not match, or the authority has expired.
  explicit Issuer(std::filesystem::path folder);

  const std::filesystem::path& folder() const { return folder_; }
  X509& certificate() const { return *certificate_; }
  std::string sign(std::string_view message) const { return x509::sign(key_.get(), message); }

  /// Makes a certificate, and keeps a copy in issued/.
  x509::Certificate issue(const Identity& holder, EVP_PKEY* key,
                          std::chrono::seconds lifetime) const;
  /// Where that copy is.
  std::filesystem::path copy_of(const x509::Certificate& certificate) const;
  /// The certificates in issued/ for this name and key, by their expiry.
  std::vector<Issued> issued_to(const std::string& name, const EVP_PKEY* key) const;
  /// The revocation list, in PEM.
  std::string revocations() const;
  /// A new key, with a certificate for the role `signer` that lasts a day and is not recorded.
  PemTexts certify_signer() const;

 private:
  std::filesystem::path folder_;
  x509::Certificate certificate_;
  x509::Key key_;
};

}  // namespace weft::actors
