// Dropout2d and stochastic depth, which exporters write as (random < keep) / keep. As plain
// arithmetic that would be random in evaluation too, so it becomes one node with two modes.

#include "runtime/onnx/import.hpp"
#include "runtime/onnx/producers.hpp"

namespace weft::onnx {
namespace {

/// Whether the node draws uniform random numbers from 0 to 1.
bool is_random(const Node& node) {
  const auto has = [&](const std::string& name, double usual) {
    const auto found = node.attributes.find(name);
    if (found == node.attributes.end()) return true;
    const double* given = std::get_if<double>(&found->second);
    return given != nullptr && *given == usual;
  };
  return node.op == "RandomUniformLike" && node.inputs.size() == 1 && has("low", 0) &&
         has("high", 1);
}

}  // namespace

void join_masks(Graph& graph) {
  const Producers producers(graph);
  /// The node that produces the first input of `user`, if it is an `op` with that many inputs.
  const auto maker = [&](const Node* user, std::string_view op, std::size_t inputs) -> const Node* {
    const Node* node = producers.of(user, 0, op);
    return node != nullptr && node->inputs.size() == inputs ? node : nullptr;
  };

  for (Node& node : graph.nodes) {
    if (node.op == "CastLike" && node.inputs.size() == 2) {
      // CastLike needs only the type of the random numbers, and must not keep their node from being
      // pruned.
      const Node* like = producers.of(node.inputs[1]);
      if (like != nullptr && is_random(*like) && !like->attributes.contains("dtype")) {
        node.inputs[1] = like->inputs[0];
      }
    }
    if (node.op == "Div" && node.inputs.size() == 2) {
      const Node* cast = maker(&node, "Cast", 1);
      const Node* less = maker(cast != nullptr ? cast : maker(&node, "CastLike", 2), "Less", 2);
      const Node* random = maker(less, "RandomUniformLike", 1);
      if (random != nullptr && is_random(*random)) {
        node.op = mask_op;
        node.inputs = {random->inputs[0], less->inputs[1], node.inputs[1]};
      }
    }
  }
}

}  // namespace weft::onnx
