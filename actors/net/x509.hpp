#pragma once

// Owning pointers to OpenSSL objects, reading PEM files, and the name and role in a certificate.

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "actors/messages/packet.hpp"

namespace weft::actors::x509 {

template <auto release>
struct Release {
  template <class T>
  void operator()(T* object) const {
    release(object);
  }
};
template <class T, auto release>
using Owned = std::unique_ptr<T, Release<release>>;

using Bio = Owned<BIO, BIO_free>;
using Certificate = Owned<X509, X509_free>;
using Key = Owned<EVP_PKEY, EVP_PKEY_free>;
using Request = Owned<X509_REQ, X509_REQ_free>;
using Revocations = Owned<X509_CRL, X509_CRL_free>;

/// The least strength of a key that an authority certifies.
inline constexpr int least_security_bits = 112;

inline const unsigned char* unsigned_bytes(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

/// Clears this thread's OpenSSL errors, and returns the first one's text.
std::string take_error();
/// Unless `done`, throws "WHAT: " followed by take_error().
void require(bool done, std::string_view what);

/// Each throws, naming the file, if it holds no object of that kind, or a damaged one.
std::vector<Certificate> read_certificates(const std::filesystem::path& file);
std::vector<Revocations> read_revocations(const std::filesystem::path& file);
Request read_request(const std::filesystem::path& file);
/// Also throws if every user may read the file.
Key read_key(const std::filesystem::path& file);
/// The same from text, which `source` names.
std::vector<Certificate> parse_certificates(std::string_view pem, const std::string& source);
std::vector<Revocations> parse_revocations(std::string_view pem, const std::string& source);

/// Returns the text that `write(BIO*)` writes. `write` must return 1 if it succeeds.
template <class Write>
std::string to_text(const Write& write) {
  const Bio out(BIO_new(BIO_s_mem()));
  require(out && write(out.get()) == 1, "cannot write PEM");
  char* text = nullptr;
  const long size = BIO_get_mem_data(out.get(), &text);
  return {text, static_cast<std::size_t>(size)};
}

std::string to_pem(const X509& certificate);
/// The 32 bytes of the SHA-256 of the certificate in DER.
std::string digest_of(const X509& certificate);
bool have_same_key(const X509& a, const X509& b);

/// The digest to sign with. Null for Edwards keys, whose algorithm includes its own.
const EVP_MD* hash_for(const EVP_PKEY* key);
std::string sign(EVP_PKEY* key, std::string_view message);
bool is_signed(EVP_PKEY* key, std::string_view message, std::string_view signature);

/// The values of one field of a subject, such as NID_commonName.
std::vector<std::string> fields(const X509_NAME* subject, int field);
/// "2031-01-31 12:00:00Z".
std::string to_string(const ASN1_TIME* time);
std::chrono::sys_seconds to_seconds(const ASN1_TIME* time);

/// How long the certificate was valid for when it was issued.
std::chrono::seconds lifetime_of(const X509& certificate);
/// As identity_of(leaf), with its dates: those of `leaf`, or of an unexpired certificate in
/// `others` where that is sooner.
Identity dated_identity_of(const X509& leaf, const STACK_OF(X509) * others);
/// Only the first of those dates, which needs no name or role.
std::chrono::sys_seconds expiry_of(const X509& leaf, const STACK_OF(X509) * others);

/// A certificate's word for a role, such as "coordinator" or "site".
std::string role_name(Role role);
/// The organisational unit that gives a role, such as "weft-site".
std::string unit_of(Role role);
/// The name (CN) and role (OU) in a certificate's subject. Throws unless it has exactly one of
/// each.
Identity identity_of(const X509& certificate);

}  // namespace weft::actors::x509
