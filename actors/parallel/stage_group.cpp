#include "actors/parallel/stage_group.hpp"

#include <fmt/core.h>

#include <set>
#include <utility>

#include "actors/core/receive_limits.hpp"
#include "monitoring/instruments.hpp"
#include "runtime/base/interrupt.hpp"
#include "runtime/base/text.hpp"

namespace weft::actors {

struct StageGroup::Progress {
  Id request = 0;
  std::set<std::size_t> awaited;  ///< The ranks that owe a reply, or a Catalogue after a fault.
  std::map<std::size_t, Reply> replies;
  std::optional<std::string> fault;
  std::optional<std::size_t> lost_link;     ///< The rank whose fault is the loss of a link.
  std::map<std::size_t, std::string> lost;  ///< By rank, with the reason.
  std::optional<std::string> stopped;
  bool checks_liveness = false;
};

class StageGroup::Coordinator final : public Protocol {
 public:
  Coordinator(Dispatcher& dispatcher, std::vector<Contact> nodes,
              std::shared_ptr<Progress> progress)
      : dispatcher_(dispatcher), nodes_(std::move(nodes)), progress_(std::move(progress)) {
    for (std::size_t rank = 0; rank < nodes_.size(); ++rank) ranks_[nodes_[rank].peer] = rank;
  }

  void receive(Envelope envelope, Outbox& out) override {
    const auto* lost = envelope.as<PeerLost>();
    const auto entry = ranks_.find(lost != nullptr ? lost->peer : envelope.from);
    if (entry == ranks_.end()) return;
    const std::size_t rank = entry->second;
    if (const auto* tensors = envelope.as<StageTensors>()) {
      if (tensors->sender != rank || tensors->receiver >= nodes_.size()) {
        throw Error("it sent tensors under another rank, or to none");
      }
      series(monitoring::Metric::relayed_bytes)
          .add(static_cast<double>(bytes_of(tensors->tensors)));
      return out.send(nodes_[tensors->receiver].peer, envelope.conversation, envelope.message);
    }

    const Dispatcher::Lock lock = dispatcher_.lock();
    if (lost != nullptr) {
      progress_->lost[rank] = lost->reason;
      progress_->awaited.erase(rank);
    } else if (auto* reply = envelope.as<StageReply>()) {
      take(rank, std::move(*reply), out.now());
    } else if (const auto* answer = envelope.as<Catalogue>()) {
      if (progress_->checks_liveness && answer->request == progress_->request) {
        progress_->awaited.erase(rank);
      }
    } else if (const auto* refusal = envelope.as<Refusal>()) {
      note_fault(fmt::format("{} refused a message: {}", nodes_[rank].name, refusal->reason));
    } else if (const auto* unreadable = envelope.as<Unreadable>()) {
      note_fault(fmt::format("a message of {}: {}", nodes_[rank].name, unreadable->reason));
    }
    dispatcher_.notify();
  }

  void stop(const std::string& reason, Outbox& /*out*/) override {
    const Dispatcher::Lock lock = dispatcher_.lock();
    progress_->stopped = reason;
    dispatcher_.notify();
  }

 private:
  void take(std::size_t rank, StageReply reply, Time now) {
    if (reply.request != progress_->request || progress_->checks_liveness) return;
    if (progress_->awaited.erase(rank) == 0) return;
    if (reply.fault && reply.lost_link && !progress_->fault) progress_->lost_link = rank;
    if (reply.fault) note_fault(*reply.fault);
    progress_->replies[rank] = {std::move(reply), now};
  }

  void note_fault(const std::string& fault) {
    if (!progress_->fault) progress_->fault = detail::printable(fault);
  }

  Dispatcher& dispatcher_;
  std::vector<Contact> nodes_;
  std::map<Peer, std::size_t> ranks_;
  std::shared_ptr<Progress> progress_;
};

StageGroup::StageGroup(DriverContext context, std::vector<Contact> nodes)
    : context_(std::move(context)),
      nodes_(std::move(nodes)),
      conversation_(context_.router->new_actor()),
      progress_(std::make_shared<Progress>()) {
  context_.environment.start(context_.router, conversation_,
                             std::make_unique<Coordinator>(context_.dispatcher, nodes_, progress_),
                             ThreadPool::messaging);
}

StageGroup::~StageGroup() {
  tell_all(Forget{});
  context_.router->remove(conversation_, "the run has ended");
}

Route StageGroup::route(std::size_t a, std::size_t b) {
  Dispatcher::Lock lock = context_.dispatcher.lock();
  return context_.dispatcher.route(lock, nodes_[a], nodes_[b]);
}

void StageGroup::allow(double bytes) {
  const auto most = static_cast<std::uint64_t>(std::min<double>(bytes, max_tensor_bytes));
  for (const Contact& node : nodes_) {
    const std::shared_ptr<ReceiveLimits> limits = context_.router->receive_limits(node.peer);
    if (limits) limits->expect_from_stage(conversation_, most);
  }
}

void StageGroup::tell_all(const Message& message) {
  const Packet packet = pack(conversation_, message);
  for (const Contact& node : nodes_) context_.router->send(conversation_, node.peer, packet);
}

std::map<std::size_t, StageGroup::Reply> StageGroup::ask(const Requests& requests) {
  std::map<std::size_t, Packet> packets;
  for (const auto& [rank, message] : requests) packets[rank] = pack(conversation_, message);

  Dispatcher::Lock lock = context_.dispatcher.lock();
  Progress& progress = *progress_;
  progress = {.request = ++request_, .lost = std::move(progress.lost), .stopped = progress.stopped};
  for (const auto& [rank, packet] : packets) progress.awaited.insert(rank);
  const auto has_failed = [&] {
    return progress.fault || !progress.lost.empty() || progress.stopped;
  };
  if (has_failed()) fail(lock);
  for (auto& [rank, packet] : packets) {
    context_.router->send(conversation_, nodes_[rank].peer, std::move(packet));
  }
  if (!context_.dispatcher.wait(lock, context_.dispatcher.deadline(),
                                [&] { return progress.awaited.empty() || has_failed(); })) {
    progress.fault = detail::was_interrupted()
                         ? "the wait for the nodes was called off"
                         : nodes_[*progress.awaited.begin()].name + " did not answer in time";
  }
  if (has_failed()) fail(lock);
  return std::exchange(progress.replies, {});
}

void StageGroup::fail(Dispatcher::Lock& lock) {
  Progress& progress = *progress_;
  if (progress.stopped) throw Error(*progress.stopped);
  tell_all(Cancel{});
  if (progress.lost.empty()) {
    progress.checks_liveness = true;
    for (std::size_t rank = 0; rank < nodes_.size(); ++rank) progress.awaited.insert(rank);
    tell_all(Describe{progress.request});
    context_.dispatcher.wait(lock, context_.dispatcher.deadline(),
                             [&] { return progress.awaited.empty() || progress.stopped; });
  }
  if (!progress.lost.empty()) {
    const auto& [rank, reason] = *progress.lost.begin();
    const std::string& name = nodes_[rank].name;
    throw StageLoss(fmt::format("{} was lost: {}", name, detail::printable(reason)), name);
  }
  if (progress.lost_link) throw StageLoss(progress.fault.value(), nodes_[*progress.lost_link].name);
  throw Error(progress.fault.value());
}

}  // namespace weft::actors
