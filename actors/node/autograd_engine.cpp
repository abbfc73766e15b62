#include "actors/node/autograd_engine.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <set>

#include "actors/core/actor_ids.hpp"
#include "runtime/transforms/differentiate.hpp"

namespace weft::actors {
namespace {

using detail::Instruction;
using detail::Program;
using detail::Share;

/// The routes of the transfers that have no step yet.
class Edges {
 public:
  explicit Edges(const std::vector<Assignment::Edge>& edges) {
    for (const auto& [transfer, route] : edges) open_[transfer] = route;
  }

  Assignment::Edge take(const Instruction& crossing) {
    const auto transfer = static_cast<Id>(std::get<std::int64_t>(crossing.attributes[0]));
    const auto entry = open_.extract(transfer);
    if (!entry) throw Error(fmt::format("the transfer {} was not announced", transfer));
    return {transfer, entry.mapped()};
  }
  bool empty() const { return open_.empty(); }

 private:
  std::map<Id, Route> open_;
};

const detail::SourceRef& backward_source() {
  static const auto source = std::make_shared<const Source>(Source{"backward"});
  return source;
}

/// Steps that read each root of the pass, so that the pass fails if a root holds a fault. The
/// derivatives alone might never read the root.
std::vector<Step> touch_roots(const Share& share, Id scratch) {
  std::set<Id> roots;
  for (const auto& seed : share.seeds) roots.insert(seed.value);
  std::vector<Step> steps;
  for (const auto& [value, id] : share.kept) {
    if (!roots.contains(value)) continue;
    steps.emplace_back(Instruction{Op::detach, {}, {id}, {scratch}, backward_source()});
    append_free(steps, scratch);
  }
  return steps;
}

/// Steps in lists that each fit one message. A long pass would be slow to copy out of one list.
using StepLists = std::vector<std::vector<Step>>;

/// The last list, or a new one if that is full.
std::vector<Step>& with_room(StepLists& lists) {
  if (lists.empty()) return lists.emplace_back();
  if (lists.back().size() == Steps::max_steps) lists.emplace_back().reserve(Steps::max_steps);
  return lists.back();
}

StepLists in_lists(std::vector<Step> steps) {
  StepLists lists;
  for (Step& step : steps) with_room(lists).push_back(std::move(step));
  return lists;
}

/// Computes, sums and forwards a share's gradients, and stages those of its parameters.
StepLists gradient_steps(const Assignment& assignment, Id& next_id) {
  const Share share = decode_share(assignment.share);
  Program program = gradient_program(share);
  // Two parameters may have the same gradient, and each needs it under its own id.
  for (Id& id : program.outputs)
    id = program.append({Op::detach, {}, {id}, {}, backward_source()}).outputs[0];

  const Id first = std::exchange(next_id, next_id + program.specs.size());
  std::vector<Id> ids(program.specs.size());
  for (Id value = 0; value < ids.size(); ++value) ids[value] = first + value;
  auto input = program.inputs.begin();
  for (const auto& binding : share.kept) ids[*input++] = binding.id;
  for (const auto& binding : share.seeds) ids[*input++] = binding.id;
  auto output = program.outputs.begin();
  for (const auto& binding : share.wanted) ids[*output++] = binding.id;

  Edges sends(assignment.sends);
  Edges receives(assignment.receives);
  const auto expiring = last_uses(program);
  StepLists steps = in_lists(touch_roots(share, next_id++));
  for (std::size_t i = 0; i < expiring.size(); ++i) {
    Instruction& instruction = program.instructions[i];
    if (instruction.op == Op::send) {
      const auto [transfer, route] = sends.take(instruction);
      with_room(steps).emplace_back(Send{ids[instruction.inputs[0]], transfer, route});
    } else if (instruction.op == Op::receive) {
      const auto [transfer, route] = receives.take(instruction);
      const Id value = instruction.outputs[0];
      with_room(steps).emplace_back(Receive{ids[value], transfer, route, program.specs[value]});
    } else {
      for (Id& id : instruction.inputs) id = ids[id];
      for (Id& id : instruction.outputs) id = ids[id];
      with_room(steps).emplace_back(std::move(instruction));
    }
    for (const Id value : expiring[i]) {
      if (ids[value] == first + value) append_free(with_room(steps), ids[value]);
    }
  }
  if (!sends.empty() || !receives.empty())
    throw Error("a transfer was announced that no gradient uses");
  return steps;
}

/// The steps of a share that has failed: they send the fault in place of every gradient that other
/// places wait for, and discard every gradient that those places send.
std::vector<Step> failure_steps(const Assignment& assignment, const std::string& cause, Id id) {
  std::vector<Step> steps{Put{id, {{}, detail::make_fault(cause)}}};
  for (const auto& [transfer, route] : assignment.sends)
    steps.emplace_back(Send{id, transfer, route});
  append_free(steps, id);
  for (const auto& [transfer, route] : assignment.receives) {
    steps.emplace_back(Receive{id, transfer, route, {}});
    append_free(steps, id);
  }
  return steps;
}

}  // namespace

void AutogradEngine::receive(Envelope envelope, Outbox& out) {
  const Conversation stream = envelope.conversation;
  if (const auto* request = envelope.as<Differentiate>()) {
    for (std::vector<Step>& list : expand(*request)) {
      Steps part{request->assignment.device, std::move(list)};
      out.post(front_actor, stream, Expansion{request->pass, std::move(part)});
    }
  } else if (envelope.as<Forget>() != nullptr) {
    models_.forget(stream);
    models_.save(out.now());
  } else {
    out.post(front_actor, stream, serve(envelope, out.now()));
  }
}

StepLists AutogradEngine::expand(const Differentiate& request) {
  StepLists steps;
  try {
    steps = gradient_steps(request.assignment, next_id_);
  } catch (const std::exception& error) {
    const std::string place = place_name(node_, request.assignment.device);
    steps = in_lists(failure_steps(request.assignment,
                                   fmt::format("{} (on {})", error.what(), place), next_id_++));
  }
  with_room(steps).emplace_back(Confirm{request.pass});
  return steps;
}

Computed AutogradEngine::serve(Envelope& envelope, Time now) {
  const auto* call = envelope.as<Invoke>();
  try {
    if (call != nullptr) return {models_.invoke(envelope.conversation, *call, now)};
    if (const auto* steps = envelope.as<Steps>()) {
      return {{{models_.upload_plan(envelope.conversation, std::get<Bring>(steps->list.at(0)))}}};
    }
    models_.settle(envelope.conversation, std::get<Decision>(envelope.message).settle, now);
    return {};
  } catch (const std::exception& error) {
    return {{},
            detail::make_fault(call != nullptr
                                   ? describe_failure(call->instruction, error.what(), node_)
                                   : fmt::format("{} (on {})", error.what(), node_))};
  }
}

}  // namespace weft::actors
