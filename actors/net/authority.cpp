#include <fcntl.h>
#include <fmt/core.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <tuple>
#include <utility>
#include <weft/authority.hpp>

#include "actors/net/issuer.hpp"
#include "actors/net/secret_certificate.hpp"
#include "actors/net/x509.hpp"
#include "runtime/base/file.hpp"
#include "runtime/base/text.hpp"
#include "runtime/privacy/crypto.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;
using namespace actors::x509;
using actors::backdating;
using actors::new_key;
using actors::private_pem;
using actors::Role;

using Name = Owned<X509_NAME, X509_NAME_free>;
using Moment = Owned<ASN1_TIME, ASN1_TIME_free>;
using Number = Owned<BIGNUM, BN_free>;
using Integer = Owned<ASN1_INTEGER, ASN1_INTEGER_free>;
using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

constexpr mode_t secret = 0600;
constexpr mode_t public_to_all = 0644;

[[noreturn]] void fail_on(std::string_view action, const fs::path& file, int error) {
  throw Error(fmt::format("cannot {} {}: {}", action, file.string(),
                          std::generic_category().message(error)));
}

/// Files that are all written, or none.
class NewFiles {
 public:
  void add(fs::path file, std::string text, mode_t mode = public_to_all) {
    files_.push_back({std::move(file), std::move(text), mode});
  }

  void write() const {
    std::vector<fs::path> made;
    for (const auto& [file, text, mode] : files_) {
      std::error_code ignored;  // If this fails, open() fails too and reports the cause.
      fs::create_directories(file.parent_path(), ignored);
      const int fd = open(file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
      if (fd >= 0) made.push_back(file);
      const File out(fd >= 0 ? fdopen(fd, "w") : nullptr, &std::fclose);
      if (out && std::fputs(text.c_str(), out.get()) >= 0 && std::fflush(out.get()) == 0 &&
          fsync(fd) == 0) {
        continue;
      }
      const int error = errno;
      for (const fs::path& each : made) fs::remove(each, ignored);
      fail_on("write", file, error);
    }
  }

 private:
  struct Entry {
    fs::path file;
    std::string text;
    mode_t mode;
  };
  std::vector<Entry> files_;
};

Name subject_of(const std::string& name, const std::string& unit = {}) {
  Name subject(X509_NAME_new());
  const auto add = [&](int field, const std::string& text) {
    const auto* bytes = reinterpret_cast<const unsigned char*>(text.c_str());
    require(subject && X509_NAME_add_entry_by_NID(subject.get(), field, MBSTRING_UTF8, bytes, -1,
                                                  -1, 0) == 1,
            "cannot name a certificate");
  };
  if (!unit.empty()) add(NID_organizationalUnitName, unit);
  add(NID_commonName, name);
  return subject;
}

Moment from_now(std::chrono::seconds time) {
  const auto days = std::chrono::duration_cast<std::chrono::days>(time);
  Moment moment(
      X509_time_adj_ex(nullptr, static_cast<int>(days.count()), (time - days).count(), nullptr));
  require(moment != nullptr, "the lifetime is out of range");
  return moment;
}

Number random_number(int bits) {
  Number number(BN_new());
  require(number && BN_rand(number.get(), bits, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) == 1,
          "cannot draw a number");
  return number;
}

std::string hexadecimal(const Number& number) {
  return to_text([&](BIO* out) { return BN_print(out, number.get()); });
}

/// Makes and signs a certificate. Without an `issuer`, it is an authority's self-signed
/// certificate.
Certificate certify(const Name& subject, EVP_PKEY* key, std::chrono::seconds lifetime, X509* issuer,
                    EVP_PKEY* signer) {
  constexpr std::string_view failure = "cannot make a certificate";
  Certificate certificate(X509_new());
  X509* made = certificate.get();
  const Moment end = from_now(lifetime);
  const bool outlives =
      issuer != nullptr && ASN1_TIME_compare(end.get(), X509_get0_notAfter(issuer)) > 0;
  require(
      made != nullptr && X509_set_version(made, X509_VERSION_3) == 1 &&
          BN_to_ASN1_INTEGER(random_number(127).get(), X509_get_serialNumber(made)) != nullptr &&
          X509_set_subject_name(made, subject.get()) == 1 &&
          X509_set_issuer_name(made, X509_get_subject_name(issuer ? issuer : made)) == 1 &&
          X509_set1_notBefore(made, from_now(-backdating).get()) == 1 &&
          X509_set1_notAfter(made, outlives ? X509_get0_notAfter(issuer) : end.get()) == 1 &&
          X509_set_pubkey(made, key) == 1,
      failure);

  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer ? issuer : made, made, nullptr, nullptr, 0);
  const auto extend = [&](int kind, const char* value) {
    const Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
        X509V3_EXT_conf_nid(nullptr, &context, kind, value));
    require(extension && X509_add_ext(made, extension.get(), -1) == 1, failure);
  };
  extend(NID_subject_key_identifier, "hash");
  if (issuer == nullptr) {
    extend(NID_basic_constraints, "critical,CA:TRUE,pathlen:0");
    extend(NID_key_usage, "critical,keyCertSign,cRLSign");
  } else {
    extend(NID_authority_key_identifier, "keyid");
    extend(NID_basic_constraints, "critical,CA:FALSE");
    extend(NID_key_usage, "critical,digitalSignature");
    // Either end of a link may dial.
    extend(NID_ext_key_usage, "serverAuth,clientAuth");
  }
  require(X509_sign(made, signer, hash_for(signer)) > 0, failure);
  return certificate;
}

