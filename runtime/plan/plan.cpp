#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>
#include <weft/ops.hpp>

#include "runtime/autograd/gradient_report.hpp"
#include "runtime/autograd/usage_log.hpp"
#include "runtime/base/text.hpp"
#include "runtime/plan/expanded_cost.hpp"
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

void check_grads(const Program& program) {
  const auto count = std::ranges::count(program.instructions, Op::grad, &Instruction::op);
  if (std::cmp_less_equal(count, max_grads)) return;
  throw Error(fmt::format("it calls grad {} times, and a plan's limit is {}", count, max_grads));
}

/// Each free length must get its value from the shapes of the inputs.
void check_free_lengths(const PlanData& plan) {
  Lengths told;
  for (std::size_t i = 0; i < plan.input_names.size(); ++i) {
    for (const Dim& length : plan.input(i).shape) {
      require_consistent(length.is_fixed() || length == batch || length.has_named_length(),
                         "an input's length is neither fixed nor the batch size, nor has a name");
      if (const auto linear = as_linear(length)) told[linear->name];
    }
  }
  std::set<std::string> used;
  for (const Program* program : {&plan.training, &plan.evaluation}) {
    for (const Spec& spec : program->specs) collect_names(spec.shape, used);
  }
  for (const std::string& name : used) {
    if (told.contains(name)) continue;
    throw Error(
        fmt::format("no input determines the free length \"{0}\"; one needs an axis of the "
                    "length {0}, or of a multiple of it plus a constant",
                    name));
  }
}

const Array& value_of(const PlanData::Weight& weight) {
  if (!weight.value.memory) throw Error("this plan came without the values of its weights");
  return weight.value;
}

/// Logs that a plan was called as a function. Its weights get no gradients that way, and the next
/// backward pass reports this.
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

/// Moves each value that is given under a tied name to the weight's own name.
void untie(const PlanData& plan, Weights& weights) {
  for (const auto& [name, own] : plan.tied) {
    const auto given = weights.extract(name);
    if (!given) continue;
    const Tensor& first = weights.try_emplace(own, given.mapped()).first->second;
    if (first.cell()->value == given.mapped().cell()->value) continue;
    const Array a = fetch(first);
    const Array b = fetch(given.mapped());
    if (a.spec == b.spec && std::ranges::equal(a.bytes(), b.bytes())) continue;
    throw Error(fmt::format(R"("{}" and "{}" are one tied weight, and are given different values)",
                            printable(own), printable(name)));
  }
}

}  // namespace

void check_unrolling(const Program& program, const Lengths& lengths) {
  constexpr std::int64_t most = 32768;
  std::int64_t steps = 0;
  for (const Instruction& instruction : program.instructions) {
    const Op op = instruction.op;
    if (op != Op::rnn && op != Op::gru && op != Op::lstm) continue;
    const Dim own = substitute(program.specs[instruction.inputs[0]].shape[0], lengths);
    if (own.is_fixed()) steps = Dim(steps) + own;
  }
  if (steps <= most) return;
  throw Error(fmt::format("the recurrent layers have {} steps in all, and a plan's limit is {}",
                          steps, most));
}

std::optional<std::size_t> PlanData::find(const std::string& name) const {
  const auto second = tied.find(name);
  const std::string& own = second == tied.end() ? name : second->second;
  const auto found = std::ranges::lower_bound(weights, own, {}, &Weight::name);
  if (found == weights.end() || found->name != own) return {};
  return found - weights.begin();
}

std::vector<std::string> PlanData::names_of(std::size_t weight) const {
  std::vector<std::string> names{weights[weight].name};
  for (const auto& [name, own] : tied) {
    if (own == weights[weight].name) names.push_back(name);
  }
  return names;
}

bool PlanData::has_named_lengths() const {
  for (std::size_t i = 0; i < input_names.size(); ++i) {
    if (input(i).shape.has_named_length()) return true;
  }
  return false;
}

void PlanData::check() const {
  const std::vector<Spec> inputs = specs_of(evaluation, evaluation.inputs);
  require_consistent(inputs == specs_of(training, training.inputs),
                     "its two modes take different inputs");
  require_consistent(inputs.size() >= input_names.size(), "it names inputs that it does not take");
  std::vector<Spec> expected(inputs.begin(), inputs.begin() + std::ssize(input_names));
  check_free_lengths(*this);
  std::vector<Spec> outputs = specs_of(evaluation, evaluation.outputs);
  require_consistent(!outputs.empty(), "it has no output");
  require_consistent(
      output_names.empty() ||
          std::set(output_names.begin(), output_names.end()).size() == outputs.size(),
      "its outputs do not each have a name of their own");
  for (const Weight& weight : weights) {
    const Spec& spec = expected.emplace_back(weight.value.spec);
    require_consistent(spec.shape.is_fixed(), "a weight's shape depends on the batch size");
    require_consistent(weight.role == Leaf::Role::buffer || is_floating(spec.dtype) ||
                           (weight.role == Leaf::Role::frozen && is_half(spec.dtype)),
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
  for (const auto& [name, own] : tied) {
    require_consistent(find(name) && !std::ranges::binary_search(weights, name, {}, &Weight::name),
                       "a tied name is of no weight, or is another weight's own");
  }
  for (const Program* program : {&training, &evaluation}) {
    require_consistent(
        std::ranges::none_of(program->instructions, crosses_places, &Instruction::op),
        "it has an op that crosses places");
    check_unrolling(*program);
    check_grads(*program);
  }
}

Lengths lengths_of(const PlanData& plan, std::span<const Spec> inputs) {
  if (inputs.size() != plan.input_names.size()) {
    throw Error(
        fmt::format("the plan takes {} inputs, not {}", plan.input_names.size(), inputs.size()));
  }
  Lengths lengths;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    bind_lengths(plan.input(i).shape, inputs[i].shape, lengths);
  }
  lengths.try_emplace(batch_name, 1);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Spec& port = plan.input(i);
    const Spec wanted{port.dtype, substitute(port.shape, lengths)};
    if (inputs[i] == wanted) continue;
    const bool explains = port.shape.has_named_length() && inputs.size() > 1;
    throw Error(
        fmt::format("the plan's input \"{}\" takes {}, not {}{}", printable(plan.input_names[i]),
                    to_string(port), to_string(inputs[i]),
                    explains ? "; beside the other inputs it must be " + to_string(wanted) : ""));
  }
  return lengths;
}

