#include "runtime/parallel/stage_cuts.hpp"

#include <fmt/format.h>

#include <cmath>
#include <numeric>
#include <set>

#include "runtime/base/text.hpp"
#include "runtime/ir/op_definition.hpp"
#include "runtime/transforms/differentiate.hpp"

namespace weft::detail {
namespace {

// Costs are in multiplications. These two are for one element.
constexpr double elementwise_cost = 10;
constexpr double transfer_cost = 80;

/// The number of elements of a shape, at typical free lengths.
double typical_count(const Shape& shape) {
  std::set<std::string> names;
  collect_names(shape, names);
  Lengths lengths{{batch_name, 8}};
  for (const std::string& name : names) lengths[name] = 128;
  double count = 1;
  for (const Dim& length : shape) {
    count *= static_cast<double>(std::max<std::int64_t>(substitute(length, lengths), 1));
  }
  return count;
}

double forward_cost(const Program& program, const Instruction& step) {
  const auto input = [&](std::size_t i) { return program.specs[step.inputs[i]].shape; };
  const auto length = [](const Shape& shape, std::size_t from_end) {
    return typical_count({shape[shape.rank() - from_end]});
  };
  const double results = typical_count(program.specs[step.outputs[0]].shape);
  const auto per_filter = [&] { return typical_count(input(1)) / typical_count({input(1)[0]}); };
  switch (step.op) {
    case Op::reshape:
    case Op::detach: return 0;
    case Op::matmul:
      return results * length(input(0), Settings{step.attributes}.integer(0) != 0 ? 2 : 1);
    case Op::linear:
    case Op::conv2d:
    case Op::conv3d: return results * per_filter();
    case Op::conv_transpose: return typical_count(input(0)) * per_filter();
    case Op::attention:
      return results * length(input(1), 2) * (2 + (4 * elementwise_cost / length(input(2), 1)));
    case Op::rnn:
    case Op::gru:
    case Op::lstm:
      return results / length(input(2), 1) * (typical_count(input(1)) + typical_count(input(2)));
    default: return elementwise_cost * std::max(results, typical_count(input(0)));
  }
}

/// By position: the cost of the pinned instructions before it, with their gradients.
std::vector<double> costs_before(const Program& program, const JoinedInputs& inputs,
                                 const PlanData& model, const Placement& placement) {
  const std::vector<bool> has_gradient = values_from_parameters(program, inputs, model);
  std::vector<double> costs{0};
  for (std::size_t i = 0; i < program.instructions.size(); ++i) {
    const Instruction& step = program.instructions[i];
    const auto gradients =
        std::ranges::count_if(step.inputs, [&](Id id) { return has_gradient[id]; });
    const auto passes = static_cast<double>(1 + std::min<std::ptrdiff_t>(gradients, 2));
    costs.push_back(costs.back() +
                    (placement.is_pinned[i] ? passes * forward_cost(program, step) : 0));
  }
  return costs;
}

/// By position: the elements of the activations that would cross a cut there.
std::vector<double> crossing_counts(const Program& program, const Placement& placement) {
  const std::size_t size = program.instructions.size();
  std::vector<std::size_t> last_read(program.specs.size());
  for (std::size_t i = 0; i < size; ++i) {
    for (const Id id : program.instructions[i].inputs) last_read[id] = i;
  }
  std::vector<double> changes(size + 1);
  for (std::size_t i = 0; i < size; ++i) {
    for (const Id id : program.instructions[i].outputs) {
      if (!placement.is_pinned[i] || last_read[id] <= i) continue;
      const double count = typical_count(program.specs[id].shape);
      changes[i + 1] += count;
      changes[last_read[id] + 1] -= count;
    }
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return changes;
}

bool is_inside(const std::string& path, const std::string& module) {
  return path == module || path.starts_with(module + '.');
}

/// Some of the modules that hold weights, for an error message.
std::string example_modules(const PlanData& model) {
  constexpr std::size_t most = 12;
  std::set<std::string> modules;
  for (std::size_t depth = 1; depth <= 3; ++depth) {
    std::set<std::string> deeper;
    for (const auto& weight : model.weights) {
      std::size_t end = 0;
      for (std::size_t i = 0; i < depth && weight.name.find('.', end + 1) != std::string::npos; ++i)
        end = weight.name.find('.', end + 1);
      if (end > 0) deeper.insert(weight.name.substr(0, end));
    }
    if (modules.size() < 5) modules = std::move(deeper);
  }
  std::vector<std::string> shown(modules.begin(), modules.end());
  shown.resize(std::min(most, shown.size()));
  if (shown.empty()) return "none with weights";
  return fmt::format("\"{}\"{}", fmt::join(shown, "\", \""), modules.size() > most ? ", ..." : "");
}

}  // namespace

Placement find_placement(const Program& program, const JoinedInputs& inputs) {
  struct Origin {
    bool from_rows = false;
    bool from_weights = false;
    std::optional<std::size_t> weight;  ///< Only until the value is pinned.
  };
  std::vector<Origin> origins(program.specs.size());
  for (std::size_t i = 0; i < program.inputs.size(); ++i) {
    Origin& origin = origins[program.inputs[i]];
    origin = {i < inputs.ports, inputs.is_weight(i)};
    if (origin.from_weights) origin.weight = i - inputs.first_weight();
  }
  const std::size_t size = program.instructions.size();
  Placement placement{std::vector<bool>(size), std::vector<std::optional<std::size_t>>(size),
                      std::vector<bool>(size)};
  for (std::size_t i = 0; i < size; ++i) {
    const Instruction& step = program.instructions[i];
    Origin origin{has_batch_axis(program.specs[step.outputs[0]])};
    for (const Id id : step.inputs) {
      origin.from_rows |= origins[id].from_rows;
      origin.from_weights |= origins[id].from_weights;
      if (!origin.weight) origin.weight = origins[id].weight;
    }
    placement.is_pinned[i] = origin.from_rows && origin.from_weights;
    if (placement.is_pinned[i]) placement.weight[i] = std::exchange(origin.weight, {});
    for (const Id id : step.outputs) origins[id] = origin;

    if (step.op != Op::grad) continue;
    const std::vector<bool> is_after =
        values_needing_gradient(program, std::span(step.inputs).last(step.outputs.size()));
    for (std::size_t k = 0; k < i; ++k) {
      const auto reads = [&](Id id) { return is_after[id]; };
      const bool begins =
          placement.is_pinned[k] && std::ranges::any_of(program.instructions[k].inputs, reads);
      if (!begins) continue;
      while (k < i) placement.is_joined[++k] = true;
    }
  }
  return placement;
}

std::vector<std::size_t> cuts_at_modules(const Program& program, const JoinedInputs& inputs,
                                         const PlanData& model,
                                         const std::vector<std::string>& modules) {
  const Placement placement = find_placement(program, inputs);
  const auto first_of = [&](const auto& matches) {
    std::size_t i = 0;
    while (i < program.instructions.size() && !(placement.is_pinned[i] && matches(i))) ++i;
    return i;
  };
  std::size_t previous = first_of([](std::size_t /*position*/) { return true; });
  std::vector<std::size_t> cuts;
  for (const std::string& module : modules) {
    const std::size_t cut = first_of([&](std::size_t i) {
      const std::optional<std::size_t> weight = placement.weight[i];
      const std::string& path = program.instructions[i].source->module;
      // An ONNX file may name its modules only in its weights.
      return is_inside(path, module) || (weight && model.names_of(*weight).size() == 1 &&
                                         is_inside(model.weights[*weight].name, module));
    });
    const auto refuse = [&](const std::string& reason) {
      throw Error(printable(fmt::format("no stage can begin at \"{}\": {}", module, reason)));
    };
    if (cut == program.instructions.size()) {
      refuse("the model runs no such module after its first weight; its modules include " +
             example_modules(model));
    }
    if (cut <= previous) {
      refuse(cuts.empty() ? "the first stage would be empty; name only the later stages' modules"
                          : fmt::format("it does not run after \"{}\"", modules[cuts.size() - 1]));
    }
    if (placement.is_joined[cut]) refuse("a call of grad differentiates through it");
    previous = cuts.emplace_back(cut);
  }
  return cuts;
}

std::vector<std::size_t> balanced_cuts(const Program& program, const JoinedInputs& inputs,
                                       const PlanData& model, std::size_t stages) {
  const Placement placement = find_placement(program, inputs);
  std::vector<std::size_t> candidates;
  for (std::size_t i = 0; i < program.instructions.size(); ++i) {
    if (placement.weight[i] && !placement.is_joined[i]) candidates.push_back(i);
  }
  if (stages > std::max<std::size_t>(candidates.size(), 1)) {
    throw Error(fmt::format("the model can be cut into at most {} stages, not {}",
                            std::max<std::size_t>(candidates.size(), 1), stages));
  }
  const std::vector<double> costs = costs_before(program, inputs, model, placement);
  const std::vector<double> crossing = crossing_counts(program, placement);

  std::vector<std::size_t> cuts;
  auto last = candidates.begin();
  for (auto left = static_cast<std::ptrdiff_t>(stages); left > 1; --left) {
    const double target = std::lerp(costs[*last], costs.back(), 1 / static_cast<double>(left));
    last =
        std::ranges::min_element(last + 1, candidates.end() - (left - 2), {}, [&](std::size_t i) {
          return std::abs(costs[i] - target) + (2 * transfer_cost * crossing[i]);
        });
    cuts.push_back(*last);
  }
  return cuts;
}

}  // namespace weft::detail
