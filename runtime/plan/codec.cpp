#include "runtime/plan/codec.hpp"

#include <fmt/core.h>

#include <set>
#include <weft/version.hpp>

#include "kernels/precision.hpp"
#include "runtime/base/text.hpp"
#include "runtime/ir/op_definition.hpp"
#include "runtime/ir/subprogram.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/plan/shape_codec.hpp"

namespace weft::detail {
namespace {

// Limits on what is decoded. FlatBuffers tables can share a string or a list, so a small buffer
// could otherwise decode to any size.
constexpr std::size_t max_text = 512;
constexpr std::size_t max_attributes = 16;
constexpr std::size_t max_integers = 32;
constexpr std::size_t max_tied_names = 16384;
constexpr std::size_t max_operands = std::size_t{1} << 24U;

void require(bool holds, std::string_view what) {
  if (!holds) throw Error(std::string(what));
}

std::string name_of(const flatbuffers::String& name) {
  require(name.size() <= max_text, "a name is longer than 512 bytes");
  return name.str();
}

DType decode_dtype(std::int64_t number) {
  if (number < 0 || number > static_cast<std::int64_t>(DType::float16)) {
    throw Error(fmt::format("unknown type {}", number));
  }
  return static_cast<DType>(number);
}

Offset<schema::Attribute> encode_attribute(Builder& builder, const Attribute& attribute) {
  const auto kind = static_cast<schema::AttributeKind>(attribute.index());
  if (const auto* shape = std::get_if<Shape>(&attribute)) {
    const auto [dims, named_lengths] = encode_shape(builder, *shape);
    return schema::CreateAttribute(builder, kind, 0, {}, dims, 0, 0, named_lengths);
  }
  if (const auto* integers = std::get_if<std::vector<std::int64_t>>(&attribute)) {
    return schema::CreateAttribute(builder, kind, 0, {}, 0, builder.CreateVector(*integers));
  }
  if (const auto* program = std::get_if<Subprogram>(&attribute)) {
    return schema::CreateAttribute(builder, kind, 0, {}, 0, 0, encode(builder, **program));
  }
  if (const auto* real = std::get_if<double>(&attribute)) {
    return schema::CreateAttribute(builder, kind, 0, *real);
  }
  const auto* dtype = std::get_if<DType>(&attribute);
  return schema::CreateAttribute(
      builder, kind, dtype ? static_cast<std::int64_t>(*dtype) : std::get<std::int64_t>(attribute));
}

Attribute decode_attribute(const schema::Attribute& attribute) {
  switch (attribute.kind()) {
    case schema::AttributeKind::integer: return attribute.integer();
    case schema::AttributeKind::real: return attribute.real().value_or(0);
    case schema::AttributeKind::dtype: return decode_dtype(attribute.integer());
    case schema::AttributeKind::shape:
      return decode_shape(attribute.shape(), attribute.named_lengths());
    case schema::AttributeKind::integers:
      return elements<std::int64_t>(attribute.integers(), max_integers);
    case schema::AttributeKind::program: break;  // The instruction's decoder reads it.
  }
  throw Error("an attribute is of an unknown kind");
}

Op decode_op(std::uint16_t number) {
  if (number >= op_count()) {
    throw Error(fmt::format("op {} is unknown to Weft {}", number, version()));
  }
  return static_cast<Op>(number);
}

void check_ops(const schema::Plan& plan) {
  constexpr int most_named = 20;
  std::string lacking;
  int count = 0;
  for (const schema::OpName* entry : *plan.ops()) {
    if (entry->op() < op_count() || ++count > most_named) continue;
    lacking += fmt::format("{}\"{}\"", count > 1 ? ", " : "", printable(name_of(*entry->name())));
  }
  if (count == 0) return;
  throw Error(
      fmt::format("the plan was written by Weft {} and uses the op{} {}, which Weft {} lacks",
                  printable(name_of(*plan.writer())), count > 1 ? "s" : "", lacking, version()));
}

/// A member of a union, and its type.
template <class Union>
using UnionValue = std::pair<Union, Offset<void>>;

UnionValue<schema::Optimizer> encode_member(Builder& builder, const optim::SGDOptions& o) {
  return {schema::Optimizer::Sgd,
          schema::CreateSgd(builder, o.lr, o.momentum, o.weight_decay, o.nesterov).Union()};
}

UnionValue<schema::Optimizer> encode_member(Builder& builder, const optim::AdamOptions& o) {
  return {schema::Optimizer::Adam,
          schema::CreateAdam(builder, o.lr, o.beta1, o.beta2, o.eps, o.weight_decay).Union()};
}

UnionValue<schema::Optimizer> encode_member(Builder& builder, const optim::AdamWOptions& o) {
  return {schema::Optimizer::AdamW,
          schema::CreateAdamW(builder, o.lr, o.beta1, o.beta2, o.eps, o.weight_decay).Union()};
}

UnionValue<schema::Decay> encode_member(Builder& /*builder*/, std::monostate /*none*/) {
  return {schema::Decay::NONE, 0};
}

UnionValue<schema::Decay> encode_member(Builder& builder, const optim::StepDecay& d) {
  return {schema::Decay::StepDecay, schema::CreateStepDecay(builder, d.every, d.gamma).Union()};
}

UnionValue<schema::Decay> encode_member(Builder& builder, const optim::CosineDecay& d) {
  return {schema::Decay::CosineDecay,
          schema::CreateCosineDecay(builder, d.length, d.min_lr).Union()};
}

optim::Options decode_optimizer(const schema::TrainingConfig& config) {
  if (const auto* o = config.optimizer_as_Sgd()) {
    return optim::SGDOptions{o->lr(), o->momentum(), o->weight_decay(), o->nesterov()};
  }
  if (const auto* o = config.optimizer_as_Adam()) {
    return optim::AdamOptions{o->lr(), o->beta1(), o->beta2(), o->eps(), o->weight_decay()};
  }
  if (const auto* o = config.optimizer_as_AdamW()) {
    return optim::AdamWOptions{o->lr(), o->beta1(), o->beta2(), o->eps(), o->weight_decay()};
  }
  throw Error(fmt::format("the optimiser is unknown to Weft {}", version()));
}

optim::LrSchedule decode_lr_schedule(const schema::TrainingConfig& config) {
  optim::LrSchedule schedule{config.warmup(), config.warmup_start()};
  if (const auto* step = config.decay_as_StepDecay()) {
    schedule.decay = optim::StepDecay{step->every(), step->gamma()};
  } else if (const auto* cosine = config.decay_as_CosineDecay()) {
    schedule.decay = optim::CosineDecay{cosine->length(), cosine->min_lr()};
  } else if (config.decay_type() != schema::Decay::NONE) {
    throw Error(fmt::format("the learning rate's decay is unknown to Weft {}", version()));
  }
  return schedule;
}

}  // namespace

Offset<schema::Spec> encode(Builder& builder, const Spec& spec) {
  const auto [dims, named_lengths] = encode_shape(builder, spec.shape);
  return schema::CreateSpec(builder, static_cast<std::uint8_t>(spec.dtype), dims, named_lengths);
}

Spec decode(const schema::Spec& spec) {
  const Spec result{decode_dtype(spec.dtype()), decode_shape(spec.shape(), spec.named_lengths())};
  result.check();
  return result;
}

Offset<schema::Instruction> InstructionEncoder::operator()(const Instruction& instruction) {
  const Source& source = *instruction.source;
  const auto [entry, added] = numbers_.try_emplace({source.line, source.file, source.module},
                                                   static_cast<std::uint32_t>(sources_.size()));
  if (added) {
    const auto file = builder_.CreateString(source.file);
    const auto module = builder_.CreateString(source.module);
    sources_.push_back(schema::CreateSource(builder_, file, source.line, module));
  }
  Offset<List<schema::Attribute>> attributes;
  if (!instruction.attributes.empty()) {
    attributes = encode_list(builder_, instruction.attributes,
                             [&](const Attribute& a) { return encode_attribute(builder_, a); });
  }
  const auto inputs = builder_.CreateVector(instruction.inputs);
  const auto outputs = builder_.CreateVector(instruction.outputs);
  flatbuffers::Optional<std::uint16_t> derived_from;
  if (instruction.derived_from)
    derived_from = static_cast<std::uint16_t>(*instruction.derived_from);
  return schema::CreateInstruction(builder_, static_cast<std::uint16_t>(instruction.op), inputs,
                                   outputs, attributes, entry->second, instruction.check_finite,
                                   derived_from);
}

InstructionDecoder::InstructionDecoder(const List<schema::Source>& sources) {
  const auto text = [](const flatbuffers::String* s) {
    return std::string(s->string_view().substr(0, max_text));
  };
  for (const schema::Source* source : sources) {
    sources_.push_back(std::make_shared<const Source>(
        Source{text(source->file()), source->line(), text(source->module_path())}));
  }
}

Instruction InstructionDecoder::operator()(const schema::Instruction& instruction) {
  require(instruction.source() < sources_.size(), "an instruction has no source line");
  Instruction result{decode_op(instruction.op()),
                     {},
                     elements<Id>(instruction.inputs(), Definition::any_number),
                     elements<Id>(instruction.outputs(), Definition::any_number),
                     sources_[instruction.source()],
                     instruction.check_finite()};
  count_operands(result.inputs.size() + result.outputs.size());
  if (const auto forward = instruction.derived_from()) result.derived_from = decode_op(*forward);
  if (const auto* attributes = instruction.attributes()) {
    require(attributes->size() <= max_attributes, "an instruction has too many attributes");
    result.attributes.reserve(attributes->size());
    for (const auto* attribute : *attributes) {
      result.attributes.push_back(attribute->kind() == schema::AttributeKind::program
                                      ? subprogram(attribute->program())
                                      : decode_attribute(*attribute));
    }
  }
  return result;
}

Program InstructionDecoder::operator()(const schema::Program& program) {
  Program result;
  for (const schema::Spec* spec : *program.inputs()) result.add_input(decode(*spec));
  for (const schema::Instruction* stored : *program.instructions()) {
    Instruction instruction = (*this)(*stored);
    const std::vector<Id> claimed = instruction.outputs;
    require(result.append(std::move(instruction)).outputs == claimed,
            "a program's values are not numbered in order");
  }
  result.outputs = elements<Id>(program.outputs(), max_operands);
  count_operands(result.outputs.size());
  for (const Id id : result.outputs)
    require(id < result.specs.size(), "an output is never written");
  return result;
}

void InstructionDecoder::count_operands(std::size_t count) {
  operands_ += count;
  require(operands_ <= max_operands, "the instructions have too many operands");
}

Subprogram InstructionDecoder::subprogram(const schema::Program* program) {
  if (program == nullptr) throw Error("an attribute lacks its program");
  require(depth_ < max_subprogram_depth, "programs are nested too deeply");
  InstructionDecoder inner(*program->sources());
  inner.operands_ = operands_;
  inner.depth_ = depth_ + 1;
  auto result = std::make_shared<const Program>(inner(*program));
  operands_ = inner.operands_;
  return result;
}

Offset<schema::Program> encode(Builder& builder, const Program& program) {
  InstructionEncoder encoder(builder);
  const auto inputs = encode_list(builder, program.inputs,
                                  [&](Id id) { return encode(builder, program.specs[id]); });
  const auto instructions = encode_list(builder, program.instructions, std::ref(encoder));
  const auto outputs = builder.CreateVector(program.outputs);
  return schema::CreateProgram(builder, inputs, instructions, outputs, encoder.sources());
}

Program decode(const schema::Program& program) {
  return InstructionDecoder(*program.sources())(program);
}

Offset<schema::Plan> encode(Builder& builder, const Plan& plan, std::vector<Array>& arrays,
                            Values values) {
  const PlanData& data = plan.data();
  const auto beside = [&](const Array& array) {
    arrays.push_back(array);
    return static_cast<std::uint32_t>(arrays.size() - 1);
  };
  std::set<Op> used;
  for (const Program* mode : {&data.training, &data.evaluation}) {
    for (const Program* program : with_subprograms(*mode)) {
      for (const Instruction& instruction : program->instructions) used.insert(instruction.op);
    }
  }
  const auto writer = builder.CreateString(version());
  const auto ops = encode_list(builder, used, [&](Op op) {
    return schema::CreateOpName(builder, static_cast<std::uint16_t>(op),
                                builder.CreateString(to_string(op)));
  });
  const auto inputs = builder.CreateVectorOfStrings(data.input_names);
  const std::vector<bool> frozen = data.frozen();
  const auto weights = encode_list(builder, data.weights, [&](const PlanData::Weight& weight) {
    const bool with_value = values == Values::all ||
                            (values == Values::frozen && frozen[&weight - data.weights.data()]);
    flatbuffers::Optional<std::uint32_t> value;
    if (with_value && weight.value.memory) value = beside(weight.value);
    return schema::CreateWeight(builder, builder.CreateString(weight.name),
                                static_cast<schema::Role>(weight.role), value);
  });
  const auto constants = encode_list(builder, data.constants, beside);
  const auto training = encode(builder, data.training);
  const auto evaluation = encode(builder, data.evaluation);
  const auto outputs =
      data.output_names.empty() ? 0 : builder.CreateVectorOfStrings(data.output_names);
  const auto tied = encode_list(builder, data.tied, [&](const auto& entry) {
    return schema::CreateTiedNameDirect(builder, entry.first.c_str(), entry.second.c_str());
  });
  return schema::CreatePlan(builder, writer, ops, inputs, weights, constants, training, evaluation,
                            outputs, tied);
}

Plan decode(const schema::Plan& plan, std::span<const Array> arrays) {
  check_ops(plan);
  const auto beside = [&](std::uint32_t index) {
    require(index < arrays.size(), "the plan lacks one of its tensors");
    return arrays[index];
  };
  PlanData data;
  data.training = decode(*plan.training());
  data.evaluation = decode(*plan.evaluation());
  const std::size_t taken = data.evaluation.inputs.size();
  require(std::size_t{plan.inputs()->size()} + plan.weights()->size() + plan.constants()->size() <
              taken,
          "the plan's programs do not take its inputs, weights and constants");
  for (const auto* name : *plan.inputs()) data.input_names.push_back(name_of(*name));
  for (const schema::Weight* weight : *plan.weights()) {
    require(weight->role() <= schema::Role::MAX, "a weight has an unknown role");
    const Spec& spec = data.input(data.input_names.size() + data.weights.size());
    const auto value = weight->value();
    data.weights.push_back({name_of(*weight->name()), static_cast<Leaf::Role>(weight->role()),
                            value ? beside(*value) : Array{spec, {}}});
  }
  for (const std::uint32_t index : *plan.constants()) data.constants.push_back(beside(index));
  if (const auto* names = plan.outputs()) {
    require(names->size() == data.output_count(), "the plan does not name each of its outputs");
    for (const auto* name : *names) data.output_names.push_back(name_of(*name));
  }
  if (const auto* tied = plan.tied()) {
    require(tied->size() <= max_tied_names, "the plan has too many tied names");
    for (const auto* entry : *tied) data.tied[name_of(*entry->name())] = name_of(*entry->weight());
  }
  data.check();
  return Plan(std::make_shared<const PlanData>(std::move(data)));
}

Offset<schema::TrainingConfig> encode(Builder& builder, const TrainingConfig& config,
                                      std::vector<Array>& arrays) {
  const auto model = encode(builder, config.model, arrays, Values::frozen);
  const auto loss = encode(builder, config.loss, arrays, Values::none);
  const auto member = [&](const auto& own) { return encode_member(builder, own); };
  const auto [optimizer_type, optimizer] = std::visit(member, config.optimizer);
  const auto& [warmup, warmup_start, curve] = config.lr_schedule;
  const auto [decay_type, decay] = std::visit(member, curve);
  const auto dataset = builder.CreateString(config.dataset);
  const Schedule& schedule = config.schedule;
  return schema::CreateTrainingConfig(
      builder, model, loss, optimizer_type, optimizer, schedule.batch, schedule.epochs,
      schedule.steps, schedule.shuffle, dataset, config.allow_missing_gradients,
      config.clipping.norm, config.clipping.value, warmup, warmup_start, decay_type, decay,
      static_cast<std::uint8_t>(config.precision));
}

TrainingConfig decode(const schema::TrainingConfig& config, std::span<const Array> arrays) {
  const optim::Options optimizer = decode_optimizer(config);
  if (config.precision() >= kernels::precision_names.size()) {
    throw Error(fmt::format("the precision is unknown to Weft {}", version()));
  }
  return {decode(*config.model(), arrays),
          decode(*config.loss(), arrays),
          optimizer,
          {config.batch(), config.epochs(), config.steps(), config.shuffle()},
          name_of(*config.dataset()),
          config.allow_missing_gradients(),
          {config.clip_norm(), config.clip_value()},
          decode_lr_schedule(config),
          static_cast<Precision>(config.precision())};
}

}  // namespace weft::detail
