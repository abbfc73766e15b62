// Making and withdrawing tokens. Both work on the folders alone, so the coordinator need not run.

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>
#include <weft/enrollment.hpp>

#include "actors/enrollment/issuing_rules.hpp"
#include "runtime/privacy/crypto.hpp"

namespace weft {
namespace {

/// The records are private, so the folder's owner could not read those of another user, even root.
void check_owns_records(const std::filesystem::path& folder) {
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0 || status.st_uid == geteuid()) return;
  throw Error(fmt::format("{0} belongs to another user; run this as that user: sudo -u '#{1}' ...",
                          folder.string(), status.st_uid));
}

void check_token_options(const TokenOptions& options) {
  if (options.state.empty() && options.authority.empty()) {
    throw Error("a token needs the authority's folder (--ca), or the coordinator's (--state)");
  }
  if (options.role == CertificateRole::coordinator) {
    throw Error("a coordinator cannot enrol; use `weft certs issue`");
  }
  constexpr std::chrono::days longest{36500};
  for (const std::chrono::seconds time : {options.valid_for, options.certificate_lifetime}) {
    if (time.count() <= 0 || time > longest) {
      throw Error("a token and its certificate must be valid for 1 second to 100 years");
    }
  }
}

/// The authority's certificate, for a token that is recorded at the coordinator.
actors::x509::Certificate authority_to_pin(const TokenOptions& options) {
  const std::filesystem::path folder =
      options.authority.empty() ? actors::RecordFolder::of_coordinator(options.state).path()
                                : options.authority;
  std::error_code error;
  if (options.authority.empty() && !std::filesystem::exists(folder / "ca.pem", error) && !error) {
    throw Error(fmt::format(
        "no `weft serve` has run in {} under an authority from `weft certs init`; start it, or "
        "also give the folder of ca.pem (--ca)",
        options.state.string()));
  }
  return std::move(actors::x509::read_certificates(folder / "ca.pem").front());
}

}  // namespace

std::string make_token(const std::string& name, const TokenOptions& options) {
  using namespace actors;
  check_token_options(options);
  EnrollmentToken token{.holder = {name, static_cast<Role>(options.role)},
                        .secret = crypto::random_key(),
                        .expiry = date_now() + options.valid_for};
  check_name(name, token.holder.role);
  const std::string id = token_id(token);
  const bool is_endorsed = options.state.empty();
  check_owns_records(is_endorsed ? options.authority : options.state);
  if (!options.authority.empty()) check_one_role(options.authority, token.holder);
  if (is_endorsed) {
    std::error_code error;
    if (std::filesystem::exists(options.authority / "ca.pem", error) &&
        !std::filesystem::exists(options.authority / "ca.key", error)) {
      throw Error(
          fmt::format("{} has no ca.key; make the token where that key is, or give the "
                      "coordinator's state folder (--state)",
                      options.authority.string()));
    }
    const Issuer issuer(options.authority);
    token.pin = x509::digest_of(issuer.certificate());
    token.endorsement = issuer.sign(endorsement_text(id, token.holder, token.expiry));
  } else {
    token.pin = x509::digest_of(*authority_to_pin(options));
  }
  const RecordFolder folder = is_endorsed ? RecordFolder::of_authority(options.authority)
                                          : RecordFolder::of_coordinator(options.state);
  const detail::FileLock lock = folder.lock();
  folder.remove_old();
  folder.write(id, {token.holder, token.expiry, options.certificate_lifetime});
  return token.text();
}

std::size_t withdraw_tokens(const std::string& name, const TokenOptions& options) {
  using namespace actors;
  check_token_options(options);
  std::vector<RecordFolder> folders;
  if (!options.state.empty()) folders.push_back(RecordFolder::of_coordinator(options.state));
  if (!options.authority.empty()) folders.push_back(RecordFolder::of_authority(options.authority));
  std::set<std::string> withdrawn;
  for (const RecordFolder& folder : folders) {
    if (folder.ids().empty()) continue;
    check_owns_records(folder.path());
    const detail::FileLock lock = folder.lock();
    for (const std::string& id : folder.ids()) {
      std::optional<EnrollmentRecord> record = folder.read_or_skip(id);
      if (!record || record->holder.name != name) continue;
      const bool is_renewal = id == record->fingerprint;
      if (is_renewal || !record->grant.certificate.empty() || !record->refusal.empty()) continue;
      record->refusal = fmt::format("the token for {} has been withdrawn", name);
      record->query.clear();
      folder.write(id, *record);
      withdrawn.insert(id);
    }
  }
  return withdrawn.size();
}

}  // namespace weft
