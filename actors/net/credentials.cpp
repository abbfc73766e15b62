#include "actors/net/credentials.hpp"

#include <fmt/chrono.h>
#include <openssl/err.h>
#include <sys/stat.h>

#include <limits>
#include <set>

#include "actors/net/key_files.hpp"
#include "monitoring/instruments.hpp"
#include "runtime/base/text.hpp"

namespace weft::actors {
namespace {

using x509::require;

/// OpenSSL's level for 112 bits, which rules out short RSA keys and SHA-1.
constexpr int security_level = 2;

/// The peer's issuer must have a revocation list. Authorities higher in the chain may lack one.
int allow_missing_upper_lists(int ok, X509_STORE_CTX* check) {
  if (ok != 0 || X509_STORE_CTX_get_error(check) != X509_V_ERR_UNABLE_TO_GET_CRL) return ok;
  return X509_STORE_CTX_get_error_depth(check) > 0 ? 1 : 0;
}

/// A string that changes whenever one of the files does.
std::string stamp(const std::vector<std::filesystem::path>& files) {
  std::string text;
  for (const std::filesystem::path& file : files) {
    struct stat status{};
    stat(file.c_str(), &status);
    text += fmt::format("{} {} {}.{};", status.st_ino, status.st_size, status.st_ctim.tv_sec,
                        status.st_ctim.tv_nsec);
  }
  return text;
}

/// Prefixes a message so that its signature is never valid in TLS 1.3, where signed data begins
/// with 64 spaces.
std::string in_context(std::span<const std::uint8_t> message) {
  return "Weft signature 1\n" + std::string(message.begin(), message.end());
}

/// The chain in `files.cert`, or the one in `files.renewed` if that is a later issue of the same
/// certificate. A renewed file that is damaged or left over from another key is ignored.
std::vector<x509::Certificate> read_newest_chain(const TlsFiles& files) {
  std::vector<x509::Certificate> chain = x509::read_certificates(files.cert);
  if (files.renewed.empty()) return chain;
  try {
    std::vector<x509::Certificate> renewed = x509::read_certificates(files.renewed);
    const X509* old = chain.front().get();
    const X509* fresh = renewed.front().get();
    if (x509::have_same_key(*old, *fresh) && X509_subject_name_cmp(old, fresh) == 0 &&
        X509_issuer_name_cmp(old, fresh) == 0 &&
        ASN1_TIME_compare(X509_get0_notBefore(fresh), X509_get0_notBefore(old)) > 0) {
      return renewed;
    }
  } catch (const Error&) {
    ERR_clear_error();
  }
  return chain;
}

TlsFiles complete(TlsFiles files) {
  if (files.ca.empty() || files.cert.empty() || files.key.empty()) {
    throw Error("TLS needs all of ca, cert and key");
  }
  return files;
}

/// The expiry times of the certificates that this process uses. The metric is the earliest.
class Expiries {
 public:
  /// Never destroyed, since a cluster may have static lifetime.
  static Expiries& all() {
    static auto* const only = new Expiries;
    return *only;
  }

  void add(std::chrono::sys_seconds end) {
    const std::lock_guard lock(mutex_);
    ends_.insert(end);
    publish();
  }

  void remove(std::chrono::sys_seconds end) {
    const std::lock_guard lock(mutex_);
    ends_.erase(ends_.find(end));
    publish();
  }

 private:
  void publish() {
    metric_.set(ends_.empty() ? std::numeric_limits<double>::infinity()
                              : static_cast<double>(ends_.begin()->time_since_epoch().count()));
  }

