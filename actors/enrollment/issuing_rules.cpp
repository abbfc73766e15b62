#include "actors/enrollment/issuing_rules.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <weft/requests.hpp>

namespace weft::actors {
namespace {

/// The most unexpired certificates for one key, so that renewals cannot fill the authority's disk.
constexpr std::ptrdiff_t max_live_certificates = 10;

}  // namespace

void check_token(const EnrollmentRecord& token, const ProvenRequest& request) {
  if (token.holder.name != request.holder.name || token.holder.role != request.holder.role) {
    throw RequestRefused("the token is for another name or role");
  }
  if (!token.fingerprint.empty() && token.fingerprint != request.fingerprint) {
    throw RequestRefused(fmt::format(
        "the token for {0} has already been used, with another key; if that was not you, have the "
        "certificate of {0} revoked",
        token.holder.name));
  }
  if (!token.refusal.empty()) throw RequestRefused(token.refusal);
}

void check_not_revoked(const Issuer& issuer, const ProvenRequest& request) {
  if (std::ranges::any_of(issuer.issued_to(request.holder.name, request.key.get()),
                          &Issuer::Issued::is_revoked)) {
    throw RequestRefused(
        fmt::format("the certificate of {} has been revoked; enrol again, with a new token",
                    request.holder.name));
  }
}

void check_one_role(const std::filesystem::path& authority, const Identity& holder) {
  if (const std::optional<Role> other = other_role_of(authority, holder)) {
    throw RequestRefused(fmt::format(
        "{} already has a certificate for the role {}, and this token would give it the role {}; "
        "make the token with another role or name, or first revoke that certificate",
        holder.name, x509::role_name(*other), x509::role_name(holder.role)));
  }
}

Grant grant_application(const Issuer& issuer, const ProvenRequest& request,
                        std::chrono::seconds lifetime) {
  check_not_revoked(issuer, request);
  check_one_role(issuer.folder(), request.holder);
  return {x509::to_pem(*issuer.issue(request.holder, request.key.get(), lifetime)),
          issuer.revocations()};
}

Grant redeem_token(const Issuer& issuer, const RecordFolder& folder, EnrollmentRecord token,
                   const ProvenRequest& request) {
  if (!token.grant.certificate.empty()) {
    check_not_revoked(issuer, request);
    return {token.grant.certificate, issuer.revocations()};
  }
  // The token is bound to the key first, so that no crash can leave it with two keys.
  if (token.fingerprint.empty()) {
    check_not_revoked(issuer, request);
    check_one_role(issuer.folder(), request.holder);
    token.fingerprint = request.fingerprint;
    folder.write(request.id, token);
  }
  token.grant = grant_application(issuer, request, token.lifetime);
  token.query.clear();
  folder.write(request.id, token);
  return token.grant;
}

void check_renewal(const Issuer& issuer, const ProvenRequest& request) {
  const std::string& name = request.holder.name;
  const auto is_the_old_one = [&](const Issuer::Issued& each) {
    return X509_cmp(each.certificate.get(), request.old.get()) == 0;
  };
  if (std::ranges::none_of(issuer.issued_to(name, request.key.get()), is_the_old_one)) {
    throw RequestRefused(
        fmt::format("the authority has no record of this certificate of {} in issued/", name));
  }
  check_not_revoked(issuer, request);
  const std::chrono::sys_seconds end = end_of(*request.old);
  if (end <= date_now()) {
    throw RequestRefused(
        fmt::format("the certificate of {} expired at {}; enrol again, with a new token", name,
                    date_text(end)));
  }
  if (end >= end_of(issuer.certificate())) {
    throw RequestRefused(
        fmt::format("the authority itself expires at {}, and no certificate can outlast it",
                    date_text(end_of(issuer.certificate()))));
  }
}

Grant grant_renewal(const Issuer& issuer, const ProvenRequest& request) {
  check_renewal(issuer, request);
  std::vector<Issuer::Issued> live = issuer.issued_to(request.holder.name, request.key.get());
  const std::chrono::sys_seconds now = date_now();
  std::erase_if(live, [&](const Issuer::Issued& each) {
    return end_of(*each.certificate) <= now ||
           X509_subject_name_cmp(each.certificate.get(), request.old.get()) != 0;
  });
  const X509& newest = live.empty() ? *request.old : *live.back().certificate;
  const std::chrono::seconds lifetime = x509::lifetime_of(*request.old);
  const bool is_renewed = end_of(newest) > end_of(*request.old) && now < renewal_due(newest);
  if (is_renewed || now + lifetime <= end_of(newest)) return {x509::to_pem(newest)};
  if (std::ssize(live) >= max_live_certificates) {
    throw RequestRefused(fmt::format(
        "{} already has {} unexpired certificates for this key; renew after {}",
        request.holder.name, live.size(), date_text(end_of(*live.front().certificate))));
  }
  return {x509::to_pem(*issuer.issue(request.holder, request.key.get(), lifetime))};
}

}  // namespace weft::actors
