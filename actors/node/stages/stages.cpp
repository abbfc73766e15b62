#include "actors/node/stages/stages.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "actors/node/stages/stage_worker.hpp"

namespace weft::actors {

Stages::Stages(const SiteConfig& config, NodeContext& node_context, const TensorExchange& exchange,
               Start start)
    : device_(config.device),
      shares_files_(config.shares_files),
      node_context_(node_context),
      exchange_(exchange),
      start_(std::move(start)) {}

bool Stages::from_driver(Envelope& envelope, Outbox& out) {
  const Key key{envelope.from, envelope.conversation};
  if (const auto* request = envelope.as<InstallStage>()) {
    try {
      install(key, *request, out);
    } catch (const Error& error) {
      out.send(
          key.first, key.second,
          StageReply{request->request, fmt::format("{}: {}", node_context_.node(), error.what())});
    }
    return true;
  }
  const auto found = entries_.find(key);
  if (found == entries_.end()) return false;
  if (envelope.as<StageTensors>() != nullptr) return deliver(key, found->second, envelope, out);
  const bool ends = envelope.as<Forget>() != nullptr;
  if (!ends && envelope.as<LoadStage>() == nullptr && envelope.as<SaveStage>() == nullptr &&
      envelope.as<RunStage>() == nullptr && envelope.as<UpdateStage>() == nullptr &&
      envelope.as<Cancel>() == nullptr) {
    return false;
  }
  // The message counts against the link's backlog until the worker has read it.
  out.post(found->second.worker, key.second, envelope.message, std::move(envelope.attachments));
  if (ends) entries_.erase(found);
  return true;
}

bool Stages::from_node(Envelope& envelope, Outbox& out) {
  if (envelope.as<StageTensors>() == nullptr) return false;
  // Tensors for a run that has ended are dropped.
  for (const auto& [key, entry] : entries_) {
    if (key.second == envelope.conversation && deliver(key, entry, envelope, out)) break;
  }
  return true;
}

bool Stages::deliver(const Key& key, const Entry& entry, Envelope& envelope, Outbox& out) const {
  const StageTensors& message = *envelope.as<StageTensors>();
  const auto link = entry.links.find(message.sender);
  if (link == entry.links.end() || link->second.peer != envelope.from ||
      link->second.route != message.route) {
    return false;
  }
  try {
    const std::uint64_t bytes =
        bytes_of(message.tensors) + (message.tensors.size() * Quota::overhead);
    out.post(entry.worker, key.second, envelope.message,
             {.charge = node_context_.quota(key.first).queue(bytes)});
  } catch (const Error& error) {
    out.post(entry.worker, key.second, Refusal{0, error.what()});
  }
  return true;
}

void Stages::install(const Key& key, const InstallStage& request, Outbox& out) {
  if (entries_.contains(key)) throw Error("the run has a stage here already");
  const auto of_driver = [&](const auto& entry) { return entry.first.first == key.first; };
  if (std::cmp_greater_equal(std::ranges::count_if(entries_, of_driver), max_for_a_driver)) {
    throw Error(fmt::format("a driver may have at most {} stages on a node", max_for_a_driver));
  }
  Quota& quota = node_context_.quota(key.first);
  for (const Plan* plan : {&request.config.model, &request.config.loss}) {
    check_size(*plan, node_context_.limits());
  }
  const auto plan_bytes =
      static_cast<double>(footprint_of(request.config.model) + footprint_of(request.config.loss));
  Entry entry{.charge = quota.hold(plan_bytes, "the stage's program")};
  StageWorker::Setup setup{
      0, node_context_.node(), device_, shares_files_, quota.shared_from_this(), key.first};
  for (const auto& [rank, name, route] : request.peers) {
    const std::optional<Peer> peer =
        route == via_driver ? key.first : exchange_.peer_on(key.first, route);
    if (!peer) {
      const std::string fault =
          fmt::format("{}: its link to {} was lost", node_context_.node(), name);
      return out.send(key.first, key.second, StageReply{request.request, fault, true});
    }
    entry.links[rank] = {*peer, route};
    setup.links[rank] = *peer;
  }
  entry.worker = start_([&](ActorId id) {
    setup.id = id;
    return std::make_unique<StageWorker>(setup);
  });
  out.post(entry.worker, key.second, request);
  entries_.emplace(key, std::move(entry));
}

void Stages::unreadable(const Envelope& envelope, const std::string& reason, Outbox& out) const {
  for (const auto& [key, entry] : entries_) {
    const auto is_sender = [&](const auto& link) { return link.second.peer == envelope.from; };
    if (key.second != envelope.conversation || std::ranges::none_of(entry.links, is_sender))
      continue;
    const std::string& sender = node_context_.identity(envelope.from).name;
    out.post(entry.worker, key.second,
             Refusal{0, fmt::format("it refused a message from {}: {}", sender, reason)});
  }
}

void Stages::lost(Peer peer, const std::string& reason, Outbox& out) {
  for (const auto& [key, entry] : entries_) {
    if (key.first == peer) out.post(entry.worker, key.second, Forget{});
    for (const auto& [rank, link] : entry.links) {
      if (link.peer != peer || link.route == via_driver) continue;
      const std::string& name = node_context_.identity(peer).name;
      out.post(entry.worker, key.second,
               Parted{link.route, fmt::format("its link to {} was lost: {}", name, reason)});
    }
  }
  std::erase_if(entries_, [&](const auto& entry) { return entry.first.first == peer; });
}

}  // namespace weft::actors
