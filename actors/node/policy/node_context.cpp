#include "actors/node/policy/node_context.hpp"

#include <fmt/core.h>

#include <utility>

#include "runtime/base/text.hpp"

namespace weft::actors {

NodeContext::NodeContext(const SiteConfig& config,
                         std::shared_ptr<const SharedCatalog> shared_catalog)
    : node_(config.name),
      config_file_(config.config_file),
      limits_(checked(config.limits)),
      gpu_limit_(GpuLimit::of(config)),
      shared_catalog_(std::move(shared_catalog)),
      catalog_(shared_catalog_->catalog()),
      audit_(config.name, config.state_dir) {
  for (const char* kind : {"link", "message", "request"})
    series(monitoring::Metric::refusals, kind);
}

void NodeContext::joined(Peer peer, const Identity& identity) {
  PeerState& state = peers_[peer] = {identity};
  if (identity.role != Role::driver) return;
  std::erase_if(quotas_, [](const auto& entry) { return entry.second.expired(); });
  state.quota = quotas_[identity.name].lock();
  if (!state.quota)
    quotas_[identity.name] = state.quota =
        std::make_shared<Quota>(limits_, identity.name, gpu_limit_);
}

void NodeContext::lost(Peer peer) {
  peers_.erase(peer);
}

void NodeContext::announce_request(Peer driver, const std::string& dataset,
                                   const std::string& id) const {
  const auto say = [&](const std::string& text) {
    detail::log(LogLevel::warning, fmt::format("{}: {}", node_, text));
  };
  say(fmt::format(R"({} asks to run a job on "{}", which waits for your approval)",
                  identity(driver).name, dataset));
  if (config_file_.empty()) {
    return say(
        fmt::format("Site::pending describes it, and approve or reject takes its id, {}", id));
  }
  const bool is_one_word = config_file_.find(' ') == std::string::npos;
  const std::string file = is_one_word ? config_file_ : "'" + config_file_ + "'";
  say(fmt::format("to read what it would do: weft review --config {}", file));
  say(fmt::format("to let it run: weft approve {} --config {}", id, file));
  say(fmt::format("to refuse it: weft reject {} --config {}", id, file));
}

void NodeContext::refused(Peer driver, Event event, const Proposal* unapproved,
                          const std::vector<Plan>& plans) {
  series(monitoring::Metric::refusals, "request").add(1);
  PeerState& state = peers_.at(driver);
  if (state.refusals == max_refusals) return;
  if (++state.refusals == max_refusals) {
    event.reason = "later refusals of this connection are not recorded; " + event.reason;
  }
  event.event = "refused";
  if (unapproved != nullptr) audit_.show(*unapproved, plans);
  bool is_news = std::exchange(state.last_reason, event.reason) != event.reason;
  try {
    record(driver, event);
  } catch (const Error&) {
    is_news = true;  // The ordinary log is then the only record of the refusal.
  }
  if (!is_news) return;
  detail::log(LogLevel::warning,
              fmt::format("{}: refused {}: {}", node_, state.identity.name, event.reason));
}

}  // namespace weft::actors
