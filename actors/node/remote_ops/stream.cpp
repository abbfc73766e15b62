#include "actors/node/remote_ops/stream.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "actors/core/actor_ids.hpp"
#include "runtime/ir/subprogram.hpp"

namespace weft::actors {
namespace {

using detail::Fault;
using detail::Instruction;
using detail::make_fault;
using detail::Spec;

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
