#pragma once

// Getting and renewing certificates over the network. See docs/deployment.md.
//
// Each call throws an Error if it fails.

#include <filesystem>
#include <memory>

namespace weft {

class Cluster;

struct EnrollmentOptions {
  /// The coordinator's state folder. Tokens and waiting requests are kept in `enrollment/` there.
  std::filesystem::path state;
  /// The authority's folder. If it has ca.key, certificates are signed at once. If it has not, or
  /// the path is empty, requests wait for whoever holds that key.
  std::filesystem::path authority;
};

/// Lets the holders of tokens enrol, and the holders of certificates renew them, at each address
/// where the cluster listens, for as long as this object exists. It also renews the cluster's own
/// certificate. Make it before the cluster listens. For a cluster without TLS it does nothing.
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

}  // namespace weft
