#pragma once

// What the import of one node sees, and the table of the ops that it knows.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>
#include <weft/functional.hpp>

#include "runtime/onnx/graph.hpp"
#include "runtime/ops/helpers.hpp"
#include "runtime/tensor/context.hpp"

namespace weft::onnx {

using detail::one;
using detail::part_of;
using detail::rank_of;
using detail::require;
using detail::shaped;
using detail::spliced;
using detail::with_length;

using Dims = std::vector<Dim>;
using Sequence = std::shared_ptr<const std::vector<Tensor>>;

/// What a name in the graph stands for.
struct Value {
  enum class Kind : std::uint8_t {
    computed,  ///< By the plan, each time that it runs.
    constant,
    lengths,  ///< Integers that are known but for the free lengths. `tensor` gives only the shape.
  };

  Tensor tensor;
  Kind kind = Kind::computed;
  Dims lengths;
  Sequence sequence;  ///< In place of `tensor`, for a list of tensors.

  // For rows.hpp.
  /// Along the free axis, how many neighbours belong to one row. 0 if it is not made of the rows.
  std::int64_t row_length = 0;
  Tensor unexpanded;  ///< If an Expand made it, that node's input.

  /// A constant, unless one of the integers depends on a free length.
  static Value of(const Dims& integers, const Shape& shape);
  /// The elements of an int64 value that is not computed.
  Dims dims() const;
};

/// While one lives, ops run at once, though a plan is being traced.
class Eagerly {
 private:
  detail::Override<detail::Recorder*> paused_{detail::context().recorder, nullptr};
};

/// One node, with its inputs. Each function throws if the node lacks what it asks for.
class Conversion {
 public:
  Conversion(const Graph& whole, const Node& own, bool in_training)
      : graph(whole), node(own), training(in_training) {}

  const Graph& graph;
  const Node& node;
  bool training;
  std::vector<Value> inputs;  ///< One that is left out has an undefined tensor.
  std::vector<Tensor> more;   ///< The outputs after the first.
  Sequence sequence;          ///< In place of all outputs, for an op that gives one.

  bool has(std::size_t i) const { return i < inputs.size() && inputs[i].tensor.defined(); }
  const Value& value(std::size_t i) const;
  Tensor in(std::size_t i = 0) const;
  std::optional<Tensor> maybe(std::size_t i) const;
  std::vector<Tensor> all() const;
  bool wants(std::size_t output) const;
  bool follows(Training::Rule rule) const { return node.training.rule == rule; }

  // Inputs that are settings, and so may not be computed.
  const Value& setting(std::size_t i) const;
  Dims dims(std::size_t i) const { return setting(i).dims(); }
  Integers integers(std::size_t i) const;
  double number(std::size_t i) const;
  /// A list that newer opsets pass as an input, and older ones as an attribute. May be empty.
  Integers integers(std::size_t i, const std::string& name);

  // Attributes.
  template <class T>
  std::optional<T> find(const std::string& name) {
    const auto found = node.attributes.find(name);
    if (found == node.attributes.end()) return {};
    require(std::holds_alternative<T>(found->second), "the attribute {} is of the wrong kind",
            name);
    seen_.insert(name);
    return std::get<T>(found->second);
  }
  std::int64_t integer(const std::string& name, std::optional<std::int64_t> otherwise = {});
  bool flag(const std::string& name, bool otherwise = false);
  double real(const std::string& name, double otherwise);
  std::string text(const std::string& name, const std::string& otherwise);
  /// The attribute "axis", counted from the front of the first input.
  std::int64_t axis(std::optional<std::int64_t> otherwise);
  /// For an attribute that makes no difference here.
  void ignore(const std::string& name) { seen_.insert(name); }
  /// For one that only opsets before `opset` have.
  void ignore_before(std::int64_t opset, const std::string& name) {
    if (graph.opset < opset) ignore(name);
  }
  /// Throws if the node has an attribute that nothing asked for: it might change the result.
  void check_attributes() const;

 private:
  const Value& constant(std::size_t i) const;

  std::set<std::string> seen_;
};

/// Throws "WHAT is not supported" unless `ok`: for a valid model that asks too much.
void support(bool ok, std::string_view what);

/// Checks an axis of a tensor with `rank` axes, and counts it from the front.
std::int64_t from_front(std::int64_t axis, std::int64_t rank);
/// The same for several, which must differ. They come back in order.
Integers from_front(Integers axes, std::int64_t rank);
Shape shape_from(const Dims& dims);

struct Converter {
  /// A set of inputs: bit i stands for input i, and the last bit also for all after it.
  using Inputs = std::uint8_t;
  static constexpr Inputs every = 0xFF;

  /// Gives the first output, and puts the others in Conversion::more.
  Tensor (*convert)(Conversion&) = nullptr;
  /// The inputs that must be known when the model is read.
  Inputs settings = 0;
  /// If the op only rearranges elements, the inputs that they come from.
  Inputs moves = 0;
  /// Never worked out while the model is read: it is costly, or has two modes.
  bool is_layer = false;

  static bool holds(Inputs set, std::size_t i) {
    return ((set >> std::min<std::size_t>(i, 7)) & 1) != 0;
  }
};

using Converters = std::map<std::string_view, Converter>;

Converters arithmetic_ops();
Converters layout_ops();
Converters layer_ops();
Converters loss_ops();

/// Whether the op reads nothing of its input but the shape.
inline bool measures(const Node& node) {
  return node.op == "Shape" || node.op == "Size";
}

/// The outputs of a node that measures a tensor, or whose inputs are known but for the free
/// lengths. None if only a run of the plan can tell.
std::vector<Value> resolve_lengths(Conversion& step, const Converter& converter);

}  // namespace weft::onnx
