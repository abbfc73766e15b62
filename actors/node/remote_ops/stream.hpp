#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "actors/node/policy/taint_policy.hpp"
#include "actors/node/remote_ops/stream_failures.hpp"
#include "actors/node/remote_ops/stream_timer.hpp"
#include "actors/node/remote_ops/tensor_exchange.hpp"
#include "runtime/ir/commit.hpp"

namespace weft::actors {

/// One driver's values on one device, and the steps that it has sent there. The steps run in order,
/// up to the first that must wait. Consecutive instructions go to the worker as one program.
///
/// A backward pass is the exception. While it waits for a gradient, the driver's later steps go on,
/// which lets the stages of a pipeline overlap. Passes stay in order among themselves.
///
/// If a step is invalid or refused, or its op fails, its results hold a fault in place of a tensor,
/// and the stream continues. A `commit` keeps the old values if the new ones hold a fault.
class Stream {
 public:
  static constexpr std::size_t max_queued = std::size_t{1} << 20;
  /// The most passes that the driver's later steps may be ahead of.
  static constexpr std::size_t max_open_passes = 64;

  /// The references must outlive it.
  Stream(Conversation id, Peer driver, Device device, NodeContext& node_context,
         TensorExchange& exchange);

  Conversation id() const { return id_; }
  Peer driver() const { return driver_; }
  Device device() const { return device_; }

  /// push() queues steps from the driver, and expand() steps from the autograd engine. Both throw
  /// if too much is queued already.
  void push(std::vector<Step> steps);
  void expand(Expansion expansion);
  /// Stores the reply of the worker or the autograd engine, for the next advance().
  void answer(Computed answer) { answer_ = std::move(answer); }
  /// Runs steps until one must wait, and returns whether it made progress. If this throws, the
  /// stream cannot continue.
  bool advance(Outbox& out);

  void count(Holdings& holdings) const;

 private:
  using Slot = detail::Slot;
  using Then = std::function<void(Computed, Outbox&)>;

  struct Queued {
    Step step;
    Charge charge;
  };

  /// A backward pass whose Await the stream has passed.
  struct OpenPass {
    Conversation id = 0;
    std::deque<Queued> steps;
    /// The first failure of its steps, or one that the stream had not reported at the Await.
    detail::Fault fault;
    /// The values that the driver has freed and that the pass still uses, with their Free's charge.
    std::vector<std::pair<Id, Charge>> freed;
    /// The ids that `steps` held when uses() was first called, sorted.
    std::optional<std::vector<Id>> operands;

    bool uses(Id value);
  };

  /// A value's taint and quota charge, known from the moment that its step is taken. A value that
  /// holds a fault has none.
  struct ValueInfo {
    TaintRef taint;
    Charge charge;
    std::shared_ptr<const UploadedPlan> plan;  ///< Set if the value stands for a plan.
    bool is_charged = true;  ///< False for a published tensor, whose bytes are not charged.
  };

  /// The instructions that have been taken, but not yet given to the worker.
  struct PendingProgram {
    detail::Program program;
    std::vector<detail::Array> inputs;
    std::unordered_map<Id, Id> values;  ///< Maps each live stream id to its id in the program.
    /// For each commit: the program's id for its outcome, and its optimiser step number.
    std::vector<std::pair<Id, Id>> commits;
    std::size_t operands = 0;
    double work = 0;
    bool has_step = false;      ///< Whether it commits an optimiser step.
    bool reads_hidden = false;  ///< Then it is not timed: the driver may not read an input.
  };

  /// Takes the first of `steps`. Returns false if there is none, or if it must wait.
  bool take_next(std::deque<Queued>& steps, Outbox& out);
  /// Runs a step or launches a program, of the oldest pass if it can. Returns whether it did.
  bool advance_once(Outbox& out);
  void end_pass();
  void free(Id id);
  /// Records the time that the stream has had nothing to do but wait on this route.
  void end_wait(Route route, const Outbox& out);

