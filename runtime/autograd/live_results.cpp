#include "runtime/autograd/live_results.hpp"

#include <mutex>
#include <ranges>
#include <span>
#include <vector>

namespace weft::detail {
namespace {

struct Reachability {
  /// Its or an ancestor's saved values are freed, or this pass will free them.
  bool is_spent = false;
  long consumers = 0;
  /// The Function's reference count: its consumers and its output tensors. Only readable through a
  /// consumer.
  long owners = 1;
  bool is_led_to = false;
  bool is_led_to_without_cut = false;
};

std::vector<Reachability> find_reachability(std::span<Function* const> functions, const Walk& pass,
                                            bool retains_graph) {
  std::vector<Reachability> all(functions.size());
  if (!retains_graph) {
    for (const Function* function : pass.functions) {
      all[function->tracking.position].is_spent = function->keeps_values();
    }
  }
  for (const Function* function : functions) {
    Reachability& status = all[function->tracking.position];
    status.is_spent |= function->spent;
    for (const auto& input : function->inputs) {
      if (!input.producer) continue;
      Reachability& before = all[input.producer->tracking.position];
      status.is_spent |= before.is_spent;
      ++before.consumers;
      before.owners = input.producer.use_count();
    }
  }
  for (const Function* function : std::views::reverse(functions)) {
    const Tracking& tracking = function->tracking;
    Reachability& status = all[tracking.position];
    if (status.owners > status.consumers && !status.is_spent && !tracking.consumed) {
      status.is_led_to = true;
      status.is_led_to_without_cut |= !tracking.detached;
    }
    for (const auto& input : function->inputs) {
      if (!input.producer) continue;
      Reachability& before = all[input.producer->tracking.position];
      before.is_led_to |= status.is_led_to;
      before.is_led_to_without_cut |= status.is_led_to_without_cut;
    }
  }
  return all;
}

}  // namespace

LiveResults::LiveResults(const Walk& pass, bool retains_graph) {
  const std::scoped_lock lock(graph_mutex());
  for_all_functions([&](std::span<Function* const> functions) {
    const std::vector<Reachability> all = find_reachability(functions, pass, retains_graph);
    for (const Function* function : functions) {
      const auto& call = function->tracking.status;
      const Reachability& status = all[function->tracking.position];
      if (!call || !status.is_led_to) continue;
      calls_[call.get()] = status.is_led_to_without_cut;
      for (const auto& input : function->inputs) {
        if (input.parameter) last_calls_[input.parameter->leaf->serial] = call;
      }
    }
  });
}

std::shared_ptr<const CallStatus> LiveResults::last_call(const Leaf& parameter) const {
  const auto call = last_calls_.find(parameter.serial);
  return call != last_calls_.end() ? call->second : nullptr;
}

bool LiveResults::lead_to(const CallStatus* call, bool even_if_detached) const {
  const auto entry = calls_.find(call);
  return entry != calls_.end() && (entry->second || even_if_detached);
}

}  // namespace weft::detail
