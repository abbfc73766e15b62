#pragma once

// The op table. An op is defined once: its name, attributes, rule for shapes and types, kernel and
// derivative.

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <vector>
#include <weft/op.hpp>
#include <weft/tensor.hpp>

#include "runtime/ir/array.hpp"

namespace weft::detail {

/// An op's attributes, whose number and kinds have been checked against its definition.
struct Settings {
  const Attributes& attributes;

  std::int64_t integer(std::size_t i) const { return std::get<std::int64_t>(attributes[i]); }
  double real(std::size_t i) const { return std::get<double>(attributes[i]); }
  DType dtype(std::size_t i) const { return std::get<DType>(attributes[i]); }
  const Shape& shape(std::size_t i) const { return std::get<Shape>(attributes[i]); }
  const std::vector<std::int64_t>& integers(std::size_t i) const {
    return std::get<std::vector<std::int64_t>>(attributes[i]);
  }
  const Program& program(std::size_t i) const { return *std::get<Subprogram>(attributes[i]); }
};

/// The argument of an op's shape inference, `infer`. Lengths may be free.
struct Signature : Settings {
  std::span<const Spec* const> inputs;

  const Spec& in(std::size_t i) const { return *inputs[i]; }
};

/// The argument of an op's `run`. Every length is fixed, and `infer` has accepted the inputs.
struct Run : Settings {
  std::span<const Array* const> inputs;
  /// The specs are set. An output has memory only if the caller chose where it must be written.
  std::span<Array> outputs;
  kernels::Backend& backend;
  std::uint64_t expiring = 0;  ///< Bit i: nothing will read input i after this op.

  const Array& in(std::size_t i) const { return *inputs[i]; }
  const Spec& out(std::size_t i = 0) const { return outputs[i].spec; }

  /// Gives an output new memory, unless it has some.
  void* allocate(std::size_t i = 0) const;
  float* allocate_floats(std::size_t i = 0) const { return static_cast<float*>(allocate(i)); }
  /// Whether the op may write over an input: it is expiring, and nothing else holds its memory.
  bool can_overwrite(std::size_t i) const {
    return i < 64 && ((expiring >> i) & 1U) != 0 && in(i).is_writable();
  }
  /// For element-wise kernels: takes over an expiring input of the output's spec, if nothing else
  /// holds its memory, and otherwise allocates.
  void* reuse_or_allocate() const;
  /// Makes the output share the first input's memory.
  void alias() const { outputs[0].memory = in(0).memory; }
};

/// The argument of an op's derivative. Its tensors have fixed lengths. In backward they are
/// symbolic, and the ops called on them become the gradient's instructions. In weft::grad they are
/// real, but a tensor that `Definition::keeps` does not cover has only a type and a shape.
struct Derivation : Settings {
  std::span<const Tensor> inputs;
  std::span<const Tensor> outputs;
  std::span<const Tensor> gradients;  ///< Of the outputs. Zeros for one that nothing used.

  const Tensor& in(std::size_t i) const { return inputs[i]; }
  const Tensor& out(std::size_t i = 0) const { return outputs[i]; }
  const Tensor& grad(std::size_t i = 0) const { return gradients[i]; }
};

/// An entry of the op table.
struct Definition {
  /// In the order of Attribute's alternatives.
  enum class Kind : std::uint8_t { integer, real, dtype, shape, integers, program };
  struct Field {
    std::string_view name;
    Kind kind;
  };
  /// Which forward values the derivative reads, beyond their specs. Only those are saved for
  /// backward.
  enum class Keeps : std::uint8_t { nothing, inputs, outputs, both };
  static constexpr std::size_t any_number = 65536;

  std::string_view name;
  std::size_t min_inputs = 1;
  std::size_t max_inputs = min_inputs;
  std::vector<Field> fields;

  /// Whether each element of the output depends only on the same element of each input, after
  /// broadcasting. Such an op needs no rule for per-example gradients.
  bool is_elementwise = false;
  /// The kernel of an element-wise op, by which the compiler fuses it with its neighbours.
  std::variant<std::monostate, kernels::Unary::Kind, kernels::Binary::Kind> kernel;
  /// For an element-wise op: the ONNX op that computes the same, if any. For import and export.
  std::string_view onnx_name;

  /// Returns the outputs' specs. It also validates instructions from peers, so it must throw an
  /// Error, without the op's name, for anything that `run` could not do safely.
  std::vector<Spec> (*infer)(const Signature&) = nullptr;

  /// Launches the kernels. Not called if every output is empty.
  void (*run)(const Run&) = nullptr;

  /// Returns the gradient of one floating input, and is called only if that gradient is needed. The
  /// result may have the broadcast shape: the caller sums it to the input's shape. Null if the op
  /// is not differentiable. The ops that it calls must have derivatives too, for weft::grad.
  Tensor (*derive)(const Derivation&, std::size_t input) = nullptr;
  /// An alternative to `derive` that returns every input's gradient at once. An input without a
  /// gradient gets an undefined tensor.
  std::vector<Tensor> (*derive_all)(const Derivation&) = nullptr;
  Keeps keeps = Keeps::nothing;
  /// Bit i is set if input i only decides a shape or a branch, and so gets no gradient.
  std::uint64_t constant_inputs = 0;

  /// An alternative to `run` and `derive` that computes the op from other ops. The op keeps its
  /// name in a plan, and is decomposed where the plan runs. The tensors have fixed lengths.
  std::vector<Tensor> (*decompose)(const Settings&, std::span<const Tensor> inputs) = nullptr;
  /// For an op with `decompose`: computes it from the ops of runtime/ops/internal_ops.hpp, which
  /// only training steps use. Returns no tensors for inputs that those ops do not take.
  std::vector<Tensor> (*decompose_for_training)(const Settings&,
                                                std::span<const Tensor> inputs) = nullptr;
};

/// How many ops this build knows, without the internal ones. They are numbered from 0.
std::size_t op_count();

/// Throws for a number that this build does not know.
const Definition& definition(Op op);

/// Checks the number of inputs and the attributes, infers the outputs' specs, and checks them. The
/// message of an Error starts with the op's name.
std::vector<Spec> infer(Op op, const Attributes& attributes, std::span<const Spec* const> inputs);

/// The sum of `x` over the axes along which `shape` was broadcast to it.
Tensor sum_to(const Tensor& x, const Shape& shape);

}  // namespace weft::detail
