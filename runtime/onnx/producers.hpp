#pragma once

#include <map>
#include <string>
#include <string_view>

#include "runtime/onnx/graph.hpp"

namespace weft::onnx {

/// Finds the node that makes a value. The graph must keep its nodes and their outputs meanwhile.
class Producers {
 public:
  explicit Producers(Graph& graph) {
    for (Node& node : graph.nodes) {
      for (const std::string& output : node.outputs) {
        if (!output.empty()) nodes_.emplace(output, &node);
      }
    }
  }

  /// Null if no node does.
  Node* of(std::string_view value) const {
    const auto found = nodes_.find(value);
    return found == nodes_.end() ? nullptr : found->second;
  }

  /// The node that makes an input of `user`, if that is an `op`. Without a user, null.
  Node* of(const Node* user, std::size_t input, std::string_view op) const {
    Node* node = user != nullptr && input < user->inputs.size() ? of(user->inputs[input]) : nullptr;
    return node != nullptr && node->op == op ? node : nullptr;
  }

 private:
  std::map<std::string_view, Node*> nodes_;
};

}  // namespace weft::onnx
