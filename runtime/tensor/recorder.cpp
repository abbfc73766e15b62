#include "runtime/tensor/recorder.hpp"

#include <algorithm>
#include <weft/interceptor.hpp>
#include <weft/ops.hpp>

#include "runtime/tensor/access.hpp"
#include "runtime/tensor/network.hpp"
#include "runtime/tensor/source_frame.hpp"

namespace weft::detail {

Recorder::Recorder(Program start)
    : program(std::move(start)), serial_(next_id()), installed_(context().recorder, this) {}

Tensor Recorder::symbol(Id id) const {
  return handle_to(
      std::make_shared<const Value>(Array{program.specs[id], {}}, Place(), id, serial_));
}

Id Recorder::id_of(const Tensor& tensor, Caller at) {
  const Value& value = *tensor.cell()->value;
  return owns(value) ? value.id : capture(tensor, at);
}

std::vector<Tensor> Recorder::append(Instruction instruction, std::span<const Spec> outputs) {
  std::vector<Tensor> symbols;
  for (const Spec& spec : outputs) {
    symbols.push_back(symbol(instruction.outputs.emplace_back(program.add_value(spec))));
  }
  program.instructions.push_back(std::move(instruction));
  return symbols;
}

std::pair<Tensor, std::int64_t> Recorder::next_random(Caller at) {
  fail("a derivative or decomposition must take its random key as an input", at);
}

void Recorder::will_assign(const Tensor& /*target*/, Caller at) {
  fail("a derivative or decomposition cannot change a tensor from outside", at);
}

Id Recorder::capture(const Tensor& /*tensor*/, Caller at) {
  fail("a derivative or decomposition cannot use a tensor from outside", at);
}

namespace {

void set_lengths(Attributes& attributes, const Lengths& lengths);

Program at_lengths(const Program& program, const Lengths& lengths) {
  Program result;
  for (const Id id : program.inputs) {
    result.add_input({program.specs[id].dtype, substitute(program.specs[id].shape, lengths)});
  }
  for (Instruction instruction : program.instructions) {
    set_lengths(instruction.attributes, lengths);
    result.append(std::move(instruction));
  }
  result.outputs = program.outputs;  // A subprogram is numbered in order, so its ids are unchanged.
  return result;
}

void set_lengths(Attributes& attributes, const Lengths& lengths) {
  for (Attribute& attribute : attributes) {
    if (auto* shape = std::get_if<Shape>(&attribute)) *shape = substitute(*shape, lengths);
    if (auto* inner = std::get_if<Subprogram>(&attribute)) {
      *inner = std::make_shared<const Program>(at_lengths(**inner, lengths));
    }
  }
}

std::vector<Tensor> call_ops(const Program& program, std::vector<Tensor> inputs,
                             const Lengths& lengths, const Place& place) {
  std::vector<Tensor> values(program.specs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) values[program.inputs[i]] = std::move(inputs[i]);
  const auto expiring = last_uses(program);
  for (std::size_t i = 0; i < expiring.size(); ++i) {
    const Instruction& instruction = program.instructions[i];
    const Frame frame(instruction.source);
    Call call{instruction.op, {}, instruction.attributes, place};
    for (const Id id : instruction.inputs) call.inputs.push_back(values[id]);
    set_lengths(call.attributes, lengths);
    const std::vector<Tensor> results = dispatch(call);
    for (std::size_t k = 0; k < results.size(); ++k) values[instruction.outputs[k]] = results[k];
    for (const Id id : expiring[i]) values[id] = {};
  }
  std::vector<Tensor> outputs;
  outputs.reserve(program.outputs.size());
  for (const Id id : program.outputs) outputs.push_back(values[id]);
  return outputs;
}

/// The program specialised to `lengths`, with each `grad` op expanded into derivative instructions.
Program without_grad(const Program& program, const Lengths& lengths) {
  const Override clean(context(), Context());
  const Untracked untracked;
  Recorder recorder;
  std::vector<Tensor> inputs;
  for (const Id id : program.inputs) {
    const Spec& spec = program.specs[id];
    inputs.push_back(recorder.input({spec.dtype, substitute(spec.shape, lengths)}));
  }
  for (const Tensor& output : call_ops(program, std::move(inputs), lengths, {})) {
    recorder.program.outputs.push_back(recorder.id_of(output));
  }
  return std::move(recorder.program);
}

}  // namespace

std::vector<Tensor> replay(const Program& program, std::vector<Tensor> inputs,
                           const Lengths& lengths, const Place& place) {
  if (std::ranges::count(program.instructions, Op::grad, &Instruction::op) == 0) {
    return call_ops(program, std::move(inputs), lengths, place);
  }
  Context& here = context();
  if (here.recorder == nullptr || !here.recorder->traces_training()) {
    return call_ops(without_grad(program, lengths), std::move(inputs), {}, place);
  }
  // While another plan is traced, `grad` is not expanded. An enclosing NoGrad must not detach the
  // values that it differentiates.
  const bool was_recording = here.recording;
  const Override recording(here.recording, true);
  std::vector<Tensor> outputs = call_ops(program, std::move(inputs), lengths, place);
  for (Tensor& output : outputs) output = was_recording ? output : detach(output);
  return outputs;
}

}  // namespace weft::detail
