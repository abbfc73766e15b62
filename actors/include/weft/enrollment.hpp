#pragma once

// Getting and renewing certificates over the network, as `weft enroll` and `weft certs` do. A
// private key never leaves the machine that made it. See docs/deployment.md.
//
// Each call is thread-safe, and throws an Error if it fails.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>
#include <weft/authority.hpp>
#include <weft/requests.hpp>

namespace weft {

class Cluster;

struct EnrollmentOptions {
  /// The coordinator's state folder. Tokens and waiting requests are kept in `enrollment/` there.
  std::filesystem::path state;
  /// The authority's folder. If it has ca.key, certificates are signed at once. If it has not, or
  /// the path is empty, requests wait for whoever holds that key.
  std::filesystem::path authority;
  /// Gets a line for the operator after each enrolment, and each renewal of the cluster's own
  /// certificate. It is called on other threads, and must not throw. Without it, the lines go to
  /// the log as LogLevel::info.
  std::function<void(const std::string& line)> on_message;
};

/// Lets the holders of tokens enrol, and the holders of certificates renew them, at each address
/// where the cluster listens, for as long as this object exists. It also renews the cluster's own
/// certificate. Make it before the cluster listens. For a cluster without TLS it does nothing, and
/// under an authority that Weft did not make it refuses every request.
class Enrollment {
 public:
  /// Throws if the state cannot be written, or `authority` did not issue the cluster's certificate.
  Enrollment(Cluster& cluster, const EnrollmentOptions& options);
  Enrollment(const Enrollment&) = delete;
  Enrollment& operator=(const Enrollment&) = delete;
  ~Enrollment();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// With a `state`, the token is the coordinator's: it is recorded there, and `authority` is needed
/// only if no coordinator has run in that folder yet. If the coordinator lacks ca.key, the holder
/// of that key must then confirm the request. With only an `authority`, which must have ca.key, the
/// token is the holder's: it is recorded in that folder, and needs no confirmation.
struct TokenOptions {
  std::filesystem::path state;
  std::filesystem::path authority;
  CertificateRole role = CertificateRole::site;  ///< Any but `coordinator`.
  std::chrono::seconds valid_for = std::chrono::days(7);
  std::chrono::seconds certificate_lifetime = std::chrono::days(365);
};

/// Returns a secret token, with which one key can enrol under `name`. Only a hash of it is stored.
/// The coordinator may be running or not. A name that has a valid certificate of another role is
/// refused: here if `authority` has its issued/, and in any case at the enrolment.
std::string make_token(const std::string& name, const TokenOptions& options);
/// Withdraws the tokens for `name` that have not yet given a certificate, in both folders of
/// `options`. Returns their number.
std::size_t withdraw_tokens(const std::string& name, const TokenOptions& options);

struct EnrollOptions {
  /// `tls` and `insecure` are not used: the token says whom to trust.
  ClientOptions client;
  /// How long to wait for the holder of the authority's key. By default, without a limit.
  std::optional<std::chrono::milliseconds> wait;
  /// Called once if the request has to wait, with the fingerprint that the holder will see.
  std::function<void(const std::string& name, const std::string& fingerprint)> on_waiting;
};

struct Enrolled {
  std::string name;
  CertificateRole role = CertificateRole::site;
  std::string coordinator;  ///< Its name.
  TlsFiles files;
  std::string expires;                           ///< Such as "2031-01-31 12:00:00Z".
  std::vector<std::filesystem::path> old_files;  ///< Copies of the files that were replaced.
};

/// Makes NAME.key in `out`, has the coordinator at [NAME@]HOST:PORT certify it, and writes
/// NAME.pem, ca.pem and crl.pem there. It sends nothing unless the peer has a coordinator's
/// certificate from the token's authority. A call that has failed or was stopped can be repeated
/// with the same token, and then uses the same key. So does one whose NAME.key is from
/// request_certificate and has no certificate yet.
///
/// If `out` has the key or certificate of an earlier enrolment of this name and role, they stay in
/// use until the new certificate has come. They are then copied to NAME.key.old1 and NAME.pem.old1,
/// or the next free number, and replaced.
Enrolled enroll(const std::string& token, const std::string& address,
                const std::filesystem::path& out, const EnrollOptions& options = {});

struct Renewed {
  /// The file that now has the certificate. Empty if the request waits for the holder of the
  /// authority's key: ask again later.
  std::filesystem::path file;
  std::string expires;
};

/// Has the coordinator renew the certificate in `options.tls`, for the same key and lifetime, and
/// replaces that file atomically. A certificate that has expired or is revoked cannot be renewed.
Renewed renew_certificate(const std::string& address, const ClientOptions& options);

struct SigningOptions {
  /// `tls` and `insecure` are not used: the authority's key proves who is asking.
  ClientOptions client;
  /// By name: the fingerprint that the applicant has given the holder, by another way than through
  /// the coordinator.
  std::map<std::string, std::string> confirmed;
  /// The names whose requests to refuse.
  std::set<std::string> rejected;
  /// Whether to sign and refuse nothing.
  bool only_list = false;
  /// For confirmed requests. A token of the holder has its own, and a renewal keeps the old one.
  std::chrono::seconds certificate_lifetime = std::chrono::days(365);
};

/// A request that waited at a coordinator.
struct CertificateRequest {
  enum class Decision : std::uint8_t { granted, unconfirmed, refused };

  std::string name;
  CertificateRole role = CertificateRole::site;
  std::string fingerprint;  ///< 32 hexadecimal digits, from the name, the role and the key.
  bool is_renewal = false;
  /// With `only_list`, what the decision would be.
  Decision decision = Decision::unconfirmed;
  std::string reason;  ///< Why it is unconfirmed or refused.
};

/// For the holder of the key in the folder `authority`: decides the requests that wait at a
/// coordinator, and returns them. It takes nothing on the coordinator's word. It signs a renewal
/// only for a certificate that is in its own issued/, unexpired and unrevoked, and an enrolment
/// only for one of its own unused tokens or a `confirmed` fingerprint.
std::vector<CertificateRequest> sign_requests(const std::filesystem::path& authority,
                                              const std::string& address,
                                              const SigningOptions& options = {});

}  // namespace weft
