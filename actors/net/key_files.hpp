#pragma once

// The internals of Credentials, for the code that passes them to OpenSSL.

#include <functional>
#include <mutex>
#include <vector>

#include "actors/net/credentials.hpp"
#include "actors/net/x509.hpp"

namespace weft::actors {

/// The authorities and revocation lists against which peers' certificates are verified.
class TrustStore {
 public:
  explicit TrustStore(const TlsFiles& files);
  /// Trusts one authority, and has no revocation list.
  explicit TrustStore(X509& authority);

  /// X509_V_OK, or why `leaf` is not to be trusted. `purpose` is one of X509_PURPOSE_*, or 0.
  int judge(X509* leaf, STACK_OF(X509) * others, int purpose) const;
  /// The error message for a failed result of judge().
  static std::string refusal(const X509* leaf, int verdict);

 private:
  x509::Owned<X509_STORE, X509_STORE_free> store_;
};

/// Certificates, of which the first is the holder's own.
class Chain {
 public:
  explicit Chain(std::vector<x509::Certificate> certificates);

  X509* leaf() const { return certificates_.front().get(); }
  STACK_OF(X509) * others() const { return others_.get(); }
  std::string pem() const;

 private:
  static void release(STACK_OF(X509) * stack) { sk_X509_free(stack); }

  std::vector<x509::Certificate> certificates_;
  x509::Owned<STACK_OF(X509), release> others_;
};

/// Whether Credentials::sign gave `signature` for `message` with the key of this certificate. It
/// does not check the certificate.
bool is_signed_by(const X509& certificate, std::span<const std::uint8_t> message,
                  std::span<const std::uint8_t> signature);

/// This end's certificate chain and private key. While it exists, it counts in the certificate
/// expiry metric.
struct CertifiedKey {
  explicit CertifiedKey(const TlsFiles& files);
  CertifiedKey(const CertifiedKey&) = delete;
  CertifiedKey& operator=(const CertifiedKey&) = delete;
  ~CertifiedKey();

  Chain chain;
  x509::Key key;
  Identity identity;  ///< With its dates.
  std::chrono::sys_seconds expiry;
  std::string digest;  ///< Of the first certificate.
};

/// A value that is loaded from files, and reloaded when they change. A failed reload warns and
/// keeps the old value. Thread-safe.
template <class T>
class Watched {
 public:
  /// Takes the previous value, which is null the first time.
  using Load = std::function<std::shared_ptr<const T>(const T*)>;

  Watched(std::vector<std::filesystem::path> files, Load load);
  std::shared_ptr<const T> get();

 private:
  std::vector<std::filesystem::path> files_;
  Load load_;
  std::mutex mutex_;
  std::string loaded_;  ///< The files' stamp at the last success.
  std::string warned_;  ///< The files' stamp at the last failure.
  std::shared_ptr<const T> value_;
};

extern template class Watched<TrustStore>;
extern template class Watched<CertifiedKey>;

/// The two are watched separately, so that a half-finished renewal does not delay a revocation.
struct Credentials::Files {
  explicit Files(const TlsFiles& files);

  const TlsFiles paths;
  Watched<TrustStore> trust;
  Watched<CertifiedKey> proof;
};

}  // namespace weft::actors
