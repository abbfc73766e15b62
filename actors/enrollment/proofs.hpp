#pragma once

// Making and checking the signatures in a request for a certificate. A coordinator and the holder
// of the authority's key check them in the same way, so the holder need not trust the coordinator.
// A check that fails throws a RequestRefused.

#include <chrono>
#include <string>

#include "actors/enrollment/certificate_messages.hpp"
#include "actors/enrollment/enrollment_token.hpp"
#include "actors/net/x509.hpp"

namespace weft::actors {

/// A request whose signatures match. Nothing says yet that its token or certificate is genuine.
struct ProvenRequest {
  Identity holder;
  x509::Key key;
  std::string fingerprint;
  /// The name of its record: the token's id, or for a renewal the fingerprint.
  std::string id;
  x509::Certificate old;  ///< The certificate to renew. Null for an application.
};

std::chrono::sys_seconds date_now();
/// "2031-01-31 12:00:00Z".
std::string date_text(std::chrono::sys_seconds date);
std::chrono::sys_seconds end_of(const X509& certificate);
/// When two thirds of its lifetime have passed.
std::chrono::sys_seconds renewal_due(const X509& certificate);

/// 32 hexadecimal digits of a hash of the name, the role and the public key.
std::string request_fingerprint(const Identity& holder, const EVP_PKEY* key);
/// The SHA-256 of the public key of the token's secret, in hexadecimal.
std::string token_id(const EnrollmentToken& token);
/// What the authority signs to endorse a token.
std::string endorsement_text(const std::string& id, const Identity& holder,
                             std::chrono::sys_seconds expiry);

Application make_application(const EnrollmentToken& token, EVP_PKEY* key);
ProvenRequest prove(const Application& application);

RenewalRequest make_renewal(const Credentials& credentials);
ProvenRequest prove(const RenewalRequest& renewal);

/// Parses a certificate, and throws an Error unless `authority` has issued it for the request with
/// this fingerprint, and it is valid now.
x509::Certificate check_granted(const std::string& pem, X509& authority,
                                const std::string& fingerprint);

}  // namespace weft::actors
