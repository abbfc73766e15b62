#pragma once

// Certificates for the ends of a launch, which share one secret and no files. Each end derives the
// same authority from the secret, and issues its own certificate for a fresh key.

#include <filesystem>
#include <string>
#include <string_view>
#include <weft/tls.hpp>

#include "actors/messages/packet.hpp"

namespace weft::actors {

struct PemTexts {
  std::string ca;
  std::string cert;
  std::string key;
};

/// Defined in authority.cpp, with the other code that makes certificates.
PemTexts certify_by_secret(std::string_view secret, const Identity& holder);

/// Such a certificate, or any other, as TLS files that are only in memory, so that no key is left
/// on a disk.
class SecretCertificate {
 public:
  SecretCertificate(std::string_view secret, const Identity& holder)
      : SecretCertificate(certify_by_secret(secret, holder)) {}
  explicit SecretCertificate(const PemTexts& texts);

  /// This user's processes can open them while this object lives.
  const TlsFiles& files() const { return files_; }

 private:
  class MemoryFile {
   public:
    MemoryFile();
    MemoryFile(const MemoryFile&) = delete;
    MemoryFile& operator=(const MemoryFile&) = delete;
    ~MemoryFile();

    /// Returns the file's path.
    std::filesystem::path fill(const std::string& text) const;

   private:
    int descriptor_;
  };

  MemoryFile ca_;
  MemoryFile cert_;
  MemoryFile key_;
  TlsFiles files_;
};

}  // namespace weft::actors
