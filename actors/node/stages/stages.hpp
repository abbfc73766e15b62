#pragma once

#include <functional>
#include <map>
#include <memory>
#include <utility>

#include "actors/node/remote_ops/tensor_exchange.hpp"

namespace weft::actors {

/// The part of the tensor store that handles parallel training. It starts a StageWorker for each
/// run, and passes it the messages of that run's driver and nodes, and of no others.
class Stages {
 public:
  /// Starts the actor that the function makes for a new id, on the compute thread pool.
  using Start = std::function<ActorId(const std::function<std::unique_ptr<Protocol>(ActorId)>&)>;

  static constexpr std::size_t max_for_a_driver = 64;

  /// The references must outlive this.
  Stages(const SiteConfig& config, NodeContext& node_context, const TensorExchange& exchange,
         Start start);

  /// Each returns whether it handled the message.
  bool from_driver(Envelope& envelope, Outbox& out);
  bool from_node(Envelope& envelope, Outbox& out);
  /// Fails the stage that a message was for, if the message could not be read.
  void unreadable(const Envelope& envelope, const std::string& reason, Outbox& out) const;
  /// Ends a lost driver's stages, and fails those that had a link to a lost node.
  void lost(Peer peer, const std::string& reason, Outbox& out);

 private:
  struct Link {
    Peer peer = itself;
    Route route = via_driver;
  };
  struct Entry {
    ActorId worker = 0;
    std::map<std::size_t, Link> links;  ///< By rank.
    Charge charge;
  };
  /// The driver, and its conversation.
  using Key = std::pair<Peer, Conversation>;

  void install(const Key& key, const InstallStage& request, Outbox& out);
  /// Passes tensors to the stage, if they came over the link of their sender's rank.
  bool deliver(const Key& key, const Entry& entry, Envelope& envelope, Outbox& out) const;

  Device device_;
  bool shares_files_;
  NodeContext& node_context_;
  const TensorExchange& exchange_;
  Start start_;
  std::map<Key, Entry> entries_;
};

}  // namespace weft::actors
