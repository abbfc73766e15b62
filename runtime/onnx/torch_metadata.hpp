#pragma once

// Reads the notes (metadata entries) that PyTorch's newer exporter and Weft's exporter leave in a
// file. They are free text from an untrusted file. Each function takes time linear in the note's
// length, and returns nothing if the note is absent or has an unexpected form.

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>
#include <weft/source.hpp>

#include "runtime/onnx/graph.hpp"

namespace weft::onnx {

// The key of the note that Weft writes on a node, and its possible values.
inline constexpr const char* training_key = "weft.training";
inline constexpr const char* detach_note = "detach";
inline constexpr const char* evaluation_note = "evaluation_mode";
inline constexpr const char* custom_function_note = "custom_function";

inline constexpr const char* call_key = "pkg.torch.onnx.fx_node";
inline constexpr const char* stack_trace_key = "pkg.torch.onnx.stack_trace";
/// The key of a note that lists the classes of the modules around a node, and then its function.
inline constexpr const char* modules_key = "pkg.torch.onnx.class_hierarchy";

/// The metadata's value for `key`. Empty if there is none.
std::string_view note(const Metadata& metadata, std::string_view key);

/// The PyTorch call from which a node was exported. Its strings point into the node's metadata.
struct TorchCall {
  std::string_view name;      ///< The name of the call's result, such as "max_1".
  std::string_view function;  ///< Such as "aten.max".
  std::string_view overload;  ///< Such as "dim".
  /// The first few positional arguments, as Python prints them. A tensor is "%" and its name.
  std::vector<std::string_view> arguments;
  std::map<std::string_view, std::string_view> keywords;
  /// The names of the tensors among the arguments, also within lists.
  std::vector<std::string_view> tensors;

  /// Empty if the call leaves the argument at its default.
  std::string_view argument(std::size_t position, std::string_view keyword) const;
};

std::optional<TorchCall> torch_call(const Node& node);

/// Whether `name` is of the form that PyTorch gives to results of `function`, as "detach_2" is for
/// "detach".
bool is_result_of(std::string_view function, std::string_view name);

/// The innermost line of Python that made the node, outside PyTorch itself.
std::optional<Source> python_line(const Node& node);
/// Whether the node ran in a block that PyTorch traced separately: under no_grad, enable_grad or
/// autocast. The notes do not say which.
bool is_in_mode_block(const Node& node);
/// Whether the node ran in the `forward` of a torch.autograd.Function.
bool is_in_autograd_function(const Node& node);

/// The names of the PyTorch module's weights before the export. All are empty unless the newer
/// exporter recorded the graph's signature.
struct TorchModule {
  std::set<std::string> state_dict;
  std::set<std::string> parameters;
  /// The name of the new value of each buffer that `forward` changes.
  std::map<std::string, std::string> buffer_updates;
};

/// Throws if the note has too many names, or one that is too long.
TorchModule torch_module(const Graph& graph);

Initializer::Role noted_role(const Initializer& initializer);

/// For an initialiser that the exporter's optimiser made by constant folding: whether it was
/// computed from one of `parameters`, with no detach involved. Nothing for any other initialiser.
std::optional<bool> is_folded_from(const Initializer& initializer,
                                   const std::set<std::string>& parameters);

}  // namespace weft::onnx
