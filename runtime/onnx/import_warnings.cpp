// Warns, on import, of training behaviour that the model had in PyTorch but that its ONNX file does
// not record.

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

#include "runtime/onnx/conversion.hpp"
#include "runtime/onnx/import.hpp"
#include "runtime/onnx/producers.hpp"
#include "runtime/onnx/torch_metadata.hpp"

namespace weft::onnx {
namespace {

using Values = std::set<std::string_view>;

bool any_in(const Names& names, const Values& values) {
  return std::ranges::any_of(names, [&](const auto& name) { return values.contains(name); });
}

/// The inputs to which a node may pass a gradient.
std::vector<std::string_view> differentiable_inputs(const Node& node) {
  static const Values cuts{"ArgMax",      "ArgMin",         "Ceil",  "Equal", "Floor",
                           "Greater",     "GreaterOrEqual", "IsInf", "IsNaN", "Less",
                           "LessOrEqual", "Round",          "Sign"};
  std::vector<std::string_view> inputs;
  if (node.training.detaches_outputs || reads_only_shape(node) || cuts.contains(node.op))
    return inputs;
  for (std::size_t i = 0; i < node.inputs.size() && (i == 0 || node.op != "CastLike"); ++i) {
    if (!node.inputs[i].empty() && !node.training.detached_inputs.contains(i)) {
      inputs.emplace_back(node.inputs[i]);
    }
  }
  return inputs;
}

/// The nodes that depend on a parameter, and that a gradient from an output can reach.
std::vector<const Node*> nodes_with_gradients(const Graph& graph) {
  Values reached;
  for (const Port& output : graph.outputs) reached.insert(output.name);
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (!any_in(node.outputs, reached)) continue;
    for (const std::string_view input : differentiable_inputs(node)) reached.insert(input);
  }
  Values trained;
  for (const auto& [name, initializer] : graph.initializers) {
    if (initializer.role == Initializer::Role::parameter) trained.insert(name);
  }
  std::vector<const Node*> nodes;
  for (const Node& node : graph.nodes) {
    if (node.training.detaches_outputs || reads_only_shape(node) || !any_in(node.inputs, trained))
      continue;
    for (const std::string& output : node.outputs) {
      if (!output.empty()) trained.insert(output);
    }
    if (any_in(node.outputs, reached)) nodes.push_back(&node);
  }
  return nodes;
}

/// Whether the node computes x + (y - x), which has a purpose only with a detach.
bool is_straight_through(const Node& node, const Producers& producers) {
  if (node.op != "Add" || node.inputs.size() != 2 || !node.training.detached_inputs.empty()) {
    return false;
  }
  const auto undoes = [&](std::size_t input) {
    const Node* sub = producers.of(&node, input, "Sub");
    return sub != nullptr && sub->inputs.size() == 2 && sub->inputs[1] == node.inputs[1 - input] &&
           !sub->training.detaches_outputs && sub->training.detached_inputs.empty();
  };
  return undoes(0) || undoes(1);
}

/// Removes the buffer updates that the graph cannot compute. Returns the names of the affected
/// buffers that the graph reads.
Names drop_lost_updates(Graph& graph, const Producers& producers) {
  Values used;
  for (const Node& node : graph.nodes) used.insert(node.inputs.begin(), node.inputs.end());
  Names lost;
  std::erase_if(graph.buffer_updates, [&](const auto& update) {
    const auto buffer = graph.initializers.find(update.first);
    if (buffer == graph.initializers.end()) return true;
    const bool is_buffer = buffer->second.role == Initializer::Role::buffer;
    if (is_buffer && producers.of(update.second) != nullptr) return false;
    if (used.contains(update.first)) lost.push_back(update.first);
    return true;
  });
  return lost;
}

}  // namespace

std::string describe(const Node& node) {
  std::string text =
      fmt::format("node {} ({})", node.number, node.name.empty() ? node.op : node.name);
  if (const auto line = python_line(node)) text += fmt::format(" of {}:{}", line->file, line->line);
  return text;
}

Names warn_of_lost_training(Graph& graph) {
  const Producers producers(graph);
  const std::vector<const Node*> nodes = nodes_with_gradients(graph);
  Names warnings;
  const auto warn_of_first = [&](const auto& shows_sign, std::string_view text) {
    const auto found = std::ranges::find_if(nodes, [&](const Node* n) { return shows_sign(*n); });
    if (found != nodes.end()) warnings.push_back(fmt::format("{} {}", describe(**found), text));
  };
  warn_of_first(
      [&](const Node& node) { return is_straight_through(node, producers); },
      "computes x + (y - x), like a straight-through estimator whose detach the exporter "
      "has dropped, so it passes x no gradient of its own. The newer exporter keeps a detach");
  warn_of_first(is_in_mode_block,
                "ran under torch.no_grad() or autocast. The file does not say which, and Weft "
                "passes a gradient through it. To stop that, call detach() on the block's result");
  warn_of_first(is_in_autograd_function,
                "is part of a torch.autograd.Function, whose backward is not in the file, so Weft "
                "differentiates its forward. Write the function with detach() instead");

  const auto custom = std::ranges::find_if(graph.nodes, [](const Node& node) {
    return note(node.metadata, training_key) == custom_function_note;
  });
  if (custom != graph.nodes.end()) {
    warnings.push_back(describe(*custom) +
                       " ends a CustomFunction, whose derivative is not in the file, so no "
                       "gradient flows through it. To train the model, load its plan");
  }
  if (const Names lost = drop_lost_updates(graph, producers); !lost.empty()) {
    warnings.push_back(fmt::format(
        "PyTorch changes {} in each step, but the file does not say how, so Weft does not",
        some(lost, "buffer")));
  }
  return warnings;
}

}  // namespace weft::onnx
