// weft::grad. Outside a plan it calls each function's derivative on real tensors, so that the ops
// of the derivative join the graph. In a plan it is the op `grad`.

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <ranges>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>
#include <weft/autograd.hpp>
#include <weft/interceptor.hpp>

#include "runtime/autograd/checkpointed_block.hpp"
#include "runtime/autograd/gradient_state.hpp"
#include "runtime/autograd/graph_walk.hpp"
#include "runtime/autograd/usage_log.hpp"
#include "runtime/ops/autograd_ops.hpp"
#include "runtime/ops/helpers.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/transforms/differentiate.hpp"

namespace weft {
namespace {

using namespace detail;
using Tensors = std::vector<Tensor>;

/// A value of the graph: a function and the number of an output, or a parameter's cell.
using Vertex = std::pair<const void*, std::size_t>;

Vertex vertex_of(const Tensor& tensor) {
  const Cell& cell = *tensor.cell();
  if (cell.history.producer) return {cell.history.producer.get(), cell.history.output};
  return {cell.is_trainable() ? &cell : nullptr, 0};
}

Vertex vertex_of(const Function::Input& input) {
  return input.producer ? Vertex(input.producer.get(), input.output)
                        : Vertex(input.parameter.get(), 0);
}

[[noreturn]] void fail_unreached(std::size_t input, Caller at) {
  fail(fmt::format(
           "grad: no gradient flows from the outputs to input {}: they were not computed "
           "from it, or detach, NoGrad or an op with no derivative lies between. That includes "
           "the slope of relu, whose own derivative is zero",
           input),
       at);
}

Tensors output_gradients(const Tensors& outputs, const Tensors& given, Caller at) {
  const Check check{"grad", at};
  check(given.empty() || given.size() == outputs.size(), "{} gradients for {} outputs",
        given.size(), outputs.size());
  Tensors gradients;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& output = outputs[i];
    check.floating(output.dtype());
    if (given.empty()) {
      check(output.numel() == one,
            "an output of shape {} needs a starting gradient of that shape; or take its sum",
            output.shape());
      gradients.push_back(ones_like(output));
      continue;
    }
    check(given[i].shape() == output.shape(),
          "the starting gradient has the shape {}, and its output {}", given[i].shape(),
          output.shape());
    const Tensor gradient = given[i].to(output.dtype());
    gradients.push_back(context().recorder != nullptr ? gradient : gradient.to(output.place()));
  }
  return gradients;
}

/// Goes backward through the functions that lie between some outputs and some inputs.
class Sweep {
 public:
  Sweep(const Tensors& outputs, const Tensors& inputs, Caller at) : at_(at) {
    for (const Tensor& input : inputs) wanted_.emplace(vertex_of(input), input);
    for (const Tensor& input : inputs) carries_.insert(vertex_of(input));
    const std::scoped_lock lock(graph_mutex());
    const Walk reached = walk(outputs);
    std::unordered_map<const Function*, std::shared_ptr<Function>> owners;
    const auto own = [&](const std::shared_ptr<Function>& f) { owners.try_emplace(f.get(), f); };
    for (const Tensor& output : outputs) own(output.cell()->history.producer);
    for (const Function* function : reached.functions) {
      for (const Function::Input& input : function->inputs) own(input.producer);
    }
    for (const Function* function : reached.functions) {
      const auto carries = [&](const auto& input) { return carries_.contains(vertex_of(input)); };
      if (std::ranges::none_of(function->inputs, carries)) continue;
      check(*function);
      for (std::size_t i = 0; i < function->outputs.size(); ++i) carries_.emplace(function, i);
      steps_.push_back({owners.at(function), function->inputs, function->outputs});
    }
  }

  void add(const Vertex& vertex, Tensor gradient) {
    if (!carries_.contains(vertex)) return;
    // A parameter may have moved or changed its type since it was used.
    if (const auto input = wanted_.find(vertex); input != wanted_.end()) {
      gradient = gradient.to(input->second.dtype()).to(input->second.place());
    }
    Tensor& sum = gradients_[vertex];
    sum = sum.defined() ? sum + gradient : gradient;
  }

