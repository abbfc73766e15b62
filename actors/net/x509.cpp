#include "actors/net/x509.hpp"

#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <weft/status.hpp>

#include "actors/net/issuer.hpp"
#include "runtime/data/input_file.hpp"

namespace weft::actors::x509 {
namespace {

using SigningContext = Owned<EVP_MD_CTX, EVP_MD_CTX_free>;

/// OpenSSL would otherwise ask at the terminal.
int refuse_passphrase(char* /*out*/, int /*size*/, int /*writing*/, void* asked) {
  if (asked != nullptr) *static_cast<bool*>(asked) = true;
  return -1;
}

Bio open(std::string_view text) {
  ERR_clear_error();
  Bio in(BIO_new_mem_buf(text.empty() ? "" : text.data(), static_cast<int>(text.size())));
  require(in != nullptr, "cannot read PEM");
  return in;
}

template <class Object, class Read>
std::vector<Object> parse_all(std::string_view pem, const std::string& source,
                              std::string_view kind, const Read& read) {
  const Bio in = open(pem);
  std::vector<Object> objects;
  while (Object object{read(in.get(), nullptr, refuse_passphrase, nullptr)}) {
    objects.push_back(std::move(object));
  }
  const bool at_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  require(at_end, fmt::format("{}: a {} is damaged", source, kind));
  ERR_clear_error();
  if (objects.empty()) throw Error(fmt::format("{}: it holds no {} in PEM form", source, kind));
  return objects;
}

std::string contents(const std::filesystem::path& file) {
  return data::Input(file).read_rest();
}

std::chrono::sys_seconds last_date(const X509& certificate) {
  return to_seconds(X509_get0_notAfter(&certificate));
}

/// A renewal is due when a third of the lifetime is left, so one that works comes before this date.
std::chrono::sys_seconds overdue_date(const X509& certificate) {
  return last_date(certificate) -
         std::min<std::chrono::seconds>(certificate_notice, lifetime_of(certificate) / 4);
}

std::chrono::sys_seconds earliest(std::chrono::sys_seconds (*date_of)(const X509&),
                                  const X509& leaf, const STACK_OF(X509) * others) {
  std::chrono::sys_seconds date = date_of(leaf);
  for (int i = 0; i < sk_X509_num(others); ++i) {
    // A chain file may also hold an old, expired certificate that verification skips.
    const X509* other = sk_X509_value(others, i);
    if (X509_cmp_current_time(X509_get0_notAfter(other)) > 0)
      date = std::min(date, date_of(*other));
  }
  return date;
}

}  // namespace

std::string take_error() {
  const char* text = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  return text != nullptr ? text : "OpenSSL gives no cause";
}

void require(bool done, std::string_view what) {
  if (!done) throw Error(fmt::format("{}: {}", what, take_error()));
}

std::vector<Certificate> parse_certificates(std::string_view pem, const std::string& source) {
  return parse_all<Certificate>(pem, source, "certificate", PEM_read_bio_X509);
}

std::vector<Certificate> read_certificates(const std::filesystem::path& file) {
  return parse_certificates(contents(file), file);
}

std::vector<Revocations> parse_revocations(std::string_view pem, const std::string& source) {
  return parse_all<Revocations>(pem, source, "revocation list", PEM_read_bio_X509_CRL);
}

std::vector<Revocations> read_revocations(const std::filesystem::path& file) {
  return parse_revocations(contents(file), file);
}

Request read_request(const std::filesystem::path& file) {
  return std::move(
      parse_all<Request>(contents(file), file, "signing request", PEM_read_bio_X509_REQ).front());
}

Key read_key(const std::filesystem::path& file) {
  const std::string pem = contents(file);
  bool encrypted = false;
  Key key(PEM_read_bio_PrivateKey(open(pem).get(), nullptr, refuse_passphrase, &encrypted));
  ERR_clear_error();
  if (!key) {
    throw Error(fmt::format("{}: {}", file.string(),
                            encrypted ? "the key has a passphrase; `openssl pkey` can remove it"
                                      : "it holds no sound private key in PEM form"));
  }
  using std::filesystem::perms;
  std::error_code ignored;  // It has just been read.
  if ((std::filesystem::status(file, ignored).permissions() & perms::others_read) != perms::none) {
    throw Error(fmt::format("{0}: every user can read this private key; run: chmod 600 {0}",
                            file.string()));
  }
  return key;
}

std::string to_pem(const X509& certificate) {
  return to_text([&](BIO* out) { return PEM_write_bio_X509(out, &certificate); });
}

std::string digest_of(const X509& certificate) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  require(X509_digest(&certificate, EVP_sha256(), digest.data(), nullptr) == 1,
          "cannot hash a certificate");
  return {digest.begin(), digest.end()};
}

