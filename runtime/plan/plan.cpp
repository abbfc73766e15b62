#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>
#include <weft/ops.hpp>

#include "runtime/autograd/gradient_report.hpp"
#include "runtime/autograd/usage_log.hpp"
#include "runtime/plan/expansion.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/plan/plan_weights.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/tensor/source_frame.hpp"

namespace weft {
namespace detail {
namespace {

void require_consistent(bool holds, std::string_view what) {
  if (!holds) throw Error(fmt::format("the plan is inconsistent: {}", what));
}

std::vector<Spec> specs_of(const Program& program, const std::vector<Id>& ids) {
  std::vector<Spec> specs;
  specs.reserve(ids.size());
  for (const Id id : ids) specs.push_back(program.specs[id]);
  return specs;
}

/// Each step becomes instructions where the plan runs, so a small plan could otherwise fill a node.
void check_unrolling(const Program& program) {
  constexpr std::int64_t most = 32768;
  std::int64_t steps = 0;
  for (const Instruction& instruction : program.instructions) {
    const Op op = instruction.op;
    if (op != Op::rnn && op != Op::gru && op != Op::lstm) continue;
    steps += program.specs[instruction.inputs[0]].shape[0].factor();
  }
  if (steps <= most) return;
  throw Error(fmt::format("the recurrent layers have {} steps in all, and a plan's limit is {}",
                          steps, most));
}

void check_grads(const Program& program) {
  const auto count = std::ranges::count(program.instructions, Op::grad, &Instruction::op);
  if (std::cmp_less_equal(count, max_grads)) return;
  throw Error(fmt::format("it calls grad {} times, and a plan's limit is {}", count, max_grads));
}

Dim batch_size_of(const PlanData& plan, const std::vector<Tensor>& inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Shape& wanted = plan.input(i).shape;
    const Shape given = inputs[i].shape();
    for (std::size_t axis = 0; axis < std::min(wanted.rank(), given.rank()); ++axis) {
      if (!wanted[axis].is_fixed()) return given[axis];
    }
  }
  return 1;
}

const Array& value_of(const PlanData::Weight& weight) {
  if (!weight.value.memory) throw Error("this plan came without the values of its weights");
  return weight.value;
}

/// A plan that is called as a function does not train, and the next pass says so.
void note_frozen_weights(const PlanData& plan, const Place& place, Caller at) {
  const Context& here = context();
  if (!here.recording || here.untracked) return;
  std::vector<std::string> names;
  for (const auto& weight : plan.weights) {
    if (weight.role != Leaf::Role::buffer) names.push_back(weight.name);
  }
  UsageLog::current()->note_plan(
      std::make_shared<const Origin>(Origin{Op::call, place.node(), source_at(at)}), names);
}

}  // namespace

void PlanData::check() const {
  const std::vector<Spec> inputs = specs_of(evaluation, evaluation.inputs);
  require_consistent(inputs == specs_of(training, training.inputs),
                     "its two modes take different inputs");
  require_consistent(inputs.size() >= input_names.size(), "it names inputs that it does not take");
  std::vector<Spec> expected(inputs.begin(), inputs.begin() + std::ssize(input_names));
  for (const Spec& spec : expected) {
    require_consistent(
        std::ranges::all_of(spec.shape, [](Dim d) { return d.is_fixed() || d == batch; }),
        "an input's length is neither fixed nor the batch size");
  }
  std::vector<Spec> outputs = specs_of(evaluation, evaluation.outputs);
  require_consistent(!outputs.empty(), "it has no output");
  for (const Weight& weight : weights) {
    const Spec& spec = expected.emplace_back(weight.value.spec);
    require_consistent(spec.shape.is_fixed(), "a weight's shape depends on the batch size");
    require_consistent(weight.role == Leaf::Role::buffer || is_floating(spec.dtype),
                       "a parameter does not have a floating type");
    if (weight.role == Leaf::Role::buffer) outputs.push_back(spec);
  }
  for (const Array& constant : constants) expected.push_back(constant.spec);
  expected.push_back(key_spec);
  require_consistent(inputs == expected, "its programs do not take its weights and constants");
  require_consistent(outputs == specs_of(training, training.outputs),
                     "its two modes give different outputs");
  require_consistent(
      std::ranges::adjacent_find(weights, std::greater_equal(), &Weight::name) == weights.end(),
      "its weights' names are not in order");
  for (const Program* program : {&training, &evaluation}) {
    require_consistent(
        std::ranges::none_of(program->instructions, crosses_places, &Instruction::op),
        "it reaches for another place");
    check_unrolling(*program);
    check_grads(*program);
  }
}

std::vector<Tensor> invoke(const PlanData& plan, const Program& program, std::vector<Tensor> inputs,
                           const WeightSource& weight, const ConstantSource& constant,
                           const Tensor& key) {
  if (inputs.size() != plan.input_names.size()) {
    fail(fmt::format("the plan takes {} inputs, not {}", plan.input_names.size(), inputs.size()),
         Caller());
  }
  const Dim batch_size = batch_size_of(plan, inputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Spec& port = plan.input(i);
    if (spec_of(inputs[i]) == Spec{port.dtype, substitute(port.shape, batch_size)}) continue;
    fail(fmt::format("the plan's input \"{}\" takes {}, not {}", plan.input_names[i],
                     to_string(port), to_string(spec_of(inputs[i]))),
         Caller());
  }
  for (const auto& entry : plan.weights) inputs.push_back(weight(entry));
  for (const Array& array : plan.constants) inputs.push_back(constant(array));
  inputs.push_back(key);
  return replay(program, std::move(inputs), batch_size, key.place());
}

// Runs the plans on symbols, and gives the graph that this leaves to backward's own accounting.
BackwardReport analyze(const PlanData& model, const PlanData* loss) {
  const Override clean(context(), Context());
  const Override log(UsageLog::current(), std::make_shared<UsageLog>());
  Recorder recorder;
  const auto port = [&](const Spec& spec) {
    return recorder.input({spec.dtype, spec.shape.at(2)});
  };
  const auto constant = [&](const Array& array) { return recorder.input(array.spec); };
  const auto whole = model.training.instructions.empty()
                         ? std::make_shared<const Source>(Source{"plan"})
                         : model.training.instructions.back().source;
  const auto model_call = std::make_shared<const Source>(Source{whole->file, whole->line});

  Weights weights;
  ModuleWeights module_weights;
  for (const auto& [name, role, value] : model.weights) {
    const Tensor symbol = recorder.input(value.spec);
    Tensor& tensor = weights[name];
    tensor = role == Leaf::Role::buffer ? buffer(name, symbol) : parameter(name, symbol);
    tensor.cell()->leaf->role = role;
    module_weights.cells.emplace_back(tensor.cell());
  }
  UsageLog::current()->note_module(module_weights, model_call);
  const auto weight = [&](const PlanData::Weight& entry) { return weights.at(entry.name); };

  std::vector<Tensor> roots;
  roots.reserve(model.input_names.size());
  for (std::size_t i = 0; i < model.input_names.size(); ++i) roots.push_back(port(model.input(i)));
  const Tensor key = recorder.input(key_spec);
  roots = invoke(model, model.training, roots, weight, constant, key);
  roots.resize(model.output_count());
  if (loss != nullptr) {
    roots = invoke(*loss, loss->training, {roots[0], port(loss->input(1))}, weight, constant, key);
    roots.resize(1);
  }
  const Walk reached = walk(roots);
  return GradientReportBuilder(reached, roots, {}).report();
}

}  // namespace detail