  // Each returns false, and changes nothing, if the step must wait.
  bool take(detail::Instruction& step, Outbox& out);
  bool take(const Free& step, Outbox& out);
  bool take(Put& step, Outbox& out);
  bool take(const Open& step, Outbox& out);
  bool take(const Send& step, Outbox& out);
  bool take(const Receive& step, Outbox& out);
  bool take(const Await& step, Outbox& out);
  bool take(const Confirm& step, Outbox& out);
  bool take(const Settle& step, Outbox& out);
  bool take(const Bring& step, Outbox& out);
  bool take(const Acknowledge& step, Outbox& out);
  bool take_commit(detail::Instruction& step, Outbox& out);

  void append(std::deque<Queued>& queue, std::vector<Step> steps);
  /// Checks an instruction against the op table, the taint policy and the quota, and records its
  /// outputs' ValueInfo. Returns the outputs' specs.
  std::vector<detail::Spec> accept(detail::Instruction& instruction);
  /// Checks a `call`, and returns the ValueInfo of its two outputs.
  std::vector<ValueInfo> accept_call(const detail::Instruction& call,
                                     std::span<const TaintRef> taints,
                                     std::span<const detail::Spec* const> inputs);
  /// Checks an instruction and adds it to the pending program.
  void defer(detail::Instruction& instruction);
  /// Moves an accepted instruction into the pending program, and renumbers its values for that
  /// program.
  detail::Instruction& add_to_pending(detail::Instruction& instruction,
                                      const std::vector<detail::Spec>& outputs);
  /// Adds a commit to the pending program, so that the program need not end there. Returns false,
  /// and changes nothing, unless the results' specs and ValueInfo are the same whether the old or
  /// the new values are chosen.
  bool defer_commit(detail::Instruction& instruction);
  /// Carries out a commit whose inputs have all been computed.
  void decide(const detail::Commit& commit);
  /// Sends a `call` or `call_grad` to the autograd engine.
  void invoke(detail::Instruction& instruction, Outbox& out);
  /// Sends the pending program to the worker.
  void launch(Outbox& out);
  bool has_pending() const { return !pending_.program.instructions.empty(); }
  /// Whether a value from the CPU's memory can be taken in now.
  bool can_admit() const { return device_ == cpu() || !has_pending(); }
  /// Stores a value from the CPU's memory under `id`, and copies it to the device if need be. A
  /// `published` value costs no quota, unless it must be copied to a GPU.
  void admit(Id id, Slot slot, TaintRef taint, bool published, Outbox& out);
  /// Calls `then` with the value in the CPU's memory, once the device has done all its work.
  void retrieve(Slot slot, std::function<void(Slot, Outbox&)> then, Outbox& out);

  /// Sends a request to the worker or the engine. The stream pauses until the reply, and then calls
  /// `then`.
  void ask(ActorId whom, const Message& request, Then then, Outbox& out,
           Attachments attachments = {});
  /// A continuation that stores a reply's outputs under these ids.
  Then keeping(std::vector<Id> ids);
  void keep(Id id, Slot slot);
  /// Throws if the id is unknown.
  const Slot& value(Id id) const;
  /// The spec of a value that has not failed. The value may still be in the pending program.
  const detail::Spec& spec_of(Id id) const;
  /// Throws if the id is in use.
  void check_free(Id id) const;
  /// Records a failure that began on this stream or arrived from another. A pass keeps its own.
  void note(const detail::Fault& fault);
  detail::Fault fault_here(std::string_view cause) const;

  Conversation id_;
  Peer driver_;
  Device device_;
  std::string place_;
  NodeContext& node_context_;
  Quota& quota_;
  TaintPolicy taint_policy_;
  TensorExchange& exchange_;

  std::deque<Queued> queue_;
  std::deque<OpenPass> passes_;
  /// Whether the step, program or request under way is of the first of `passes_`.
  bool in_pass_ = false;
  std::map<Conversation, std::deque<Queued>> expansions_;
  monitoring::GaugeContribution queued_{series(monitoring::Metric::queued_steps)};
  PendingProgram pending_;
  Then then_;  ///< Set while a reply from the worker or the engine is awaited.
  std::optional<Computed> answer_;

  std::unordered_map<Id, Slot> values_;
  std::unordered_map<Id, ValueInfo> infos_;
  /// On a GPU, the ids of live values that were computed since the last synchronisation.
  std::unordered_set<Id> unchecked_;
  StreamFailures failures_;
  StreamTimer timer_;
  std::optional<Route> awaited_route_;  ///< Of the last Receive that had to wait.
};

}  // namespace weft::actors
