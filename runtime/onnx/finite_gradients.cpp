// Finds the functions that PyTorch differentiates as a whole, but that exporters write as several
// nodes. Differentiating those nodes one by one would give 0 * infinity where PyTorch's gradient is
// finite.

#include "runtime/onnx/import.hpp"
#include "runtime/onnx/producers.hpp"

namespace weft::onnx {
namespace {

using Rule = Training::Rule;

/// Whether a Sqrt or Pow is the final root of a norm or a standard deviation.
bool is_norm_root(const Node& root, const Producers& producers) {
  static const std::set<std::string_view> insides{"Abs", "ReduceMean", "ReduceSum",
                                                  "ReduceSumSquare"};
  static const std::set<std::string_view> keep_zeros{
      "Cast", "CastLike", "Div", "Expand", "Identity", "Mul", "Reshape", "Squeeze", "Unsqueeze"};
  constexpr int longest = 8;
  const Node* node = &root;
  for (int step = 0; step < longest && !node->inputs.empty(); ++step) {
    node = producers.of(node->inputs[0]);
    if (node == nullptr) return false;
    if (!keep_zeros.contains(node->op)) return insides.contains(node->op);
  }
  return false;
}

/// The older exporter writes scaled_dot_product_attention's scores as
/// (query * sqrt(scale)) @ (key * sqrt(scale)) + mask.
bool is_attention_sum(const Node* add, const Producers& producers) {
  const Node* product = producers.of(add, 0, "MatMul");
  const auto is_scaled = [&](std::size_t input) {
    return producers.of(producers.of(product, input, "Mul"), 1, "Sqrt") != nullptr;
  };
  return is_scaled(0) && is_scaled(1);
}

}  // namespace

void guard_attention(Node& softmax, const Node* add) {
  if (add == nullptr || add->inputs.size() != 2 || softmax.inputs.size() != 1) return;
  softmax.training.rule = Rule::attention;
  softmax.inputs.push_back(add->inputs[1]);
}

void guard_gradients(Graph& graph) {
  const Producers producers(graph);
  for (Node& node : graph.nodes) {
    if (node.op == "Sqrt" || node.op == "Pow") {
      if (is_norm_root(node, producers)) node.training.rule = Rule::norm_root;
    } else if (node.op == "Softmax" && graph.producer == "pytorch") {
      const Node* add = producers.of(&node, 0, "Add");
      if (is_attention_sum(add, producers)) guard_attention(node, add);
    } else if (node.op == "IsNaN") {
      Node* softmax = producers.of(&node, 0, "Softmax");
      if (softmax != nullptr && softmax->training.rule == Rule::plain) {
        softmax->training.rule = Rule::checked_softmax;
      }
    } else if (node.op == "Log") {
      const Node* sigmoid = producers.of(&node, 0, "Sigmoid");
      if (sigmoid != nullptr && sigmoid->attributes.empty() &&
          !sigmoid->training.detaches_outputs) {
        node.inputs = sigmoid->inputs;
        node.training.rule = Rule::log_sigmoid;
      }
    }
  }
}

}  // namespace weft::onnx