using namespace detail;

const PlanData& Plan::data() const {
  if (!data_) throw Error("the plan is empty: it was never traced or loaded");
  return *data_;
}

std::vector<Port> Plan::inputs() const {
  std::vector<Port> ports;
  for (const std::string& name : data().input_names) {
    const Spec& spec = data_->input(ports.size());
    ports.push_back({name, spec.shape, spec.dtype});
  }
  return ports;
}

std::vector<Port> Plan::outputs() const {
  std::vector<Port> ports;
  for (std::size_t i = 0; i < data().output_count(); ++i) {
    const Spec& spec = data_->output(i);
    ports.push_back({i == 0 ? "output" : fmt::format("output{}", i), spec.shape, spec.dtype});
  }
  return ports;
}

Weights Plan::weights() const {
  Weights weights;
  for (const auto& weight : data().weights) weights.emplace(weight.name, wrap(value_of(weight)));
  return weights;
}

Plan Plan::with_weights(const Weights& weights) const {
  PlanData copy = data();
  copy.info.reset();
  // A module's state_dict() has a tied tensor under each of its names, and a plan under one.
  const WeightLayout layout = layout_of(copy);
  std::set<const Value*> taken;
  for (const std::string& name : layout.names) {
    if (weights.contains(name)) taken.insert(weights.at(name).cell()->value.get());
  }
  Weights distinct = weights;
  std::erase_if(distinct, [&](const auto& entry) {
    return !std::ranges::binary_search(layout.names, entry.first) &&
           taken.contains(entry.second.cell()->value.get());
  });
  const Weights fitted = layout.fit(distinct);
  for (auto& weight : copy.weights) weight.value = fetch(fitted.at(weight.name));
  return Plan(std::make_shared<const PlanData>(std::move(copy)));
}

std::vector<Tensor> Plan::run(const std::vector<Tensor>& inputs, Caller at) const {
  const Frame frame(at);
  const Place place = inputs.empty() ? Place() : inputs[0].place();
  const auto constant = [&](const Array& array) { return wrap(array).to(place); };
  const auto weight = [&](const PlanData::Weight& entry) { return constant(value_of(entry)); };
  const Program& program = data().evaluation;
  note_frozen_weights(*data_, place, at);
  const bool is_random = std::ranges::any_of(program.instructions, [&](const Instruction& i) {
    return std::ranges::count(i.inputs, program.inputs.back()) > 0;
  });
  Tensor key = zeros({}, DType::int64, place);
  if (is_random) {
    // The plan numbers its own streams from 0, so it needs a key that no other draw has.
    constexpr std::int64_t odd_multiplier = 0x2545F4914F6CDD1D;
    const auto [seed, stream] = next_random(place, at);
    key = (seed * odd_multiplier + stream + 1) * odd_multiplier;
  }
  return invoke(*data_, program, inputs, weight, constant, key);
}

Tensor Plan::operator()(const Tensor& input, Caller at) const {
  if (data().output_count() != 1) fail("the plan has several outputs; call run()", at);
  return run({input}, at)[0];
}

BackwardReport Plan::gradient_report() const {
  return analyze(data(), nullptr);
}

}  // namespace weft
