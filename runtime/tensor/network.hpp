#pragma once

// How the runtime reaches other nodes. The actors implement it.

#include <memory>
#include <optional>
#include <string>
#include <vector>
#include <weft/place.hpp>

#include "runtime/ir/interpreter.hpp"

namespace weft::detail {

/// Returns a new id, greater than every earlier one in this process. Ids identify values and
/// transfers, and also serve as logical timestamps.
Id next_id();

/// One place's part of a backward pass: the forward instructions that ran there and that the pass
/// reached. A move is a `send` at one end and a `receive` at the other, and the first attribute of
/// both is the id of the transfer that carries the gradient back.
struct Share {
  /// Pairs a value of `forward` with the id of a tensor at the share's place.
  struct Binding {
    Id value = 0;
    Id id = 0;
  };

  Program forward;
  std::vector<Binding> kept;    ///< The saved forward values that derivatives read.
  std::vector<Binding> seeds;   ///< The roots, with the ids of their starting gradients.
  std::vector<Binding> wanted;  ///< The parameters, with the ids to stage their gradients under.
  bool check_finite = false;
};

/// The transfer of a gradient from one place's share to another's.
struct Crossing {
  Id transfer = 0;
  Place from;
  Place to;
};

/// The part of a backward pass that runs on nodes. Dropping it before commit() abandons it.
class Pass {
 public:
  struct Failure {
    std::string message;
    std::vector<std::string> lost;  ///< The nodes that went away, if that is the cause.
  };

  virtual ~Pass() = default;

  /// Send and receive the gradients that cross between home and a node, in CPU memory. receive()
  /// waits, and always gets an answer: a gradient or a fault.
  virtual void send(Id transfer, Slot gradient) = 0;
  virtual Slot receive(Id transfer) = 0;
  /// Waits until every node has staged its gradients, or the pass has failed.
  virtual std::optional<Failure> finish() = 0;
  /// Lets the served models take their optimiser step. Does not wait.
  virtual void commit() = 0;
};

class SkippedPlaces;

/// What an error message needs to know about an optimiser step.
struct OptimizerStep {
  SourceRef source;
  bool at_home = false;                    ///< Whether parameters at home step too.
  std::shared_ptr<SkippedPlaces> skipped;  ///< Where to record the places that skip it.
};

/// A driver's streams of instructions to its nodes. Thread-safe. Each call takes effect in order at
/// its place, and throws if that node is known to be lost.
class Network {
 public:
  virtual ~Network() = default;

  /// These three queue a command, and wait only while the queue is full. Arrays are in the CPU's
  /// memory.
  virtual void run(const Place& place, Instruction instruction) = 0;
  virtual void put(const Place& place, Id id, Array array) = 0;
  virtual void move(const Place& from, Id source, const Spec& spec, const Place& to, Id copy) = 0;
  /// Queues `commit` instructions, all or none. A commit for a lost node is dropped without an
  /// error.
  virtual void commit(std::vector<std::pair<Place, Instruction>> commits,
                      const std::optional<OptimizerStep>& step) = 0;
  /// Never waits.
  virtual void release(const Place& place, Id id) noexcept = 0;

  /// Waits for a value, and checks that it has the spec.
  virtual Array get(const Place& place, Id id, const Spec& spec) = 0;
  /// Waits for a token (see Commit), and returns whether it has failed. Does not throw the failures
  /// of other values.
  virtual bool has_failed(const Place& place, Id id) = 0;

  virtual bool is_lost(const Place& place) = 0;
  /// Waits for the nodes that have received tensors from other nodes, and drops the failures that
  /// they hold because a sender was lost. Throws any other failure.
  virtual void drop_failures_of_lost_nodes() = 0;

  /// Hands each node its share. If a node is lost already, the pass fails.
  virtual std::unique_ptr<Pass> start(std::vector<std::pair<Place, Share>> shares,
                                      const std::vector<Crossing>& crossings) = 0;
};

/// The node that a Place refers to.
class Host {
 public:
  virtual ~Host() = default;

  virtual const std::string& name() const = 0;
  virtual Network& network() const = 0;
};

}  // namespace weft::detail
