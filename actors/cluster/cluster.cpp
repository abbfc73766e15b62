#include <algorithm>
#include <utility>
#include <weft/cluster.hpp>

#include "actors/cluster/runtime.hpp"
#include "actors/node/policy/job_approval.hpp"
#include "actors/node/policy/site_catalog.hpp"

namespace weft {

std::string Site::address() const {
  return state_->address;
}

std::vector<std::string> Site::drivers() const {
  return state_->router->drivers();
}

std::uint64_t Site::samples() const {
  return state_->counters->samples;
}

void Site::replace(const std::string& dataset, const PublishedDataset::Rows& rows,
                   const std::vector<std::string>& ids) const {
  state_->shared_catalog->replace(dataset, rows, ids);
}

std::vector<ApprovalRequest> Site::pending() const {
  return Approvals(state_->shared_catalog->catalog()->state_dir()).pending();
}

void Site::approve(const std::string& id) const {
  Approvals(state_->shared_catalog->catalog()->state_dir()).approve(id);
}

void Site::reject(const std::string& id) const {
  Approvals(state_->shared_catalog->catalog()->state_dir()).reject(id);
}

Cluster::Cluster(const ClusterOptions& options)
    : runtime_(std::make_shared<actors::Runtime>(options)) {}

Cluster::~Cluster() {
  runtime_->driver().await_served_steps();
  runtime_->stop();
}

Node Cluster::spawn(const SiteConfig& config) {
  return runtime_->spawn(config);
}

Node Cluster::connect(const std::string& address) {
  return runtime_->connect(address);
}

void Cluster::invite(const std::string& address) {
  runtime_->invite(address);
}

std::string Cluster::listen(const std::string& address) {
  return runtime_->listen(address);
}

std::vector<Node> Cluster::launched(const std::stop_token& stop) {
  // A copy, since another thread may destroy the cluster during the wait.
  const std::shared_ptr<actors::Runtime> runtime = runtime_;
  return runtime->launched(stop);
}

Site Cluster::serve(const SiteConfig& config) {
  actors::check_owner_can_decide(config);
  return Site(std::make_shared<actors::SiteState>(runtime_->serve(config)));
}

Site Cluster::site(const Node& node) const {
  const actors::NodeState& state = *node.state();
  if (state.runtime != runtime_ || !state.local) {
    throw Error(node.name() + " was not spawned by this cluster");
  }
  return Site(std::make_shared<actors::SiteState>(*state.local));
}

std::vector<Node> Cluster::nodes() const {
  return runtime_->node_registry().living();
}

bool Cluster::wait_for(std::size_t count, std::chrono::milliseconds timeout) const {
  timeout = std::clamp<actors::Duration>(timeout, {}, actors::for_ever);
  return runtime_->node_registry().wait_for(count, runtime_->now() + timeout);
}

std::vector<Found> Cluster::find(const std::vector<std::string>& words) const {
  std::vector<Found> found;
  for (const Node& node : runtime_->driven()) {
    std::vector<Listing> listings;
    try {
      listings = node.list();
    } catch (const Error&) {
      // Skip a lost node. This request may be the first to discover the loss.
      if (!runtime_->driver().is_lost(node)) throw;
    }
    for (Listing& listing : listings) {
      const auto has = [&](const std::string& word) {
        return word == listing.name || std::ranges::count(listing.tags, word) > 0;
      };
      if (std::ranges::all_of(words, has)) found.push_back({node, std::move(listing)});
    }
  }
  return found;
}

void Cluster::sync() const {
  for (const Node& node : runtime_->driven()) runtime_->driver().sync_node(node, true);
}

Place Cluster::home() const {
  return {};
}

Traffic Cluster::traffic() const {
  return runtime_->traffic();
}

}  // namespace weft