/// An authority's certificate and key.
struct Signer {
  static Signer read(const fs::path& folder) {
    Signer signer{std::move(read_certificates(folder / "ca.pem").front()),
                  read_key(folder / "ca.key")};
    require(X509_check_private_key(signer.certificate.get(), signer.key.get()) == 1,
            (folder / "ca.key").string());
    return signer;
  }

  /// Dates and signs a revocation list, and returns it as PEM. It is valid as long as the
  /// authority, since an expired list would shut out every site at once.
  std::string sign_revocations(const Revocations& list) const {
    const Integer previous(static_cast<ASN1_INTEGER*>(
        X509_CRL_get_ext_d2i(list.get(), NID_crl_number, nullptr, nullptr)));
    const Integer number(ASN1_INTEGER_new());
    require(
        number && ASN1_INTEGER_set(number.get(), ASN1_INTEGER_get(previous.get()) + 1) == 1 &&
            X509_CRL_set_version(list.get(), X509_CRL_VERSION_2) == 1 &&
            X509_CRL_set_issuer_name(list.get(), X509_get_subject_name(certificate.get())) == 1 &&
            X509_CRL_set1_lastUpdate(list.get(), from_now(-backdating).get()) == 1 &&
            X509_CRL_set1_nextUpdate(list.get(), X509_get0_notAfter(certificate.get())) == 1 &&
            X509_CRL_add1_ext_i2d(list.get(), NID_crl_number, number.get(), 0,
                                  X509V3_ADD_REPLACE) == 1 &&
            X509_CRL_sort(list.get()) == 1 &&
            X509_CRL_sign(list.get(), key.get(), EVP_sha256()) > 0,
        "cannot make a revocation list");
    return to_text([&](BIO* out) { return PEM_write_bio_X509_CRL(out, list.get()); });
  }

  Certificate certificate;
  Key key;
};

/// The public key of a signing request, after checking its signature and name. All else that the
/// request asks for is ignored.
Key requested_key(const fs::path& file, const std::string& name) {
  const auto refuse = [&](const std::string& cause) {
    throw Error(detail::printable(fmt::format("{}: {}", file.string(), cause)));
  };
  const Request request = read_request(file);
  Key key(X509_REQ_get_pubkey(request.get()));
  require(key && X509_REQ_verify(request.get(), key.get()) == 1,
          file.string() + ": the request is not signed by its own key");
  if (EVP_PKEY_get_security_bits(key.get()) < least_security_bits) refuse("its key is too short");
  const auto names = fields(X509_REQ_get_subject_name(request.get()), NID_commonName);
  if (names != std::vector{name}) {
    refuse(fmt::format(R"(the request is for the name "{}", not "{}")",
                       names.empty() ? "" : names.front(), name));
  }
  return key;
}

Revocations read_list(const fs::path& folder, X509* authority) {
  const fs::path file = folder / "crl.pem";
  Revocations list = std::move(read_revocations(file).front());
  require(X509_CRL_verify(list.get(), X509_get0_pubkey(authority)) == 1,
          file.string() + " is not signed by this authority");
  return list;
}

std::string serial_of(const Certificate& certificate) {
  return hexadecimal(
      Number(ASN1_INTEGER_to_BN(X509_get0_serialNumber(certificate.get()), nullptr)));
}

struct Record {
  IssuedCertificate summary;
  Certificate certificate;
};

