#include <fmt/core.h>

#include <ostream>

#include "runtime/base/text.hpp"
#include "runtime/ir/op_definition.hpp"
#include "runtime/ir/subprogram.hpp"
#include "runtime/plan/plan_data.hpp"

namespace weft {
namespace {

using namespace detail;

struct AttributeFormatter {
  std::string operator()(std::int64_t number) const { return std::to_string(number); }
  std::string operator()(double number) const { return fmt::format("{}", number); }
  std::string operator()(DType dtype) const { return std::string(to_string(dtype)); }
  std::string operator()(const Shape& shape) const { return to_string(shape); }
  std::string operator()(const std::vector<std::int64_t>& numbers) const {
    std::string text;
    for (const std::int64_t n : numbers) text += fmt::format("{}{}", text.empty() ? "" : ", ", n);
    return fmt::format("[{}]", text);
  }
  std::string operator()(const Subprogram& /*program*/) const { return "below"; }
};

/// The names of the programs' inputs. All other values are printed as numbers.
std::vector<std::string> input_names(const PlanData& plan) {
  std::vector<std::string> names;
  names.reserve(plan.evaluation.inputs.size());
  for (const std::string& name : plan.input_names) names.push_back(printable(name));
  for (const auto& weight : plan.weights) names.push_back(printable(weight.name));
  for (std::size_t i = 0; i < plan.constants.size(); ++i)
    names.push_back(fmt::format("const{}", i));
  names.emplace_back("key");
  return names;
}

/// The names of the inputs of a custom function's derivative: the op's inputs, then the outputs'
/// gradients.
std::vector<std::string> input_names(const Instruction& instruction, const Program& derivative) {
  std::vector<std::string> names;
  names.reserve(derivative.inputs.size());
  const std::size_t count = instruction.inputs.size();
  for (std::size_t i = 0; i < derivative.inputs.size(); ++i) {
    names.push_back(i < count ? fmt::format("in{}", i) : fmt::format("gradient{}", i - count));
  }
  return names;
}

std::string listing(const Program& program, const std::vector<std::string>& names,
                    const std::string& indent = "  ") {
  const auto format_ids = [&](const std::vector<Id>& ids) {
    std::string text;
    for (const Id id : ids) {
      text += text.empty() ? "" : ", ";
      text += id < names.size() ? names[id] : fmt::format("%{}", id - names.size());
    }
    return text;
  };
  std::string text;
  for (const Instruction& instruction : program.instructions) {
    const Definition& op = definition(instruction.op);
    std::string arguments = format_ids(instruction.inputs);
    for (std::size_t i = 0; i < instruction.attributes.size(); ++i) {
      arguments += fmt::format("{}{}={}", arguments.empty() ? "" : ", ", op.fields[i].name,
                               std::visit(AttributeFormatter(), instruction.attributes[i]));
    }
    std::string specs;
    for (const Id id : instruction.outputs) {
      specs += (specs.empty() ? "" : ", ") + to_string(program.specs[id]);
    }
    text += fmt::format("{}{:>4}: {:<28} = {}({})  # {}\n", indent, format_ids(instruction.outputs),
                        specs, op.name, arguments, to_string(*instruction.source));
    if (const Program* inner = subprogram_of(instruction)) {
      text += listing(*inner, input_names(instruction, *inner), indent + "    ");
    }
  }
  return text + fmt::format("{}return {}\n", indent, format_ids(program.outputs));
}

std::string_view to_string(Leaf::Role role) {
  return role == Leaf::Role::parameter ? "parameter"
         : role == Leaf::Role::frozen  ? "frozen"
                                       : "buffer";
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Plan& plan) {
  const PlanData& data = plan.data();
  const std::vector<std::string> names = input_names(data);
  std::int64_t trainable = 0;
  out << "plan " << plan.fingerprint() << "\n";
  for (std::size_t i = 0; i + 1 < names.size(); ++i) {
    const std::size_t weight = i - data.input_names.size();
    std::string_view kind = i < data.input_names.size() ? "input" : "constant";
    if (i >= data.input_names.size() && weight < data.weights.size()) {
      kind = to_string(data.weights[weight].role);
      if (data.weights[weight].role == Leaf::Role::parameter) trainable += data.input(i).count();
    }
    out << fmt::format("  {:<10}{:<20} {}\n", kind, names[i], to_string(data.input(i)));
  }
  for (const auto& [name, own] : data.tied) {
    out << fmt::format("  {:<10}{:<20} is {}\n", "tied", printable(name), printable(own));
  }
  out << "  " << trainable << " trainable values\n";
  const std::string training = listing(data.training, names);
  const std::string evaluation = listing(data.evaluation, names);
  if (training == evaluation) return out << "training and evaluation:\n" << training;
  return out << "training:\n" << training << "evaluation:\n" << evaluation;
}

}  // namespace weft
