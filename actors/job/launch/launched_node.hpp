#pragma once

#include <string>
#include <weft/launch.hpp>

#include "actors/job/launch/launcher.hpp"
#include "actors/job/launch/node_process.hpp"
#include "actors/net/address.hpp"
#include "actors/net/launch_messages.hpp"
#include "actors/net/secret_certificate.hpp"

namespace weft::job {

/// One rank's node: its certificate, and its process.
class LaunchedNode {
 public:
  /// `ends` are those of this rank's link to rank 0. The node listens at the one, and joins the
  /// driver at the other.
  LaunchedNode(const LaunchOptions& options, const RankInfo& rank, const std::string& secret,
               const actors::LinkEnds& ends, const actors::LaunchState& driver);

  /// As NodeProcess::supervise.
  void supervise() { process_.supervise(); }

 private:
  actors::SecretCertificate certificate_;
  NodeProcess process_;
};

}  // namespace weft::job
