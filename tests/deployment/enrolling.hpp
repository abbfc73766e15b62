#pragma once

#include <optional>
#include <string>
#include <weft/enrollment.hpp>

#include "actors/enrollment/proofs.hpp"
#include "actors/net/client_link.hpp"
#include "tests/deployment/mocks.hpp"
#include "tests/deployment/wrong_clock.hpp"

namespace weft::test {

/// This process's time of day, so that no test has to race a certificate or wait for its end.
class Calendar {
 public:
  Calendar() = default;
  Calendar(const Calendar&) = delete;
  Calendar& operator=(const Calendar&) = delete;
  ~Calendar() { weft_set_clock_error(0); }

  void advance(std::chrono::seconds time) { weft_set_clock_error((error_ += time).count()); }

 private:
  std::chrono::seconds error_{};
};

/// A fixture: the coordinator "hub", with enrolment on.
struct Enrolling : Deployment {
  enum class Key : std::uint8_t { at_hand, elsewhere };

  /// Starts the coordinator, or starts it again on the same port and state.
  void start(Key key, const std::optional<ClusterOptions>& options = {}) {
    enrollment.reset();
    cluster.emplace(options ? *options : hub());
    enrollment.emplace(*cluster, EnrollmentOptions{state, key == Key::at_hand ? ca : ""});
    cluster->listen(address);
  }

  std::string holders_token(const std::string& name) const {
    return make_token(name, {.authority = ca});
  }
  std::string coordinators_token(const std::string& name) const {
    return make_token(name, {.state = state});
  }

  /// Enrols into a folder of the scratch folder, and does not wait for a signer.
  Enrolled enroll_now(const std::string& token, const std::string& folder) {
    const auto note = [&](const std::string&, const std::string& shown) { fingerprint = shown; };
    return enroll(token, address, scratch / folder,
                  {.wait = std::chrono::seconds(0), .on_waiting = note});
  }

  /// Sends any query, under a certificate.
  actors::Body query_as(const TlsFiles& tls, const actors::CertificateQuery& query) const {
    return actors::ClientLink::open(address, {tls, false}, actors::Service::certificates, {})
        .ask(actors::encode_query(query));
  }

  Calendar calendar;
  ReservedPort port;
  const std::string address = port.address();
  const std::filesystem::path ca = scratch / "ca";
  const std::filesystem::path state = scratch / "state";
  std::string fingerprint;  ///< Of the last request that had to wait.
  std::optional<Cluster> cluster;
  std::optional<Enrollment> enrollment;
};

}  // namespace weft::test
