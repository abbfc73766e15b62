#include "runtime/autograd/parameter_status.hpp"

#include <algorithm>
#include <optional>
#include <ranges>
#include <unordered_set>
#include <utility>

#include "runtime/autograd/gradient_state.hpp"
#include "runtime/autograd/live_results.hpp"
#include "runtime/autograd/value_reads.hpp"

namespace weft::detail {
namespace {

/// What is known of a parameter that the pass may have to report on.
struct Evidence {
  std::shared_ptr<Cell> cell;
  UsageLog::Use use;
  Id module_called_at = 0;                  ///< The last call of its module in the roots' ancestry.
  std::vector<const DetachedCall*> hidden;  ///< Its open calls that a cut separates from the roots.
  OriginRef read;  ///< The read, such as item(), of a value that was used again in the loss.
  OriginRef stale_call;
  bool is_asked_for = false;
};

class ParameterClassifier {
 public:
  ParameterClassifier(const Walk& walk, const BackwardOptions& options)
      : walk_(walk), options_(options) {}

  void add_root(const History& root) {
    add_cuts(root.cuts);
    if (!root.returned) return;
    for (const Returned& value : *root.returned) {
      if (!value.behind) continue;
      for (const DetachedCall& behind : *value.behind) {
        Evidence* known = evidence_on(behind);
        if (known != nullptr && !known->read) known->read = value.read;
      }
    }
  }

  void add_walk() {
    for (const auto& [serial, cell] : walk_.parameters) evidence_on(cell);
    // In reverse order, so that each module is first seen at its last call, and `stale_call` ends
    // up as the parameter's first stale call.
    for (const Function* function : std::views::reverse(walk_.functions)) {
      add_cuts(function->tracking.cuts);
      add_module(function->tracking.module_weights.get(), function->sequence);
      for (const auto& input : function->inputs) {
        if (input.parameter && input.parameter->leaf->changed_at > function->sequence) {
          evidence_on(input.parameter).stale_call = function->origin;
        }
      }
    }
  }

  void add_log(UsageLog::Log& log) {
    for (auto& [serial, use] : log.uses) {
      const auto cell = use.parameter.lock();
      if (!cell) continue;
      UsageLog::Use& known = evidence_on(cell).use;
      if (known.first_at == 0 || (use.cut && !known.cut)) std::swap(known, use);
      known.last_at = std::max(known.last_at, use.last_at);
      if (!known.first) known.first = use.first;
      known.takers.merge(use.takers);
      if (known.deferral.since == 0) known.deferral = use.deferral;
    }
  }

  ParameterStatuses finish() {
    if (options_.parameters) {
      for (const Tensor& tensor : *options_.parameters) {
        evidence_on(tensor.cell()).is_asked_for = true;
      }
    }
    ParameterStatuses statuses;
    for (auto& [serial, known] : evidence_) {
      UsageLog::Deferral& deferral = known.use.deferral;
      if (deferral.since != 0) known.cell->leaf->pending_at = 0;
      if (deferral.since < known.cell->leaf->reached_at) deferral = {};
      if (options_.parameters && !known.is_asked_for) continue;
      std::optional<ParameterStatus> status =
          walk_.parameters.contains(serial) ? on_reached(known) : on_unreached(known);
      if (!status) continue;
      status->takers = std::move(known.use.takers);
      statuses.emplace_hint(statuses.end(), serial, std::move(*status));
    }
    return statuses;
  }

 private:
  Evidence& evidence_on(const std::shared_ptr<Cell>& cell) {
    Evidence& known = evidence_[cell->leaf->serial];
    if (!known.cell) known.cell = cell;
    return known;
  }

  /// Null unless the call is open.
  Evidence* evidence_on(const DetachedCall& behind) {
    const auto cell = behind.is_open() ? behind.parameter.lock() : nullptr;
    return cell ? &evidence_on(cell) : nullptr;
  }

  void add_cuts(const Cuts& cuts) {
    if (!cuts || !seen_.insert(cuts.get()).second) return;
    for (const DetachedCall& behind : *cuts) {
      if (Evidence* known = evidence_on(behind)) known->hidden.push_back(&behind);
    }
  }

  void add_module(const ModuleWeights* module_weights, Id called_at) {
    if (module_weights == nullptr || !seen_.insert(module_weights).second) return;
    for (const auto& weak : module_weights->cells) {
      const auto cell = weak.lock();
      if (!cell || !cell->is_parameter()) continue;
      Id& last = evidence_on(cell).module_called_at;
      last = std::max(last, called_at);
    }
  }

  static ParameterStatus missing(const Evidence& known, Cause cause, OriginRef origin) {
    return {known.cell, ParameterStatus::Kind::missing, cause, std::move(origin),
            known.use.module_call};
  }

  ParameterStatus on_reached(const Evidence& known) {
    const Leaf& leaf = *known.cell->leaf;
    if (known.read) return missing(known, Cause::left_graph, known.read);
    if (known.stale_call) return missing(known, Cause::stale, known.stale_call);
    if (!is_not_optimized(leaf)) return {known.cell};
    if (first_calls_.empty()) first_calls_ = first_calls(walk_);
    return missing(known, Cause::not_optimized, first_calls_[leaf.serial]);
  }

