// Which batch norms and dropouts stay in evaluation mode while the model trains.

#include <algorithm>

#include "runtime/onnx/import.hpp"
#include "runtime/onnx/producers.hpp"
#include "runtime/onnx/torch_metadata.hpp"

namespace weft::onnx {
namespace {

enum class Mode : std::uint8_t { unknown, training, evaluation };

Mode training_if(bool training) {
  return training ? Mode::training : Mode::evaluation;
}

/// The node's mode according to its metadata or name. The newer exporter writes every batch norm in
/// evaluation mode, and records the true mode in a note.
Mode noted_mode(const Node& node) {
  if (note(node.metadata, training_key) == evaluation_note) return Mode::evaluation;
  if (node.op != "BatchNormalization") return Mode::unknown;
  const std::optional<TorchCall> call = torch_call(node);
  // Where the notes have been removed, the node is still named after the call.
  if (!call && !node.name.starts_with("node_")) return Mode::unknown;
  const std::string_view name = call ? call->function : node.name;
  const auto says = [&](std::string_view word) { return name.find(word) != std::string::npos; };
  const bool evaluates = says("no_training") || says("no_update") ||
                         (call && says("batch_norm") && call->argument(5, "training") == "False");
  return training_if(!evaluates);
}

/// The value of an initialiser or a Constant, if that is a single bool.
std::optional<bool> flag_named(const std::string& name, const Graph& graph,
                               const Producers& producers) {
  const Tensor* value = nullptr;
  if (const auto stored = graph.initializers.find(name); stored != graph.initializers.end()) {
    value = &stored->second.value;
  } else if (const Node* node = producers.of(name);
             node != nullptr && node->op == "Constant" && node->attributes.contains("value")) {
    value = std::get_if<Tensor>(&node->attributes.at("value"));
  }
  if (value == nullptr || !value->defined()) return {};
  if (value->dtype() != DType::boolean || value->numel() != Dim(1)) return {};
  return value->item<bool>();
}

/// The node's mode according to its own attributes and inputs.
Mode exported_mode(const Node& node, const Graph& graph, const Producers& producers) {
  if (node.op == mask_op) return Mode::training;
  if (node.op == "BatchNormalization") return training_if(uses_batch_statistics(node, graph.opset));
  if (node.op != "Dropout" || node.inputs.size() < 3) return Mode::unknown;
  const std::optional<bool> training = flag_named(node.inputs[2], graph, producers);
  return training ? training_if(*training) : Mode::unknown;
}

}  // namespace

bool uses_batch_statistics(const Node& batch_norm, std::int64_t opset) {
  if (opset < 14) return batch_norm.outputs.size() > 1;
  const auto found = batch_norm.attributes.find("training_mode");
  if (found == batch_norm.attributes.end()) return false;
  const auto* flag = std::get_if<std::int64_t>(&found->second);
  return flag != nullptr && *flag != 0;
}

Names mark_evaluation_mode_nodes(Graph& graph) {
  const Producers producers(graph);
  bool model_trains = false;
  std::vector<Node*> evaluating;
  for (Node& node : graph.nodes) {
    const Mode noted = noted_mode(node);
    const Mode mode = noted == Mode::unknown ? exported_mode(node, graph, producers) : noted;
    model_trains = model_trains || mode == Mode::training;
    if (noted == Mode::evaluation) {
      node.training.rule = Training::Rule::evaluation_mode;
    } else if (mode == Mode::evaluation) {
      evaluating.push_back(&node);
    }
  }
  // Most files are exported for inference, so a node's evaluation mode counts as deliberate only if
  // other nodes are in training mode.
  if (model_trains) {
    for (Node* node : evaluating) node->training.rule = Training::Rule::evaluation_mode;
  }
  const auto is_norm = [](const Node* node) { return node->op == "BatchNormalization"; };
  if (model_trains || graph.producer != "pytorch" || std::ranges::none_of(evaluating, is_norm)) {
    return {};
  }
  return {
      "each batch norm was exported in evaluation mode, as the whole model may have been, so Weft "
      "trains them on the statistics of its batches. To keep theirs, put \"*.running_*\" in "
      "freeze"};
}

}  // namespace weft::onnx
