#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <weft/enrollment.hpp>

#include "actors/caf/request_service.hpp"
#include "actors/enrollment/issuing_rules.hpp"
#include "actors/enrollment/renewer.hpp"

namespace weft::actors {

/// A coordinator's side of enrolment and renewal. It signs a request if it has the authority's key,
/// and otherwise keeps the request for the holder of that key.
class Registrar {
 public:
  /// Throws if the state cannot be written, or the authority did not issue the credentials.
  Registrar(std::shared_ptr<const Credentials> credentials, const EnrollmentOptions& options);

  /// The authority's certificate in PEM. Empty if the authority is not Weft's: every request is
  /// then refused.
  std::string authority() const;
  /// Answers a CertificateQuery. Only one call may run at a time. A failure of the coordinator
  /// itself is logged, and the client is not told its cause.
  Body answer(const ServiceClient& client, std::span<const std::uint8_t> query);
  /// Renews a certificate. Thread-safe.
  Grant renew(const RenewalRequest& renewal) const;

 private:
  Body dispatch(const Identity& client, const CertificateQuery& query) const;
  Grant enroll(const Application& application) const;
  /// The coordinator's record of the application's token, or a new one for an endorsed token.
  EnrollmentRecord find_token(const Application& application, const ProvenRequest& request) const;
  std::vector<WaitingRequest> waiting(const std::string& after) const;
  void record_verdict(const SignerVerdict& verdict) const;
  void keep_for_signer(const ProvenRequest& request, const EnrollmentRecord& record) const;
  /// None if the key is not at hand.
  std::optional<Issuer> issuer() const;
  void log_once(LogLevel level, const ServiceClient& client, const std::string& reason);

  std::shared_ptr<const Credentials> credentials_;
  std::filesystem::path authority_folder_;
  Announce announce_;
  RecordFolder records_;
  x509::Certificate authority_;
  std::set<std::string> logged_;
  Time log_forgotten_;
  Time next_cleaning_;
};

}  // namespace weft::actors
