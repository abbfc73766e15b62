// The dispatcher. Every op passes the interceptors and its shape and type checks. It is then
// recorded into a program, queued on a node's stream, or computed at home.

#include <fmt/core.h>

#include <weft/interceptor.hpp>

#include "runtime/autograd/checkpointed_block.hpp"
#include "runtime/autograd/record_graph.hpp"
#include "runtime/ir/op_definition.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/network.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/tensor/source_frame.hpp"

namespace weft {
namespace {

using namespace detail;

std::vector<Spec> check(const Call& call) {
  try {
    std::vector<const Spec*> inputs;
    inputs.reserve(call.inputs.size());
    for (const Tensor& input : call.inputs) inputs.push_back(&spec_of(input));
    return infer(call.op, call.attributes, inputs);
  } catch (const Error& error) {
    fail(error.what(), call.at);
  }
}

Place place_of(const Call& call, const std::vector<Spec>& outputs) {
  const auto refuse = [&](std::string_view cause) {
    fail(fmt::format("{}: {}", to_string(call.op), cause), call.at);
  };
  for (const Spec& spec : outputs) {
    if (!spec.shape.is_fixed())
      refuse("the batch size and other lengths are free only while a plan is traced");
  }
  const Place& place = call.inputs.empty() ? call.place : call.inputs[0].cell()->value->place;
  for (const Tensor& input : call.inputs) {
    const Value& value = *input.cell()->value;
    if (value.recording != 0) refuse("a traced tensor cannot be used after the tracing");
    if (value.place != place) {
      for (const Place& one : {place, value.place}) {
        if (is_lost(one)) refuse(fmt::format("{} was lost, and an input with it", one.node()));
      }
      refuse(fmt::format("its inputs are in different places, {} and {}; move one with to()",
                         to_string(place), to_string(value.place)));
    }
  }
  if (crosses_places(call.op) && (call.op != Op::call || place.is_home())) {
    refuse("it runs only between nodes");
  }
  return place;
}

Instruction instruction_for(const Call& call) {
  return {call.op, call.attributes, {}, {}, source_at(call.at), context().check_finite};
}

std::vector<Tensor> append(Recorder& recorder, const Call& call, const std::vector<Spec>& specs) {
  const bool in_plan = recorder.traces_training().has_value();
  if (in_plan && crosses_places(call.op)) {
    fail("a plan runs in one place, so it cannot call a model that a node keeps", call.at);
  }
  Instruction instruction = instruction_for(call);
  instruction.check_finite = false;
  for (const Tensor& input : call.inputs) {
    instruction.inputs.push_back(recorder.id_of(input, call.at));
  }
  const SourceRef source = instruction.source;
  std::vector<Tensor> outputs = recorder.append(std::move(instruction), specs);
  // A plan cannot represent a NoGrad scope, so each op in one is followed by a detach.
  if (in_plan && !context().recording && !call.inputs.empty() && call.op != Op::detach) {
    for (std::size_t i = 0; i < specs.size(); ++i) {
      if (!is_floating(specs[i].dtype)) continue;
      const Id id = recorder.id_of(outputs[i]);
      outputs[i] = recorder.append({Op::detach, {}, {id}, {}, source}, {&specs[i], 1})[0];
    }
  }
  return outputs;
}

std::vector<Tensor> send(const Place& place, const Call& call, const std::vector<Spec>& specs) {
  Instruction instruction = instruction_for(call);
  instruction.inputs.reserve(call.inputs.size());
  for (const Tensor& input : call.inputs) instruction.inputs.push_back(input.cell()->value->id);
  std::vector<Tensor> outputs;
  for (const Spec& spec : specs) {
    outputs.push_back(handle_to(remote_value(spec, place)));
    instruction.outputs.push_back(outputs.back().cell()->value->id);
  }
  place.host()->network().run(place, std::move(instruction));
  return outputs;
}

std::vector<Tensor> run(const Place& place, const Call& call, const std::vector<Spec>& specs) {
  std::vector<const Array*> inputs;
  inputs.reserve(call.inputs.size());
  for (const Tensor& input : call.inputs) inputs.push_back(&input.cell()->value->array);
  std::vector<Array> arrays;
  arrays.reserve(specs.size());
  for (const Spec& spec : specs) arrays.push_back({spec, {}});
  compute({call.op, call.attributes, {}, {}, {}, context().check_finite}, inputs, arrays,
          home_backend(place.device()));
  std::vector<Tensor> outputs;
  outputs.reserve(arrays.size());
  for (Array& array : arrays) {
    outputs.push_back(handle_to(std::make_shared<const Value>(std::move(array), place)));
  }
  return outputs;
}

}  // namespace

std::vector<Tensor> dispatch(const Call& call) {
  Context& here = context();
  if (const Interceptor* interceptor = here.interceptor; interceptor && !here.untracked) {
    const std::size_t expected = check(call).size();
    const Override outer(here.interceptor, interceptor->outer_);
    std::vector<Tensor> outputs = interceptor->handler_(call);
    if (outputs.size() != expected) {
      fail(fmt::format("an interceptor gave {} outputs for {}, which has {}", outputs.size(),
                       to_string(call.op), expected),
           call.at);
    }
    return outputs;
  }

  const std::vector<Spec> specs = check(call);
  const Definition& op = definition(call.op);
  if (op.decompose != nullptr && !(here.recorder != nullptr && here.recorder->traces_training())) {
    const Frame frame(call.at);
    if (op.decompose_for_training != nullptr && here.recorder != nullptr &&
        here.recorder->is_training_step) {
      std::vector<Tensor> outputs = op.decompose_for_training({call.attributes}, call.inputs);
      if (!outputs.empty()) return outputs;
    }
    return op.decompose({call.attributes}, call.inputs);
  }

  std::vector<Tensor> outputs;
  if (here.recorder != nullptr) {
    outputs = append(*here.recorder, call, specs);
  } else {
    const Place place = place_of(call, specs);
    try {
      outputs = place.is_home() ? run(place, call, specs) : send(place, call, specs);
    } catch (const Error& error) {
      throw Error(describe_failure(instruction_for(call), error.what(), to_string(place)));
    }
  }
  if (auto* block = CheckpointedBlock::of(call.op)) block->add(call, outputs);
  record(call, outputs);
  return outputs;
}

}  // namespace weft
