// The side of the holder of the authority's key: `weft certs sign`. All that the coordinator sends
// is untrusted.

#include <fmt/core.h>

#include <algorithm>
#include <weft/enrollment.hpp>

#include "actors/enrollment/issuing_rules.hpp"
#include "actors/net/client_link.hpp"

namespace weft {
namespace actors {
namespace {

using SigningDecision = CertificateRequest::Decision;

constexpr std::size_t max_waiting_pages = 100;

std::vector<WaitingRequest> list_waiting(ClientLink& link) {
  std::vector<WaitingRequest> all;
  for (std::size_t page = 0; page < max_waiting_pages; ++page) {
    const ListWaiting query{all.empty() ? "" : all.back().id};
    const std::vector<WaitingRequest> more = decode_waiting(link.ask(encode_query(query)));
    all.insert(all.end(), more.begin(), more.end());
    if (more.size() < waiting_page_size) break;
  }
  return all;
}

ProvenRequest prove_waiting(const WaitingRequest& waiting) {
  const CertificateQuery query = decode_query(waiting.query);
  if (const auto* application = std::get_if<Application>(&query)) return prove(*application);
  if (const auto* renewal = std::get_if<RenewalRequest>(&query)) return prove(*renewal);
  throw Error("it is neither an enrolment nor a renewal");
}

/// Decides one request after another.
class Reviewer {
 public:
  Reviewer(const Issuer& issuer, const SigningOptions& options)
      : issuer_(issuer), options_(options), tokens_(RecordFolder::of_authority(issuer.folder())) {}

  /// Sets `grant` if it signs.
  CertificateRequest decide(const ProvenRequest& request, Grant& grant) const {
    CertificateRequest result{request.holder.name,
                              static_cast<CertificateRole>(request.holder.role),
                              request.fingerprint, request.old != nullptr};
    try {
      if (options_.rejected.contains(result.name)) throw RequestRefused("it was rejected");
      const detail::FileLock lock = tokens_.lock();
      if (result.is_renewal) {
        check_renewal(issuer_, request);
        if (!options_.only_list) grant = grant_renewal(issuer_, request);
      } else {
        result.reason = decide_application(request, grant);
      }
      if (result.reason.empty()) result.decision = SigningDecision::granted;
    } catch (const RequestRefused& refusal) {
      result.decision = SigningDecision::refused;
      result.reason = refusal.what();
    }
    return result;
  }

 private:
  /// Returns why the request needs a confirmation, or nothing if it is granted.
  std::string decide_application(const ProvenRequest& request, Grant& grant) const {
    check_not_revoked(issuer_, request);
    check_one_role(issuer_.folder(), request.holder);
    const auto given = options_.confirmed.find(request.holder.name);
    const bool is_confirmed =
        given != options_.confirmed.end() && given->second == request.fingerprint;
    const std::optional<EnrollmentRecord> token = tokens_.read(request.id);
    if (token) check_token(*token, request);

    if (!is_confirmed && !token) return "its token is not one that this authority made";
    // Only the coordinator knows whether the request came before the token expired.
    if (!is_confirmed && token->fingerprint.empty() && token->expiry <= date_now()) {
      return "its token expired at " + date_text(token->expiry);
    }
    if (options_.only_list) return {};
    grant = token ? redeem_token(issuer_, tokens_, *token, request)
                  : grant_application(issuer_, request, options_.certificate_lifetime);
    return {};
  }

  const Issuer& issuer_;
  const SigningOptions& options_;
  RecordFolder tokens_;
};

/// Throws, before anything is signed, for a confirmation or a rejection that matches no request.
void check_named_requests(const std::vector<ProvenRequest>& requests,
                          const SigningOptions& options) {
  const auto waits = [&](const std::string& name, const std::string* fingerprint) {
    return std::ranges::any_of(requests, [&](const ProvenRequest& each) {
      return each.holder.name == name && (!fingerprint || each.fingerprint == *fingerprint);
    });
  };
  std::set<std::string> names = options.rejected;
  for (const auto& [name, fingerprint] : options.confirmed) names.insert(name);
  for (const std::string& name : names) {
    if (!waits(name, nullptr)) throw Error(fmt::format("no request of \"{}\" waits", name));
  }
  for (const auto& [name, fingerprint] : options.confirmed) {
    if (waits(name, &fingerprint)) continue;
    throw Error(fmt::format(
        "the request of {} does not have the fingerprint {}; either that is mistyped, or the "
        "request is someone else's, and nothing was signed",
        name, fingerprint));
  }
}

}  // namespace
}  // namespace actors

std::vector<CertificateRequest> sign_requests(const std::filesystem::path& authority,
                                              const std::string& address,
                                              const SigningOptions& options) {
  using namespace actors;
  const Issuer issuer(authority);
  const SecretCertificate own(issuer.certify_signer());
  TlsFiles files = own.files();
  files.crl = authority / "crl.pem";
  ClientLink link =
      ClientLink::open(address, Security(files, false), Service::certificates, options.client);

  const std::vector<WaitingRequest> waiting = list_waiting(link);
  std::vector<ProvenRequest> requests;
  for (const WaitingRequest& each : waiting) {
    try {
      requests.push_back(prove_waiting(each));
    } catch (const Error& error) {
      // An honest coordinator has made the same checks.
      throw Error(
          fmt::format("{} has passed on a request that is forged or damaged, so nothing was "
                      "signed: {}",
                      link.peer().name, error.what()));
    }
  }
  check_named_requests(requests, options);

  const Reviewer reviewer(issuer, options);
  std::vector<CertificateRequest> results;
  for (std::size_t i = 0; i < requests.size(); ++i) {
    Grant grant;
    const CertificateRequest& result = results.emplace_back(reviewer.decide(requests[i], grant));
    if (options.only_list || result.decision == SigningDecision::unconfirmed) continue;
    link.ask(encode_query(SignerVerdict{waiting[i].id, grant, result.reason}));
  }
  std::ranges::stable_sort(results, {}, &CertificateRequest::name);
  return results;
}

}  // namespace weft