void try_example_lengths(const std::function<void(std::int64_t length)>& attempt) {
  std::exception_ptr first_failure;
  for (const std::int64_t length : {8, 32, 128, 512, 2048, 4, 2, 1}) {
    try {
      return attempt(length);
    } catch (const Error&) {
      if (!first_failure) first_failure = std::current_exception();
    }
  }
  std::rethrow_exception(first_failure);
}

Spec example_of(const Spec& port, std::int64_t length, Lengths known) {
  std::set<std::string> names;
  collect_names(port.shape, names);
  for (const std::string& name : names) known.try_emplace(name, length);
  known.try_emplace(batch_name, 2);
  return {port.dtype, substitute(port.shape, known)};
}

Tensor evaluation_key(const PlanData& plan, const Place& place, Caller at) {
  const Program& program = plan.evaluation;
  const bool is_random = std::ranges::any_of(program.instructions, [&](const Instruction& i) {
    return std::ranges::count(i.inputs, program.inputs.back()) > 0;
  });
  if (!is_random) return zeros({}, DType::int64, place);
  // The plan numbers its random streams from 0, so it needs a key that no other random op uses.
  constexpr std::int64_t odd_multiplier = 0x2545F4914F6CDD1D;
  const auto [seed, stream] = next_random(place, at);
  return (seed * odd_multiplier + stream + 1) * odd_multiplier;
}

std::vector<Tensor> invoke(const PlanData& plan, const Program& program, std::vector<Tensor> inputs,
                           const WeightSource& weight, const ConstantSource& constant,
                           const Tensor& key) {
  std::vector<Spec> specs;
  specs.reserve(inputs.size());
  for (const Tensor& input : inputs) specs.push_back(spec_of(input));
  Lengths lengths;
  try {
    lengths = lengths_of(plan, specs);
    check_unrolling(program, lengths);
  } catch (const Error& error) {
    fail(error.what(), Caller());
  }
  for (const auto& entry : plan.weights) inputs.push_back(weight(entry));
  for (const Array& array : plan.constants) inputs.push_back(constant(array));
  inputs.push_back(key);
  return replay(program, std::move(inputs), lengths, key.place());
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
    const std::string usual = i == 0 ? "output" : fmt::format("output{}", i);
    ports.push_back(
        {data_->output_names.empty() ? usual : data_->output_names[i], spec.shape, spec.dtype});
  }
  return ports;
}

Plan Plan::with_output_names(const std::vector<std::string>& names) const {
  PlanData copy = data();
  if (names.size() != copy.output_count()) {
    throw Error(fmt::format("the plan has {} outputs, not {}", copy.output_count(), names.size()));
  }
  copy.output_names = names;
  copy.check();
  return Plan(std::make_shared<const PlanData>(std::move(copy)));
}

Weights Plan::weights() const {
  Weights weights;
  for (const auto& weight : data().weights) weights.emplace(weight.name, wrap(value_of(weight)));
  return weights;
}

Weights Plan::state_dict() const {
  Weights all = weights();
  for (const auto& [name, own] : data().tied) all.emplace(name, snapshot(all.at(own)));
  return all;
}

Plan Plan::with_weights(const Weights& weights) const {
  PlanData copy = data();
  copy.info.reset();
  copy.digests.clear();
  Weights distinct = weights;
  untie(copy, distinct);
  // A module's state_dict() may also have a tied tensor under names that the plan does not know.
  const WeightLayout layout = layout_of(copy);
  std::set<const Value*> taken;
  for (const std::string& name : layout.names) {
    if (distinct.contains(name)) taken.insert(distinct.at(name).cell()->value.get());
  }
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
  note_frozen_weights(data(), place, at);
  return invoke(*data_, data_->evaluation, inputs, weight, constant,
                evaluation_key(*data_, place, at));
}

Tensor Plan::operator()(const Tensor& input, Caller at) const {
  if (data().output_count() != 1) fail("the plan has several outputs; call run()", at);
  return run({input}, at)[0];
}

BackwardReport Plan::gradient_report() const {
  return analyze(data(), nullptr);
}

}  // namespace weft
