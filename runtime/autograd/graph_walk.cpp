#include "runtime/autograd/graph_walk.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "runtime/autograd/checkpointed_block.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/context.hpp"
#include "runtime/tensor/source_frame.hpp"

namespace weft::detail {
namespace {

/// Builds a Division: writes each Function as an instruction in the share of its place.
class Divider {
 public:
  void add(const Function& function) {
    PartBuilder& here = builder_at(function.input_place);
    Instruction instruction{
        function.origin->op, function.attributes, {}, {}, function.origin->source};
    for (const Function::Input& input : function.inputs) {
      instruction.inputs.push_back(value_for(here, input));
      keep(here, instruction.inputs.back(), input.kept);
    }
    if (instruction.op == Op::receive) {
      const Id transfer = next_id();
      const Spec& spec = function.outputs[0].spec;
      crossings_.push_back({transfer, function.place, function.input_place});
      instruction.attributes = {static_cast<std::int64_t>(transfer), spec.dtype, spec.shape};
      here.part.share.forward.instructions.push_back({Op::send,
                                                      {instruction.attributes[0]},
                                                      std::move(instruction.inputs),
                                                      {},
                                                      instruction.source});
      instruction.inputs = {};
    }
    PartBuilder& there = builder_at(function.place);
    Program& program = there.part.share.forward;
    first_outputs_[&function] = program.specs.size();
    for (const Function::Output& output : function.outputs) {
      const Id value = instruction.outputs.emplace_back(program.add_value(output.spec));
      keep(there, value, output.kept);
      if (output.recomputable.block)
        outputs_[{output.recomputable.block.get(), output.recomputable.value}] = value;
    }
    program.instructions.push_back(std::move(instruction));
  }

  void seed(const Tensor& root, const Tensor& gradient) {
    if (!root.requires_grad()) return;
    const auto& cell = root.cell();
    PartBuilder& builder = builder_at(root.place());
    const Id value = value_for(builder, {spec_of(root), cell->value, cell->history.producer,
                                         cell->history.output, cell->leaf ? cell : nullptr});
    keep(builder, value, cell->value);
    builder.part.share.seeds.push_back({value, gradient.cell()->value->id});
    builder.seeds.push_back(gradient.cell()->value);
  }

  Division finish() {
    Division division{{}, std::move(crossings_)};
    for (PartBuilder& builder : builders_) {
      builder.part.inputs.insert(builder.part.inputs.end(), builder.seeds.begin(),
                                 builder.seeds.end());
      for (const auto& [value, output] : builder.activations) {
        builder.part.activations.push_back(output);
        want(builder.part, value);
      }
      division.parts.push_back(std::move(builder.part));
    }
    return division;
  }

 private:
  struct PartBuilder {
    Division::Part part;
    std::map<std::pair<Id, DType>, Id> parameters;
    std::unordered_set<Id> kept;
    std::vector<ValueRef> seeds;
    std::map<Id, Function::Output*> activations;
    std::map<const CheckpointedBlock*, Recomputation> blocks;
  };

  PartBuilder& builder_at(const Place& place) {
    PartBuilder*& builder = by_place_[{place.host().get(), place.device()}];
    if (builder == nullptr) {
      builder = &builders_.emplace_back();
      builder->part.place = place;
      builder->part.share.check_finite = context().check_finite;
    }
    return *builder;
  }

  /// The value in the share that an input's gradient belongs to.
  Id value_for(PartBuilder& builder, const Function::Input& input) {
    if (input.producer) {
      const Id value = first_outputs_.at(input.producer.get()) + input.output;
      Function::Output& output = input.producer->outputs[input.output];
      if (output.retains_gradient) builder.activations.emplace(value, &output);
      return value;
    }
    if (input.recomputable.block) return value_for(builder, input.recomputable);
    Division::Part& part = builder.part;
    if (!input.parameter) return part.share.forward.add_input(input.spec);

    // A parameter may have changed in place between two uses. Each version then gets its own
    // gradient.
    const std::pair key(input.parameter->leaf->serial, input.spec.dtype);
    if (const auto known = builder.parameters.find(key); known != builder.parameters.end()) {
      const auto held = held_.find({&builder, known->second});
      if (!input.kept || held == held_.end() || held->second == input.kept.get()) {
        if (input.kept) held_[{&builder, known->second}] = input.kept.get();
        return known->second;
      }
    }
    const Id value = builder.parameters[key] = part.share.forward.add_input(input.spec);
    if (input.kept) held_[{&builder, value}] = input.kept.get();
    part.parameters.push_back(input.parameter);
    want(part, value);
    return value;
  }

