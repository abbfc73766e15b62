#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "actors/core/protocol.hpp"
#include "actors/node/policy/quota.hpp"
#include "actors/node/stages/activity_log.hpp"
#include "actors/node/stages/stage_step.hpp"

namespace weft::actors {

/// The actor that runs one stage of one parallel run, on the compute thread pool. It receives only
/// from the tensor store, beginning with the InstallStage, and sends straight to the driver and to
/// the other stages' nodes. It reads its mailbox between any two pieces of work.
class StageWorker final : public Protocol {
 public:
  struct Setup {
    ActorId id = 0;
    std::string node;
    Device device;
    bool shares_files = false;
    std::shared_ptr<Quota> quota;
    Peer driver = itself;
    /// By rank: the link to that node, or the driver if it relays.
    std::map<std::size_t, Peer> links;
  };

  explicit StageWorker(Setup setup) : setup_(std::move(setup)) {}

  void receive(Envelope envelope, Outbox& out) override;

 private:
  void handle(Envelope& envelope, Outbox& out);
  /// Makes this the request that the next reply answers. Throws if the stage cannot work any more.
  void accept(Id request, Outbox& out);
  void install(const InstallStage& request);
  void update(const UpdateStage& request, Outbox& out);
  void work(Outbox& out);
  /// Has work() run after the messages that are in the mailbox now.
  void wake(Outbox& out);
  void answer(StageReply reply, Outbox& out);

  Setup setup_;
  Conversation conversation_ = 0;
  std::map<std::size_t, StagePeer> peers_;  ///< By rank.
  std::optional<InstalledStage> stage_;
  StageInbox inbox_;
  std::optional<StageStep> step_;
  ActivityLog activities_;
  std::optional<Id> unanswered_;
  bool is_awake_ = false;
  double rows_ = 0;             ///< Of the last RunStage.
  bool has_gradients_ = false;  ///< Whether a finished step waits for its UpdateStage.
  /// The fault with which every further request is answered.
  std::optional<std::string> broken_;
  bool lost_link_ = false;
};

}  // namespace weft::actors
