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

/// Puts a `mask_op` in place of each scaled random mask. Pruning then drops the mask's other nodes.
void join_masks(Graph& graph);

// These three set Node::training, before the graph is pruned. Two of them return warnings.

/// Finds the batch norms and dropouts that stay in evaluation mode.
Names keep_modes(Graph& graph);
/// Follows the notes on each node, such as detach and padding_idx, and the updates of buffers.
Names follow_calls(Graph& graph);
/// Finds the norms, softmaxes and logarithms whose gradients PyTorch keeps finite.
void guard_gradients(Graph& graph);

/// Marks the Softmax of an attention. `add`, which may be null, adds the mask to its scores.
void guard_attention(Node& softmax, const Node* add);

/// Whether a BatchNormalization is in training mode, by what ONNX defines.
bool uses_batch_statistics(const Node& batch_norm, std::int64_t opset);

/// Drops the nodes and the outputs of nodes that the graph's outputs do not need.
void prune(Graph& graph);

/// Gives each initialiser a role. Returns a warning for each way in which the exporter has
/// changed the model's weights. The graph must be pruned.
Names assign_roles(Graph& graph);

/// Returns a warning for each sign of something about training that the file lacks, and drops the
/// updates of buffers that it lacks. The graph must have its roles.
Names find_omissions(Graph& graph);

/// For a message: "node 12 (node_add) of model.py:30".
std::string describe(const Node& node);
/// For a message: "2 weights, such as "a"".
std::string some(const Names& names, std::string_view noun);

/// Traces a graph that is pruned, supported, and has its roles. Its ops carry the name of `file`
/// and the number of their node.
Plan trace_graph(const Graph& graph, const std::string& file);

}  // namespace weft::onnx
