#include "runtime/onnx/torch_metadata.hpp"

#include <algorithm>
#include <charconv>
#include <system_error>

#include "runtime/ops/helpers.hpp"

namespace weft::onnx {
namespace {

using Text = std::string_view;

constexpr std::size_t max_arguments = 16;
constexpr std::size_t max_tensors = 4096;
constexpr std::size_t max_names = 1'000'000;

bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

bool is_in_name(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/// Removes everything up to and including the first `mark` from `text`, and returns what came
/// before the mark. Without a mark, that is all of the text.
Text take_until(Text& text, Text mark) {
  const std::size_t end = std::min(text.find(mark), text.size());
  const Text taken = text.substr(0, end);
  text.remove_prefix(std::min(end + mark.size(), text.size()));
  return taken;
}

std::size_t count(Text text, Text mark) {
  std::size_t found = 0;
  for (take_until(text, mark); !text.empty(); take_until(text, mark)) ++found;
  return found;
}

/// What lies between the first `open` and the next `close`. Empty if there is no `open`.
Text between(Text text, Text open, Text close) {
  take_until(text, open);
  return take_until(text, close);
}

/// Splits an argument list at its top-level commas: "a, [b, c], d," gives a, [b, c] and d. Returns
/// at most max_arguments parts.
std::vector<Text> split_arguments(Text text) {
  std::vector<Text> parts;
  while (parts.size() < max_arguments) {
    text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
    if (text.empty()) break;
    std::size_t end = 0;
    for (std::int64_t depth = 0; end < text.size() && (depth > 0 || text[end] != ','); ++end) {
      if (Text("([{").find(text[end]) != Text::npos) ++depth;
      if (Text(")]}").find(text[end]) != Text::npos) --depth;
    }
    parts.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

std::vector<Text> tensors_in(Text text) {
  std::vector<Text> names;
  for (take_until(text, "%"); !text.empty() && names.size() < max_tensors; take_until(text, "%")) {
    const Text name = text.substr(0, std::ranges::find_if_not(text, is_in_name) - text.begin());
    if (!name.starts_with("sym_size")) names.push_back(name);
  }
  return names;
}

}  // namespace

Text note(const Metadata& metadata, Text key) {
  const auto found = metadata.find(key);
  return found == metadata.end() ? Text() : found->second;
}

Text TorchCall::argument(std::size_t position, Text keyword) const {
  if (position < arguments.size()) return arguments[position];
  const auto found = keywords.find(keyword);
  return found == keywords.end() ? Text() : found->second;
}

// The note is one line, such as:
//   %max_1 : [num_users=1] = call_function[target=torch.ops.aten.max.dim](args = (%x, 1),
//   kwargs = {})
std::optional<TorchCall> torch_call(const Node& node) {
  Text text = note(node.metadata, call_key);
  if (!text.starts_with('%') || !(text.ends_with("})") || text.ends_with(']'))) {
    return {};
  }
  TorchCall call;
  call.name = take_until(text, " : ").substr(1);
  take_until(text, "[target=");
  call.function = take_until(text, "]");
  if (call.function.empty()) return {};
  if (constexpr Text ops = "torch.ops."; call.function.starts_with(ops)) {
    const Text whole = call.function.substr(ops.size());
    call.function = whole.substr(0, whole.rfind('.'));
    call.overload = whole.substr(std::min(call.function.size() + 1, whole.size()));
  }
  call.tensors = tensors_in(text);
  take_until(text, "(args = (");
  call.arguments = split_arguments(take_until(text, "), kwargs = {"));
  for (Text entry : split_arguments(text.substr(0, text.rfind('}')))) {
    const Text keyword = take_until(entry, ": ");
    call.keywords[keyword] = entry;
  }
  return call;
}

bool is_result_of(Text function, Text name) {
  if (!name.starts_with(function)) return false;
  const Text number = name.substr(function.size());
  return number.empty() ||
         (number.size() > 1 && number[0] == '_' && std::ranges::all_of(number.substr(1), is_digit));
}

// The stack trace lists each frame, from the outermost, like this:
//   File "/home/me/model.py", line 18, in forward
//     h = h.detach()
std::optional<Source> python_line(const Node& node) {
  std::optional<Source> found;
  for (Text trace = note(node.metadata, stack_trace_key); !trace.empty();) {
    Text frame = take_until(trace, "\n");
    take_until(frame, "File \"");
    const Text path = take_until(frame, "\", line ");
    const Text file = path.substr(path.find_last_of("/\\") + 1);
    int line = 0;
    const bool numbered =
        std::from_chars(frame.data(), frame.data() + frame.size(), line).ec == std::errc();
    const bool is_pytorch_s =
        path.find("/torch/") != Text::npos || path.find("\\torch\\") != Text::npos;
    const auto is_plain = [](char c) { return is_in_name(c) || c == '.' || c == '-'; };
    if (numbered && line > 0 && !is_pytorch_s && file.ends_with(".py") && file.size() <= max_name &&
        std::ranges::all_of(file, is_plain)) {
      found = Source{std::string(file), line, node.name};
    }
  }
  return found;
}

bool is_in_mode_block(const Node& node) {
  return note(node.metadata, stack_trace_key).starts_with("File \"<eval_with_key>");
}

// The trace has only the frames of functions that are named forward. Each module around the node
// explains one of them, and so does each call of a forward by name.
bool is_in_autograd_function(const Node& node) {
  Text trace = note(node.metadata, stack_trace_key);
  const std::size_t modules = count(note(node.metadata, modules_key), ",");
  if (modules > 0 && count(trace, ", in forward\n") > modules + count(trace, ".forward(")) {
    return true;
  }
  take_until(trace, ".apply(");
  take_until(trace, "File \"");
  return take_until(trace, "\n").ends_with(", in forward");
}

// The graph's signature has a line for each input and output:
//   p_fc_bias: PARAMETER target='fc.bias'
//   b_mean: BUFFER target='mean' persistent=True
//   add_3: BUFFER_MUTATION target='mean'
TorchModule torch_module(const Graph& graph) {
  TorchModule module;
  Text lines = note(graph.metadata, "pkg.torch.export.ExportedProgram.graph_signature");
  for (std::size_t count = 0; !lines.empty(); ++count) {
    detail::require(count < max_names, "it names too many weights");
    Text line = take_until(lines, "\n");
    const Text value = take_until(line, ": ");
    const Text kind = take_until(line, " ");
    const bool is_saved = kind == "PARAMETER" || line.ends_with("persistent=True");
    if (!is_saved && kind != "BUFFER_MUTATION") continue;
    const std::string target(between(line, "'", "'"));
    detail::require(std::max(value.size(), target.size()) <= max_name, "a name has over {} bytes",
                    max_name);
    if (kind == "PARAMETER") module.parameters.insert(target);
    if (is_saved) {
      module.state_dict.insert(target);
    } else {
      module.buffer_updates[target] = value;
    }
  }
  return module;
}

Initializer::Role noted_role(const Initializer& initializer) {
  using Role = Initializer::Role;
  const std::string prefix = "pkg.torch.export.graph_signature.InputSpec.";
  const Text kind = note(initializer.metadata, prefix + "kind");
  if (kind.empty()) return Role::unknown;
  if (kind == "PARAMETER") return Role::parameter;
  const bool saved =
      kind == "BUFFER" && note(initializer.metadata, prefix + "persistent") != "False";
  return saved ? Role::buffer : Role::constant;
}

// The note is a Python list of names, such as ['fc.weight', 'val_2'].
std::optional<bool> is_folded_from(const Initializer& initializer,
                                   const std::set<std::string>& parameters) {
  Text list = note(initializer.metadata, "pkg.onnxscript.optimizer.folded_from");
  if (!list.starts_with('[')) return {};
  bool found = false;
  for (take_until(list, "'"); !list.empty(); take_until(list, "'")) {
    const Text name = take_until(list, "'");
    if (is_result_of("detach", name)) return false;
    found = found || parameters.contains(std::string(name));
  }
  return found;
}

}  // namespace weft::onnx
