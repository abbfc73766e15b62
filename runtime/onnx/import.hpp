#pragma once

#include <set>
#include <string>
#include <string_view>
#include <weft/plan.hpp>

#include "runtime/onnx/graph.hpp"

namespace weft::onnx {

/// The ops and types of the graph that Weft lacks.
std::set<std::string> unsupported(const Graph& graph);

/// The names whose values must be known when the graph is read, such as a Reshape's shape.
std::set<std::string> settings_of(const Graph& graph);

/// Replaces each scaled random mask with a `mask_op` node. prune() then drops the mask's other
/// nodes.
void join_masks(Graph& graph);

// The next three functions set Node::training, and must run before the graph is pruned. The first
// two return warnings.

/// Finds the batch norms and dropouts that stay in evaluation mode.
Names mark_evaluation_mode_nodes(Graph& graph);
/// Applies what the exporter's metadata says about each node, such as detach and padding_idx, and
/// finds the updates of buffers.
Names apply_torch_metadata(Graph& graph);
/// Finds the norms, softmaxes and logarithms whose gradients PyTorch keeps finite.
void guard_gradients(Graph& graph);

/// Marks `softmax` as part of an attention. `add` is the node that adds the mask to the scores.
/// Does nothing if `add` is null.
void guard_attention(Node& softmax, const Node* add);

/// Whether a BatchNormalization is in training mode, by what ONNX defines.
bool uses_batch_statistics(const Node& batch_norm, std::int64_t opset);

/// Drops the nodes and the outputs of nodes that the graph's outputs do not need.
void prune(Graph& graph);

/// Gives each initialiser a role. Returns a warning for each way in which the exporter has
/// changed the model's weights. The graph must be pruned.
Names assign_roles(Graph& graph);

/// Returns a warning for each sign that the export lost some of the model's training behaviour, and
/// drops the buffer updates that the graph cannot compute. Call it after assign_roles().
Names warn_of_lost_training(Graph& graph);

/// For a message: "node 12 (node_add) of model.py:30".
std::string describe(const Node& node);
/// For a message: "2 weights, such as "a"".
std::string some(const Names& names, std::string_view noun);

/// Traces a graph that is pruned, supported, and has its roles. Its ops carry the name of `file`
/// and the number of their node.
Plan trace_graph(const Graph& graph, const std::string& file);

}  // namespace weft::onnx
