#pragma once

// An ONNX model as plain data. Only protobuf.cpp knows the file format.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>
#include <weft/plan.hpp>
#include <weft/source.hpp>

namespace weft::onnx {

using Integers = std::vector<std::int64_t>;
using Names = std::vector<std::string>;

/// An attribute of another kind, such as a graph, is a std::monostate.
using Attribute = std::variant<std::monostate, std::int64_t, double, std::string, Tensor, Integers,
                               std::vector<double>, Names>;

/// ONNX's `metadata_props`. torch_metadata.hpp reads the entries ("notes") that PyTorch and Weft
/// write there.
using Metadata = std::map<std::string, std::string, std::less<>>;

/// How a node behaves in training, where its ONNX op leaves that open. It is inferred from the
/// file's metadata, or from the neighbouring nodes.
struct Training {
  enum class Rule : std::uint8_t {
    plain,
    evaluation_mode,  ///< A BatchNormalization or Dropout that stays in that mode.
    norm_root,        ///< A Sqrt or Pow of a norm. Its gradient at 0 is 0.
    checked_softmax,  ///< A Softmax whose NaNs are replaced later. Those rows pass no gradient.
    attention,        ///< A Softmax that gives zeros where its second input masks a whole row.
    attention_mask,   ///< A Where whose lowest finite number stands for minus infinity.
    hardtanh,         ///< A Clip whose gradient is 0 at a bound.
    clamp,            ///< A Max or Min whose first input gets all the gradient at a tie.
    first_extreme,    ///< A ReduceMax or ReduceMin whose gradient goes to the first of tied values.
    log_sigmoid,      ///< A Log of a Sigmoid, rewired to take the Sigmoid's input.
  };

  Rule rule = Rule::plain;
  bool detaches_outputs = false;
  std::set<std::size_t> detached_inputs;
  std::optional<Source> detached_at;  ///< The line of Python that called detach.

  // For a Gather, as in PyTorch's embedding.
  std::optional<std::int64_t> padding_index;
  bool scales_by_frequency = false;
};

struct Node {
  std::string op;  ///< The op type, prefixed with its domain unless that is ONNX's own.
  Names inputs;    ///< An empty name stands for an omitted input.
  Names outputs;
  std::map<std::string, Attribute> attributes;
  std::string name;
  int number = 0;  ///< Its position in the file, from 1.
  Metadata metadata;
  Training training;
};

struct Initializer {
  /// How the tensor trains. ONNX has no such notion, but PyTorch's newer exporter and Weft both
  /// record it in the file.
  enum class Role : std::uint8_t { unknown, parameter, frozen, buffer, constant };

  Tensor value;
  Role role = Role::unknown;
  Metadata metadata;  ///< Read from files, but not written.
};

/// The opset of ONNX 1.24. A newer opset may give an op another meaning, so it is refused.
inline constexpr std::int64_t newest_opset = 29;
inline constexpr std::size_t max_name = 512;

struct Graph {
  std::int64_t opset = 0;
  /// The file's fixed batch size, if the importer has replaced it with a free one.
  std::optional<std::int64_t> exported_batch;
  std::vector<Port> inputs;   ///< The first free length is weft::batch.
  std::vector<Port> outputs;  ///< Only their names are read from a file.
  std::map<std::string, Initializer> initializers;
  std::vector<Node> nodes;
  /// What was left out because Weft lacks it, such as "the type FLOAT16".
  std::set<std::string> unsupported;
  std::string producer;  ///< Read from files, but not written.
  Metadata metadata;     ///< Read from files, but not written.
  /// Maps each buffer that a training step changes, other than batch norm's, to the name of its new
  /// value.
  std::map<std::string, std::string> buffer_updates;
  /// The preparation as JSON, to be written with a model that was trained on raw data.
  std::string preparation;
};

/// An op of Weft's own that replaces the nodes that draw a scaled dropout mask. Its inputs are a
/// tensor of the mask's shape, the probability of keeping an element, and the mask's divisor.
inline constexpr std::string_view mask_op = "weft.Mask";

inline bool is_recurrent(const Node& node) {
  return node.op == "RNN" || node.op == "GRU" || node.op == "LSTM";
}

/// Whether all the elements are equal.
bool is_uniform(const Tensor& x);

/// The DType for an ONNX data type number, if Weft has one. int32 becomes int64.
std::optional<DType> dtype_from_number(std::int64_t number);
std::int64_t type_number(DType dtype);

/// Reads a model, and checks every size against the file before it allocates. An Error does not
/// name the file.
Graph read_graph(const std::filesystem::path& file);
/// Reads the Graph::preparation of a file, which read_graph leaves out. Empty if there is none.
std::string read_preparation_note(const std::filesystem::path& file);
void write_graph(const std::filesystem::path& file, const Graph& graph);

/// Reads a file that holds a single tensor, as in ONNX's test data.
Tensor read_tensor(const std::filesystem::path& file);

}  // namespace weft::onnx