  static bool must_report(const Evidence& known) {
    const Leaf& leaf = *known.cell->leaf;
    if (known.is_asked_for) return true;
    // An input of weft::grad that no optimiser holds is not meant to learn.
    if (leaf.queried && optimizers_of(leaf).empty()) return false;
    return known.read || !known.hidden.empty() || known.use.deferral.since != 0 ||
           std::max(known.use.last_at, known.module_called_at) > leaf.reached_at;
  }

  std::optional<ParameterStatus> on_unreached(const Evidence& known) {
    if (!known.cell->is_trainable())
      return ParameterStatus{known.cell, ParameterStatus::Kind::frozen};
    if (!must_report(known)) return {};
    if (known.read) return missing(known, Cause::left_graph, known.read);

    Leaf& leaf = *known.cell->leaf;
    const bool overdue = is_overdue(known);
    if (overdue) leaf.overdue_at = next_id();
    if (!live_) live_.emplace(walk_, options_.retain_graph);
    if (const DetachedCall* call = call_without_live_result(known, *live_)) {
      return missing(known, call->cause, call->cut);
    }
    const std::shared_ptr<const CallStatus> call = live_->last_call(leaf);
    UsageLog::Use use{.parameter = known.cell,
                      .first_at = next_id(),
                      .first = known.use.first || !call ? known.use.first : call->origin,
                      .module_call = known.use.module_call,
                      .cut = known.use.cut,
                      .cause = known.use.cause,
                      .deferral = known.use.deferral};
    // If the pass that should have reached the parameter did not, blame the cut in that pass.
    if (!known.hidden.empty() && !(overdue && use.cut)) {
      use.cut = known.hidden[0]->cut;
      use.cause = known.hidden[0]->cause;
    }
    if (!call || leaf.overdue_at > leaf.reached_at) {
      return missing(known, use.cause, use.cut ? use.cut : use.first);
    }
    if (use.deferral.since == 0) use.deferral = {use.first_at, call};
    leaf.pending_at = use.deferral.since;
    UsageLog::current()->put_back(std::move(use));
    return ParameterStatus{known.cell, ParameterStatus::Kind::pending};
  }

  /// Whether the parameter was pending, and the program has moved on without running the backward
  /// pass that was expected to reach it.
  static bool is_overdue(const Evidence& known) {
    const auto& [since, call] = known.use.deferral;
    if (since == 0) return false;
    return call->destroyed || known.cell->leaf->skipped_before_call_at > since;
  }

  /// A call behind a cut that no later pass can be expected to reach, or null.
  const DetachedCall* call_without_live_result(const Evidence& known, const LiveResults& live) {
    if (known.hidden.empty()) return nullptr;
    const bool trains_separately = has_separate_optimizer(*known.cell->leaf);
    const auto call = std::ranges::find_if(known.hidden, [&](const DetachedCall* behind) {
      return !live.lead_to(behind->status.get(), trains_separately);
    });
    return call != known.hidden.end() ? *call : nullptr;
  }

  /// Whether the parameter has an optimiser, and shares none with a parameter that the pass
  /// reaches.
  bool has_separate_optimizer(const Leaf& leaf) {
    if (!reached_optimizers_) {
      std::set<Id>& all = reached_optimizers_.emplace();
      for (const auto& [serial, cell] : walk_.parameters) {
        for (const Id optimizer : optimizers_of(*cell->leaf)) all.insert(optimizer);
      }
    }
    const std::set<Id>& reached = *reached_optimizers_;
    const std::vector<Id> own = optimizers_of(leaf);
    return !own.empty() && std::ranges::none_of(own, [&](Id id) { return reached.contains(id); });
  }

  const Walk& walk_;
  const BackwardOptions& options_;
  std::map<Id, Evidence> evidence_;
  std::unordered_set<const void*> seen_;

  // Computed on demand, since most passes need none of these.
  std::optional<LiveResults> live_;
  std::optional<std::set<Id>> reached_optimizers_;
  std::map<Id, OriginRef> first_calls_;
};

}  // namespace

ParameterStatuses classify_parameters(const Walk& walk, std::span<const Tensor> roots,
                                      const BackwardOptions& options,
                                      std::span<UsageLog::Log> logs) {
  ParameterClassifier all(walk, options);
  for (const Tensor& root : roots) all.add_root(root.cell()->history);
  all.add_walk();
  for (UsageLog::Log& log : logs) all.add_log(log);
  return all.finish();
}

std::map<Id, OriginRef> first_calls(const Walk& walk) {
  std::map<Id, OriginRef> calls;
  for (const Function* function : walk.functions) {
    for (const auto& input : function->inputs) {
      if (input.parameter) calls.try_emplace(input.parameter->leaf->serial, function->origin);
    }
  }
  return calls;
}

}  // namespace weft::detail
