#include "runtime/compile/executable.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "runtime/compile/passes.hpp"
#include "runtime/ir/interpreter.hpp"

namespace weft::detail {
namespace {

void copy_array(const Array& from, const Array& to, kernels::Backend& backend) {
  if (to.spec.count() == 0) return;
  backend.launch(
      kernels::Copy{to.spec.dtype, {1, {to.spec.count()}}, {from.data(), {1}}, to.data(), {1}});
}

/// Copies each output to its destination, unless it is already there. An output that occupies
/// another's destination is copied aside first.
void copy_to_destinations(std::vector<Array> outputs, std::span<const Array* const> destinations,
                          kernels::Backend& backend) {
  std::set<const void*> taken;
  for (const Array* destination : destinations) taken.insert(destination->data());
  const auto is_there = [&](std::size_t i) { return outputs[i].data() == destinations[i]->data(); };
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (is_there(i) || !taken.contains(outputs[i].data())) continue;
    const Array aside = Array::allocate(outputs[i].spec, backend);
    copy_array(outputs[i], aside, backend);
    outputs[i] = aside;
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!is_there(i)) copy_array(outputs[i], *destinations[i], backend);
  }
}

}  // namespace

Graph optimize(Program program, const kernels::Backend& backend, const CompileOptions& options) {
  Graph graph(std::move(program), options.updated);
  simplify(graph);
  widen_at_each_use(graph);
  pool_before_relu(graph);
  if (backend.runs_fused_kernels()) {
    if (!options.exact) {
      fuse_pooling(graph);
      fuse_matmul(graph);
    }
    pack_shared_matrices(graph);
  }
  fuse_elementwise(graph);
  place_cat_inputs(graph);
  return graph;
}

Executable compile(Program program, kernels::Backend& backend, const CompileOptions& options) {
  return {optimize(std::move(program), backend, options), backend, options.precision};
}

/// The memory for temporary values. Executables share it, so that a process with thousands of sites
/// needs one workspace for each thread, and not for each site. A GPU's queue runs one program at a
/// time, whichever thread has queued it, so it needs only one.
struct Executable::Workspace {
  kernels::Memory block;
  std::size_t bytes = 0;
  kernels::CpuHost host;
  std::mutex mutex;  ///< Held while a program runs, or is queued.

  using ByBackend = std::map<const kernels::Backend*, std::weak_ptr<Workspace>>;

  static std::shared_ptr<Workspace> of(kernels::Backend& backend) {
    thread_local ByBackend of_this_thread;
    if (backend.device() == cpu()) return find_or_add(of_this_thread, backend);
    static std::mutex gpus_mutex;
    static auto* const of_gpus = new ByBackend;  // Never destroyed, as home's back ends are not.
    const std::scoped_lock lock(gpus_mutex);
    return find_or_add(*of_gpus, backend);
  }

