#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>

#include "actors/node/remote_ops/stream.hpp"

namespace weft::actors {

/// The part of the tensor store that handles remote tensors: every driver's streams, and the
/// transfers between them.
class Streams {
 public:
  /// Makes sure that a device has its worker.
  using StartWorker = std::function<void(Device)>;

  /// `node_context` must outlive this.
  Streams(NodeContext& node_context, StartWorker start_worker, TensorExchange::Dial dial);

  /// Each returns whether it handled the message.
  bool from_driver(Envelope& envelope, Outbox& out);
  bool from_node(Envelope& envelope, Outbox& out);
  bool from_within(Envelope& envelope, Outbox& out);

  const TensorExchange& exchange() const { return exchange_; }

  void joined(Peer peer, const Identity& identity);
  /// For a lost driver, frees all that it held. For a lost node, fails every transfer that was
  /// expected from it.
  void lost(Peer peer, const Identity& identity, const std::string& reason, Outbox& out);

 private:
  Stream& stream_of(Peer driver, Device device);
  /// Advances all of a driver's streams. Never throws, since the message that unblocked them may be
  /// from another peer.
  void advance(Peer driver, Outbox& out);
  /// Ends the streams of a driver that cannot continue, and tells the driver why.
  void expel(Peer driver, const std::string& reason, Outbox& out);
  void release(Peer driver, Outbox& out);
  Holdings holdings() const;

  NodeContext& node_context_;
  StartWorker start_worker_;
  TensorExchange exchange_;
  Conversation next_id_;
  std::map<Peer, std::map<Device, Stream>> by_driver_;
  std::map<Conversation, Stream*> by_id_;
};

}  // namespace weft::actors
