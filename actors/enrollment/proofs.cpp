#include "actors/enrollment/proofs.hpp"

#include <fmt/chrono.h>

#include <span>
#include <weft/requests.hpp>

#include "actors/net/issuer.hpp"
#include "actors/net/key_files.hpp"
#include "runtime/base/digest.hpp"
#include "runtime/privacy/crypto.hpp"

namespace weft::actors {
namespace {

std::string hex_digest(std::string_view bytes) {
  return detail::sha256_hex(std::as_bytes(std::span(bytes)));
}

std::string public_der(const EVP_PKEY* key) {
  return x509::to_text([&](BIO* out) { return i2d_PUBKEY_bio(out, key); });
}

x509::Key token_private_key(const EnrollmentToken& token) {
  x509::Key key(EVP_PKEY_new_raw_private_key(
      EVP_PKEY_ED25519, nullptr, x509::unsigned_bytes(token.secret), token.secret.size()));
  x509::require(key != nullptr, "cannot use the token's secret");
  return key;
}

std::string token_public_key(const EnrollmentToken& token) {
  std::string bytes(crypto::key_bytes, '\0');
  std::size_t size = bytes.size();
  x509::require(
      EVP_PKEY_get_raw_public_key(token_private_key(token).get(),
                                  reinterpret_cast<unsigned char*>(bytes.data()), &size) == 1,
      "cannot use the token's secret");
  return bytes;
}

std::string holder_lines(const Identity& holder) {
  return fmt::format("{}\n{}\n", holder.name, x509::role_name(holder.role));
}

/// What the token and the new key both sign.
std::string application_text(const Application& application) {
  return fmt::format("Weft application 1\n{}\n{}{}", hex_digest(application.token_key),
                     holder_lines(application.holder), application.public_key);
}

/// What the key of the old certificate signs. It names that certificate, so it renews no later one.
Body renewal_text(const X509& old) {
  const std::string text = "Weft renewal 1\n" + x509::digest_of(old);
  return {text.begin(), text.end()};
}

}  // namespace

std::chrono::sys_seconds date_now() {
  return std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
}

std::string date_text(std::chrono::sys_seconds date) {
  return fmt::format("{:%F %TZ}", fmt::gmtime(date.time_since_epoch().count()));
}

std::chrono::sys_seconds end_of(const X509& certificate) {
  return x509::to_seconds(X509_get0_notAfter(&certificate));
}

std::chrono::sys_seconds renewal_due(const X509& certificate) {
  return end_of(certificate) - (x509::lifetime_of(certificate) + std::chrono::seconds(2)) / 3;
}

std::string request_fingerprint(const Identity& holder, const EVP_PKEY* key) {
  constexpr std::size_t digits = 32;
  return hex_digest(holder_lines(holder) + public_der(key)).substr(0, digits);
}

std::string token_id(const EnrollmentToken& token) {
  return hex_digest(token_public_key(token));
}

std::string endorsement_text(const std::string& id, const Identity& holder,
                             std::chrono::sys_seconds expiry) {
  return fmt::format("Weft token 1\n{}\n{}{}", id, holder_lines(holder),
                     expiry.time_since_epoch().count());
}

Application make_application(const EnrollmentToken& token, EVP_PKEY* key) {
  Application application{.holder = token.holder,
                          .public_key = public_der(key),
                          .token_key = token_public_key(token),
                          .token_expiry = token.expiry,
                          .endorsement = token.endorsement};
  const std::string text = application_text(application);
  application.key_proof = x509::sign(key, text);
  application.token_proof = x509::sign(token_private_key(token).get(), text);
  return application;
}

ProvenRequest prove(const Application& application) {
  if (application.holder.role == Role::driver) {
    throw RequestRefused("a coordinator cannot enrol; use `weft certs issue`");
  }
  const std::string text = application_text(application);
  const x509::Key token(EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, nullptr,
                                                    x509::unsigned_bytes(application.token_key),
                                                    application.token_key.size()));
  if (!x509::is_signed(token.get(), text, application.token_proof)) {
    throw RequestRefused("the request is not signed with its token");
  }
  const unsigned char* der = x509::unsigned_bytes(application.public_key);
  x509::Key key(d2i_PUBKEY(nullptr, &der, static_cast<long>(application.public_key.size())));
  if (!x509::is_signed(key.get(), text, application.key_proof)) {
    throw RequestRefused("the request is not signed by its own key");
  }
  if (EVP_PKEY_get_security_bits(key.get()) < x509::least_security_bits) {
    throw RequestRefused("the request's key is too short");
  }
  std::string fingerprint = request_fingerprint(application.holder, key.get());
  return {application.holder, std::move(key), std::move(fingerprint),
          hex_digest(application.token_key)};
}

RenewalRequest make_renewal(const Credentials& credentials) {
  return {credentials.sign(renewal_text(*credentials.files().proof.get()->chain.leaf()))};
}

ProvenRequest prove(const RenewalRequest& renewal) {
  ProvenRequest request;
  try {
    request.old =
        std::move(x509::parse_certificates(renewal.proof.chain, "the old certificate").front());
    request.holder = x509::identity_of(*request.old);
  } catch (const Error& error) {
    throw RequestRefused(error.what());
  }
  if (request.holder.role == Role::signer) throw RequestRefused("a signer cannot renew");
  if (!is_signed_by(*request.old, renewal_text(*request.old), renewal.proof.bytes)) {
    throw RequestRefused("the request is not signed by the key of the old certificate");
  }
  request.key.reset(X509_get_pubkey(request.old.get()));
  request.fingerprint = request_fingerprint(request.holder, request.key.get());
  request.id = request.fingerprint;
  return request;
}

x509::Certificate check_granted(const std::string& pem, X509& authority,
                                const std::string& fingerprint) {
  x509::Certificate certificate =
      std::move(x509::parse_certificates(pem, "the new certificate").front());
  const int verdict = TrustStore(authority).judge(certificate.get(), nullptr, 0);
  if (verdict != X509_V_OK) throw Error(TrustStore::refusal(certificate.get(), verdict));
  if (request_fingerprint(x509::identity_of(*certificate), X509_get0_pubkey(certificate.get())) !=
      fingerprint) {
    throw Error("the new certificate is for another name, role or key");
  }
  return certificate;
}

}  // namespace weft::actors
