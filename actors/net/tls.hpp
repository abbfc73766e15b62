#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "actors/core/time.hpp"
#include "actors/net/credentials.hpp"

namespace weft::actors {

struct CertifiedKey;

/// The SHA-256 of an authority's certificate in DER, as 32 bytes.
struct AuthorityPin {
  std::string digest;
};

/// Mutual TLS 1.3 for one connection, on memory buffers. It touches no socket, and so can raise no
/// signal. Once a call has thrown, only flush() may be used.
class TlsSession {
 public:
  enum class Side : std::uint8_t { dialled, accepted };

  /// The end that dialled names `host` to the other (SNI), unless it is empty or an IP address.
  TlsSession(std::shared_ptr<const Credentials> credentials, Side side,
             const std::string& host = {});
  /// For an applicant: an end that has dialled in order to enrol, and has no certificate yet. It
  /// accepts only a peer that shows the pinned authority's certificate, and one that it has issued.
  TlsSession(AuthorityPin pin, const std::string& host);
  TlsSession(const TlsSession&) = delete;
  TlsSession& operator=(const TlsSession&) = delete;
  ~TlsSession();

  /// Lets an applicant connect without a certificate, and shows it `authority`, a certificate in
  /// PEM. Any other peer still needs a certificate. Call it before the first read().
  void accept_applicants(std::string authority);
  /// For an applicant, once established(): the pinned authority's certificate, in PEM.
  std::string pinned_authority() const;

  /// Consumes bytes from the front of `bytes`, and returns their plaintext, which is valid until
  /// the next call. Returns an empty span only once it has consumed them all.
  std::span<const char> read(std::span<const char>& bytes);
  /// Whether the peer's certificate has been accepted, and write() may be called.
  bool established() const;
  /// The peer's identity, once established(). Throws if its certificate lacks a name or a role.
  Identity peer() const;
  /// Whether the peer is an applicant that has shown no certificate.
  bool is_peer_anonymous() const;
  /// Throws if the peer's certificate has been revoked or has expired since the handshake. Also
  /// looks for a renewal of this end's certificate.
  void review(Time now);
  /// When review() must run: when the peer's certificate expires, and in time for a renewal of this
  /// end's certificate to reach the peer before the old one expires.
  Time next_review() const;

  /// This end's chain in PEM, once after each renewal for the same key. Otherwise it is empty.
  std::string take_renewal();
  /// Replaces the peer's certificate with this chain, if the chain is trusted and has the same key,
  /// name and role. Returns whether it did. The handshake has proven that the peer has that key.
  bool accept_renewal(std::string_view chain);

  /// Appends the bytes of the handshake, or of an alert, that wait to be sent.
  void flush(std::vector<char>& out);
  /// Calls flush(), and then appends `plain`, encrypted.
  void write(std::span<const char> plain, std::vector<char>& out);

 private:
  void begin(Side side, const std::string& host, const CertifiedKey* proof);

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft::actors
