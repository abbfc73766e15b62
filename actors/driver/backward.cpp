#include "actors/driver/backward.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "runtime/base/text.hpp"

namespace weft::actors {

Backward::Backward(Conversation pass, std::vector<Part> parts, Time deadline, Decide decide)
    : pass_(pass),
      parts_(std::move(parts)),
      deadline_(deadline),
      decide_(std::move(decide)),
      awaited_(parts_.size()) {
  for (const Part& part : parts_) {
    Participant& participant = participants_[part.node.peer];
    participant.name = part.node.name;
    ++participant.awaited;
  }
}

void Backward::receive(Envelope envelope, Outbox& out) {
  if (envelope.as<Nudge>() != nullptr) {
    for (Part& part : std::exchange(parts_, {})) {
      out.send(part.node.peer, pass_, std::move(part.assignment));
    }
    return;
  }
  const auto* lost = envelope.as<PeerLost>();
  const auto entry = participants_.find(lost != nullptr ? lost->peer : envelope.from);
  if (!decide_ || entry == participants_.end()) return;
  Participant& participant = entry->second;
  const auto* staged = envelope.as<Staged>();
  if (lost != nullptr) {
    participant.lost = lost->reason;
    awaited_ -= std::exchange(participant.awaited, 0);
  } else if (participant.awaited > 0 &&
             (liveness_checked_ ? envelope.as<Catalogue>() != nullptr : staged != nullptr)) {
    if (staged != nullptr && staged->fault && !participant.fault)
      participant.fault = *staged->fault;
    --participant.awaited;
    --awaited_;
  } else {
    // The node's stream would wait for ever for its share of the pass. Throwing drops the node.
    const auto* refusal = envelope.as<Refusal>();
    throw Error(refusal != nullptr ? "it refused its share: " + refusal->reason
                                   : "it gave a backward pass an answer that was not due");
  }
  if (awaited_ == 0 && !liveness_checked_) check_liveness(out);
  if (awaited_ == 0) conclude(out);
}

void Backward::tick(Outbox& out) {
  for (auto& [peer, participant] : participants_) {
    if (liveness_checked_ || participant.awaited == 0) continue;
    participant.fault = participant.name + " did not finish its share in time";
  }
  conclude(out);
}

void Backward::stop(const std::string& reason, Outbox& out) {
  if (!decide_) return;
  for (auto& [peer, participant] : participants_) participant.lost = reason;
  conclude(out);
}

void Backward::check_liveness(Outbox& out) {
  liveness_checked_ = true;
  if (std::ranges::none_of(participants_,
                           [](const auto& entry) { return entry.second.fault.has_value(); }))
    return;
  for (auto& [peer, participant] : participants_) {
    if (participant.lost) continue;
    out.send(peer, pass_, Describe{});
    ++participant.awaited;
    ++awaited_;
  }
}

void Backward::conclude(Outbox& out) {
  // Report lost nodes first, since the other nodes' faults may be only a consequence of the loss.
  detail::Pass::Failure failure;
  for (const auto& [peer, participant] : participants_) {
    if (!participant.lost) continue;
    failure.message += fmt::format("{}{} was lost: {}", failure.lost.empty() ? "" : "; ",
                                   participant.name, detail::printable(*participant.lost));
    failure.lost.push_back(participant.name);
  }
  bool failed = !failure.lost.empty();
  for (const auto& [peer, participant] : participants_) {
    if (participant.fault && !std::exchange(failed, true)) failure.message = *participant.fault;
  }
  std::exchange(decide_, {})(failed ? std::optional(std::move(failure)) : std::nullopt);
  out.quit();
}

}  // namespace weft::actors