/// Reads the files in issued/ whose names begin with `prefix`.
std::vector<Record> read_records(const fs::path& folder, const Revocations& list,
                                 const std::string& prefix = {}) {
  std::vector<Record> records;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder / "issued", error)) {
    if (entry.path().extension() != ".pem") continue;
    if (!entry.path().filename().string().starts_with(prefix)) continue;
    Certificate certificate = std::move(read_certificates(entry.path()).front());
    const actors::Identity holder = identity_of(*certificate);
    IssuedCertificate summary{holder.name, static_cast<CertificateRole>(holder.role),
                              serial_of(certificate),
                              actors::x509::to_string(X509_get0_notAfter(certificate.get())),
                              X509_CRL_get0_by_cert(list.get(), nullptr, certificate.get()) != 0};
    records.push_back({std::move(summary), std::move(certificate)});
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    fail_on("read", folder / "issued", error.value());
  }
  std::ranges::sort(records, {}, [](const Record& record) {
    return std::tie(record.summary.name, record.summary.expires, record.summary.serial);
  });
  return records;
}

}  // namespace

std::string to_string(CertificateRole role) {
  return role_name(static_cast<Role>(role));
}

fs::path request_certificate(const std::string& name, const fs::path& out) {
  actors::check_name(name, Role::driver);
  const Key key = new_key();
  const Request request(X509_REQ_new());
  require(request && X509_REQ_set_subject_name(request.get(), subject_of(name).get()) == 1 &&
              X509_REQ_set_pubkey(request.get(), key.get()) == 1 &&
              X509_REQ_sign(request.get(), key.get(), EVP_sha256()) > 0,
          "cannot make a signing request");
  NewFiles files;
  files.add(out / (name + ".key"), private_pem(key), secret);
  files.add(out / (name + ".csr"),
            to_text([&](BIO* bio) { return PEM_write_bio_X509_REQ(bio, request.get()); }));
  files.write();
  return out / (name + ".csr");
}

actors::PemTexts actors::certify_by_secret(std::string_view secret, const Identity& holder) {
  constexpr std::chrono::days lifetime{3650};
  check_name(holder.name, holder.role);
  // Any 32 bytes are an Ed25519 private key.
  const std::string seed = crypto::derive(secret, "Weft launch authority 1");
  const Key signer(EVP_PKEY_new_raw_private_key(
      EVP_PKEY_ED25519, nullptr, reinterpret_cast<const unsigned char*>(seed.data()), seed.size()));
  require(signer != nullptr, "cannot make a key");
  const Certificate authority =
      certify(subject_of("Weft launch"), signer.get(), lifetime, nullptr, signer.get());
  const Key key = new_key();
  const Certificate certificate = certify(subject_of(holder.name, unit_of(holder.role)), key.get(),
                                          lifetime, authority.get(), signer.get());
  return {to_pem(*authority), to_pem(*certificate), private_pem(key)};
}

Key actors::new_key() {
  Key key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  require(key != nullptr, "cannot make a key");
  return key;
}

std::string actors::private_pem(const Key& key) {
  return to_text([&](BIO* out) {
    return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  });
}

std::optional<Role> actors::other_role_of(const fs::path& authority, const Identity& holder) {
  std::error_code error;
  if (!fs::exists(authority / "issued", error) && !error) return {};
  const auto list = read_list(authority, read_certificates(authority / "ca.pem").front().get());
  for (const auto& [summary, certificate] : read_records(authority, list, holder.name + ".")) {
    const auto role = static_cast<Role>(summary.role);
    if (summary.name == holder.name && role != holder.role && !summary.revoked &&
        X509_cmp_current_time(X509_get0_notAfter(certificate.get())) > 0) {
      return role;
    }
  }
  return {};
}

actors::Issuer::Issuer(fs::path folder) : folder_(std::move(folder)) {
  Signer signer = Signer::read(folder_);
  certificate_ = std::move(signer.certificate);
  key_ = std::move(signer.key);
  if (const ASN1_TIME* end = X509_get0_notAfter(certificate_.get());
      X509_cmp_current_time(end) < 0) {
    throw Error(
        fmt::format("{} expired at {}", (folder_ / "ca.pem").string(), x509::to_string(end)));
  }
}

Certificate actors::Issuer::issue(const Identity& holder, EVP_PKEY* key,
                                  std::chrono::seconds lifetime) const {
  Certificate made = certify(subject_of(holder.name, unit_of(holder.role)), key, lifetime,
                             certificate_.get(), key_.get());
  const std::string text = to_pem(*made);
  std::error_code ignored;  // If this fails, the write fails too and reports the cause.
  fs::create_directory(folder_ / "issued", ignored);
  detail::replace_file(copy_of(made), {std::as_bytes(std::span(text))});
  return made;
}

fs::path actors::Issuer::copy_of(const Certificate& certificate) const {
  return folder_ / "issued" /
         fmt::format("{}.{}.pem", identity_of(*certificate).name, serial_of(certificate));
}

std::vector<actors::Issuer::Issued> actors::Issuer::issued_to(const std::string& name,
                                                              const EVP_PKEY* key) const {
  std::vector<Issued> issued;
  for (auto& [summary, certificate] :
       read_records(folder_, read_list(folder_, certificate_.get()), name + ".")) {
    if (summary.name != name || EVP_PKEY_eq(X509_get0_pubkey(certificate.get()), key) != 1)
      continue;
    issued.push_back({std::move(certificate), summary.revoked});
  }
  return issued;
}

