#include "actors/cluster/scheduler_handle.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace weft::actors {

Peers peers_of(const std::vector<Node>& sites) {
  Peers peers;
  for (const Node& site : sites) {
    if (site.state()->runtime != sites.front().state()->runtime) {
      throw Error(
          fmt::format("{} and {} belong to different clusters", sites.front().name(), site.name()));
    }
    if (!peers.emplace(site.name(), site.state()->contact().peer).second) {
      throw Error(fmt::format("the site {} is given twice", site.name()));
    }
  }
  return peers;
}

ApprovalWait approval_wait(const std::vector<Node>& sites, const FederationOptions& options) {
  if (sites.empty()) throw Error("a federation needs at least one site");
  const auto bounded = [](Duration time) { return std::clamp<Duration>(time, {}, for_ever); };
  return {.patience = bounded(options.patience),
          .quorum_patience = bounded(options.quorum_patience.value_or(options.patience)),
          .notice = sites.front().state()->runtime->job_registry().pin(),
          .on_change = options.on_awaiting_approval};
}

SchedulerHandle::SchedulerHandle(const std::vector<Node>& sites, const Message& opening,
                                 std::shared_ptr<SchedulerClient> client, ApprovalWait wait) {
  const Peers peers = peers_of(sites);
  runtime_ = sites.front().state()->runtime;
  conversation_ = runtime_->home()->new_actor();
  wait.find_peer = [&node_registry = runtime_->node_registry()](const std::string& site) {
    const std::optional<Node> node = node_registry.latest(site);
    return node ? node->state()->contact().peer : itself;
  };
  Packet packet = pack(conversation_, opening);
  runtime_->start(
      runtime_->home(), conversation_,
      std::make_unique<Scheduler>(conversation_, peers, runtime_->options().request_timeout,
                                  std::move(client), std::move(wait)),
      ThreadPool::messaging);
  post(std::move(packet));
}

}  // namespace weft::actors
