#pragma once

// An ONNX model as plain data. Only protobuf.cpp knows how a file holds it.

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

/// ONNX's `metadata_props`. notes.hpp reads those of PyTorch and of Weft.
using Metadata = std::map<std::string, std::string, std::less<>>;

/// How a node trains, where ONNX's op does not tell it. The file's notes or its nodes do.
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
    first_extreme,    ///< A ReduceMax or ReduceMin whose gradient goes to the first of equals.
    log_sigmoid,      ///< A Log whose input is that of the Sigmoid which came before it.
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
  std::string op;  ///< With its domain in front, unless that is ONNX's own.
  Names inputs;    ///< An empty name stands for one that is left out.
  Names outputs;
  std::map<std::string, Attribute> attributes;
  std::string name;
  int number = 0;  ///< Its position in the file, from 1.
  Metadata metadata;
  Training training;
};

struct Initializer {
  /// ONNX has no such notion, but PyTorch's newer exporter makes a note of it, and so does Weft.
  enum class Role : std::uint8_t { unknown, parameter, frozen, buffer, constant };

  Tensor value;
  Role role = Role::unknown;
  Metadata metadata;  ///< Only read.
};

/// That of ONNX 1.24. A newer opset may give an op another meaning, so it is refused.
inline constexpr std::int64_t newest_opset = 29;
inline constexpr std::size_t max_name = 512;

struct Graph {
  std::int64_t opset = 0;
  /// If the batch size was fixed in the file and has been freed since, what it was.
  std::optional<std::int64_t> exported_batch;
  std::vector<Port> inputs;   ///< The first free length is weft::batch.
  std::vector<Port> outputs;  ///< Only their names are read from a file.
  std::map<std::string, Initializer> initializers;
  std::vector<Node> nodes;
  /// What was left out because Weft lacks it, such as "the type FLOAT16".
  std::set<std::string> unsupported;
  std::string producer;  ///< Only read.
  Metadata metadata;     ///< Only read.
  /// The new value of each buffer that a step of training changes, other than batch norm's.
  std::map<std::string, std::string> buffer_updates;
  /// As JSON, to be written with a model of raw data.
  std::string preparation;
};

/// Weft's own op, in place of the nodes that draw a scaled mask. Its inputs are a tensor of the
/// mask's shape, the chance to keep an element, and what the mask is divided by.
inline constexpr std::string_view mask_op = "weft.Mask";

inline bool is_recurrent(const Node& node) {
  return node.op == "RNN" || node.op == "GRU" || node.op == "LSTM";
}

/// Whether all the elements are equal.
bool is_uniform(const Tensor& x);

/// The type for one of ONNX's numbers, if Weft has one. int32 becomes int64.
std::optional<DType> dtype_from_number(std::int64_t number);
std::int64_t type_number(DType dtype);

/// Checks every size against the file before it allocates. An Error does not name the file.
Graph read_graph(const std::filesystem::path& file);
/// What was written as Graph::preparation, which read_graph leaves out. Empty if there is none.
std::string read_preparation_note(const std::filesystem::path& file);
void write_graph(const std::filesystem::path& file, const Graph& graph);

/// A file of a single tensor, as in ONNX's test data.
Tensor read_tensor(const std::filesystem::path& file);

}  // namespace weft::onnx
