#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "runtime/autograd/usage_log.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/tensor/source_frame.hpp"

namespace weft {
namespace {

using namespace detail;
using TensorFunction = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

/// The weights and constants that the traced function captured, in training or in evaluation mode.
struct Captures {
  std::map<std::string, Tensor> weights;
  std::map<std::string, std::string> tied;  ///< As in PlanData.
  std::vector<ValueRef> constants;
  std::map<const Value*, std::size_t> constant_numbers;
};

/// The trace of training or evaluation mode. finish() adds the captured tensors as inputs, once
/// both modes have been traced.
struct ModeTrace {
  Program program;
  std::map<std::string, Id> weights;
  std::map<std::size_t, Id> constants;
  std::map<std::string, Id> updated_buffers;
  Id key = 0;

  Program finish(const Captures& captures, bool with_buffers) && {
    const auto take = [&](auto& ids, const auto& name, const Spec& spec) {
      const auto [entry, unused] = ids.try_emplace(name);
      if (unused) entry->second = program.add_value(spec);
      return program.inputs.emplace_back(entry->second);
    };
    for (const auto& [name, tensor] : captures.weights) {
      const Id id = take(weights, name, spec_of(tensor));
      if (with_buffers && !is_parameter(tensor)) {
        program.outputs.push_back(updated_buffers.try_emplace(name, id).first->second);
      }
    }
    for (std::size_t i = 0; i < captures.constants.size(); ++i) {
      take(constants, i, captures.constants[i]->array.spec);
    }
    program.inputs.push_back(key);
    return std::move(program);
  }
};

class Tracer final : public Recorder {
 public:
  Tracer(Captures& captures, bool training) : captures_(captures), training_(training) {
    traced_.key = program.add_value(key_spec);
  }
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  ~Tracer() override {
    for (auto& [buffer, value] : originals_) buffer.cell()->value = std::move(value);
  }

  ModeTrace run(const TensorFunction& function, const std::vector<Port>& ports,
                const Weights& state, Caller at) {
    for (const auto& [name, tensor] : state) {
      if (!tensor.cell()->leaf) {
        fail(fmt::format("trace: the state's \"{}\" is neither a parameter nor a buffer", name),
             at);
      }
      add_weight(tensor, at);
      if (name != tensor.name()) captures_.tied[name] = tensor.name();
    }
    std::vector<Tensor> inputs;
    inputs.reserve(ports.size());
    for (const Port& port : ports) inputs.push_back(input({port.dtype, port.shape}));
    for (const Tensor& output : function(inputs)) program.outputs.push_back(id_of(output, at));
    for (const auto& [buffer, value] : originals_) {
      traced_.updated_buffers[buffer.name()] = id_of(buffer, at);
    }
    traced_.program = std::move(program);
    return std::move(traced_);
  }

  std::optional<bool> traces_training() const override { return training_; }

  std::pair<Tensor, std::int64_t> next_random(Caller /*at*/) override {
    return {symbol(traced_.key), draws_++};
  }

  void enter_module(const ModuleWeights& module_weights, Caller at) override {
    for (const auto& weak : module_weights.cells) {
      if (const auto cell = weak.lock()) add_weight(Tensor(cell), at);
    }
  }

  void tie(const std::string& name, const Tensor& weight) override {
    captures_.tied.try_emplace(name, weight.name());
  }

  void will_assign(const Tensor& target, Caller at) override {
    if (!target.cell()->leaf || is_parameter(target)) {
      fail("of the tensors from outside, a traced function can change only buffers in place", at);
    }
    capture(target, at);
    originals_.emplace_back(target, target.cell()->value);
  }

 private:
  void add_weight(const Tensor& tensor, Caller at) {
    if (tensor.cell()->leaf->is_placeholder) {
      fail("a plan runs in one place, so it cannot call a model that a node keeps", at);
    }
    const Tensor& known = captures_.weights.try_emplace(tensor.name(), tensor).first->second;
    if (known.cell() == tensor.cell()) return;
    fail(fmt::format("two of the plan's weights are named \"{}\"; put their modules inside one",
                     tensor.name()),
         at);
  }

