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
#include "actors/node/remote_ops/tensor_exchange.hpp"
#include "runtime/ir/commit.hpp"

namespace weft::actors {

/// One driver's values on one device, and the steps that it has sent there. They run in order, up
/// to the first that must wait. Runs of instructions go to the worker as one program.
///
/// A step that is wrong or refused poisons its results, as does an op that fails, and the stream
/// goes on. A `commit` gives old values in place of poisoned ones.
class Stream {
 public:
  static constexpr std::size_t max_queued = std::size_t{1} << 20;

  /// The references must outlive it.
  Stream(Conversation id, Peer driver, Device device, NodeContext& node_context,
         TensorExchange& exchange);

  Conversation id() const { return id_; }
  Peer driver() const { return driver_; }
  Device device() const { return device_; }

  /// From the driver and from the engine. Both throw if too much waits already.
  void push(std::vector<Step> steps);
  void expand(Expansion expansion);
  /// From the worker or the engine.
  void answer(Computed answer) { answer_ = std::move(answer); }
  /// Takes the steps that it can, and returns whether there were any. If it throws, the stream
  /// cannot go on.
  bool advance(Outbox& out);

  void count(Holdings& holdings) const;

 private:
  using Slot = detail::Slot;
  using Then = std::function<void(Computed, Outbox&)>;

  struct Queued {
    Step step;
    Charge charge;
  };

  /// What is known of a value from the moment that its step is taken. A fault has none.
  struct Label {
    TaintRef mark;
    Charge charge;
    std::shared_ptr<const UploadedPlan> plan;  ///< If it stands for one.
    bool is_charged = true;  ///< False if the charge leaves out its bytes, as they are published.
  };

  /// The instructions that have been taken, but not yet given to the worker.
  struct PendingProgram {
    detail::Program program;
    std::vector<detail::Array> inputs;
    std::unordered_map<Id, Id> values;  ///< The program's number for each id that is not freed.
    /// For each commit, the program's number for its outcome, and its number as a step.
    std::vector<std::pair<Id, Id>> commits;
    std::size_t operands = 0;
    double work = 0;
  };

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
  /// Has the op table, the guard and the quota accept an instruction, and labels its outputs.
  std::vector<detail::Spec> accept(detail::Instruction& instruction);
  /// Of a `call`'s two outputs.
  std::vector<Label> accept_call(const detail::Instruction& call, std::span<const TaintRef> marks,
                                 std::span<const detail::Spec* const> inputs);
  void defer(detail::Instruction& instruction);
  /// Moves an accepted instruction into the draft, with the program's numbers for its values.
  detail::Instruction& add_to_pending(detail::Instruction& instruction,
                                      const std::vector<detail::Spec>& outputs);
  /// Leaves a commit to the worker, so that the draft need not end there. Returns false, and
  /// changes nothing, unless the results' specs and labels are the same whichever way it goes.
  bool defer_commit(detail::Instruction& instruction);
  /// Carries out a commit whose inputs have all been computed.
  void decide(const detail::Commit& commit);
  void invoke(detail::Instruction& instruction, Outbox& out);
  void launch(Outbox& out);
  bool has_pending() const { return !pending_.program.instructions.empty(); }
  /// Whether a value from the CPU's memory can be taken in now.
  bool can_admit() const { return device_ == cpu() || !has_pending(); }
  /// What is published costs the quota nothing, unless it must be copied to a GPU.
  void admit(Id id, Slot slot, TaintRef mark, bool published, Outbox& out);
  /// Calls `then` with the value in the CPU's memory, once the device has done all its work.
  void retrieve(Slot slot, std::function<void(Slot, Outbox&)> then, Outbox& out);

  void ask(ActorId whom, const Message& request, Then then, Outbox& out,
           Attachments attachments = {});
  /// Keeps the outputs of an answer under these ids.
  Then keeping(std::vector<Id> ids);
  void keep(Id id, Slot slot);
  /// Throws if it is unknown.
  const Slot& value(Id id) const;
  /// Of a value that may be in the draft, and has not failed.
  const detail::Spec& spec_of(Id id) const;
  /// Throws if it is in use.
  void check_free(Id id) const;
  /// A failure that begins here, or arrives.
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
  std::deque<Queued> pass_steps_;  ///< Those of the running pass, which come before the queue.
  std::map<Conversation, std::deque<Queued>> expansions_;
  monitoring::Portion queued_{series(monitoring::Metric::queued_steps)};
  PendingProgram pending_;
  Then then_;  ///< While the worker or the engine has a request.
  std::optional<Computed> answer_;

  std::unordered_map<Id, Slot> values_;
  std::unordered_map<Id, Label> labels_;
  /// On a GPU, the ids of living values that were computed since the last wait for it.
  std::unordered_set<Id> unchecked_;
  StreamFailures failures_;
  Conversation pass_ = 0;
  detail::Fault pass_fault_;
};

}  // namespace weft::actors
