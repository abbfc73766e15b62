#include "actors/node/remote_ops/stream.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "actors/core/actor_ids.hpp"
#include "runtime/ir/op_definition.hpp"
#include "runtime/ir/subprogram.hpp"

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

/// Estimates a step's size in memory, without a Put's tensor.
std::uint64_t footprint(const Step& step) {
  constexpr std::uint64_t per_operand = sizeof(Id);
  if (const auto* instruction = std::get_if<Instruction>(&step)) {
    std::uint64_t bytes = per_operand * (instruction->inputs.size() + instruction->outputs.size());
    for (const Attribute& attribute : instruction->attributes) {
      const auto* program = std::get_if<Subprogram>(&attribute);
      bytes +=
          sizeof(Attribute) + (program != nullptr ? Quota::overhead * value_count(**program) : 0);
    }
    return bytes;
  }
  if (const auto* free = std::get_if<Free>(&step)) return per_operand * free->values.size();
  if (const auto* open = std::get_if<Open>(&step)) return open->name.size() + open->part.size();
  if (const auto* upload_plan = std::get_if<Bring>(&step)) return footprint_of(upload_plan->plan);
  if (const auto* thrown = std::get_if<Acknowledge>(&step)) return thrown->error.size();
  return 0;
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

Stream::Stream(Conversation id, Peer driver, Device device, NodeContext& node_context,
               TensorExchange& exchange)
    : id_(id),
      driver_(driver),
      device_(device),
      place_(place_name(node_context.node(), device)),
      node_context_(node_context),
      quota_(node_context.quota(driver)),
      taint_policy_(node_context, driver),
      exchange_(exchange) {}

void Stream::push(std::vector<Step> steps) {
  if (queue_.size() > max_queued) {
    throw Error(fmt::format("over {} steps wait on {}", max_queued, place_));
  }
  append(queue_, std::move(steps));
}

void Stream::expand(Expansion expansion) {
  append(expansions_[expansion.pass], std::move(expansion.steps.list));
}

bool Stream::advance(Outbox& out) {
  bool advanced = answer_.has_value();
  if (answer_) {
    timer_.end_work(out.now());
    std::exchange(then_, {})(*std::exchange(answer_, {}), out);
  }
  while (!then_ && advance_once(out)) advanced = true;
  if (!then_ && awaited_route_ && !timer_.is_waiting()) timer_.begin_wait(out.now());
  std::size_t queued = queue_.size();
  for (const OpenPass& pass : passes_) queued += pass.steps.size();
  queued_.set(static_cast<double>(queued));
  return advanced;
}

bool Stream::advance_once(Outbox& out) {
  // A program holds the steps of a pass or those of the driver, and never both.
  if (!has_pending()) {
    if (!passes_.empty() && passes_.front().steps.empty()) end_pass();
    in_pass_ = !passes_.empty();
  }
  if (in_pass_ && take_next(passes_.front().steps, out)) return true;
  if (!has_pending()) in_pass_ = false;
  if (!in_pass_ && take_next(queue_, out)) return true;
  if (!has_pending()) return false;
  launch(out);
  return true;
}

bool Stream::take_next(std::deque<Queued>& steps, Outbox& out) {
  if (steps.empty()) return false;
  if (!std::visit([&](auto& step) { return take(step, out); }, steps.front().step)) return false;
  steps.pop_front();
  return true;
}

bool Stream::OpenPass::uses(Id value) {
  if (!operands) {
    std::vector<Id>& ids = operands.emplace();
    for (const Queued& queued : steps) {
      if (const auto* instruction = std::get_if<Instruction>(&queued.step)) {
        ids.insert(ids.end(), instruction->inputs.begin(), instruction->inputs.end());
        ids.insert(ids.end(), instruction->outputs.begin(), instruction->outputs.end());
      } else if (const auto* send = std::get_if<Send>(&queued.step)) {
        ids.push_back(send->value);
      }
    }
    std::ranges::sort(ids);
  }
  return std::ranges::binary_search(*operands, value);
}

void Stream::end_pass() {
  for (const auto& [id, charge] : passes_.front().freed) free(id);
  passes_.pop_front();
}

void Stream::free(Id id) {
  values_.erase(id);
  infos_.erase(id);
  pending_.values.erase(id);
  unchecked_.erase(id);
}

void Stream::end_wait(Route route, const Outbox& out) {
  if (!timer_.is_waiting()) return;
  const std::string* partner = exchange_.partner_name(driver_, route);
  timer_.end_wait(out.now(), partner != nullptr     ? *partner
                             : route == within_node ? node_context_.node()
                                                    : node_context_.identity(driver_).name);
}

void Stream::count(Holdings& holdings) const {
  for (const auto& [id, slot] : values_) actors::count(slot, holdings);
}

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

bool Stream::take(const Free& step, Outbox& /*out*/) {
  for (const Id id : step.values) {
    const auto uses = [id](OpenPass& pass) { return pass.uses(id); };
    const auto last =
        in_pass_ ? passes_.rend() : std::find_if(passes_.rbegin(), passes_.rend(), uses);
    if (last != passes_.rend()) {
      last->freed.emplace_back(id, queue_.front().charge);
    } else {
      free(id);
    }
  }
  return true;
}

bool Stream::take(Put& step, Outbox& out) {
  if (!can_admit()) return false;
  admit(step.value, std::move(step.slot), {}, false, out);
  return true;
}

bool Stream::take(const Open& step, Outbox& out) {
  if (!can_admit()) return false;
  Slot slot;
  TaintRef taint;
  try {
    std::tie(slot.array, taint) = taint_policy_.open(step.name, step.part);
  } catch (const Error& error) {
    slot.fault = fault_here(error.what());
  }
  admit(step.value, std::move(slot), std::move(taint), true, out);
  return true;
}

bool Stream::take(const Send& step, Outbox& out) {
  if (has_pending()) return false;
  // The driver's sync waits for all the work so far.
  if (step.value == 0 && step.reports && !in_pass_ && !passes_.empty()) return false;
  if (step.value == 0 && !step.reports) {
    exchange_.send(driver_, {step.route, step.transfer, {}}, {}, out);
    return true;
  }
  Slot sent;
  TaintRef taint;
  try {
    if (step.value != 0) sent = value(step.value);
    if (step.value != 0 && !sent.fault) taint = infos_.at(step.value).taint;
  } catch (const Error& error) {
    sent.fault = fault_here(error.what());
  }
  const auto deliver = [this, step, taint](Slot slot, Outbox& outbox) {
    if (in_pass_) {
      // The pass reports its own failures, and those of later steps do not concern it.
    } else if (slot.fault) {
      failures_.sent(slot.fault, step.reports);
    } else if (step.reports) {
      if (const Fault fault = failures_.report()) slot = {{}, fault};
    } else if (failures_.failed_update() && slot.array.spec.count() > 0) {
      // After a failed update, the value may have been computed from old parameters. Send the
      // failure instead, so that no other node continues without knowing.
      slot = {{}, failures_.failed_update()};
    }
    exchange_.send(driver_, {step.route, step.transfer, std::move(slot)}, taint, outbox);
  };
  retrieve(std::move(sent), deliver, out);
  return true;
}

bool Stream::take(const Receive& step, Outbox& out) {
  if (!can_admit()) return false;
  auto arrival = exchange_.take(driver_, step.route, step.transfer);
  if (!arrival) {
    awaited_route_ = step.route;
    return false;
  }
  awaited_route_.reset();
  end_wait(step.route, out);
  admit(step.value, expect(std::move(arrival->slot), step.spec), arrival->mark, false, out);
  return true;
}

bool Stream::take(const Await& step, Outbox& /*out*/) {
  const auto steps = expansions_.find(step.pass);
  if (has_pending() || passes_.size() == max_open_passes || steps == expansions_.end() ||
      steps->second.empty() || !std::holds_alternative<Confirm>(steps->second.back().step)) {
    return false;
  }
  passes_.push_back(
      {step.pass, std::move(expansions_.extract(steps).mapped()), failures_.report()});
  return true;
}

bool Stream::take(const Confirm& step, Outbox& out) {
  if (has_pending()) return false;
  const auto report = [this, step](const Slot& device, Outbox& outbox) {
    const Fault fault = in_pass_ ? passes_.front().fault : failures_.report();
    outbox.send(driver_, step.pass, Staged{fault ? fault : device.fault});
  };
  retrieve({}, report, out);
  return true;
}

bool Stream::take(const Settle& step, Outbox& out) {
  if (has_pending() || std::ranges::count(passes_, step.pass, &OpenPass::id) > 0) return false;
  ask(engine, Decision{step}, keeping({}), out);
  return true;
}

bool Stream::take(const Bring& step, Outbox& out) {
  if (has_pending()) return false;
  try {
    check_free(step.value);
    check_size(step.plan, node_context_.limits());
    const double bytes = static_cast<double>(footprint_of(step.plan)) + trained_bytes(step.plan);
    infos_[step.value] = {
        {}, quota_.hold(bytes, "the plan"), std::make_shared<const UploadedPlan>(step.plan)};
    if (device_ != cpu()) throw Error("a plan can be uploaded only to its node's CPU");
    ask(engine, Steps{device_, {step}}, keeping({step.value}), out);
  } catch (const Error& error) {
    admit(step.value, {{}, fault_here(error.what())}, {}, false, out);
  }
  return true;
}

bool Stream::take(const Acknowledge& step, Outbox& out) {
  if (has_pending()) return false;
  const Acknowledged answer = failures_.acknowledge(step);
  if (step.request != 0) out.send(driver_, front_actor, answer);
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

void Stream::append(std::deque<Queued>& queue, std::vector<Step> steps) {
  std::uint64_t bytes = 0;
  for (const Step& step : steps) bytes += footprint(step) + Quota::overhead;
  const Charge batch_charge = quota_.queue(bytes);
  for (Step& step : steps) {
    auto* put = std::get_if<Put>(&step);
    Charge charge = put != nullptr ? quota_.queue(put->slot, 0, place_) : batch_charge;
    queue.push_back({std::move(step), std::move(charge)});
  }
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

void Stream::admit(Id id, Slot slot, TaintRef taint, bool published, Outbox& out) {
  try {
    check_free(id);
    if (!slot.fault) {
      const bool is_charged = !published || device_ != cpu();
      infos_[id] = {std::move(taint),
                    is_charged ? quota_.hold(slot.array.spec) : quota_.hold(0, "a handle"), nullptr,
                    is_charged};
    }
  } catch (const Error& error) {
    slot = {{}, fault_here(error.what())};
  }
  if (slot.fault) note(slot.fault);
  if (slot.fault || device_ == cpu()) return keep(id, std::move(slot));
  ask(worker_of(device_), Copy{true, {std::move(slot.array)}}, keeping({id}), out);
}

void Stream::retrieve(Slot slot, std::function<void(Slot, Outbox&)> then, Outbox& out) {
  if (slot.fault || device_ == cpu()) return then(std::move(slot), out);
  Copy request;
  if (slot.array.memory) request.arrays = {std::move(slot.array)};
  const auto copied = [this, then = std::move(then)](Computed answer, Outbox& outbox) {
    // A GPU reports a failure late, and does not say which values it affected.
    for (const Id id : std::exchange(unchecked_, {})) {
      if (answer.first_fault) keep(id, {{}, answer.first_fault});
    }
    then(answer.outputs.empty() ? Slot{{}, answer.first_fault} : answer.outputs[0], outbox);
  };
  ask(worker_of(device_), std::move(request), copied, out);
}

void Stream::ask(ActorId whom, const Message& request, Then then, Outbox& out,
                 Attachments attachments) {
  if (awaited_route_) end_wait(*awaited_route_, out);
  out.post(whom, id_, request, std::move(attachments));
  then_ = std::move(then);
}

Stream::Then Stream::keeping(std::vector<Id> ids) {
  return [this, ids = std::move(ids)](Computed answer, Outbox&) {
    if (answer.first_fault) note(answer.first_fault);
    answer.outputs.resize(ids.size(), {{}, answer.first_fault});
    for (std::size_t i = 0; i < ids.size(); ++i) keep(ids[i], std::move(answer.outputs[i]));
  };
}

void Stream::keep(Id id, Slot slot) {
  if (in_pass_ && slot.fault) note(slot.fault);
  if (slot.fault) infos_.erase(id);
  pending_.values.erase(id);
  values_[id] = std::move(slot);
}

const detail::Slot& Stream::value(Id id) const {
  const auto entry = values_.find(id);
  if (entry == values_.end()) throw Error(fmt::format("the id {} is unknown", id));
  return entry->second;
}

const Spec& Stream::spec_of(Id id) const {
  const auto entry = pending_.values.find(id);
  return entry != pending_.values.end() ? pending_.program.specs[entry->second]
                                        : value(id).array.spec;
}

void Stream::check_free(Id id) const {
  if (values_.contains(id) || pending_.values.contains(id)) {
    throw Error(fmt::format("the id {} is taken", id));
  }
}

void Stream::note(const Fault& fault) {
  if (!in_pass_) return failures_.note(fault);
  Fault& first = passes_.front().fault;
  if (!first) first = fault;
}

Fault Stream::fault_here(std::string_view cause) const {
  return make_fault(fmt::format("{} (on {})", cause, place_));
}

}  // namespace weft::actors