bool have_same_key(const X509& a, const X509& b) {
  const EVP_PKEY* first = X509_get0_pubkey(&a);
  const EVP_PKEY* second = X509_get0_pubkey(&b);
  const bool are_same = first != nullptr && second != nullptr && EVP_PKEY_eq(first, second) == 1;
  ERR_clear_error();
  return are_same;
}

const EVP_MD* hash_for(const EVP_PKEY* key) {
  const bool edwards = EVP_PKEY_is_a(key, "ED25519") == 1 || EVP_PKEY_is_a(key, "ED448") == 1;
  return edwards ? nullptr : EVP_sha256();
}

std::string sign(EVP_PKEY* key, std::string_view message) {
  auto size = static_cast<std::size_t>(EVP_PKEY_get_size(key));
  std::vector<unsigned char> signature(size);
  const SigningContext context(EVP_MD_CTX_new());
  require(context && EVP_DigestSignInit(context.get(), nullptr, hash_for(key), nullptr, key) == 1 &&
              EVP_DigestSign(context.get(), signature.data(), &size, unsigned_bytes(message),
                             message.size()) == 1,
          "cannot sign");
  signature.resize(size);
  return {signature.begin(), signature.end()};
}

bool is_signed(EVP_PKEY* key, std::string_view message, std::string_view signature) {
  const SigningContext context(EVP_MD_CTX_new());
  const bool matches =
      context && key != nullptr &&
      EVP_DigestVerifyInit(context.get(), nullptr, hash_for(key), nullptr, key) == 1 &&
      EVP_DigestVerify(context.get(), unsigned_bytes(signature), signature.size(),
                       unsigned_bytes(message), message.size()) == 1;
  ERR_clear_error();
  return matches;
}

std::vector<std::string> fields(const X509_NAME* subject, int field) {
  std::vector<std::string> values;
  for (int at = -1; (at = X509_NAME_get_index_by_NID(subject, field, at)) >= 0;) {
    unsigned char* text = nullptr;
    const int size =
        ASN1_STRING_to_UTF8(&text, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, at)));
    values.emplace_back(text, text + std::max(size, 0));
    OPENSSL_free(text);
  }
  return values;
}

std::string to_string(const ASN1_TIME* time) {
  return to_text([&](BIO* out) { return ASN1_TIME_print_ex(out, time, ASN1_DTFLGS_ISO8601); });
}

std::chrono::sys_seconds to_seconds(const ASN1_TIME* time) {
  std::tm date{};
  require(ASN1_TIME_to_tm(time, &date) == 1, "a date in a certificate is invalid");
  return std::chrono::sys_seconds(std::chrono::seconds(timegm(&date)));
}

std::chrono::seconds lifetime_of(const X509& certificate) {
  const std::chrono::seconds span =
      last_date(certificate) - to_seconds(X509_get0_notBefore(&certificate));
  const auto issuers = fields(X509_get_issuer_name(&certificate), NID_commonName);
  const bool is_backdated =
      span > backdating && issuers.size() == 1 && issuers[0].starts_with(authority_name_prefix);
  return is_backdated ? span - backdating : span;
}

std::chrono::sys_seconds expiry_of(const X509& leaf, const STACK_OF(X509) * others) {
  return earliest(last_date, leaf, others);
}

Identity dated_identity_of(const X509& leaf, const STACK_OF(X509) * others) {
  Identity identity = identity_of(leaf);
  identity.certificate_expiry = expiry_of(leaf, others);
  identity.certificate_overdue = earliest(overdue_date, leaf, others);
  return identity;
}

std::string role_name(Role role) {
  constexpr std::array names{"coordinator", "site", "observer", "submitter", "signer"};
  return names.at(static_cast<std::size_t>(role));
}

std::string unit_of(Role role) {
  return "weft-" + role_name(role);
}

Identity identity_of(const X509& certificate) {
  const X509_NAME* subject = X509_get_subject_name(&certificate);
  const std::vector<std::string> names = fields(subject, NID_commonName);
  const std::vector<std::string> units = fields(subject, NID_organizationalUnitName);
  std::vector<Role> roles;
  for (const Role role :
       {Role::driver, Role::node, Role::observer, Role::submitter, Role::signer}) {
    if (std::ranges::count(units, unit_of(role)) > 0) roles.push_back(role);
  }
  if (names.size() != 1 || roles.size() != 1) {
    throw Error(
        "the certificate's subject must have one CN, its name, and one of OU=weft-site, "
        "OU=weft-coordinator, OU=weft-submitter and OU=weft-observer, its role");
  }
  check_name(names.front(), roles.front());
  return {names.front(), roles.front(), true};
}

}  // namespace weft::actors::x509
