#include "runtime/autograd/graph.hpp"

#include <algorithm>
#include <tuple>

#include "runtime/autograd/differentiate.hpp"
#include "runtime/autograd/usage.hpp"
#include "runtime/core/access.hpp"
#include "runtime/core/context.hpp"
#include "runtime/core/network.hpp"
#include "runtime/ops/definition.hpp"

namespace weft::detail {
namespace {

Cuts make_cuts(std::vector<Behind> list) {
  return std::make_shared<const std::vector<Behind>>(std::move(list));
}

/// Both lists in one. Of two paths from a parameter a whole one is kept, or else the later.
Cuts merge(const Cuts& a, const Cuts& b) {
  if (!a || a == b) return b;
  if (!b) return a;
  std::vector<Behind> all;
  all.reserve(a->size() + b->size());
  std::ranges::merge(*a, *b, std::back_inserter(all), {}, &Behind::serial, &Behind::serial);
  std::vector<Behind> merged;
  for (Behind& next : all) {
    if (!next.open()) continue;
    if (merged.empty() || merged.back().serial != next.serial) {
      merged.push_back(std::move(next));
    } else if (std::pair(!next.cut, next.used_at) >
               std::pair(!merged.back().cut, merged.back().used_at)) {
      merged.back() = std::move(next);
    }
  }
  return make_cuts(std::move(merged));
}

Cuts only(const std::shared_ptr<Cell>& parameter, Id used_at) {
  return make_cuts({{parameter->leaf->serial, parameter, used_at}});
}

/// The parameters in a function's ancestry. Summaries are remembered where paths fork, so a cut at
/// each step of a long sequence does not walk the sequence each time.
Cuts summarize(Function& last) {
  const std::scoped_lock lock(graph_mutex());
  std::vector<Function*> stack{&last};
  while (!stack.empty()) {
    Function& function = *stack.back();
    const std::size_t depth = stack.size();
    for (const auto& input : function.inputs) {
      if (function.summary) break;
      if (input.producer && !input.producer->summary) stack.push_back(input.producer.get());
    }
    if (stack.size() > depth) continue;
    stack.pop_back();
    if (function.summary) continue;
    Cuts summary = function.cuts;
    for (const auto& input : function.inputs) {
      if (input.parameter) summary = merge(summary, only(input.parameter, function.sequence));
      if (!input.producer) continue;
      summary = merge(summary, input.producer->summary);
      if (input.producer.use_count() == 1) input.producer->summary.reset();
    }
    function.summary = std::move(summary);
  }
  return last.summary;
}

/// What lies behind a tensor that carries a gradient, once `origin` has cut the path.
Cuts cut_off(const std::shared_ptr<Cell>& cell, const OriginRef& origin, Cause cause) {
  const Cuts whole = cell->leaf ? only(cell, next_id()) : summarize(*cell->history.producer);
  std::vector<Behind> list;
  for (Behind behind : *whole) {
    if (!behind.open()) continue;
    if (!behind.cut) std::tie(behind.cut, behind.cause) = std::pair(origin, cause);
    list.push_back(std::move(behind));
  }
  return list.empty() ? nullptr : make_cuts(std::move(list));
}

}  // namespace

bool ByOrigin::operator()(const OriginRef& a, const OriginRef& b) const {
  const auto key = [](const Origin& o) {
    return std::tie(o.source->line, o.op, o.source->module, o.source->file, o.node);
  };
  return key(*a) < key(*b);
}

std::string_view label(Op op) {
  return op == Op::receive ? "move" : to_string(op);
}

std::shared_ptr<Cell> Behind::open() const {
  std::shared_ptr<Cell> cell = parameter.lock();
  return cell && cell->leaf->reached_at < used_at ? cell : nullptr;
}

std::mutex& gradient_mutex() {
  static std::mutex mutex;
  return mutex;
}

void record(const Call& call, std::span<const Tensor> outputs) {
  const Context& here = context();
  if (here.untracked) return;
  const bool floats = std::ranges::any_of(outputs, is_floating, &Tensor::dtype);
  const Cause cause =
      here.recording && call.op != Op::detach ? Cause::not_differentiable : Cause::detached;

  OriginRef origin;
  Cuts cuts;
  Cuts fresh;  // Those that this call makes.
  bool live = false;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const auto& cell = call.inputs[i].cell();
    cuts = merge(cuts, cell->history.cuts);
    if (!call.inputs[i].requires_grad()) {
      if (cell->is_parameter() && here.recording) Usage::current()->note_frozen(cell);
      continue;
    }
    if (!origin) {
      origin = std::make_shared<const Origin>(
          Origin{call.op, outputs[0].place().node(), source_at(call.at)});
    }
    if (here.recording && floats && passes_gradient(call.op, i)) {
      live = true;
    } else {
      fresh = merge(fresh, cut_off(cell, origin, cause));
    }
  }
  cuts = merge(cuts, fresh);
  if (here.recording && (live || fresh)) {
    origin = Usage::current()->note_call(origin, call.inputs, fresh, live ? Cause::unused : cause);
  }

  std::shared_ptr<Function> function;
  if (live) {
    function = make_function(call, outputs);
    function->origin = origin;
    function->cuts = cuts;
    function->usage = Usage::current();
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const bool carries = live && is_floating(outputs[i].dtype());
    outputs[i].cell()->history = carries ? History{function, i} : History{nullptr, 0, cuts};
  }
}

}  // namespace weft::detail
