// A stream's instructions: their checks, the program that they are gathered into, and commits.
// stream.cpp has the order of the steps, and the values that come and go.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "actors/core/actor_ids.hpp"
#include "actors/node/remote_ops/stream.hpp"
#include "runtime/ir/op_definition.hpp"

namespace weft::actors {
namespace {

using detail::Array;
using detail::Commit;
using detail::Fault;
using detail::Instruction;
using detail::make_fault;
using detail::Spec;

/// Bounds a program, so that the worker soon turns to other streams and jobs.
constexpr std::size_t max_pending_operands = 4096;

/// The work, as work_of() counts it, that takes about a millisecond.
constexpr double brief_work = 2e6;

/// An upper bound on an instruction's cost, in elements read or written.
double work_of(const Instruction& instruction, const detail::Program& program) {
  bool has_windows = false;  // Convolutions and pools have over two axes.
  const auto elements = [&](const std::vector<Id>& ids) {
    double count = 0;
    for (const Id id : ids) {
      count += static_cast<double>(program.specs[id].count());
      has_windows |= program.specs[id].shape.rank() > 2;
    }
    return count;
  };
  const double read = elements(instruction.inputs);
  const double written = elements(instruction.outputs);
  if (has_windows) return read + written + read * written;
  if (instruction.op != Op::matmul) return read + written;
  constexpr double products_an_element = 16;
  const auto first = static_cast<double>(program.specs[instruction.inputs[0]].count());
  return read + written + std::sqrt(first * (read - first) * written) / products_an_element;
}

/// Checks a peer's instruction against the op table, and returns its outputs' specs.
std::vector<Spec> checked_outputs(const Instruction& instruction,
                                  std::span<const Spec* const> inputs) {
  std::vector<Spec> outputs = infer(instruction.op, instruction.attributes, inputs);
  if (outputs.size() != instruction.outputs.size()) {
    throw Error(fmt::format("it has {} outputs, and was given {} ids for them", outputs.size(),
                            instruction.outputs.size()));
  }
  for (const Spec& spec : outputs) {
    if (!spec.shape.is_fixed()) throw Error("a shape depends on the batch size");
  }
  return outputs;
}

/// Binds a plan's free lengths from the shapes of a call's inputs. The call itself checks that the
/// shapes fit.
detail::Lengths lengths_for_call(const Plan& plan, std::span<const Spec* const> inputs) {
  const std::vector<Port> ports = plan.inputs();
  detail::Lengths lengths;
  for (std::size_t i = 0; i < std::min(ports.size(), inputs.size()); ++i) {
    detail::bind_lengths(ports[i].shape, inputs[i]->shape, lengths);
  }
  lengths.try_emplace(detail::batch_name, 1);
  return lengths;
}

}  // namespace

bool Stream::take(Instruction& step, Outbox& out) {
  if (step.op == Op::commit) return take_commit(step, out);
  const bool for_engine = step.op == Op::call || step.op == Op::call_grad;
  if (has_pending() && (for_engine || pending_.operands > max_pending_operands)) return false;
  // A long program ends with its optimiser step, so that the step is timed by itself.
  if (pending_.has_step && pending_.work > brief_work) return false;
  Fault fault;
  try {
    for (const Id id : step.inputs) {
      if (!fault && !pending_.values.contains(id)) fault = value(id).fault;
    }
    for (const Id id : step.outputs) check_free(id);
    if (!fault) for_engine ? invoke(step, out) : defer(step);
  } catch (const Error& error) {
    fault = make_fault(describe_failure(step, error.what(), place_));
    note(fault);
  }
  if (!fault) return true;
  for (const Id id : step.outputs) keep(id, {{}, fault});
  return true;
}

bool Stream::take_commit(Instruction& step, Outbox& out) {
  try {
    const Commit commit(step);
    if (commit.results.size() != step.outputs.size()) throw Error("it has too many outputs");
    for (const Id id : step.inputs) {
      if (!pending_.values.contains(id)) value(id);
    }
    for (const Id id : step.outputs) check_free(id);
    if (commit.step != 0) timer_.note_step(step.source);
    if (has_pending()) return defer_commit(step);
    if (unchecked_.empty()) {
      decide(commit);
      return true;
    }
  } catch (const Error& error) {
    // Launch the pending program first, since it may use an id that is overwritten below.
    if (has_pending()) return false;
    const Fault fault = make_fault(describe_failure(step, error.what(), place_));
    note(fault);
    for (const Id id : step.outputs) keep(id, {{}, fault});
    return true;
  }
  // Only synchronising with the GPU shows whether the new values were computed without error.
  const auto checked = [this, step](const Slot& device, Outbox&) {
    if (device.fault) note(device.fault);
    decide(Commit(step));
  };
  retrieve({}, checked, out);
  return true;
}

std::vector<Spec> Stream::accept(Instruction& instruction) {
  std::vector<const Spec*> inputs;
  std::vector<TaintRef> taints;
  inputs.reserve(instruction.inputs.size());
  taints.reserve(instruction.inputs.size());
  for (const Id id : instruction.inputs) {
    inputs.push_back(&spec_of(id));
    taints.push_back(infos_.at(id).taint);
    if (!taint_policy_.hides(taints.back())) continue;
    instruction.check_finite = false;
    pending_.reads_hidden = true;
  }
  std::vector<Spec> outputs = checked_outputs(instruction, inputs);

  std::vector<ValueInfo> infos;
  if (instruction.op == Op::call) {
    infos = accept_call(instruction, taints, inputs);
  } else {
    infos.resize(outputs.size(), {taint_policy_.compute(instruction, taints, inputs)});
  }
  // The placeholder for a served model's weight gradient is empty, so it needs no taint, and a pass
  // must be able to sum several of them.
  if (instruction.op == Op::call_grad && outputs[1].count() == 0) infos[1].taint.reset();
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!infos[i].charge) infos[i].charge = quota_.hold(outputs[i]);
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    infos_[instruction.outputs[i]] = std::move(infos[i]);
  }
  return outputs;
}