  static std::shared_ptr<Workspace> find_or_add(ByBackend& all, kernels::Backend& backend) {
    std::erase_if(all, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<Workspace>& own = all[&backend];
    std::shared_ptr<Workspace> workspace = own.lock();
    if (!workspace) own = workspace = std::make_shared<Workspace>(backend.allocate(0));
    return workspace;
  }

  void grow(std::size_t needed, kernels::Backend& backend) {
    block = backend.allocate(0);  // Frees the old block before the new one is allocated.
    bytes = 0;
    block = backend.allocate(needed);
    bytes = needed;
  }
};

Executable::Executable(Graph graph, kernels::Backend& backend, Precision precision)
    : graph_(std::move(graph)),
      backend_(&backend),
      precision_(precision),
      last_use_(graph_.specs.size()) {
  for (std::size_t i = 0; i < size(); ++i) {
    const Instruction& instruction = graph_.operations[i].instruction;
    for (const Id id : instruction.inputs) last_use_[graph_.owner[id]] = i;
    for (const Id id : instruction.outputs) last_use_[id] = i;
  }
  for (const Id id : graph_.outputs) last_use_[graph_.owner[id]] = size();
}

std::vector<Array> Executable::run(std::span<const Array* const> inputs, const Allocate& allocate) {
  workspace_ = Workspace::of(*backend_);
  const std::scoped_lock lock(workspace_->mutex);
  std::vector<Array> results = allocate_results(inputs, allocate);
  const auto current_addresses = [&] {
    std::vector<const void*> addresses;
    addresses.reserve(inputs.size() + results.size() + 1);
    for (const Array* input : inputs) addresses.push_back(input->data());
    for (const Array& result : results) addresses.push_back(result.data());
    addresses.push_back(workspace_->block.get());
    return addresses;
  };

  if (addresses_ != current_addresses() || commands_->block_bytes() > workspace_->bytes) {
    addresses_.clear();
    record(inputs, results);
    if (commands_->block_bytes() > workspace_->bytes) {
      workspace_->grow(commands_->block_bytes(), *backend_);
      record(inputs, results);
    }
    addresses_ = current_addresses();
  } else if (!replay_ && results.empty() && backend_->device() != cpu()) {
    // Capture a CUDA graph, but not in the first run, in which the GPU libraries load their
    // kernels. The back end may keep the lambda, so the lambda must not refer to this object, which
    // can move.
    replay_ = backend_->record([&commands = *commands_] {
      kernels::CpuHost unused;
      for (std::size_t i = 0; i < commands.size(); ++i) commands.play(i, unused);
    });
  }
  replay_ ? replay_() : play();
  return results;
}

// Results that are views of one value share its memory. A result that is an input shares the
// input's memory.
std::vector<Array> Executable::allocate_results(std::span<const Array* const> inputs,
                                                const Allocate& allocate) const {
  std::vector<Array> results;
  if (graph_.updated == graph_.outputs.size()) return results;
  std::map<Id, kernels::Memory> by_owner;
  for (std::size_t i = graph_.updated; i < inputs.size(); ++i) {
    by_owner[graph_.inputs[i]] = inputs[i]->memory;
  }
  for (const Id id : std::span(graph_.outputs).subspan(graph_.updated)) {
    kernels::Memory& memory = by_owner[graph_.owner[id]];
    const std::size_t bytes = graph_.specs[id].bytes();
    if (!memory) memory = allocate ? allocate(bytes) : backend_->allocate(bytes);
    results.push_back({graph_.specs[id], memory});
  }
  return results;
}

void Executable::play() const {
  for (std::size_t i = 0; i < commands_->size(); ++i) {
    try {
      commands_->play(i, workspace_->host);
    } catch (const Error& error) {
      const auto operation = std::ranges::upper_bound(ends_, i) - ends_.begin();
      // The failed command is a final copy of an output.
      if (std::cmp_equal(operation, size())) throw;
      throw Error(describe_failure(graph_.operations[operation].instruction, error.what(), {}));
    }
  }
}

void Executable::record(std::span<const Array* const> inputs, std::span<const Array> results) {
  replay_ = nullptr;
  ends_.clear();
  commands_ = std::make_unique<kernels::CommandBuffer>(*backend_, workspace_->block.get());
  commands_->set_precision(precision_);
  std::vector<kernels::Memory> memory(graph_.specs.size());
  std::vector<const Array*> destinations(
      inputs.begin(), inputs.begin() + static_cast<std::ptrdiff_t>(graph_.updated));
  for (const Array& result : results) {
    memory[graph_.owner[graph_.outputs[destinations.size()]]] = result.memory;
    destinations.push_back(&result);
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    // An op overwrites an input only if its use count is 1, so an updated input gets a non-owning
    // pointer with a use count of its own.
    const kernels::Memory& own = inputs[i]->memory;
    memory[graph_.inputs[i]] =
        i < graph_.updated ? kernels::Memory(own.get(), [](std::byte*) {}) : own;
  }

  for (std::size_t i = 0; i < size(); ++i) {
    try {
      record_operation(i, memory);
    } catch (const Error& error) {
      throw Error(describe_failure(graph_.operations[i].instruction, error.what(), {}));
    }
    ends_.push_back(commands_->size());
  }

  std::vector<Array> outputs;
  outputs.reserve(graph_.outputs.size());
  for (const Id id : graph_.outputs)
    outputs.push_back({graph_.specs[id], memory[graph_.owner[id]]});
  copy_to_destinations(std::move(outputs), destinations, *commands_);
}

void Executable::record_operation(std::size_t operation, std::vector<kernels::Memory>& memory) {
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
    launch(*fused, {{instruction.attributes}, inputs, outputs, *commands_, expiring}, *commands_);
  } else {
    compute(instruction, inputs, outputs, *commands_, expiring);
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Id id = instruction.outputs[i];
    if (last_use_[id] != operation) memory[id] = std::move(outputs[i].memory);
  }
}

}  // namespace weft::detail
