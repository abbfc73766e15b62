#include "runtime/autograd/detached_parameters.hpp"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <span>
#include <utility>

#include "runtime/autograd/function.hpp"
#include "runtime/tensor/network.hpp"

namespace weft::detail {
namespace {

constexpr std::size_t remembered_calls = 8;

std::pair<Id, Id> order(const DetachedCall& behind) {
  return {behind.serial, behind.called_at};
}

/// Appends to `out` the calls of one parameter that must be remembered. See merge().
void condense(std::span<DetachedCall> calls, std::vector<DetachedCall>& out) {
  // A cut is not reported if the parameter also has an uncut path, even one that a pass has already
  // followed.
  const auto whole = std::ranges::find(calls, nullptr, &DetachedCall::cut);
  const bool has_whole = whole != calls.end();
  const std::size_t start = out.size();
  for (DetachedCall& call : std::views::reverse(calls)) {
    if ((has_whole && call.cut) || !call.is_open()) continue;
    if (!call.is_reachable()) {
      out.resize(start);
      out.push_back(std::move(call));
      return;
    }
    const std::size_t count = out.size() - start;
    const bool is_repeat = count > 0 && out.back().called_at == call.called_at;
    if (!is_repeat && count < remembered_calls) out.push_back(std::move(call));
  }
  std::ranges::reverse(std::span(out).subspan(start));
  if (has_whole && out.size() == start) out.push_back(std::move(*whole));
}

/// Applies condense() to each parameter's calls. `all` must be sorted by order().
Cuts condensed(std::vector<DetachedCall> all) {
  std::vector<DetachedCall> kept;
  kept.reserve(all.size());
  for (auto first = all.begin(); first != all.end();) {
    const auto last = std::find_if(
        first, all.end(), [&](const DetachedCall& b) { return b.serial != first->serial; });
    condense({first, last}, kept);
    first = last;
  }
  if (kept.size() < kept.capacity() / 2) kept.shrink_to_fit();
  return std::make_shared<const std::vector<DetachedCall>>(std::move(kept));
}

void append(std::vector<DetachedCall>& all, const Cuts& cuts) {
  if (cuts) all.insert(all.end(), cuts->begin(), cuts->end());
}

/// Collects the parameter calls in a Function's ancestry. If `met_again` is given, Functions that
/// an earlier search visited are added to it instead of being followed.
std::vector<DetachedCall> gather(Function& last, std::vector<Function*>* met_again) {
  const Id search = next_id();
  std::vector<DetachedCall> all;
  std::vector<Function*> stack{&last};
  last.tracking.visited_at = search;
  while (!stack.empty()) {
    const Function& function = *stack.back();
    stack.pop_back();
    append(all, function.tracking.cuts);
    for (const auto& input : function.inputs) {
      if (const auto& cell = input.parameter) {
        all.push_back({cell->leaf->serial, cell, function.sequence, function.tracking.status});
      }
      if (!input.producer) continue;
      Tracking& before = input.producer->tracking;
      const Id visited_at = std::exchange(before.visited_at, search);
      if (visited_at == search) continue;
      if (before.summary) {
        append(all, before.summary);
      } else {
        (visited_at != 0 && met_again != nullptr ? *met_again : stack)
            .push_back(input.producer.get());
      }
    }
  }
  return all;
}

const Cuts& remember(Function& function, std::vector<DetachedCall> all) {
  std::ranges::stable_sort(all, {}, order);
  return function.tracking.summary = condensed(std::move(all));
}

/// The parameter calls in a Function's ancestry. The result is also cached wherever the ancestries
/// of two cuts meet, so that a cut at each step of a long sequence does not search the whole
/// sequence each time.
Cuts summarize(Function& last) {
  const std::scoped_lock lock(graph_mutex());
  if (last.tracking.summary) return last.tracking.summary;
  std::vector<Function*> met_again;
  std::vector<DetachedCall> all = gather(last, &met_again);
  std::ranges::sort(met_again, {}, &Function::sequence);
  for (Function* shared : met_again) append(all, remember(*shared, gather(*shared, nullptr)));
  return remember(last, std::move(all));
}

}  // namespace

Cuts merge(const Cuts& a, const Cuts& b) {
  if (!a || a == b) return b;
  if (!b) return a;
  std::vector<DetachedCall> all;
  all.reserve(a->size() + b->size());
  std::ranges::merge(*a, *b, std::back_inserter(all), {}, order, order);
  Cuts merged = condensed(std::move(all));
  return merged->empty() ? nullptr : merged;
}

Cuts cut_off(const std::shared_ptr<Cell>& cell, const OriginRef& origin, Cause cause) {
  std::vector<DetachedCall> list;
  if (cell->leaf) {
    list.push_back({cell->leaf->serial, cell, next_id(), nullptr, origin, cause});
  } else {
    const Cuts summary = summarize(*cell->history.producer);
    for (const DetachedCall& behind : *summary) {
      if (!behind.is_open()) continue;
      DetachedCall& copy = list.emplace_back(behind);
      if (copy.cut) continue;
      copy.cut = origin;
      copy.cause = cause;
    }
  }
  return list.empty() ? nullptr
                      : std::make_shared<const std::vector<DetachedCall>>(std::move(list));
}

void mark_ancestry(const Cell& cell, bool Tracking::* flag) {
  if (!cell.history.producer) return;
  const std::scoped_lock lock(graph_mutex());
  std::vector<Function*> stack{cell.history.producer.get()};
  while (!stack.empty()) {
    Function& function = *stack.back();
    stack.pop_back();
    if (std::exchange(function.tracking.*flag, true)) continue;
    for (const auto& input : function.inputs) {
      if (input.producer) stack.push_back(input.producer.get());
    }
  }
}

}  // namespace weft::detail
