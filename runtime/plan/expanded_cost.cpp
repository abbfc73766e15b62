#include "runtime/plan/expanded_cost.hpp"

#include <algorithm>
#include <span>
#include <vector>

#include "runtime/ir/op_definition.hpp"
#include "runtime/ir/subprogram.hpp"

namespace weft::detail {
namespace {

/// The approximate cost of a derivative, as a multiple of its op's cost.
constexpr double derivative_factor = 3;

/// The total cost of the instructions that a `grad` differentiates: those on a path from the
/// tensors whose gradients it wants to its roots. `costs` holds the cost of each instruction before
/// the `grad`.
double cost_between(const Program& program, const Instruction& grad,
                    std::span<const double> costs) {
  const auto roots = static_cast<std::size_t>(Settings{grad.attributes}.integer(0));
  std::vector<bool> after_input(program.specs.size());
  std::vector<bool> before_output(program.specs.size());
  for (const Id id : std::span(grad.inputs).subspan(2 * roots)) after_input[id] = true;
  for (const Id id : std::span(grad.inputs).first(roots)) before_output[id] = true;
  const auto any = [](const std::vector<Id>& ids, const std::vector<bool>& flags) {
    return std::ranges::any_of(ids, [&](Id id) { return flags[id]; });
  };
  for (const Instruction& step : std::span(program.instructions).first(costs.size())) {
    if (!any(step.inputs, after_input)) continue;
    for (const Id id : step.outputs) after_input[id] = true;
  }
  double sum = 0;
  for (std::size_t i = costs.size(); i-- > 0;) {
    const Instruction& step = program.instructions[i];
    if (!any(step.outputs, before_output)) continue;
    for (const Id id : step.inputs) before_output[id] = true;
    if (any(step.inputs, after_input)) sum += costs[i];
  }
  return sum;
}

}  // namespace

double expanded_cost(const Program& program, const Cost& cost) {
  std::vector<double> costs;
  costs.reserve(program.instructions.size());
  double sum = 0;
  for (const Instruction& step : program.instructions) {
    double own = cost(program, step);
    if (const Program* inner = subprogram_of(step)) own += expanded_cost(*inner, cost);
    if (step.op == Op::grad) own += derivative_factor * cost_between(program, step, costs);
    sum += costs.emplace_back(own);
  }
  return sum;
}

double expanded_length(const Program& program) {
  return expanded_cost(program, [](const Program&, const Instruction&) { return 1; });
}

}  // namespace weft::detail
