#include "runtime/plan/linear_layers.hpp"

#include "runtime/tensor/access.hpp"

namespace weft::detail {

Dataflow::Dataflow(const PlanData& plan, const Program& program)
    : plan_(plan),
      program_(program),
      writers_(program.specs.size()),
      readers_(program.specs.size()),
      products_(plan.weights.size()) {
  for (const Instruction& step : program.instructions) {
    for (const Id id : step.inputs) readers_[id].push_back(&step);
    for (const Id id : step.outputs) writers_[id] = &step;
    if (const auto found = product(step)) products_[found->weight].push_back(&step);
  }
  for (const Id id : program.outputs) readers_[id].push_back(nullptr);
}

const Instruction* Dataflow::only_reader(Id value) const {
  return readers_[value].size() == 1 ? readers_[value][0] : nullptr;
}

Id Dataflow::origin(Id value) const {
  for (const Instruction* step = writer(value); step != nullptr; step = writer(value)) {
    if (step->op != Op::cast && step->op != Op::reshape && step->op != Op::broadcast) break;
    value = step->inputs[0];
  }
  return value;
}

// A plan's values are numbered in order, so an input's id is its position.
std::optional<std::size_t> Dataflow::weight(Id value) const {
  while (writer(value) != nullptr && writer(value)->op == Op::cast) {
    value = writer(value)->inputs[0];
  }
  const std::size_t first = plan_.input_names.size();
  if (value < first || value >= first + plan_.weights.size()) return {};
  return value - first;
}

std::optional<double> Dataflow::number(Id value) const {
  value = origin(value);
  if (!is_floating(program_.specs[value].dtype)) return {};
  if (const Instruction* step = writer(value)) {
    if (step->op != Op::full || std::get<Shape>(step->attributes[4]).rank() > 0) return {};
    return std::get<double>(step->attributes[2]);
  }
  const std::size_t first = plan_.input_names.size() + plan_.weights.size();
  if (value < first || value >= first + plan_.constants.size()) return {};
  const Array& constant = plan_.constants[value - first];
  if (constant.spec.count() != 1) return {};
  return wrap(constant).item<double>();
}

std::optional<Dataflow::Product> Dataflow::product(const Instruction& step) const {
  if (step.op != Op::linear && step.op != Op::matmul) return {};
  const std::optional<std::size_t> matrix = weight(step.inputs[1]);
  if (!matrix || program_.specs[step.inputs[1]].shape.rank() != 2) return {};
  if (step.op == Op::linear) return Product{*matrix};
  const auto transposes = [&](std::size_t side) {
    return std::get<std::int64_t>(step.attributes[side]) != 0;
  };
  if (transposes(0)) return {};
  return Product{*matrix, !transposes(1)};
}

std::string module_of(const std::string& weight) {
  const std::size_t dot = weight.rfind('.');
  return dot == std::string::npos ? "" : weight.substr(0, dot);
}

}  // namespace weft::detail
