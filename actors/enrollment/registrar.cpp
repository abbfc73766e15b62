#include "actors/enrollment/registrar.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "actors/net/key_files.hpp"
#include "runtime/base/text.hpp"

namespace weft::actors {
namespace {

/// Refusals are logged once for each host and cause in this period, and only so many of them.
constexpr std::chrono::hours refusal_log_period{1};
constexpr std::size_t max_logged_refusals = 100;
constexpr std::size_t max_verdict_chars = 512;

bool is_there(const std::filesystem::path& file) {
  std::error_code error;
  return std::filesystem::exists(file, error) || error;  // Reading it will report the error.
}

bool has_issued(X509& authority, X509& certificate) {
  return TrustStore(authority).judge(&certificate, nullptr, 0) == X509_V_OK &&
         X509_check_issued(&authority, &certificate) == X509_V_OK;
}

/// The authority that has issued the credentials, if Weft has made it or its folder is given.
x509::Certificate find_authority(const Credentials& credentials,
                                 const std::filesystem::path& folder) {
  const TlsFiles& files = credentials.files().paths;
  const auto own = credentials.files().proof.get();
  if (!folder.empty()) {
    x509::Certificate given = std::move(x509::read_certificates(folder / "ca.pem").front());
    if (!has_issued(*given, *own->chain.leaf())) {
      throw Error(fmt::format("{} is not the authority that issued {}", folder.string(),
                              files.cert.string()));
    }
    if (is_there(folder / "ca.key")) return given;
  }
  for (x509::Certificate& each : x509::read_certificates(files.ca)) {
    const auto names = x509::fields(X509_get_subject_name(each.get()), NID_commonName);
    if (names.size() == 1 && names.front().starts_with(authority_name_prefix) &&
        has_issued(*each, *own->chain.leaf())) {
      return std::move(each);
    }
  }
  return {};
}

}  // namespace

Registrar::Registrar(std::shared_ptr<const Credentials> credentials,
                     const EnrollmentOptions& options)
    : credentials_(std::move(credentials)),
      authority_folder_(options.authority),
      announce_(or_log(options.on_message)),
      records_(RecordFolder::of_coordinator(options.state)),
      authority_(find_authority(*credentials_, options.authority)) {
  if (options.state.empty()) throw Error("enrolment needs a state folder");
  if (!authority_) return;
  // A key or a revocation list that cannot be used fails now, and not at the first request.
  if (const std::optional<Issuer> signer = issuer()) {
    signer->revocations();
    if (access(authority_folder_.c_str(), W_OK) != 0) {
      throw Error(
          fmt::format("cannot write to {}, where each certificate is recorded: {}; move the "
                      "folder, or keep ca.key elsewhere",
                      authority_folder_.string(), std::generic_category().message(errno)));
    }
  }
  const detail::FileLock lock = records_.lock();
  // For `weft certs token`, which is given only the state folder.
  const std::string pem = authority();
  detail::replace_file(records_.path() / "ca.pem", {std::as_bytes(std::span(pem))});
}

std::string Registrar::authority() const {
  return authority_ ? x509::to_pem(*authority_) : "";
}

Body Registrar::answer(const ServiceClient& client, std::span<const std::uint8_t> query) {
  try {
    CertificateQuery decoded;
    try {
      decoded = decode_query(query);
    } catch (const Error& error) {
      throw RequestRefused(error.what());
    }
    if (const Time now = std::chrono::steady_clock::now(); authority_ && now >= next_cleaning_) {
      next_cleaning_ = now + std::chrono::days(1);
      const detail::FileLock lock = records_.lock();
      records_.remove_old();
    }
    return dispatch(client.identity, decoded);
  } catch (const RequestRefused& refusal) {
    log_once(LogLevel::warning, client, refusal.what());
    throw;
  } catch (const std::exception& error) {
    log_once(LogLevel::error, client, error.what());
    throw RequestRefused(coordinator_failure);
  }
}

Body Registrar::dispatch(const Identity& client, const CertificateQuery& query) const {
  if (!authority_) {
    throw RequestRefused(
        "this coordinator's authority is not from `weft certs init`, so it issues and renews no "
        "certificates");
  }
  if (const auto* application = std::get_if<Application>(&query)) {
    return encode_grant(enroll(*application));
  }
  if (!client.authenticated) throw RequestRefused("a client without a certificate may only enrol");
  if (const auto* renewal = std::get_if<RenewalRequest>(&query)) {
    const Identity holder = prove(*renewal).holder;
    if (holder.name != client.name || holder.role != client.role) {
      throw RequestRefused("a client may renew only its own certificate");
    }
    return encode_grant(renew(*renewal));
  }
  if (client.role != Role::signer) {
    throw RequestRefused("only the holder of the authority's key may list and decide requests");
  }
  if (const auto* list = std::get_if<ListWaiting>(&query)) {
    return encode_waiting(waiting(list->after));
  }
  record_verdict(std::get<SignerVerdict>(query));
  return {};
}

Grant Registrar::enroll(const Application& application) const {
  const ProvenRequest request = prove(application);
  const detail::FileLock lock = records_.lock();
  EnrollmentRecord token = find_token(application, request);
  check_token(token, request);
  // A request that came in time may be repeated later.
  if (token.fingerprint.empty() && token.expiry <= date_now()) {
    throw RequestRefused(fmt::format("the token for {} expired at {}; ask for a new one",
                                     token.holder.name, date_text(token.expiry)));
  }
  const bool is_new = token.grant.certificate.empty();

  if (const std::optional<Issuer> signer = issuer()) {
    // The lifetime of an endorsed token is only in the authority's record, which also says whether
    // the token was withdrawn, or used at another coordinator.
    if (is_new && token.lifetime == std::chrono::seconds::zero()) {
      const RecordFolder tokens = RecordFolder::of_authority(signer->folder());
      const detail::FileLock tokens_lock = tokens.lock();
      const std::optional<EnrollmentRecord> original = tokens.read(request.id);
      if (!original) throw RequestRefused("the authority has no record of this token");
      check_token(*original, request);
      token.grant = redeem_token(*signer, tokens, *original, request);
      token.fingerprint = request.fingerprint;
      token.query.clear();
      records_.write(request.id, token);
    }
    const Grant grant = redeem_token(*signer, records_, token, request);
    if (is_new) {
      announce_(
          fmt::format("enrolled the {} {}", x509::role_name(token.holder.role), token.holder.name));
    }
    return grant;
  }
  if (is_new && token.query.empty()) {
    token.fingerprint = request.fingerprint;
    token.query = encode_query(application);
    keep_for_signer(request, token);
  }
  return token.grant;
}

EnrollmentRecord Registrar::find_token(const Application& application,
                                       const ProvenRequest& request) const {
  if (std::optional<EnrollmentRecord> record = records_.read(request.id)) return std::move(*record);
  if (!x509::is_signed(X509_get0_pubkey(authority_.get()),
                       endorsement_text(request.id, request.holder, application.token_expiry),
                       application.endorsement)) {
    throw RequestRefused(
        "this coordinator does not know the token; it was made for another coordinator, or has "
        "long expired");
  }
  return {request.holder, application.token_expiry};
}

Grant Registrar::renew(const RenewalRequest& renewal) const {
  const ProvenRequest request = prove(renewal);
  const auto trust = credentials_->files().trust.get();
  if (const int verdict = trust->judge(request.old.get(), nullptr, 0); verdict != X509_V_OK) {
    throw RequestRefused(TrustStore::refusal(request.old.get(), verdict));
  }
  if (!has_issued(*authority_, *request.old)) {
    throw RequestRefused("the certificate is from another authority than the coordinator's");
  }
  const detail::FileLock lock = records_.lock();
  const std::optional<EnrollmentRecord> kept = records_.read(request.id);
  if (const std::optional<Issuer> signer = issuer()) {
    if (kept) records_.remove(request.id);
    return grant_renewal(*signer, request);
  }
  const std::chrono::sys_seconds end = end_of(*request.old);
  // A record with another date is about an earlier certificate.
  if (!kept || kept->expiry < end) {
    keep_for_signer(request, {.holder = request.holder,
                              .expiry = end,
                              .fingerprint = request.fingerprint,
                              .query = encode_query(renewal)});
    return {};
  }
  if (!kept->query.empty()) return {};
  // An answer that does not extend the certificate is given once, so that it can be shown again.
  if (!kept->refusal.empty() ||
      end_of(*x509::parse_certificates(kept->grant.certificate, "a renewal").front()) <= end) {
    records_.remove(request.id);
  }
  if (!kept->refusal.empty()) throw RequestRefused(kept->refusal);
  return kept->grant;
}

void Registrar::keep_for_signer(const ProvenRequest& request,
                                const EnrollmentRecord& record) const {
  records_.write(request.id, record);
  detail::log(LogLevel::warning,
              fmt::format("the {} of the {} {} waits for the holder of the authority's key to run "
                          "`weft certs sign`",
                          request.old ? "renewal" : "enrolment",
                          x509::role_name(request.holder.role), request.holder.name));
}

std::vector<WaitingRequest> Registrar::waiting(const std::string& after) const {
  std::vector<WaitingRequest> requests;
  for (const std::string& id : records_.ids()) {
    if (id <= after || requests.size() == waiting_page_size) continue;
    std::optional<EnrollmentRecord> record = records_.read_or_skip(id);
    if (record && !record->query.empty()) requests.push_back({id, std::move(record->query)});
  }
  return requests;
}

void Registrar::record_verdict(const SignerVerdict& verdict) const {
  const detail::FileLock lock = records_.lock();
  std::optional<EnrollmentRecord> record = records_.read(verdict.id);
  if (!record || record->query.empty()) return;  // Another signer was first.
  if (verdict.grant.certificate.empty()) {
    record->refusal = "the holder of the authority's key has refused the request: " +
                      verdict.refusal.substr(0, max_verdict_chars);
  } else {
    try {
      check_granted(verdict.grant.certificate, *authority_, record->fingerprint);
    } catch (const Error& error) {
      throw RequestRefused(error.what());
    }
    record->grant = verdict.grant;
  }
  record->query.clear();
  records_.write(verdict.id, *record);
}

std::optional<Issuer> Registrar::issuer() const {
  if (authority_folder_.empty() || !is_there(authority_folder_ / "ca.key")) return {};
  return Issuer(authority_folder_);
}

void Registrar::log_once(LogLevel level, const ServiceClient& client, const std::string& reason) {
  if (const Time now = std::chrono::steady_clock::now(); now >= log_forgotten_) {
    log_forgotten_ = now + refusal_log_period;
    logged_.clear();
  }
  const std::string line = fmt::format("refused a request for a certificate from {}: {}",
                                       client.address.substr(0, client.address.rfind(':')), reason);
  if (logged_.size() < max_logged_refusals && logged_.insert(line).second) detail::log(level, line);
}

}  // namespace weft::actors
