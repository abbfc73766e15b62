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

/// What a thread has done with parameters since its last backward pass, so that the next can say
/// what it did not reach. It holds counts and weak references, and no graph: its size follows the
/// lines of the program and its living parameters, however long that runs. Thread-safe.
class UsageLog {
 public:
  /// A parameter that a pass has left to a live result.
  struct Deferral {
    Id since = 0;                            ///< 0 if there is no such pass.
    std::shared_ptr<const CallStatus> call;  ///< The last call that a live result led to then.
  };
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

  /// A function, or else a cut with its cause. Returns an equal origin, which many calls share.
  OriginRef note_call(const OriginRef& origin, std::span<const Tensor> inputs, const Cuts& cuts,
                      Cause cause);
  /// A read of the result of `producer`, which has hidden these calls.
  void note_read(const OriginRef& origin, const Function& producer, const Cuts& cuts);
  void note_module(const ModuleWeights& module_weights, const SourceRef& call);
  void note_frozen(const std::shared_ptr<Cell>& parameter);
  void note_plan(const OriginRef& call, const std::vector<std::string>& parameters);

  /// Hands a use on to the next pass.
  void put_back(Use use);

  /// Empties the log, for a pass of its own thread.
  Log take();
  /// For a pass of another thread: removes and returns what began no later than `until`. The
  /// pending parameters stay, since this thread's next pass answers for those.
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
