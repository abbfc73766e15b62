#pragma once

// Plain values. Nothing here waits or throws, and threads may share a value that none of them
// changes.

#include <filesystem>

namespace weft {

/// The PEM files with which one end of a link proves who it is, and checks the other. Each is read
/// again when it changes, so a renewal or a revocation needs no restart. See docs/deployment.md.
struct TlsFiles {
  /// The authorities whose certificates this end accepts.
  std::filesystem::path ca;
  /// This end's certificate, followed by any intermediate ones.
  std::filesystem::path cert;
  /// Its private key, without a passphrase. A file that every user can read is refused.
  std::filesystem::path key;
  /// Revocation lists, of which one must be from the issuer of each peer. May be empty.
  std::filesystem::path crl;
  /// Where to keep a renewed certificate if `cert` cannot be written. That file is used in place of
  /// `cert` while it is newer, and is for the same key. May be empty. For a site with a
  /// `state_dir`, the default is renewed.pem there.
  std::filesystem::path renewed{};
};

}  // namespace weft