  Id capture(const Tensor& tensor, Caller at) override {
    if (tensor.cell()->value->recording != 0) {
      fail("this tensor belongs to the tracing of another plan", at);
    }
    const auto value_for = [&](auto& ids, const auto& name) {
      const auto [entry, added] = ids.try_emplace(name);
      if (added) entry->second = program.add_value(spec_of(tensor));
      return entry->second;
    };
    if (tensor.cell()->leaf) {
      add_weight(tensor, at);
      return value_for(traced_.weights, tensor.name());
    }
    if (tensor.requires_grad()) {
      fail(
          "this tensor was computed from parameters before the tracing, and would become a "
          "constant; compute it inside the function, or detach it",
          at);
    }
    const ValueRef& value = tensor.cell()->value;
    const auto [entry, added] =
        captures_.constant_numbers.try_emplace(value.get(), captures_.constants.size());
    if (added) captures_.constants.push_back(value);
    return value_for(traced_.constants, entry->second);
  }

  Captures& captures_;
  bool training_;
  ModeTrace traced_;
  std::vector<std::pair<Tensor, ValueRef>> originals_;
  std::int64_t draws_ = 0;
};

}  // namespace

Plan trace(const TensorFunction& function, const std::vector<Port>& inputs, Caller at) {
  return weft::trace(function, inputs, Weights(), at);
}

Plan trace(const TensorFunction& function, const std::vector<Port>& inputs, const Weights& state,
           Caller at) {
  const auto checked = [&](const auto& check) {
    try {
      check();
    } catch (const Error& error) {
      fail(std::string("trace: ") + error.what(), at);
    }
  };
  PlanData plan;
  for (const Port& port : inputs) {
    checked([&] { Spec{port.dtype, port.shape}.check(); });
    plan.input_names.push_back(port.name);
  }

  // Tracing must give the same plan inside NoGrad, and the parameters that it uses must not appear
  // in this thread's next gradient report.
  const Override recording(context().recording, true);
  const Override log(UsageLog::current(), std::make_shared<UsageLog>());
  Captures captures;
  ModeTrace training = Tracer(captures, true).run(function, inputs, state, at);
  ModeTrace evaluation = Tracer(captures, false).run(function, inputs, state, at);
  // Instructions whose results are unused stay in the training program, so that a gradient report
  // can name them.
  plan.training = renumber(std::move(training).finish(captures, true));
  plan.evaluation = compact(std::move(evaluation).finish(captures, false));
  for (const auto& [name, tensor] : captures.weights) {
    plan.weights.push_back({name, tensor.cell()->leaf->role, fetch(tensor, at)});
  }
  for (const auto& [name, own] : captures.tied) {
    // Modules that are not inside one another may use the same name for different weights.
    if (!captures.weights.contains(name)) {
      plan.tied[name] = own;
    } else if (state.contains(name) && state.at(name).name() == own) {
      fail(fmt::format(R"(trace: the state ties "{}" to "{}", but another weight has that name)",
                       name, own),
           at);
    }
  }
  for (const ValueRef& value : captures.constants) {
    plan.constants.push_back(fetch(handle_to(value), at));
  }
  checked([&] { plan.check(); });
  // Reject a `grad` that cannot be computed while tracing, and not later where the plan runs.
  if (std::ranges::count(plan.training.instructions, Op::grad, &Instruction::op) > 0) {
    checked([&] { analyze(plan, nullptr); });
  }
  return Plan(std::make_shared<const PlanData>(std::move(plan)));
}

Plan trace(const std::function<Tensor(const Tensor&)>& function, const Port& input, Caller at) {
  const auto listed = [&](const std::vector<Tensor>& x) { return std::vector{function(x[0])}; };
  return weft::trace(TensorFunction(listed), std::vector{input}, at);
}

Plan trace(const std::function<Tensor(const Tensor&, const Tensor&)>& function, const Port& first,
           const Port& second, Caller at) {
  const auto listed = [&](const std::vector<Tensor>& x) {
    return std::vector{function(x[0], x[1])};
  };
  return weft::trace(TensorFunction(listed), std::vector{first, second}, at);
}

}  // namespace weft
