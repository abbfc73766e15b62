#pragma once

// The context in which one ONNX node is converted to Weft ops, and the table of converters.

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
    computed,  ///< Computed by the plan each time that it runs.
    constant,
    /// Integers that depend only on free lengths, such as a Shape's output. They are in
    /// `Value::lengths`, and `tensor` gives only their shape.
    lengths,
  };

  Tensor tensor;
  Kind kind = Kind::computed;
  Dims lengths;
  Sequence sequence;  ///< In place of `tensor`, for a list of tensors.

  // The fields below serve free_batch.hpp, which frees a fixed batch size.
  /// How many adjacent positions along the free axis belong to one row of the batch. 0 if the value
  /// is not derived from the batch's rows.
  std::int64_t row_length = 0;
  Tensor unexpanded;  ///< If an Expand node produced the value, that node's input.

  /// A constant, unless one of the integers depends on a free length.
  static Value of(const Dims& integers, const Shape& shape);
  /// The elements of an int64 value that is not computed.
  Dims dims() const;
};

/// While an Eagerly object lives, ops run immediately, even though a plan is being traced.
class Eagerly {
 private:
  detail::Override<detail::Recorder*> paused_{detail::context().recorder, nullptr};
};

/// What a converter works with: one node, its inputs and attributes, and its extra outputs. Each
/// accessor throws if the node lacks a required input or attribute.
class Conversion {
 public:
  Conversion(const Graph& whole, const Node& own, bool in_training)
      : graph(whole), node(own), training(in_training) {}

  const Graph& graph;
  const Node& node;
  bool training;
  std::vector<Value> inputs;  ///< An omitted input has an undefined tensor.
  std::vector<Tensor> more;   ///< The outputs after the first.
  Sequence sequence;          ///< The result, if the op returns a sequence of tensors.

  bool has(std::size_t i) const { return i < inputs.size() && inputs[i].tensor.defined(); }
  const Value& value(std::size_t i) const;
  Tensor in(std::size_t i = 0) const;
  std::optional<Tensor> maybe(std::size_t i) const;
  std::vector<Tensor> all() const;
  bool wants(std::size_t output) const;
  bool follows(Training::Rule rule) const { return node.training.rule == rule; }

  // Inputs that act as settings, such as a Reshape's shape. They must be known at import, and not
  // computed by the plan.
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
  /// Accepts an attribute that does not affect the result, so that check_attributes() passes.
  void ignore(const std::string& name) { seen_.insert(name); }
  /// Ignores an attribute that exists only in opsets before `opset`.
  void ignore_before(std::int64_t opset, const std::string& name) {
    if (graph.opset < opset) ignore(name);
  }
  /// Throws if the node has an attribute that nothing asked for: it might change the result.
  void check_attributes() const;

 private:
  const Value& constant(std::size_t i) const;

  std::set<std::string> seen_;
};

/// Throws "WHAT is not supported" unless `ok`. For a valid model that uses a feature that Weft
/// lacks.
void support(bool ok, std::string_view what);

/// Checks an axis of a tensor with `rank` axes, and counts it from the front.
std::int64_t from_front(std::int64_t axis, std::int64_t rank);
/// Checks several axes, which must differ, and returns them sorted and counted from the front.
Integers from_front(Integers axes, std::int64_t rank);
Shape shape_from(const Dims& dims);
/// The indices in the second input. Negative ones count from the end of `axis` of the first input,
/// and are made non-negative here.
Tensor positions(const Conversion& s, std::int64_t axis);

/// How to import one ONNX op.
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
  /// Whether the op is exempt from constant folding, because it is costly or differs between
  /// training and evaluation.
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
Converters window_ops();
Converters indexing_ops();
Converters resize_ops();

/// Whether the op reads nothing of its input but the shape.
inline bool reads_only_shape(const Node& node) {
  return node.op == "Shape" || node.op == "Size";
}

/// Evaluates shape arithmetic at import: a Shape or Size node, or a node whose inputs depend only
/// on constants and free lengths. Returns no outputs if they can be computed only when the plan
/// runs.
std::vector<Value> resolve_lengths(Conversion& step, const Converter& converter);

}  // namespace weft::onnx
