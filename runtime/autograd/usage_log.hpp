#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "runtime/autograd/detached_parameters.hpp"

namespace weft::detail {

/// Records how a thread has used parameters since its last backward pass, so that the next pass can
/// report what it did not reach. The log holds counts and weak references, and no graph. So its
/// size depends on the number of source lines and live parameters, and not on how long the program
/// runs. Thread-safe.
class UsageLog {
 public:
  /// Marks a pending parameter: a pass did not reach it, but a later pass could. See LiveResults.
  struct Deferral {
    Id since = 0;                            ///< When it became pending, or 0 if it is not.
    std::shared_ptr<const CallStatus> call;  ///< The last call that a live result led to then.
  };
  /// How one parameter was used. The `_at` members are logical timestamps from next_id().
  struct Use {
    std::weak_ptr<Cell> parameter;
    Id first_at = 0;
    Id last_at = 0;         ///< When an op took it, or its module was called.
    OriginRef first;        ///< The first op that took it.
    SourceRef module_call;  ///< The first call of a module that holds it.
    OriginRef cut;          ///< The first op that cut a path from it.
    Cause cause = Cause::unused;
    std::set<OriginRef, ByOrigin> takers;
    Deferral deferral;
  };
  /// Counts the calls that have one Origin.
  struct Group {
    Id first_at = 0;
    std::size_t functions = 0;
    std::size_t cuts = 0;
    Cause cause = Cause::unused;  ///< Of the cuts.
    std::set<OriginRef, ByOrigin> producers;
  };
  struct Log {
    std::map<Id, Use> uses;  ///< By the parameter's serial number.
    std::map<OriginRef, Group, ByOrigin> groups;
    /// The parameters of the plans that were called as functions, by the line of the call.
    std::map<OriginRef, std::set<std::string>, ByOrigin> plans;
  };

  /// This thread's log.
  static std::shared_ptr<UsageLog>& current();

  /// Records a differentiable call if `cause` is Cause::unused, and otherwise a cut with that
  /// cause. Returns the log's own copy of `origin`, which equal calls share.
  OriginRef note_call(const OriginRef& origin, std::span<const Tensor> inputs, const Cuts& cuts,
                      Cause cause);
  /// Records a read, such as item(), of the result of `producer`. `cuts` are the parameter calls
  /// behind that value.
  void note_read(const OriginRef& origin, const Function& producer, const Cuts& cuts);
  void note_module(const ModuleWeights& module_weights, const SourceRef& call);
  void note_frozen(const std::shared_ptr<Cell>& parameter);
  void note_plan(const OriginRef& call, const std::vector<std::string>& parameters);

  /// Returns a use to the log, for the next pass.
  void put_back(Use use);

  /// Removes and returns the whole log, for a backward pass on the log's own thread.
  Log take();
  /// For a backward pass on another thread: removes and returns the entries that began no later
  /// than `until`. Pending parameters stay, since the next pass of the log's own thread reports on
  /// them.
  Log take_until(Id until);

  /// When an optimiser last stepped on this thread, or with a gradient from one of its passes.
  std::atomic<Id> stepped_at = 0;

 private:
  Use& use_of(const std::shared_ptr<Cell>& parameter);
  Group& group_of(OriginRef& origin);
  void note_cuts(const Cuts& cuts);

  std::mutex mutex_;
  Log log_;
  std::size_t prune_at_ = 0;
};

}  // namespace weft::detail
