#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>

#include "actors/node/remote_ops/stream.hpp"

namespace weft::actors {

/// The store's part in remote tensors: every driver's streams, and the exchange between them.
class Streams {
 public:
  /// Makes sure that a device has its worker.
  using StartWorker = std::function<void(Device)>;

  /// `node_context` must outlive this.
  Streams(NodeContext& node_context, StartWorker start_worker, TensorExchange::Dial dial);

  /// Each returns whether the message was its business.
  bool from_driver(Envelope& envelope, Outbox& out);
  bool from_node(Envelope& envelope, Outbox& out);
  bool from_within(Envelope& envelope, Outbox& out);

  void joined(Peer peer, const Identity& identity);
  /// Frees all that a driver held, or fails all that was to come from a node.
  void lost(Peer peer, const Identity& identity, const std::string& reason, Outbox& out);

 private:
  Stream& stream_of(Peer driver, Device device);
  /// Never throws, since the message that let the streams go on may be another peer's.
  void advance(Peer driver, Outbox& out);
  /// For a driver whose streams cannot go on.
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
