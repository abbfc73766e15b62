#pragma once

#include <map>
#include <string>
#include <string_view>

#include "runtime/onnx/graph.hpp"

namespace weft::onnx {

/// Finds the node that produces a value. The graph's list of nodes, and their output names, must
/// not change while this lives.
class Producers {
 public:
  explicit Producers(Graph& graph) {
    for (Node& node : graph.nodes) {
      for (const std::string& output : node.outputs) {
        if (!output.empty()) nodes_.emplace(output, &node);
      }
    }
  }

  /// The node that produces `value`, or null if there is none.
  Node* of(std::string_view value) const {
    const auto found = nodes_.find(value);
    return found == nodes_.end() ? nullptr : found->second;
  }

  /// The node that produces input number `input` of `user`, if its type is `op`. Otherwise null,
  /// also if `user` is null.
  Node* of(const Node* user, std::size_t input, std::string_view op) const {
    Node* node = user != nullptr && input < user->inputs.size() ? of(user->inputs[input]) : nullptr;
    return node != nullptr && node->op == op ? node : nullptr;
  }

 private:
  std::map<std::string_view, Node*> nodes_;
};

}  // namespace weft::onnx
