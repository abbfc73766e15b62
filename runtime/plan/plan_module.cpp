#include <map>
#include <mutex>
#include <weft/autograd.hpp>
#include <weft/ops.hpp>
#include <weft/plan_module.hpp>

#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/source_frame.hpp"

namespace weft::nn {

using namespace detail;

namespace {

/// A module that only holds the weights below one path, such as "encoder.0".
struct WeightHolder : Module {
  using Module::add_buffer;
  using Module::add_module;
  using Module::add_parameter;
};

/// A new random key, from which the plan draws its masks and noise.
Tensor training_key(const Place& place) {
  return (rand({}, DType::float64, place) * 0x1p53).to(DType::int64);
}

}  // namespace

struct PlanModule::Parts {
  Plan plan;
  std::vector<Tensor> weights;  ///< In the plan's order.

  /// The plan's constants where it last ran, so that each call need not send them again.
  std::mutex constants_mutex;
  Place constants_place;
  std::map<const Array*, Tensor> constants;

  Tensor constant(const Array& array, const Place& place) {
    const std::scoped_lock lock(constants_mutex);
    if (std::exchange(constants_place, place) != place) constants.clear();
    Tensor& known = constants[&array];
    if (!known.defined()) known = wrap(array).to(place);
    return known;
  }
};

PlanModule::PlanModule(const Plan& plan, Caller at) : parts_(std::make_unique<Parts>()) {
  parts_->plan = plan;
  std::map<std::string, WeightHolder*> holders;
  // Adds the modules on the way to a name, and then the weight.
  const auto add_weight = [&](const std::string& name, const Tensor& value, bool is_buffer) {
    WeightHolder* parent = nullptr;
    std::size_t start = 0;
    for (std::size_t dot = 0; (dot = name.find('.', start)) != std::string::npos; start = dot + 1) {
      WeightHolder*& holder = holders[name.substr(0, dot)];
      if (holder == nullptr) {
        const auto made = std::make_shared<WeightHolder>();
        const std::string own = name.substr(start, dot - start);
        parent != nullptr ? parent->add_module(own, made, at) : add_module(own, made, at);
        holder = made.get();
      }
      parent = holder;
    }
    const std::string own = name.substr(start);
    if (parent == nullptr) {
      return is_buffer ? add_buffer(own, value, at) : add_parameter(own, value, at);
    }
    return is_buffer ? parent->add_buffer(own, value, at) : parent->add_parameter(own, value, at);
  };

  const PlanData& data = plan.data();
  const Weights values = plan.weights();
  for (const PlanData::Weight& weight : data.weights) {
    // Modules are walked by recursion, and a plan may come from a file.
    constexpr std::ptrdiff_t max_depth = 100;
    const bool is_buffer = weight.role == Leaf::Role::buffer;
    Tensor tensor = values.at(weight.name);
    for (const std::string& name : data.names_of(parts_->weights.size())) {
      if (std::ranges::count(name, '.') > max_depth) fail("a weight's name has over 100 dots", at);
      tensor = add_weight(name, tensor, is_buffer);
    }
    if (weight.role == Leaf::Role::frozen) tensor.set_requires_grad(false);
    parts_->weights.push_back(tensor);
  }
}

PlanModule::~PlanModule() = default;

std::vector<Tensor> PlanModule::run(const std::vector<Tensor>& inputs, Caller at) {
  const Scope scope(*this, at);
  return call(inputs);
}

Tensor PlanModule::forward(const Tensor& x) {
  if (parts_->plan.data().output_count() != 1) {
    fail("the plan has several outputs; call run()", Caller());
  }
  return call({x})[0];
}

std::vector<Tensor> PlanModule::call(const std::vector<Tensor>& inputs) {
  const PlanData& data = parts_->plan.data();
  const Program& program = is_training() ? data.training : data.evaluation;
  std::vector<Tensor>& weights = parts_->weights;
  const Place place = !weights.empty()  ? weights[0].place()
                      : !inputs.empty() ? inputs[0].place()
                                        : Place();
  for (const Tensor& input : inputs) {
    if (input.place() == place) continue;
    fail("the module is on " + to_string(place) + ", and an input is on " +
             to_string(input.place()) + "; move one of them with `to`",
         Caller());
  }
  std::vector<Tensor> outputs = invoke(
      data, program, inputs,
      [&](const PlanData::Weight& weight) { return weights[data.find(weight.name).value()]; },
      [&](const Array& array) { return parts_->constant(array, place); },
      is_training() ? training_key(place) : evaluation_key(data, place, Caller()));

  // After its outputs, the training program gives each buffer's new value.
  const NoGrad no_grad;
  std::size_t next = data.output_count();
  for (std::size_t i = 0; i < weights.size() && next < outputs.size(); ++i) {
    if (data.weights[i].role != Leaf::Role::buffer) continue;
    const Tensor& value = outputs[next++];
    if (value.cell() != weights[i].cell()) weights[i].assign(value);
  }
  outputs.resize(data.output_count());
  return outputs;
}

std::vector<Port> PlanModule::inputs() const {
  return parts_->plan.inputs();
}

Plan PlanModule::plan() const {
  Weights values;
  for (const Tensor& weight : parts_->weights) {
    values.emplace(parts_->plan.data().weights[values.size()].name, snapshot(weight));
  }
  return parts_->plan.with_weights(values);
}

}  // namespace weft::nn
