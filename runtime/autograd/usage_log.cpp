#include "runtime/autograd/usage_log.hpp"

#include <algorithm>
#include <utility>

#include "runtime/autograd/function.hpp"
#include "runtime/tensor/network.hpp"

namespace weft::detail {
namespace {

template <class Map>
Map extract_until(Map& map, Id until) {
  Map taken;
  for (auto i = map.begin(); i != map.end();) {
    const auto entry = i++;
    if (entry->second.first_at <= until) taken.insert(taken.end(), map.extract(entry));
  }
  return taken;
}

}  // namespace

std::shared_ptr<UsageLog>& UsageLog::current() {
  thread_local std::shared_ptr<UsageLog> usage = std::make_shared<UsageLog>();
  return usage;
}

UsageLog::Use& UsageLog::use_of(const std::shared_ptr<Cell>& parameter) {
  if (log_.uses.size() >= prune_at_) {
    std::erase_if(log_.uses, [](const auto& entry) { return entry.second.parameter.expired(); });
    prune_at_ = 2 * log_.uses.size() + 64;
  }
  const auto [entry, added] = log_.uses.try_emplace(parameter->leaf->serial);
  Use& use = entry->second;
  if (added) use = {parameter, next_id()};
  // Resets an entry that was only pending, if a pass on another thread has reached it since.
  if (use.last_at == 0 && use.deferral.since != 0 &&
      use.deferral.since < parameter->leaf->reached_at) {
    use = {parameter, use.first_at};
  }
  return use;
}

/// Finds or adds the group for `origin`, and replaces `origin` with the log's equal copy.
UsageLog::Group& UsageLog::group_of(OriginRef& origin) {
  const auto [entry, added] = log_.groups.try_emplace(origin);
  if (added) entry->second.first_at = next_id();
  origin = entry->first;
  return entry->second;
}

void UsageLog::note_cuts(const Cuts& cuts) {
  for (const DetachedCall& behind : *cuts) {
    // A parameter that is not in the log was used before the last pass, which reported on it.
    const auto use = log_.uses.find(behind.serial);
    if (use == log_.uses.end() || use->second.cut) continue;
    use->second.cut = behind.cut;
    use->second.cause = behind.cause;
  }
}

OriginRef UsageLog::note_call(const OriginRef& origin, std::span<const Tensor> inputs,
                              const Cuts& cuts, Cause cause) {
  const std::scoped_lock lock(mutex_);
  OriginRef shared = origin;
  Group& group = group_of(shared);
  if (cause == Cause::unused) {
    ++group.functions;
  } else {
    ++group.cuts;
    group.cause = cause;
  }
  for (const Tensor& input : inputs) {
    const auto& cell = input.cell();
    if (cell->history.producer) group.producers.insert(cell->history.producer->origin);
    if (!cell->is_trainable()) continue;
    Use& use = use_of(cell);
    use.last_at = next_id();
    cell->leaf->skipped_before_call_at = cell->leaf->skipped_at.load();
    if (!use.first) use.first = shared;
    use.takers.insert(shared);
  }
  if (cuts) note_cuts(cuts);
  return shared;
}

void UsageLog::note_read(const OriginRef& origin, const Function& producer, const Cuts& cuts) {
  const std::scoped_lock lock(mutex_);
  OriginRef shared = origin;
  Group& group = group_of(shared);
  ++group.cuts;
  group.cause = Cause::left_graph;
  group.producers.insert(producer.origin);
  // Log the parameters on this thread, since the thread that computed the value may never run a
  // backward pass.
  if (producer.tracking.usage.get() != this) {
    for (const DetachedCall& behind : *cuts) {
      const auto cell = behind.cut == origin ? behind.parameter.lock() : nullptr;
      if (!cell) continue;
      Use& use = use_of(cell);
      use.last_at = std::max(use.last_at, behind.called_at);
    }
  }
  note_cuts(cuts);
}

void UsageLog::note_module(const ModuleWeights& module_weights, const SourceRef& call) {
  const Id now = next_id();
  const std::scoped_lock lock(mutex_);
  for (const auto& weak : module_weights.cells) {
    const auto cell = weak.lock();
    if (!cell || !cell->is_parameter()) continue;
    Use& use = use_of(cell);
    use.last_at = now;
    if (!use.module_call) use.module_call = call;
  }
}

void UsageLog::note_frozen(const std::shared_ptr<Cell>& parameter) {
  const std::scoped_lock lock(mutex_);
  use_of(parameter);
}

void UsageLog::note_plan(const OriginRef& call, const std::vector<std::string>& parameters) {
  const std::scoped_lock lock(mutex_);
  log_.plans[call].insert(parameters.begin(), parameters.end());
}

void UsageLog::put_back(Use use) {
  const std::shared_ptr<Cell> parameter = use.parameter.lock();
  if (!parameter) return;
  const std::scoped_lock lock(mutex_);
  use_of(parameter) = std::move(use);
}

UsageLog::Log UsageLog::take() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(log_, {});
}

UsageLog::Log UsageLog::take_until(Id until) {
  const std::scoped_lock lock(mutex_);
  Log taken{extract_until(log_.uses, until), extract_until(log_.groups, until),
            std::exchange(log_.plans, {})};
  for (auto& [serial, use] : taken.uses) {
    if (use.deferral.since == 0) continue;
    Use& left = log_.uses[serial] = use;
    left.last_at = 0;
    use.deferral = {};
  }
  return taken;
}

}  // namespace weft::detail
