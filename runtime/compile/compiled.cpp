#include "runtime/compile/compiled.hpp"

#include <algorithm>
#include <set>
#include <weft/error.hpp>

#include "runtime/compile/passes.hpp"
#include "runtime/ir/interpreter.hpp"

namespace weft::detail {
namespace {

void copy(const Array& from, const Array& to, kernels::Backend& backend) {
  if (to.spec.count() == 0) return;
  backend.launch(
      kernels::Copy{to.spec.dtype, {1, {to.spec.count()}}, {from.data(), {1}}, to.data(), {1}});
}

}  // namespace

Graph optimize(Program program) {
  Graph graph(std::move(program));
  for (const auto pass :
       {simplify, pool_before_relu, fuse_pooling, fuse_products, fuse_chains, place_parts}) {
    pass(graph);
  }
  return graph;
}

/// Shared, so that a process with thousands of sites needs one for each thread and not each site.
struct CompiledStep::Workspace {
  Array block = Array::allocate({DType::uint8, {0}});
  kernels::CpuHost host;

  static std::shared_ptr<Workspace> of_this_thread() {
    thread_local std::weak_ptr<Workspace> own;
    std::shared_ptr<Workspace> workspace = own.lock();
    if (!workspace) own = workspace = std::make_shared<Workspace>();
    return workspace;
  }

  void grow(std::size_t bytes) {
    block = Array::allocate({DType::uint8, {0}});  // The old one goes first.
    block = Array::allocate({DType::uint8, {bytes}});
  }
};

CompiledStep::CompiledStep(Graph graph) : graph_(std::move(graph)), last_use_(graph_.specs.size()) {
  const std::size_t never = graph_.operations.size();
  for (std::size_t i = 0; i < graph_.operations.size(); ++i) {
    const Instruction& instruction = graph_.operations[i].instruction;
    for (const Id id : instruction.inputs) last_use_[graph_.owner[id]] = i;
    for (const Id id : instruction.outputs) last_use_[id] = i;
  }
  for (const Id id : graph_.outputs) last_use_[graph_.owner[id]] = never;
}

void CompiledStep::run(std::span<const Array* const> inputs) {
  workspace_ = Workspace::of_this_thread();
  const auto is_current = [&] {
    return !addresses_.empty() && addresses_.back() == workspace_->block.data() &&
           std::equal(inputs.begin(), inputs.end(), addresses_.begin(),
                      [](const Array* input, const void* then) { return input->data() == then; });
  };
  if (!is_current()) record(inputs);
  if (commands_->block_bytes() > workspace_->block.spec.bytes()) {
    workspace_->grow(commands_->block_bytes());
    record(inputs);
  }
  for (std::size_t i = 0; i < commands_->size(); ++i) {
    try {
      commands_->play(i, workspace_->host);
    } catch (const Error& error) {
      // The copies that follow the last task cannot fail.
      const Operation& operation =
          graph_.operations[std::ranges::upper_bound(ends_, i) - ends_.begin()];
      throw Error(describe_failure(operation.instruction, error.what(), {}));
    }
  }
}

void CompiledStep::record(std::span<const Array* const> inputs) {
  addresses_.clear();
  ends_.clear();
  commands_ = std::make_unique<kernels::CommandBuffer>(workspace_->block.data<std::byte>());
  std::vector<kernels::Memory> memory(graph_.specs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    // One that will be replaced is lent as if nothing else held it, so that it may be overwritten.
    const kernels::Memory& own = inputs[i]->memory;
    memory[graph_.inputs[i]] =
        i < graph_.outputs.size() ? kernels::Memory(own.get(), [](std::byte*) {}) : own;
  }
  for (std::size_t i = 0; i < graph_.operations.size(); ++i) {
    try {
      launch(i, memory);
    } catch (const Error& error) {
      throw Error(describe_failure(graph_.operations[i].instruction, error.what(), {}));
    }
    ends_.push_back(commands_->size());
  }
  std::vector<Array> outputs;
  outputs.reserve(graph_.outputs.size());
  for (const Id id : graph_.outputs) {
    outputs.push_back({graph_.specs[id], memory[graph_.owner[id]]});
  }
  bring_home(std::move(outputs), inputs, *commands_);
  for (const Array* input : inputs) addresses_.push_back(input->data());
  addresses_.push_back(workspace_->block.data());
}

void CompiledStep::launch(std::size_t operation, std::vector<kernels::Memory>& memory) {
  const auto& [instruction, fused] = graph_.operations[operation];
  std::vector<Array> arrays;
  std::vector<const Array*> inputs;
  arrays.reserve(instruction.inputs.size());
  inputs.reserve(instruction.inputs.size());
  for (const Id id : instruction.inputs) {
    inputs.push_back(&arrays.emplace_back(Array{graph_.specs[id], memory[graph_.owner[id]]}));
  }
  std::uint64_t expiring = 0;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Id owner = graph_.owner[instruction.inputs[i]];
    if (last_use_[owner] != operation) continue;
    memory[owner].reset();
    if (i < 64) expiring |= std::uint64_t{1} << i;
  }
  std::vector<Array> outputs;
  outputs.reserve(instruction.outputs.size());
  for (const Id id : instruction.outputs) {
    Array& output = outputs.emplace_back(Array{graph_.specs[id], std::move(memory[id])});
    if (const auto place = graph_.places.find(id); place != graph_.places.end()) {
      const auto [whole, offset] = place->second;
      if (!memory[whole]) memory[whole] = commands_->allocate(graph_.specs[whole].bytes());
      output.memory = {memory[whole], memory[whole].get() + offset};
    }
  }
  if (fused) {
    fused({{instruction.attributes}, inputs, outputs, *commands_, expiring}, *commands_);
  } else {
    compute(instruction, inputs, outputs, *commands_, expiring);
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Id id = instruction.outputs[i];
    if (last_use_[id] != operation) memory[id] = std::move(outputs[i].memory);
  }
}

void bring_home(std::vector<Array> outputs, std::span<const Array* const> homes,
                kernels::Backend& backend) {
  std::set<const void*> taken;
  for (const Array* home : homes.first(outputs.size())) taken.insert(home->data());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].data() == homes[i]->data() || !taken.contains(outputs[i].data())) continue;
    const Array aside = Array::allocate(outputs[i].spec, backend);
    copy(outputs[i], aside, backend);
    outputs[i] = aside;
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].data() != homes[i]->data()) copy(outputs[i], *homes[i], backend);
  }
}

}  // namespace weft::detail
