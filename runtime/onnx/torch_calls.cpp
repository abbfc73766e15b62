// Sets each node's gradient rule from the exporter's metadata. The PyTorch call that a node came
// from may have a different derivative from the ONNX op.

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <system_error>

#include "runtime/onnx/import.hpp"
#include "runtime/onnx/producers.hpp"
#include "runtime/onnx/torch_metadata.hpp"

namespace weft::onnx {
namespace {

using Rule = Training::Rule;
using Pair = std::pair<std::string_view, std::string_view>;

constexpr std::string_view attention = "aten.scaled_dot_product_attention";

/// The gradient rule for each pair of a PyTorch function and an ONNX op.
const std::map<Pair, Rule> rules{
    {{"aten.clamp", "Max"}, Rule::clamp},
    {{"aten.clamp", "Min"}, Rule::clamp},
    {{"aten.clamp_max", "Min"}, Rule::clamp},
    {{"aten.clamp_min", "Max"}, Rule::clamp},
    {{"aten.hardtanh", "Clip"}, Rule::hardtanh},
    {{"aten.relu6", "Clip"}, Rule::hardtanh},
    {{"aten.max", "ReduceMax"}, Rule::first_extreme},
    {{"aten.min", "ReduceMin"}, Rule::first_extreme},
    {{attention, "Where"}, Rule::attention_mask},
};

/// The pairs for which the node's inputs are the call's arguments, in the same order.
const std::set<Pair> direct_calls{
    {"aten.add", "Add"},       {"aten.sub", "Sub"},     {"aten.mul", "Mul"},
    {"aten.div", "Div"},       {"aten.linear", "Gemm"}, {"aten.linear", "MatMul"},
    {"aten.matmul", "MatMul"}, {"aten.mm", "MatMul"},   {"aten.bmm", "MatMul"},
    {"aten.conv1d", "Conv"},   {"aten.conv2d", "Conv"}, {"aten.convolution", "Conv"},
};

/// Copies an embedding call's options to the node. Returns false if an argument cannot be parsed.
bool follow_embedding(Node& node, const TorchCall& call) {
  const std::string_view scales = call.argument(3, "scale_grad_by_freq");
  node.training.scales_by_frequency = scales == "True";
  if (const std::string_view padding = call.argument(2, "padding_idx"); !padding.empty()) {
    std::int64_t index = 0;
    const auto [end, error] =
        std::from_chars(padding.data(), padding.data() + padding.size(), index);
    if (error != std::errc() || end != padding.data() + padding.size()) return false;
    if (index >= 0) node.training.padding_index = index;
  }
  return scales.empty() || scales == "True" || scales == "False";
}

/// Sets Node::training from the node's PyTorch call. Returns false if an argument cannot be parsed.
bool follow_call(Node& node, const TorchCall& call, const Producers& producers) {
  if (call.function == "aten.detach") {
    node.training.detaches_outputs = true;
    node.training.detached_at = python_line(node);
  }
  if (const auto rule = rules.find({call.function, node.op}); rule != rules.end()) {
    // Without an axis, equal extremes share the gradient, as they do in Weft.
    if (rule->second != Rule::first_extreme || call.overload == "dim") {
      node.training.rule = rule->second;
    }
  }
  if (call.function == attention && node.op == "Softmax") {
    guard_attention(node, producers.of(&node, 0, "Add"));
  }
  return call.function != "aten.embedding" || node.op != "Gather" || follow_embedding(node, call);
}

/// Restores the detaches that the exporter's optimiser removed. It drops the Identity node that
/// stands for a detach, but the notes of the calls that used the result still name it. Returns the
/// first node of such a call, or null.
const Node* restore_detaches(Graph& graph) {
  std::set<std::string_view> present;
  for (const Port& input : graph.inputs) present.insert(input.name);
  for (const Node& node : graph.nodes) {
    if (const auto call = torch_call(node)) present.insert(call->name);
  }
  const auto is_removed = [&](std::string_view name) {
    return is_result_of("detach", name) && !present.contains(name);
  };
  const Node* first = nullptr;
  for (Node& node : graph.nodes) {
    const auto call = torch_call(node);
    if (!call || std::ranges::none_of(call->tensors, is_removed)) continue;
    if (first == nullptr) first = &node;
    if (std::ranges::all_of(call->tensors, is_removed)) {
      node.training.detaches_outputs = true;
    } else if (direct_calls.contains({call->function, node.op})) {
      for (std::size_t i = 0; i < std::min(node.inputs.size(), call->arguments.size()); ++i) {
        const std::string_view argument = call->arguments[i];
        if (argument.starts_with('%') && is_removed(argument.substr(1))) {
          node.training.detached_inputs.insert(i);
        }
      }
    }
  }
  return first;
}

/// Fills Graph::buffer_updates from the exporter's notes. The exporter keeps the nodes of an update
/// only if the model's outputs need them.
void follow_buffer_updates(Graph& graph, const Producers& producers) {
  graph.buffer_updates = torch_module(graph).buffer_updates;
  for (const Node& node : graph.nodes) {
    if (node.op != "BatchNormalization" || node.inputs.size() != 5) continue;
    graph.buffer_updates.erase(node.inputs[3]);
    graph.buffer_updates.erase(node.inputs[4]);
  }
  for (const auto& [buffer, value] : graph.buffer_updates) {
    // Assume that a block that changes a buffer ran under no_grad, as spectral norm's does.
    Node* node = producers.of(value);
    if (node != nullptr && is_in_mode_block(*node)) node->training.detaches_outputs = true;
  }
}

}  // namespace

Names apply_torch_metadata(Graph& graph) {
  const Producers producers(graph);
  Names warnings;
  for (Node& node : graph.nodes) {
    const std::string_view own = note(node.metadata, training_key);
    if (own == detach_note || own == custom_function_note) node.training.detaches_outputs = true;
    if (!node.metadata.contains(call_key)) continue;
    const auto call = torch_call(node);
    if ((call && follow_call(node, *call, producers)) || !warnings.empty()) continue;
    warnings.push_back(
        fmt::format("Weft cannot read PyTorch's note on {}, so a detach or padding_idx may be lost",
                    describe(node)));
  }
  // The optimiser also merges equal nodes, of which one may have been detached and one not.
  if (const Node* user = restore_detaches(graph)) {
    warnings.push_back(fmt::format(
        "the exporter's optimiser has removed a detach before {}. Weft puts back those that the "
        "notes still place, but only a file with optimize=False is sure to train as in PyTorch",
        describe(*user)));
  }
  follow_buffer_updates(graph, producers);
  return warnings;
}

}  // namespace weft::onnx