  void run() {
    for (const SavedFunction& step : std::views::reverse(steps_)) reverse(step);
  }

  /// The input's gradient, or an undefined tensor if no path leads to the input.
  const Tensor& gradient(const Tensor& input) { return gradients_[vertex_of(input)]; }

 private:
  /// A Function, with copies of its saved values, which a pass on another thread could free.
  struct SavedFunction {
    std::shared_ptr<Function> function;
    std::vector<Function::Input> inputs;
    std::vector<Function::Output> outputs;
  };

  void check(const Function& function) const {
    const Origin& origin = *function.origin;
    if (function.spent) fail_spent("grad", function, at_);
    if (origin.op == Op::call) {
      fail(fmt::format("grad: call at {} has no second derivative, and only backward can pass "
                       "through it, since a node keeps that model to itself",
                       to_string(*origin.source)),
           at_);
    }
    if (!context().recording) return;
    require_second_derivative(origin.op, function.attributes, *origin.source, at_);
    const Keeps keeps = definition(origin.op).keeps;
    if (keeps != Keeps::inputs && keeps != Keeps::both) return;
    for (const Function::Input& input : function.inputs) {
      if (!input.parameter || input.parameter->value == input.kept) continue;
      fail(fmt::format("grad: the parameter {} has changed or moved since {} at {} used it",
                       input.parameter->leaf->name, label(origin), to_string(*origin.source)),
           at_);
    }
  }

  void reverse(const SavedFunction& step) {
    const Function& function = *step.function;
    const Op op = function.origin->op;
    const Frame frame(function.origin->source);
    Tensors incoming;
    for (std::size_t i = 0; i < step.outputs.size(); ++i) incoming.push_back(take({&function, i}));
    if (op == Op::receive) {
      add(vertex_of(step.inputs[0]), incoming[0].to(function.input_place));
      return;
    }

    const Keeps keeps = definition(op).keeps;
    Tensors inputs;
    for (const Function::Input& input : step.inputs) {
      const bool kept = keeps == Keeps::inputs || keeps == Keeps::both;
      Tensor& tensor = inputs.emplace_back(handle(input, kept, function.place));
      if (input.producer) {
        tensor.cell()->history = {input.producer, input.output};
      } else if (input.parameter && input.parameter->value == input.kept) {
        tensor = Tensor(input.parameter);
      } else {
        tensor.cell()->history.cuts = function.tracking.cuts;
      }
    }
    Tensors outputs;
    for (std::size_t i = 0; i < step.outputs.size(); ++i) {
      const Spec& spec = step.outputs[i].spec;
      const bool kept = keeps == Keeps::outputs || keeps == Keeps::both;
      outputs.push_back(handle(step.outputs[i], kept, function.place));
      if (is_floating(spec.dtype)) outputs[i].cell()->history = {step.function, i};
      if (!incoming[i].defined()) incoming[i] = zeros(spec.shape, spec.dtype, function.place);
    }
    derive_inputs(
        op, {{function.attributes}, inputs, outputs, incoming},
        [&](std::size_t i) { return carries_.contains(vertex_of(step.inputs[i])); },
        [&](std::size_t i, const Tensor& gradient) { add(vertex_of(step.inputs[i]), gradient); });
  }

  /// Returns a value's fully accumulated gradient, and frees it unless it was requested.
  Tensor take(const Vertex& vertex) {
    Tensor& gradient = gradients_[vertex];
    return wanted_.contains(vertex) ? gradient : std::exchange(gradient, {});
  }

  /// A tensor without history for a Function's input or output. Unless `kept`, it is a placeholder
  /// with only a type and a shape, which no op can read.
  template <class End>
  Tensor handle(const End& end, bool kept, const Place& place) {
    if (!kept) {
      return handle_to(std::make_shared<const Value>(Array{end.spec, {}}, Place(), 0, next_id()));
    }
    if (end.kept) return handle_to(end.kept);
    if (block_ != end.recomputable.block.get()) recomputed_.clear();
    block_ = end.recomputable.block.get();
    return handle_to(block_->compute(end.recomputable.value, place, recomputed_));
  }