std::vector<Stream::ValueInfo> Stream::accept_call(const Instruction& call,
                                                   std::span<const TaintRef> taints,
                                                   std::span<const Spec* const> inputs) {
  const detail::Settings settings{call.attributes};
  const UploadedPlan* uploaded = nullptr;
  if (settings.integer(0) == uploaded_plan) {
    if (inputs.size() > 2) uploaded = infos_.at(call.inputs[2]).plan.get();
    if (uploaded == nullptr) throw Error("no plan was uploaded for it");
  }
  const auto [name, plan] = uploaded != nullptr
                                ? std::pair(std::string(), uploaded->plan)
                                : node_context_.catalog().served(settings.integer(0));
  std::vector<TaintRef> own_taints{taints[0]};
  std::vector<const Spec*> own_inputs{inputs[0]};
  for (std::size_t i = uploaded != nullptr ? 3 : 2; i < inputs.size(); ++i) {
    own_taints.push_back(taints[i]);
    own_inputs.push_back(inputs[i]);
  }
  const TaintRef taint = taint_policy_.call(name, uploaded, own_taints, taints[1]);
  const double bytes =
      working_bytes(plan, lengths_for_call(plan, own_inputs), node_context_.limits());
  // The second output stands for all that is kept for backward.
  return {{taint}, {taint, quota_.hold(bytes, "the call")}};
}

void Stream::defer(Instruction& instruction) {
  if (detail::definition(instruction.op).run == nullptr) throw Error("a stream cannot run this op");
  const std::vector<Spec> outputs = accept(instruction);
  pending_.work += work_of(add_to_pending(instruction, outputs), pending_.program);
}

Instruction& Stream::add_to_pending(Instruction& instruction, const std::vector<Spec>& outputs) {
  detail::Program& program = pending_.program;
  Instruction& added = program.instructions.emplace_back(std::move(instruction));
  for (Id& id : added.inputs) {
    const auto [entry, is_new] = pending_.values.try_emplace(id);
    if (is_new)
      entry->second = program.add_input(pending_.inputs.emplace_back(value(id).array).spec);
    id = entry->second;
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    Id& id = added.outputs[i];
    id = pending_.values[id] = program.add_value(outputs[i]);
  }
  pending_.operands += added.inputs.size() + outputs.size();
  return added;
}

