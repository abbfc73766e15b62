// CustomFunction: a function with a user-defined derivative. The derivative is recorded as a
// program, which the op custom_function carries to wherever the gradient is computed.

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>
#include <weft/autograd.hpp>
#include <weft/interceptor.hpp>

#include "runtime/ir/subprogram.hpp"
#include "runtime/ops/autograd_ops.hpp"
#include "runtime/ops/helpers.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"

namespace weft {
namespace {

using namespace detail;
using Tensors = CustomFunction::Tensors;
using Order = CustomSettings::Order;

constexpr std::string_view name = "CustomFunction";

/// Records what a custom function's `backward` does, as a plan would for evaluation.
class DerivativeRecorder final : public Recorder {
 public:
  /// `depth` is 1 plus the number of derivatives that enclose this one.
  explicit DerivativeRecorder(std::size_t depth) : depth_(depth) {}

  static std::size_t next_depth() {
    const auto* outer = dynamic_cast<const DerivativeRecorder*>(context().recorder);
    return outer != nullptr ? outer->depth_ + 1 : 1;
  }

  Tensors symbols_for(const Tensors& tensors) {
    Tensors symbols;
    for (const Tensor& tensor : tensors) symbols.push_back(input(spec_of(tensor)));
    return symbols;
  }

  /// The outside tensors that `backward` has captured, each with its id in the program.
  const std::vector<std::pair<Tensor, Id>>& captured() const { return captured_; }

  std::optional<bool> traces_training() const override { return false; }

  std::pair<Tensor, std::int64_t> next_random(Caller at) override {
    fail("CustomFunction: backward cannot draw random numbers; pass them as an input", at);
  }

  void will_assign(const Tensor& /*target*/, Caller at) override {
    fail("CustomFunction: backward cannot change a tensor from outside", at);
  }

 private:
  Id capture(const Tensor& tensor, Caller /*at*/) override {
    for (const auto& [known, id] : captured_) {
      if (known.cell() == tensor.cell()) return id;
    }
    return captured_.emplace_back(tensor, program.add_value(spec_of(tensor))).second;
  }

  std::size_t depth_;
  std::vector<std::pair<Tensor, Id>> captured_;
};

/// A recorded `backward`, and the operands of the op that will carry it. See CustomSettings.
struct Derivative {
  Program program;
  Order order = Order::any;
  Tensors with_gradient;
  Tensors others;
};

Derivative record_derivative(const CustomFunction::Backward& backward, const Tensors& inputs,
                             const Tensors& outputs, Caller at) {
  const Check check{name, at};
  const std::size_t depth = DerivativeRecorder::next_depth();
  const Untracked untracked;
  DerivativeRecorder recorder(depth);
  const Tensors x = recorder.symbols_for(inputs);
  const Tensors y = recorder.symbols_for(outputs);
  const Tensors incoming = recorder.symbols_for(outputs);
  const auto ids_of = [&](const Tensors& symbols) {
    std::vector<Id> ids;
    for (const Tensor& symbol : symbols) ids.push_back(recorder.id_of(symbol));
    return ids;
  };
  // Taken now, since `backward` may change its arguments in place.
  const std::vector<Id> input_ids = ids_of(x);
  const std::vector<Id> incoming_ids = ids_of(incoming);
  std::vector<Id> taken = ids_of(y);

  Derivative derivative;
  if (depth == max_subprogram_depth) {  // Stops a derivative that calls itself.
    derivative.order = Order::none;
    derivative.with_gradient = inputs;
    taken.insert(taken.end(), input_ids.begin(), input_ids.end());
  } else {
    const Tensors gradients = backward(x, y, incoming);
    check(gradients.size() == inputs.size(), "backward gave {} gradients for {} inputs",
          gradients.size(), inputs.size());
    std::vector<Id> other_ids;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const bool has_gradient = gradients[i].defined() && is_floating(inputs[i].dtype());
      (has_gradient ? derivative.with_gradient : derivative.others).push_back(inputs[i]);
      (has_gradient ? taken : other_ids).push_back(input_ids[i]);
      if (!has_gradient) continue;
      check(spec_of(gradients[i]) == spec_of(inputs[i]),
            "backward gave {} for input {}, which is {}", spec_of(gradients[i]), i,
            spec_of(inputs[i]));
      recorder.program.outputs.push_back(recorder.id_of(gradients[i], at));
    }
    taken.insert(taken.end(), other_ids.begin(), other_ids.end());
    for (const auto& [tensor, id] : recorder.captured()) {
      derivative.others.push_back(tensor);
      taken.push_back(id);
      if (is_floating(tensor.dtype())) derivative.order = Order::first;
    }
  }
  taken.insert(taken.end(), incoming_ids.begin(), incoming_ids.end());
  recorder.program.inputs = std::move(taken);
  derivative.program = compact(std::move(recorder.program));
  return derivative;
}

/// Detaches the tensor if a gradient could flow through it, so that a report can name the line.
Tensor without_gradient(const Tensor& x, Caller at) {
  const bool may_flow = context().recorder != nullptr || x.requires_grad();
  return may_flow && is_floating(x.dtype()) ? detach(x, at) : x;
}

Tensors run_forward(const CustomFunction::Forward& forward, const Tensors& inputs, Caller at) {
  const NoGrad no_grad;
  Tensors outputs = forward(inputs);
  Check{name, at}(!outputs.empty() && std::ranges::all_of(outputs, &Tensor::defined),
                  "forward must give at least one tensor, and none that is undefined");
  for (Tensor& output : outputs) output = without_gradient(output, at);
  return outputs;
}

}  // namespace

