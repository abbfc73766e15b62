#pragma once

// Reads the notes that PyTorch's newer exporter, and Weft's own, leave in a file's metadata. They
// are free text from an untrusted file. Each function takes time in proportion to its note, and
// gives nothing for a note that is absent or has another form.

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

// Weft's notes on a node: one key, and its values.
inline constexpr const char* training_key = "weft.training";
inline constexpr const char* detach_note = "detach";
inline constexpr const char* evaluation_note = "evaluation_mode";
inline constexpr const char* custom_function_note = "custom_function";

inline constexpr const char* call_key = "pkg.torch.onnx.fx_node";
inline constexpr const char* stack_trace_key = "pkg.torch.onnx.stack_trace";
/// A list of the classes of the modules around a node, and then its function.
inline constexpr const char* modules_key = "pkg.torch.onnx.class_hierarchy";

/// Empty if there is none.
std::string_view note(const Metadata& metadata, std::string_view key);

/// The call in PyTorch that a node is a part of. It points into the node's metadata.
struct TorchCall {
  std::string_view name;      ///< Of its result, such as "max_1".
  std::string_view function;  ///< Such as "aten.max".
  std::string_view overload;  ///< Such as "dim".
  /// The first few, as Python prints them. A tensor is "%" and its name.
  std::vector<std::string_view> arguments;
  std::map<std::string_view, std::string_view> keywords;
  /// The names of the tensors among the arguments, also within lists.
  std::vector<std::string_view> tensors;

  /// Empty if the call leaves the argument at its default.
  std::string_view argument(std::size_t position, std::string_view keyword) const;
};

std::optional<TorchCall> torch_call(const Node& node);

/// Whether PyTorch gave that name to a result of `function`, as "detach_2" is one of "detach".
bool is_result_of(std::string_view function, std::string_view name);

/// The innermost line of Python that made the node, outside PyTorch itself.
std::optional<Source> python_line(const Node& node);
/// Whether the node ran in a block that PyTorch traced apart: one under no_grad, enable_grad or
/// autocast. The notes do not say which.
bool is_in_mode_block(const Node& node);
/// Whether the node ran in the `forward` of a torch.autograd.Function.
bool is_in_autograd_function(const Node& node);

/// What the module held before the export. All is empty without the newer exporter's note.
struct TorchModule {
  std::set<std::string> state_dict;
  std::set<std::string> parameters;
  /// The name of the new value of each buffer that `forward` changes.
  std::map<std::string, std::string> buffer_updates;
};

/// Throws if the note has too many names, or one that is too long.
TorchModule torch_module(const Graph& graph);

Initializer::Role noted_role(const Initializer& initializer);

/// For a value that the exporter's optimiser has worked out: whether one of `parameters` went into
/// it, and not through a detach.
std::optional<bool> is_folded_from(const Initializer& initializer,
                                   const std::set<std::string>& parameters);

}  // namespace weft::onnx
