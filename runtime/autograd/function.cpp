#include "runtime/autograd/function.hpp"

#include <algorithm>

#include "runtime/autograd/checkpointed_block.hpp"
#include "runtime/ir/op_definition.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/context.hpp"
#include "runtime/tensor/network.hpp"
#include "runtime/tensor/source_frame.hpp"
#include "runtime/transforms/differentiate.hpp"

namespace weft::detail {

Function::~Function() {
  delist(*this);
  thread_local std::vector<std::shared_ptr<Function>>* pending = nullptr;
  std::vector<std::shared_ptr<Function>> own;
  const Override outermost(pending, pending != nullptr ? pending : &own);
  for (Input& input : inputs) {
    if (input.producer) pending->push_back(std::move(input.producer));
  }
  while (!own.empty()) {
    const std::shared_ptr<Function> next = std::move(own.back());
    own.pop_back();
  }
}

std::mutex& graph_mutex() {
  static std::mutex mutex;
  return mutex;
}

bool Function::keeps_values() const {
  const auto is_kept = [](const auto& value) { return value.kept || value.recomputable.block; };
  return std::ranges::any_of(inputs, is_kept) || std::ranges::any_of(outputs, is_kept);
}

std::shared_ptr<Function> make_function(const Call& call, std::span<const Tensor> outputs) {
  using Keeps = Definition::Keeps;
  const Keeps keeps = definition(call.op).keeps;
  auto function = std::make_shared<Function>();
  function->attributes = call.attributes;
  function->place = outputs[0].place();
  function->input_place = call.inputs[0].place();
  function->sequence = next_id();
  function->inputs.reserve(call.inputs.size());
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const auto& cell = call.inputs[i].cell();
    Function::Input& input = function->inputs.emplace_back(cell->value->array.spec);
    if (keeps == Keeps::inputs || keeps == Keeps::both) input.kept = cell->value;
    if (!passes_gradient(call.op, i)) continue;
    input.producer = cell->history.producer;
    input.output = cell->history.output;
    if (cell->is_trainable()) input.parameter = cell;
  }
  for (const Tensor& tensor : outputs) {
    Function::Output& output = function->outputs.emplace_back(spec_of(tensor));
    if (keeps == Keeps::outputs || keeps == Keeps::both) output.kept = tensor.cell()->value;
  }
  if (auto* block = CheckpointedBlock::of(call.op))
    block->mark_recomputable(*function, call, outputs);
  return function;
}

std::optional<Tensor> retained_gradient(const Cell& activation) {
  const History& history = activation.history;
  if (!history.producer) return {};
  const std::scoped_lock lock(graph_mutex());
  const auto& gradient = history.producer->outputs[history.output].gradient;
  return gradient ? std::optional(Tensor(gradient)) : std::nullopt;
}

void clear_retained_gradient(const Cell& activation) {
  const History& history = activation.history;
  if (!history.producer) return;
  const std::scoped_lock lock(graph_mutex());
  history.producer->outputs[history.output].gradient = nullptr;
}

}  // namespace weft::detail

void weft::Tensor::retain_grad(Caller at) const {
  if (detail::context().recorder != nullptr) return;  // Nothing can read a gradient of a plan.
  if (!requires_grad()) {
    detail::fail("retain_grad: no gradient can reach this tensor; see weft::track_grad", at);
  }
  const detail::History& history = cell_->history;
  if (!history.producer) return;  // A parameter keeps its gradient anyway.
  const std::scoped_lock lock(detail::graph_mutex());
  history.producer->outputs[history.output].retains_gradient = true;
}
