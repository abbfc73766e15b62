#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "actors/core/environment.hpp"
#include "actors/driver/node_routes.hpp"
#include "actors/driver/step_log.hpp"

namespace weft::actors {

struct DriverTimeouts {
  Duration connect{};
  Duration request{};
};

/// Carries messages between the program's threads and their nodes: it gathers steps into batches,
/// hands answers to the threads that wait, and relays transfers between nodes. Its front actor
/// passes it what the nodes send. It holds no tensor.
///
/// A function with a Lock parameter needs the lock held, so that a caller can queue several steps
/// with none of another thread's between them. Functions that wait flush every batch, and release
/// the lock while they wait.
class Dispatcher {
 public:
  using Lock = std::unique_lock<std::mutex>;

  // Batches and windows are measured by weight: a step weighs 1, plus 1 for each `bytes_per_weight`
  // bytes.
  static constexpr std::size_t bytes_per_weight = 8192;
  /// A batch is sent when it reaches this weight, when any thread waits, or after `linger`.
  static constexpr std::size_t batch_weight = 512;
  static constexpr Duration linger{5};
  /// Flow control: the driver runs at most two windows of this weight ahead of a node's stream.
  static constexpr std::size_t window_weight = 8192;

  /// `environment` must outlive the dispatcher, and the dispatcher must outlive the router's
  /// actors.
  Dispatcher(std::shared_ptr<Router> router, Environment& environment, DriverTimeouts timeouts);

  /// Makes the protocol for the driver's front actor.
  std::unique_ptr<Protocol> make_front_actor();

  Lock lock() { return Lock(mutex_); }
  Time deadline() const { return environment_.now() + timeouts_.request; }

  /// Why the node is gone, if it is.
  std::optional<std::string> loss(Lock& lock, const Contact& node);
  /// Throws that reason if the node is gone.
  void check(Lock& lock, const Contact& node);

  /// Drops what is known of a lost node, which nobody may ask about again.
  void forget(Peer peer);

  /// Queues a step, and never waits. A step for a node that is gone is dropped. `bytes` is the
  /// memory that the node may have to hold for the step before its stream reaches it.
  void push(Lock& lock, const Place& place, Step step, std::size_t bytes = 0);
  void free(Lock& lock, const Place& place, Id value);
  /// Waits while the stream is too far ahead.
  void make_room(Lock& lock, const Place& place);
  void flush(Lock& lock);
  /// The devices that a node has streams on. With `busy`, only those that have been given work
  /// since the last call.
  std::vector<Device> devices(Lock& lock, const Contact& node, bool busy);
  /// Forgets the stream of a device that its node does not have, so that no sync waits for it.
  void close(Lock& lock, const Place& place);
  /// Tells every stream of an error that will be thrown, and waits for the answers of the streams
  /// in `asked`. A stream that is lost or late is missing from the result.
  std::map<StreamKey, Acknowledged> acknowledge(Lock& lock, const std::string& error,
                                                const std::set<StreamKey>& asked, Time deadline);
  /// Sends a message at once, ahead of any queued batch.
  void send(Peer to, const Message& message);

  /// The route for transfers between two nodes. Waits the first time.
  Route route(Lock& lock, const Contact& a, const Contact& b);
  /// Forwards a transfer of `bytes` bytes when it arrives, or a fault if its sender is lost first.
  void relay(Lock& lock, Id transfer, const Contact& from, const Contact& to, std::size_t bytes);

  /// Registers for the answer with this number. Answers that are not expected are dropped. `bytes`
  /// is the size of a Transfer's tensor.
  void expect(Lock& lock, const Contact& from, Id number, std::size_t bytes = 0);
  void abandon(Lock& lock, Id number);
  /// Waits for an expected answer, and unregisters it. Throws if the node is lost, or the deadline
  /// passes.
  Message await(Lock& lock, const Contact& from, Id number, Time deadline);

  /// Waits until `done` holds, and returns whether it does.
  bool wait(Lock& lock, Time deadline, const std::function<bool()>& done);
  /// Wakes the threads in wait(). Call it after changing anything that their `done` reads.
  void notify() { changed_.notify_all(); }

  /// How many answers and relays are outstanding.
  std::size_t outstanding(Lock& /*lock*/) const { return expected_.size() + relays_.size(); }

 private:
  class FrontActor;

  struct StreamQueue {
    std::vector<Step> steps;
    std::size_t weight = 0;    ///< The total weight of `steps`.
    std::size_t unmarked = 0;  ///< The weight since the last marker.
    Id marker = 0;             ///< An empty transfer at the end of the previous window.
    bool busy = false;
  };
  struct NodeQueues {
    std::optional<std::string> lost;
    std::map<Device, StreamQueue> queues;
  };
  struct Expected {
    Peer from = itself;
    std::optional<Message> answer;
  };
  struct Relay {
    Peer from = itself;
    Peer to = itself;
    std::string sender;
  };

  /// Lets the link take a transfer of this size.
  void allow(Peer from, Id transfer, std::size_t bytes);
  /// Null if the node is gone.
  StreamQueue* queue_of(const Place& place);
  void added(const StreamKey& stream, StreamQueue& queue, std::size_t weight);
  void flush(Peer peer, Device device, StreamQueue& queue);
  void receive(Envelope& envelope);
  void answer(Id number, Envelope& envelope);
  void lose(Peer peer, const std::string& reason);

  const std::shared_ptr<Router> router_;
  Environment& environment_;
  const DriverTimeouts timeouts_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<std::string> stopped_;
  std::map<Peer, NodeQueues> members_;
  std::set<Peer> unflushed_;
  Time flush_at_ = never;
  NodeRoutes routes_;
  std::unordered_map<Id, Expected> expected_;
  std::map<Id, Relay> relays_;
};

}  // namespace weft::actors
