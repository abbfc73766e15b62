#include "runtime/autograd/record_graph.hpp"

#include <algorithm>

#include "runtime/autograd/detached_parameters.hpp"
#include "runtime/autograd/usage_log.hpp"
#include "runtime/autograd/value_reads.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/context.hpp"
#include "runtime/tensor/source_frame.hpp"
#include "runtime/transforms/differentiate.hpp"

namespace weft::detail {
namespace {

/// Cuts the path from an input that requires a gradient.
Cuts cut_input(const Tensor& input, const OriginRef& origin, Cause cause) {
  const Shape& shape = spec_of(input).shape;
  const bool consumes = cause == Cause::not_differentiable && shape.numel() != Dim(1);
  mark_ancestry(*input.cell(), consumes ? &Tracking::consumed : &Tracking::detached);
  return cut_off(input.cell(), origin, cause);
}

std::shared_ptr<Function> tracked_function(const Call& call, std::span<const Tensor> outputs,
                                           OriginRef origin, Cuts cuts) {
  std::shared_ptr<Function> function = make_function(call, outputs);
  function->origin = std::move(origin);
  Tracking& tracking = function->tracking;
  tracking.cuts = std::move(cuts);
  tracking.module_weights = Frame::module_weights();
  tracking.usage = UsageLog::current();
  if (std::ranges::any_of(function->inputs, [](const auto& i) { return i.parameter != nullptr; })) {
    tracking.status = std::make_shared<CallStatus>(function->origin);
  }
  enlist(*function);
  return function;
}

}  // namespace

void record(const Call& call, std::span<const Tensor> outputs) {
  const Context& here = context();
  if (here.untracked) return;
  if (call.op == Op::full) {
    outputs[0].cell()->history = history_of_number(std::get<double>(call.attributes[2]));
    return;
  }
  const bool floats = std::ranges::any_of(outputs, is_floating, &Tensor::dtype);
  const Cause cause =
      here.recording && call.op != Op::detach ? Cause::not_differentiable : Cause::detached;

  OriginRef origin;
  Cuts cuts;
  Cuts fresh;  // The cuts that this call itself makes.
  bool live = false;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const auto& cell = call.inputs[i].cell();
    cuts = merge(cuts, cell->history.cuts);
    if (!call.inputs[i].requires_grad()) {
      if (cell->is_parameter() && here.recording) UsageLog::current()->note_frozen(cell);
      continue;
    }
    if (!origin) {
      origin = std::make_shared<const Origin>(
          Origin{call.op, outputs[0].place().node(), source_at(call.at)});
    }
    if (here.recording && floats && passes_gradient(call.op, i)) {
      live = true;
    } else {
      fresh = merge(fresh, cut_input(call.inputs[i], origin, cause));
    }
  }
  cuts = merge(cuts, fresh);
  if (here.recording && (live || fresh)) {
    origin =
        UsageLog::current()->note_call(origin, call.inputs, fresh, live ? Cause::unused : cause);
  }

  const ReturnedValues returned = pass_on_returned(call, floats);
  const auto function = live ? tracked_function(call, outputs, origin, cuts) : nullptr;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const bool carries = live && is_floating(outputs[i].dtype());
    outputs[i].cell()->history =
        carries ? History{function, i, nullptr, returned} : History{nullptr, 0, cuts, returned};
  }
}

}  // namespace weft::detail
