#pragma once

// How the runtime reaches other nodes. The actors implement it.

#include <memory>
#include <optional>
#include <string>
#include <vector>
#include <weft/place.hpp>

#include "runtime/ir/interpreter.hpp"

namespace weft::detail {

/// A number that this process has not given out before, for a value or a transfer. They rise.
Id next_id();

/// One place's part of a backward pass: the forward instructions that ran there and that the pass
/// reached. A move is a `send` at one end and a `receive` at the other, and their first attribute
/// is the transfer that will carry its gradient back.
struct Share {
  /// A value of `forward`, and an id at the place.
  struct Binding {
    Id value = 0;
    Id id = 0;
  };

  Program forward;
  std::vector<Binding> kept;    ///< The values that derivatives read.
  std::vector<Binding> seeds;   ///< Roots, and where their gradients are.
  std::vector<Binding> wanted;  ///< Parameters, and where to stage their gradients.
  bool check_finite = false;
};

/// A gradient's way from one share to another.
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

  /// Home's ends of the crossings, in the CPU's memory. Each receive waits, and gets an answer.
  virtual void send(Id transfer, Slot gradient) = 0;
  virtual Slot receive(Id transfer) = 0;
  /// Waits until every node has staged its gradients, or the pass has failed.
  virtual std::optional<Failure> finish() = 0;
  /// Lets the models that nodes keep to themselves step. Does not wait.
  virtual void commit() = 0;
};

class SkippedPlaces;

/// An optimiser's step, as an error must describe it.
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

  /// These queue, and wait only while the queue is full. Arrays are in the CPU's memory.
  virtual void run(const Place& place, Instruction instruction) = 0;
  virtual void put(const Place& place, Id id, Array array) = 0;
  virtual void move(const Place& from, Id source, const Spec& spec, const Place& to, Id copy) = 0;
  /// Queues `commit` instructions, all or none. One for a lost node is dropped, and is no error.
  virtual void commit(std::vector<std::pair<Place, Instruction>> commits,
                      const std::optional<OptimizerStep>& step) = 0;
  /// Never waits.
  virtual void release(const Place& place, Id id) noexcept = 0;

  /// Waits for a value, and checks that it has the spec.
  virtual Array get(const Place& place, Id id, const Spec& spec) = 0;
  /// Waits for an empty value, and says whether it has failed. No other failure is thrown.
  virtual bool has_failed(const Place& place, Id id) = 0;

  virtual bool is_lost(const Place& place) = 0;

  /// Hands each node its share. If a node is lost already, the pass fails.
  virtual std::unique_ptr<Pass> start(std::vector<std::pair<Place, Share>> shares,
                                      const std::vector<Crossing>& crossings) = 0;
};

/// A node, as a Place knows it.
class Host {
 public:
  virtual ~Host() = default;

  virtual const std::string& name() const = 0;
  virtual Network& network() const = 0;
};

}  // namespace weft::detail
