#pragma once

#include <memory>
#include <vector>

#include "actors/cluster/runtime.hpp"
#include "actors/coordinator/membership.hpp"

namespace weft::actors {

/// Maps each site's name to its Peer. Throws if a name comes twice, or the nodes belong to
/// different clusters.
Peers peers_of(const std::vector<Node>& sites);

/// The approval timeouts from `options`, with a new status entry in the JobRegistry of the sites'
/// driver.
ApprovalWait approval_wait(const std::vector<Node>& sites, const FederationOptions& options);

/// The calling program's handle to a Scheduler actor. The scheduler tells its client when it ends,
/// even if it ends before it has read a request.
class SchedulerHandle {
 public:
  /// Starts a scheduler, and has it send the sites an Install or a Survey.
  SchedulerHandle(const std::vector<Node>& sites, const Message& opening,
                  std::shared_ptr<SchedulerClient> client, ApprovalWait wait = {});

  Runtime& runtime() const { return *runtime_; }
  /// Hands the scheduler a Run.
  void post(Packet request) const { runtime_->home()->post(conversation_, std::move(request)); }
  void end(const std::string& reason) const { runtime_->home()->remove(conversation_, reason); }

 private:
  std::shared_ptr<Runtime> runtime_;
  Conversation conversation_ = 0;
};

}  // namespace weft::actors