  std::mutex mutex_;
  std::multiset<std::chrono::sys_seconds> ends_;
  monitoring::Series& metric_ = series(monitoring::Metric::certificate_expiry);
};

}  // namespace

TrustStore::TrustStore(const TlsFiles& files) : store_(X509_STORE_new()) {
  require(store_ != nullptr, files.ca.string());
  for (const x509::Certificate& authority : x509::read_certificates(files.ca)) {
    require(X509_STORE_add_cert(store_.get(), authority.get()) == 1, files.ca.string());
  }
  // An organisation can then trust one of its issuing authorities, and not all under its root.
  X509_STORE_set_flags(store_.get(), X509_V_FLAG_PARTIAL_CHAIN);
  X509_VERIFY_PARAM_set_auth_level(X509_STORE_get0_param(store_.get()), security_level);
  if (files.crl.empty()) return;
  for (const x509::Revocations& list : x509::read_revocations(files.crl)) {
    require(X509_STORE_add_crl(store_.get(), list.get()) == 1, files.crl.string());
  }
  X509_STORE_set_flags(store_.get(), X509_V_FLAG_CRL_CHECK | X509_V_FLAG_CRL_CHECK_ALL);
  X509_STORE_set_verify_cb(store_.get(), allow_missing_upper_lists);
}

TrustStore::TrustStore(X509& authority) : store_(X509_STORE_new()) {
  require(store_ && X509_STORE_add_cert(store_.get(), &authority) == 1,
          "cannot trust an authority");
  X509_STORE_set_flags(store_.get(), X509_V_FLAG_PARTIAL_CHAIN);
  X509_VERIFY_PARAM_set_auth_level(X509_STORE_get0_param(store_.get()), security_level);
}

int TrustStore::judge(X509* leaf, STACK_OF(X509) * others, int purpose) const {
  const x509::Owned<X509_STORE_CTX, X509_STORE_CTX_free> check(X509_STORE_CTX_new());
  if (!check || X509_STORE_CTX_init(check.get(), store_.get(), leaf, others) != 1 ||
      (purpose != 0 && X509_STORE_CTX_set_purpose(check.get(), purpose) != 1)) {
    return X509_V_ERR_UNSPECIFIED;
  }
  if (X509_verify_cert(check.get()) == 1) return X509_V_OK;
  const int verdict = X509_STORE_CTX_get_error(check.get());
  return verdict != X509_V_OK ? verdict : X509_V_ERR_UNSPECIFIED;
}

std::string TrustStore::refusal(const X509* leaf, int verdict) {
  std::string cause = X509_verify_cert_error_string(verdict);
  if (verdict == X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY ||
      verdict == X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN ||
      verdict == X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT) {
    cause = "it is not from a trusted authority";
  }
  const std::vector<std::string> names = x509::fields(X509_get_subject_name(leaf), NID_commonName);
  return detail::printable(fmt::format("the certificate of \"{:.64}\" is refused: {}",
                                       names.empty() ? "" : names.front(), cause));
}

Chain::Chain(std::vector<x509::Certificate> certificates)
    : certificates_(std::move(certificates)), others_(sk_X509_new_null()) {
  for (std::size_t i = 1; i < certificates_.size(); ++i) {
    require(sk_X509_push(others_.get(), certificates_[i].get()) > 0, "cannot hold a chain");
  }
}

std::string Chain::pem() const {
  std::string text;
  for (const x509::Certificate& certificate : certificates_) text += x509::to_pem(*certificate);
  return text;
}

bool is_signed_by(const X509& certificate, std::span<const std::uint8_t> message,
                  std::span<const std::uint8_t> signature) {
  return x509::is_signed(X509_get0_pubkey(&certificate), in_context(message),
                         std::string(signature.begin(), signature.end()));
}

CertifiedKey::CertifiedKey(const TlsFiles& files)
    : chain(read_newest_chain(files)), key(x509::read_key(files.key)) {
  try {
    if (X509_check_private_key(chain.leaf(), key.get()) != 1) {
      ERR_clear_error();
      throw Error(fmt::format("its first certificate is not for the key {}", files.key.string()));
    }
    identity = x509::dated_identity_of(*chain.leaf(), chain.others());
    if (const ASN1_TIME* end = X509_get0_notAfter(chain.leaf()); X509_cmp_current_time(end) < 0) {
      throw Error("the certificate expired at " + x509::to_string(end));
    }
    if (const ASN1_TIME* start = X509_get0_notBefore(chain.leaf());
        X509_cmp_current_time(start) > 0) {
      throw Error(fmt::format("the certificate is not valid until {}; is the clock right?",
                              x509::to_string(start)));
    }
    expiry = x509::expiry_of(*chain.leaf(), chain.others());
    digest = x509::digest_of(*chain.leaf());
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", files.cert.string(), error.what()));
  }
  Expiries::all().add(expiry);
}

CertifiedKey::~CertifiedKey() {
  Expiries::all().remove(expiry);
}

template <class T>
Watched<T>::Watched(std::vector<std::filesystem::path> files, Load load)
    : files_(std::move(files)),
      load_(std::move(load)),
      loaded_(stamp(files_)),
      value_(load_(nullptr)) {}

template <class T>
std::shared_ptr<const T> Watched<T>::get() {
  const std::lock_guard lock(mutex_);
  const std::string now = stamp(files_);
  if (now == loaded_) return value_;
  try {
    value_ = load_(value_.get());
    loaded_ = now;
  } catch (const Error& error) {
    if (std::exchange(warned_, now) != now) {
      detail::log(LogLevel::warning, fmt::format("{}; the one before stays in use", error.what()));
    }
  }
  return value_;
}

template class Watched<TrustStore>;
template class Watched<CertifiedKey>;

Credentials::Files::Files(const TlsFiles& files)
    : paths(files),
      trust({files.ca, files.crl},
            [files](const TrustStore*) { return std::make_shared<TrustStore>(files); }),
      proof({files.cert, files.key, files.renewed}, [files](const CertifiedKey* old) {
        auto renewed = std::make_shared<CertifiedKey>(files);
        if (old != nullptr && (old->identity.name != renewed->identity.name ||
                               old->identity.role != renewed->identity.role)) {
          throw Error(files.cert.string() + ": the certificate has another name or role now");
        }
        return renewed;
      }) {}

Credentials::Credentials(const TlsFiles& files)
    : files_(std::make_unique<Files>(complete(files))),
      identity_(x509::identity_of(*files_->proof.get()->chain.leaf())) {}

Credentials::~Credentials() = default;

std::chrono::sys_seconds Credentials::expiry() const {
  return files_->proof.get()->expiry;
}

Identity Credentials::dated_identity() const {
  return files_->proof.get()->identity;
}

Identity Credentials::claim(const std::string& name, Role role) const {
  Identity claimed{name.empty() ? identity_.name : name, role};
  check_claim(claimed, identity_);
  return claimed;
}

Signature Credentials::sign(std::span<const std::uint8_t> message) const {
  const auto proof = files_->proof.get();
  const std::string bytes = x509::sign(proof->key.get(), in_context(message));
  return {proof->chain.pem(), {bytes.begin(), bytes.end()}};
}

Identity Credentials::verify(std::span<const std::uint8_t> message,
                             const Signature& signature) const {
  const Chain chain(x509::parse_certificates(signature.chain, "a signature's chain"));
  const int verdict = files_->trust.get()->judge(chain.leaf(), chain.others(), 0);
  if (verdict != X509_V_OK) throw Error(TrustStore::refusal(chain.leaf(), verdict));
  Identity signer = x509::identity_of(*chain.leaf());
  if (!is_signed_by(*chain.leaf(), message, signature.bytes)) {
    throw Error(fmt::format("the signature of {} does not match", signer.name));
  }
  return signer;
}

std::optional<std::string> expiry_warning(const Identity& holder) {
  using namespace std::chrono;
  const auto now = floor<std::chrono::seconds>(system_clock::now());
  if (!holder.certificate_expiry || now < holder.certificate_overdue) return {};
  const auto left = *holder.certificate_expiry - now;
  const auto whole_days = ceil<days>(left).count();
  const std::string when = whole_days <= 0   ? "expired"
                           : whole_days == 1 ? "expires within a day,"
                                             : fmt::format("expires within {} days,", whole_days);
  return fmt::format("the certificate of {} {} at {:%F %TZ}; renew it", holder.name, when,
                     fmt::gmtime(holder.certificate_expiry->time_since_epoch().count()));
}

void check_claim(const Identity& claimed, const Identity& certified) {
  if (claimed.name != certified.name) {
    throw Error(fmt::format(R"(the certificate is for the name "{}", not "{}")", certified.name,
                            claimed.name));
  }
  const bool observes = claimed.role == Role::observer &&
                        (certified.role == Role::driver || certified.role == Role::submitter);
  if (claimed.role != certified.role && !observes) {
    throw Error(fmt::format(R"(the certificate of "{}" is for the role {}, not {})", certified.name,
                            x509::role_name(certified.role), x509::role_name(claimed.role)));
  }
}

}  // namespace weft::actors
