#pragma once

// Making certificates, as `weft certs` does. Keys are P-256. No function here replaces a key or a
// certificate, and each error names its file. See docs/deployment.md.
//
// Each call waits only for the disk, throws an Error if it fails, and is thread-safe.

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>
#include <weft/tls.hpp>

namespace weft {

/// What a certificate allows.
enum class CertificateRole : std::uint8_t {
  coordinator = 0,  ///< To drive sites, and to ask for a status.
  site = 1,         ///< To be driven.
  observer = 2,     ///< To ask for a status.
  submitter = 3,    ///< To make requests, such as `weft submit`, and to ask for a status.
};

std::string to_string(CertificateRole role);

struct IssuedCertificate {
  std::string name;
  CertificateRole role = CertificateRole::site;
  std::string serial;   ///< In hexadecimal.
  std::string expires;  ///< Such as "2031-01-31 12:00:00Z".
  bool revoked = false;
};

/// Writes a private key, NAME.key, and a signing request, NAME.csr, into `out`. Returns the path of
/// the request, which is the only file to send to the authority.
std::filesystem::path request_certificate(const std::string& name,
                                          const std::filesystem::path& out);

/// A certificate authority: a folder with ca.pem, the secret ca.key, the revocation list crl.pem,
/// and a copy of each certificate in issued/. Several processes may use it at once.
class Authority {
 public:
  /// Creates a new authority in `folder`. Throws if the folder already holds one.
  static Authority create(const std::filesystem::path& folder,
                          std::chrono::seconds lifetime = std::chrono::days(3650));
  explicit Authority(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// Writes the certificate NAME.pem into `out`, for the key in the signing request `request`,
  /// which must ask for that name. Without a request, it also makes NAME.key there. Returns the
  /// files to use; `key` is empty if a request was given. The certificate is valid from a day ago,
  /// for clocks that are behind, and expires no later than the authority.
  TlsFiles issue(const std::string& name, CertificateRole role, const std::filesystem::path& out,
                 const std::optional<std::filesystem::path>& request = {},
                 std::chrono::seconds lifetime = std::chrono::days(365)) const;
  /// Revokes all of a name's certificates, by adding them to crl.pem. With `serial`, it revokes
  /// only that certificate and those for the same key, which are its renewals. Returns them. Throws
  /// if there is none.
  std::vector<IssuedCertificate> revoke(const std::string& name,
                                        const std::string& serial = {}) const;
  /// All issued certificates, sorted by name.
  std::vector<IssuedCertificate> list() const;

 private:
  std::filesystem::path folder_;
};

}  // namespace weft