  /// Adds the instructions that recompute a value of a checkpointed block that has no gradient,
  /// such as a dropout mask. The block's differentiable ops are in the share already.
  Id value_for(PartBuilder& builder, const Recomputable& recomputable) {
    const CheckpointedBlock& block = *recomputable.block;
    Program& program = builder.part.share.forward;
    const auto given = [this, &builder, &block, &program](Id id) -> std::optional<Id> {
      if (const ValueRef outside = block.outside_value(id)) {
        const Id value = program.add_input(outside->array.spec);
        keep(builder, value, outside);
        return value;
      }
      const auto output = outputs_.find({&block, id});
      if (output == outputs_.end()) return {};
      const SourceRef source = program.instructions.back().source;
      return program.append({Op::detach, {}, {output->second}, {}, source}).outputs[0];
    };
    const auto entry =
        builder.blocks.try_emplace(&block, block.program(), block.writers(), program, given).first;
    return entry->second(recomputable.value);
  }

  static void want(Division::Part& part, Id value) {
    const Spec& spec = part.share.forward.specs[value];
    part.staged.push_back(part.place.is_home() ? nullptr : remote_value(spec, part.place));
    part.share.wanted.push_back({value, part.staged.back() ? part.staged.back()->id : 0});
  }

  static void keep(PartBuilder& builder, Id value, const ValueRef& kept) {
    if (!kept || !builder.kept.insert(value).second) return;
    builder.part.share.kept.push_back({value, kept->id});
    builder.part.inputs.push_back(kept);
  }

  std::deque<PartBuilder> builders_;
  std::map<std::pair<const Host*, Device>, PartBuilder*> by_place_;
  std::unordered_map<const Function*, Id> first_outputs_;
  /// The shares' values for the outputs of checkpointed functions, by block and value id.
  std::map<std::pair<const CheckpointedBlock*, Id>, Id> outputs_;
  std::map<std::pair<const PartBuilder*, Id>, const Value*> held_;
  std::vector<Crossing> crossings_;
};

}  // namespace

Walk walk(std::span<const Tensor> roots) {
  Walk result;
  std::unordered_set<const Function*> seen;
  const auto visit = [&](Function* function, const std::shared_ptr<Cell>& parameter) {
    if (function != nullptr && seen.insert(function).second) result.functions.push_back(function);
    if (parameter) result.parameters.try_emplace(parameter->leaf->serial, parameter);
  };
  for (const Tensor& root : roots) {
    const auto& cell = root.cell();
    visit(cell->history.producer.get(), cell->is_trainable() ? cell : nullptr);
  }
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows.
  for (std::size_t i = 0; i < result.functions.size(); ++i) {
    for (const auto& input : result.functions[i]->inputs)
      visit(input.producer.get(), input.parameter);
  }
  std::ranges::sort(result.functions, {}, &Function::sequence);
  return result;
}

void fail_spent(std::string_view caller, const Function& function, Caller at) {
  fail(fmt::format("{}: an earlier pass has dropped the values of {} at {}. The usual cause is a "
                   "value that was computed from a parameter outside the loop: compute it inside. "
                   "A state that is carried from step to step needs detach. To cross one graph "
                   "twice, give the earlier pass retain_graph",
                   caller, label(function.origin->op), to_string(*function.origin->source)),
       at);
}

Division divide(const Walk& walk, std::span<const Tensor> roots, std::span<const Tensor> gradients,
                Caller at) {
  Divider divider;
  for (const Function* function : walk.functions) {
    if (function->spent) fail_spent("backward", *function, at);
    divider.add(*function);
  }
  for (std::size_t i = 0; i < roots.size(); ++i) divider.seed(roots[i], gradients[i]);
  return divider.finish();
}

}  // namespace weft::detail