CustomFunction::CustomFunction(Forward forward, Backward backward)
    : forward_(std::move(forward)), backward_(std::move(backward)) {
  Check{name, Caller()}(forward_ && backward_, "needs both a forward and a backward");
}

CustomFunction::CustomFunction(
    std::function<Tensor(const Tensor&)> forward,
    std::function<Tensor(const Tensor&, const Tensor&, const Tensor&)> backward) {
  Check{name, Caller()}(forward && backward, "needs both a forward and a backward");
  forward_ = [forward = std::move(forward)](const Tensors& x) {
    Check{name, Caller()}(x.size() == 1, "takes one input, and got {}", x.size());
    return Tensors{forward(x[0])};
  };
  backward_ = [backward = std::move(backward)](const Tensors& x, const Tensors& y,
                                               const Tensors& gradients) {
    return Tensors{backward(x[0], y[0], gradients[0])};
  };
}

Tensors CustomFunction::run(const Tensors& inputs, Caller at) const {
  const Context& here = context();
  const bool traced = here.recorder != nullptr;
  if (!here.recording || !(traced || std::ranges::any_of(inputs, &Tensor::requires_grad))) {
    return run_forward(forward_, inputs, at);
  }
  // `forward` runs under NoGrad on snapshots. The inputs do get gradients from `backward`, so the
  // report must not see the ops of `forward` as cutting them off.
  Tensors values;
  for (const Tensor& input : inputs) values.push_back(traced ? input : snapshot(input));
  Tensors operands = run_forward(forward_, values, at);
  const auto count = std::ssize(operands);

  Derivative derivative = record_derivative(backward_, inputs, operands, at);
  operands.insert(operands.end(), derivative.with_gradient.begin(), derivative.with_gradient.end());
  for (const Tensor& other : derivative.others) operands.push_back(without_gradient(other, at));
  Attributes attributes{std::int64_t{count}, static_cast<std::int64_t>(derivative.order),
                        std::make_shared<const Program>(std::move(derivative.program))};
  return dispatch({Op::custom_function, std::move(operands), std::move(attributes), {}, at});
}

Tensor CustomFunction::operator()(const Tensor& input, Caller at) const {
  const Tensors outputs = run({input}, at);
  Check{name, at}(outputs.size() == 1, "has {} outputs; call run()", outputs.size());
  return outputs[0];
}

}  // namespace weft