  Caller at_;
  std::map<Vertex, Tensor> wanted_;
  std::set<Vertex> carries_;  ///< The requested inputs, and the values that depend on them.
  std::vector<SavedFunction> steps_;
  std::map<Vertex, Tensor> gradients_;
  const CheckpointedBlock* block_ = nullptr;  ///< The block that `recomputed_` belongs to.
  std::unordered_map<Id, ValueRef> recomputed_;
};

Tensors compute_grad(const Tensors& outputs, const Tensors& gradients, const Tensors& inputs,
                     Caller at) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Check{"grad", at}(inputs[i].requires_grad(),
                      "input {} does not require a gradient; compute the outputs from "
                      "weft::track_grad of it",
                      i);
  }
  const Override hidden(context().interceptor, nullptr);
  Sweep sweep(outputs, inputs, at);
  for (std::size_t i = 0; i < outputs.size(); ++i) sweep.add(vertex_of(outputs[i]), gradients[i]);
  sweep.run();
  Tensors results;
  for (const Tensor& input : inputs) {
    const Tensor& gradient = sweep.gradient(input);
    if (!gradient.defined()) fail_unreached(results.size(), at);
    results.push_back(reshape(gradient, gradient.shape()));  // A new, unshared handle.
  }
  for (const Tensor& input : inputs) note_query(input);
  return results;
}

Tensors trace_grad(Recorder& recorder, const Tensors& outputs, const Tensors& gradients,
                   const Tensors& inputs, Caller at) {
  std::vector<Id> roots;
  for (const Tensor& output : outputs) roots.push_back(recorder.id_of(output, at));
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Id id = recorder.id_of(inputs[i], at);
    const std::vector<bool> carries = values_needing_gradient(recorder.program, {&id, 1});
    if (std::ranges::none_of(roots, [&](Id root) { return carries[root]; })) fail_unreached(i, at);
  }
  Tensors operands = outputs;
  operands.insert(operands.end(), gradients.begin(), gradients.end());
  operands.insert(operands.end(), inputs.begin(), inputs.end());
  const Attributes attributes{std::int64_t{std::ssize(outputs)}, std::int64_t{context().recording}};
  return dispatch({Op::grad, std::move(operands), attributes, {}, at});
}

}  // namespace

Tensors grad(const Tensors& outputs, const Tensors& inputs, const GradOptions& options, Caller at) {
  const Frame frame(at);
  const Check check{"grad", at};
  check(!outputs.empty() && !inputs.empty(), "needs at least one output and one input");
  for (const Tensor& input : inputs) check.floating(input.dtype());
  Context& here = context();
  const Override recording(here.recording, here.recording && options.create_graph);
  const Tensors gradients = output_gradients(outputs, options.gradients, at);
  return here.recorder != nullptr ? trace_grad(*here.recorder, outputs, gradients, inputs, at)
                                  : compute_grad(outputs, gradients, inputs, at);
}

Tensor track_grad(const Tensor& x, Caller at) {
  Check{"track_grad", at}.floating(x.dtype());
  if (x.requires_grad()) return x;
  const Override hidden(context().interceptor, nullptr);
  const Call call{Op::reshape, {x}, {x.shape()}, {}, at};
  const Tensors copy = dispatch(call);
  if (context().recorder != nullptr) return copy[0];

  // A Function with no differentiable input, at which the gradient stops.
  const std::shared_ptr<Function> function = make_function(call, copy);
  History& history = copy[0].cell()->history;
  function->origin =
      std::make_shared<const Origin>(Origin{call.op, x.place().node(), source_at(at)});
  function->outputs[0].retains_gradient = true;
  function->tracking.cuts = std::move(history.cuts);
  function->tracking.usage = UsageLog::current();
  enlist(*function);
  history.producer = function;
  return copy[0];
}

}  // namespace weft