bool Stream::defer_commit(Instruction& instruction) {
  const Commit commit(instruction);
  const auto has_failed = [&](Id id) { return !infos_.contains(id); };
  if (device_ != cpu() || commit.fresh.empty() || failures_.failed_update() ||
      pending_.operands > max_pending_operands ||
      std::ranges::any_of(instruction.inputs, has_failed)) {
    return false;
  }
  std::vector<Spec> specs;
  std::vector<ValueInfo> infos;
  specs.reserve(commit.fresh.size());
  infos.reserve(commit.fresh.size());
  for (std::size_t i = 0; i < commit.fresh.size(); ++i) {
    const Spec& spec = specs.emplace_back(spec_of(commit.fresh[i]));
    const ValueInfo& fresh = infos_.at(commit.fresh[i]);
    const TaintRef& old = infos_.at(commit.old[i]).taint;
    const bool same_taint = fresh.taint && old ? *fresh.taint == *old : fresh.taint == old;
    // The new value's charge pays for the old value, should that stay. An empty value may stand for
    // a plan or a call, whose charge is not that of its spec.
    const bool pays = fresh.is_charged && fresh.charge.use_count() == 1 && spec.count() > 0;
    if (!same_taint || !pays || spec != spec_of(commit.old[i])) return false;
    infos.push_back(fresh);
  }
  for (std::size_t i = 0; i < infos.size(); ++i) infos_[commit.results[i]] = std::move(infos[i]);
  Instruction& added = add_to_pending(instruction, specs);
  const Id outcome = added.outputs.emplace_back(pending_.program.add_value(Commit::token_spec()));
  pending_.commits.emplace_back(outcome, commit.step);
  pending_.has_step |= commit.step != 0;
  return true;
}

void Stream::decide(const Commit& commit) {
  const Fault fault =
      commit.failure([this](Id id) -> const Slot& { return value(id); }, failures_.failed_update());
  if (commit.fresh.empty()) {
    // A token needs no room, so that a full quota is not mistaken for a condition that has failed.
    infos_[commit.results[0]] = {};
    return keep(commit.results[0],
                fault ? Slot{{}, fault} : Slot{Array::allocate(Commit::token_spec())});
  }
  if (fault) failures_.note_update(fault, commit.step);
  for (std::size_t i = 0; i < commit.results.size(); ++i) {
    const Id chosen = fault ? commit.old[i] : commit.fresh[i];
    if (infos_.contains(chosen)) infos_[commit.results[i]] = infos_.at(chosen);
    keep(commit.results[i], value(chosen));
  }
}

void Stream::invoke(Instruction& instruction, Outbox& out) {
  if (device_ != cpu()) throw Error("a served model is called on its node's CPU");
  accept(instruction);
  // A call never joins a pending program, so the flag is this instruction's alone.
  if (!std::exchange(pending_.reads_hidden, false)) timer_.begin_work(out.now(), {in_pass_});
  Invoke request{in_pass_ ? passes_.front().id : 0, instruction, {}};
  for (const Id id : instruction.inputs) request.inputs.push_back(value(id).array);
  ask(engine, std::move(request), keeping(instruction.outputs), out);
}

void Stream::launch(Outbox& out) {
  PendingProgram launched = std::exchange(pending_, {});
  std::vector<Id> results;
  for (const auto& [id, number] : launched.values) {
    if (values_.contains(id)) continue;
    results.push_back(id);
    launched.program.outputs.push_back(number);
  }
  if (device_ != cpu()) unchecked_.insert(results.begin(), results.end());
  for (const auto& [outcome, step] : launched.commits) launched.program.outputs.push_back(outcome);
  auto computed = [this, count = results.size(), commits = std::move(launched.commits),
                   keep_results = keeping(results)](Computed answer, Outbox& outbox) {
    answer.outputs.resize(count + commits.size(), {{}, answer.first_fault});
    for (std::size_t i = 0; i < commits.size(); ++i) {
      const Fault& fault = answer.outputs[count + i].fault;
      if (fault) failures_.note_update(fault, commits[i].second);
    }
    keep_results(std::move(answer), outbox);
  };
  if (!launched.reads_hidden) {
    timer_.begin_work(out.now(),
                      {in_pass_, in_pass_ ? 0 : timer_.optimizer_fraction(launched.program)});
  }
  ask(worker_of(device_), Compute{std::move(launched.inputs)}, std::move(computed), out,
      {.program = std::make_shared<detail::Program>(std::move(launched.program)),
       .is_brief = device_ == cpu() && launched.work <= brief_work});
}

}  // namespace weft::actors