std::string actors::Issuer::revocations() const {
  const Revocations list = read_list(folder_, certificate_.get());
  return to_text([&](BIO* out) { return PEM_write_bio_X509_CRL(out, list.get()); });
}

actors::PemTexts actors::Issuer::certify_signer() const {
  const Key key = new_key();
  const Certificate made = certify(subject_of("authority", unit_of(Role::signer)), key.get(),
                                   backdating, certificate_.get(), key_.get());
  return {to_pem(*certificate_), to_pem(*made), private_pem(key)};
}

Authority Authority::create(const fs::path& folder, std::chrono::seconds lifetime) {
  Signer signer{{}, new_key()};
  // The name is random, since two authorities of one name would be mistaken for each other.
  const Name subject =
      subject_of(std::string(actors::authority_name_prefix) + hexadecimal(random_number(48)));
  signer.certificate = certify(subject, signer.key.get(), lifetime, nullptr, signer.key.get());
  NewFiles files;
  files.add(folder / "ca.key", private_pem(signer.key), secret);
  files.add(folder / "ca.pem", to_pem(*signer.certificate));
  files.add(folder / "crl.pem", signer.sign_revocations(Revocations(X509_CRL_new())));
  files.write();
  return Authority(folder);
}

TlsFiles Authority::issue(const std::string& name, CertificateRole role, const fs::path& out,
                          const std::optional<fs::path>& request,
                          std::chrono::seconds lifetime) const {
  actors::check_name(name, static_cast<Role>(role));
  const actors::Issuer issuer(folder_);
  const Key key = request ? requested_key(*request, name) : new_key();
  // This writes the copy in issued/ first, so that there is never a certificate that cannot be
  // revoked.
  const Certificate certificate =
      issuer.issue({name, static_cast<Role>(role)}, key.get(), lifetime);

  TlsFiles paths{folder_ / "ca.pem", out / (name + ".pem"), request ? "" : out / (name + ".key"),
                 folder_ / "crl.pem"};
  try {
    NewFiles files;
    if (!request) files.add(paths.key, private_pem(key), secret);
    files.add(paths.cert, to_pem(*certificate));
    files.write();
  } catch (const Error&) {
    std::error_code ignored;
    fs::remove(issuer.copy_of(certificate), ignored);
    throw;
  }
  return paths;
}

std::vector<IssuedCertificate> Authority::revoke(const std::string& name,
                                                 const std::string& serial) const {
  const Signer signer = Signer::read(folder_);
  // Without the lock, one of two concurrent revocations would be lost.
  const detail::FileLock lock(folder_ / "lock");

  const Revocations list = read_list(folder_, signer.certificate.get());
  std::vector<Record> records = read_records(folder_, list);
  std::erase_if(records, [&](const Record& record) { return record.summary.name != name; });
  const auto picked = std::ranges::find_if(records, [&](const Record& record) {
    return strcasecmp(serial.c_str(), record.summary.serial.c_str()) == 0;
  });
  std::vector<IssuedCertificate> revoked;
  for (auto& [summary, certificate] : records) {
    // Whoever has the key of one certificate can also use its renewals.
    const bool is_picked =
        picked != records.end() && have_same_key(*picked->certificate, *certificate);
    if (!serial.empty() && !is_picked) continue;
    if (!std::exchange(summary.revoked, true)) {
      X509_REVOKED* entry = X509_REVOKED_new();
      require(
          entry != nullptr && X509_CRL_add0_revoked(list.get(), entry) == 1 &&
              X509_REVOKED_set_serialNumber(entry, X509_get_serialNumber(certificate.get())) == 1 &&
              X509_REVOKED_set_revocationDate(entry, from_now({}).get()) == 1,
          "cannot add to the revocation list");
    }
    revoked.push_back(summary);
  }
  if (revoked.empty()) {
    throw Error(detail::printable(
        fmt::format("{} has issued no certificate to \"{}\"{}", folder_.string(), name,
                    serial.empty() ? "" : " with the serial number " + serial)));
  }
  const std::string text = signer.sign_revocations(list);
  detail::replace_file(folder_ / "crl.pem", {std::as_bytes(std::span(text))});
  return revoked;
}

std::vector<IssuedCertificate> Authority::list() const {
  const Revocations list = read_list(folder_, read_certificates(folder_ / "ca.pem").front().get());
  std::vector<IssuedCertificate> issued;
  for (Record& record : read_records(folder_, list)) issued.push_back(std::move(record.summary));
  return issued;
}

}  // namespace weft
