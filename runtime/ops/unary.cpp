// Element-wise ops with one input.

#include <numbers>
#include <weft/functional.hpp>

#include "runtime/ops/helpers.hpp"
#include "runtime/ops/internal_ops.hpp"

namespace weft {

using namespace detail;

namespace {

using UnaryKind = kernels::Unary::Kind;

std::vector<Spec> of_numbers(const Signature& s) {
  require(s.in(0).dtype != DType::boolean, "is not defined for bool");
  return {s.in(0)};
}

std::vector<Spec> of_reals(const Signature& s) {
  require_floating(s.in(0));
  return {s.in(0)};
}

/// Completes the definition of an op that one Unary kernel computes. `onnx_name` is empty if ONNX
/// has no such op.
template <UnaryKind kind>
Definition unary_op(std::string_view onnx_name, Definition op) {
  op.is_elementwise = true;
  op.kernel = kind;
  op.onnx_name = onnx_name;
  op.run = [](const Run& r) {
    r.backend.launch(kernels::Unary{kind, r.out().dtype, r.out().count(), r.in(0).data(),
                                    r.reuse_or_allocate()});
  };
  return op;
}

template <Op derivative>
Tensor times_derivative(const Derivation& d, std::size_t /*input*/) {
  return d.grad() * apply(derivative, {d.in(0)});
}

/// Integers and bools become float32 first.
Tensor apply_to_reals(Op op, const Tensor& x, Caller at) {
  return apply(op, {is_floating(x.dtype()) ? x : x.to(DType::float32, at)}, {}, at);
}

/// Dispatches a rounding op. An integer tensor needs no rounding, and is returned as a new handle.
Tensor apply_rounding(Op op, const Tensor& x, Caller at) {
  Check{to_string(op), at}(x.dtype() != DType::boolean, "is not defined for bool");
  return is_floating(x.dtype()) ? apply(op, {x}, {}, at) : reshape(x, x.shape(), at);
}

}  // namespace

Definition detail::define_detach() {
  return {
      .name = "detach",
      .is_elementwise = true,
      .infer = [](const Signature& s) -> std::vector<Spec> { return {s.in(0)}; },
      .run = [](const Run& r) { r.alias(); },
  };
}

Tensor detach(const Tensor& x, Caller at) {
  return apply(Op::detach, {x}, {}, at);
}

// Users reach cast through Tensor::to.
Definition detail::define_cast() {
  return {
      .name = "cast",
      .fields = {{"dtype", Kind::dtype}},
      .is_elementwise = true,
      .infer = [](const Signature& s) -> std::vector<Spec> {
        return {{s.dtype(0), s.in(0).shape}};
      },
      .run =
          [](const Run& r) {
            r.backend.launch(kernels::Cast{r.in(0).spec.dtype, r.out().dtype, r.out().count(),
                                           r.in(0).data(), r.allocate()});
          },
      .derive = [](const Derivation& d, std::size_t) { return d.grad().to(d.in(0).dtype()); },
  };
}

Definition detail::define_neg() {
  return unary_op<UnaryKind::neg>(
      "Neg", {
                 .name = "neg",
                 .infer = of_numbers,
                 .derive = [](const Derivation& d, std::size_t) { return -d.grad(); },
             });
}

Tensor operator-(const Operand& x) {
  if (const auto* tensor = std::get_if<Tensor>(&x.value))
    return apply(Op::neg, {*tensor}, {}, x.at);
  return x * -1;
}

Definition detail::define_abs() {
  return unary_op<UnaryKind::abs>(
      "Abs",
      {
          .name = "abs",
          .infer = of_numbers,
          .derive = [](const Derivation& d, std::size_t) { return d.grad() * sign(d.in(0)); },
          .keeps = Keeps::inputs,
      });
}

Tensor abs(const Tensor& x, Caller at) {
  return apply(Op::abs, {x}, {}, at);
}

// The derivative of sign is zero everywhere, so no gradient flows through it. The same holds for
// floor, ceil, round and trunc.
Definition detail::define_sign() {
  return unary_op<UnaryKind::sign>("Sign", {.name = "sign", .infer = of_numbers});
}

Tensor sign(const Tensor& x, Caller at) {
  return apply(Op::sign, {x}, {}, at);
}

Definition detail::define_floor() {
  return unary_op<UnaryKind::floor>("Floor", {.name = "floor", .infer = of_reals});
}

Tensor floor(const Tensor& x, Caller at) {
  return apply_rounding(Op::floor, x, at);
}

Definition detail::define_ceil() {
  return unary_op<UnaryKind::ceil>("Ceil", {.name = "ceil", .infer = of_reals});
}

Tensor ceil(const Tensor& x, Caller at) {
  return apply_rounding(Op::ceil, x, at);
}

Definition detail::define_round() {
  return unary_op<UnaryKind::round>("Round", {.name = "round", .infer = of_reals});
}

Tensor round(const Tensor& x, Caller at) {
  return apply_rounding(Op::round, x, at);
}

Definition detail::define_trunc() {
  return unary_op<UnaryKind::trunc>("", {.name = "trunc", .infer = of_reals});
}

Tensor trunc(const Tensor& x, Caller at) {
  return apply_rounding(Op::trunc, x, at);
}

Definition detail::define_relu() {
  return unary_op<UnaryKind::relu>(
      "Relu",
      {
          .name = "relu",
          .infer = of_numbers,
          .derive = [](const Derivation& d, std::size_t) { return gate(d.grad(), d.out()); },
          .keeps = Keeps::outputs,
      });
}

Tensor relu(const Tensor& x, Caller at) {
  return apply(Op::relu, {x}, {}, at);
}

Definition detail::define_exp() {
  return unary_op<UnaryKind::exp>(
      "Exp", {
                 .name = "exp",
                 .infer = of_reals,
                 .derive = [](const Derivation& d, std::size_t) { return d.grad() * d.out(); },
                 .keeps = Keeps::outputs,
             });
}

Tensor exp(const Tensor& x, Caller at) {
  return apply_to_reals(Op::exp, x, at);
}

Definition detail::define_log() {
  return unary_op<UnaryKind::log>(
      "Log", {
                 .name = "log",
                 .infer = of_reals,
                 .derive = [](const Derivation& d, std::size_t) { return d.grad() / d.in(0); },
                 .keeps = Keeps::inputs,
             });
}

Tensor log(const Tensor& x, Caller at) {
  return apply_to_reals(Op::log, x, at);
}

Definition detail::define_sqrt() {
  return unary_op<UnaryKind::sqrt>(
      "Sqrt",
      {
          .name = "sqrt",
          .infer = of_reals,
          .derive = [](const Derivation& d, std::size_t) { return d.grad() / (2 * d.out()); },
          .keeps = Keeps::outputs,
      });
}

Tensor sqrt(const Tensor& x, Caller at) {
  return apply_to_reals(Op::sqrt, x, at);
}

Definition detail::define_tanh() {
  return unary_op<UnaryKind::tanh>(
      "Tanh", {
                  .name = "tanh",
                  .infer = of_reals,
                  .derive = [](const Derivation& d,
                               std::size_t) { return d.grad() * (1 - d.out() * d.out()); },
                  .keeps = Keeps::outputs,
              });
}

Tensor tanh(const Tensor& x, Caller at) {
  return apply_to_reals(Op::tanh, x, at);
}

Definition detail::define_sigmoid() {
  return unary_op<UnaryKind::sigmoid>(
      "Sigmoid", {
                     .name = "sigmoid",
                     .infer = of_reals,
                     .derive = [](const Derivation& d,
                                  std::size_t) { return d.grad() * (1 - d.out()) * d.out(); },
                     .keeps = Keeps::outputs,
                 });
}

Tensor sigmoid(const Tensor& x, Caller at) {
  return apply_to_reals(Op::sigmoid, x, at);
}

Definition detail::define_sin() {
  return unary_op<UnaryKind::sin>(
      "Sin", {
                 .name = "sin",
                 .infer = of_reals,
                 .derive = [](const Derivation& d, std::size_t) { return d.grad() * cos(d.in(0)); },
                 .keeps = Keeps::inputs,
             });
}

Tensor sin(const Tensor& x, Caller at) {
  return apply_to_reals(Op::sin, x, at);
}

Definition detail::define_cos() {
  return unary_op<UnaryKind::cos>(
      "Cos",
      {
          .name = "cos",
          .infer = of_reals,
          .derive = [](const Derivation& d, std::size_t) { return d.grad() * -sin(d.in(0)); },
          .keeps = Keeps::inputs,
      });
}

Tensor cos(const Tensor& x, Caller at) {
  return apply_to_reals(Op::cos, x, at);
}

Definition detail::define_erf() {
  return unary_op<UnaryKind::erf>(
      "Erf", {
                 .name = "erf",
                 .infer = of_reals,
                 .derive =
                     [](const Derivation& d, std::size_t) {
                       return d.grad() *
                              (exp(-(d.in(0) * d.in(0))) * (2 * std::numbers::inv_sqrtpi));
                     },
                 .keeps = Keeps::inputs,
             });
}

Tensor erf(const Tensor& x, Caller at) {
  return apply_to_reals(Op::erf, x, at);
}

Definition detail::define_atan() {
  return unary_op<UnaryKind::atan>(
      "Atan", {
                  .name = "atan",
                  .infer = of_reals,
                  .derive = [](const Derivation& d,
                               std::size_t) { return d.grad() / (d.in(0) * d.in(0) + 1); },
                  .keeps = Keeps::inputs,
              });
}

Tensor atan(const Tensor& x, Caller at) {
  return apply_to_reals(Op::atan, x, at);
}

Definition detail::define_log1p() {
  return unary_op<UnaryKind::log1p>(
      "", {
              .name = "log1p",
              .infer = of_reals,
              .derive = [](const Derivation& d, std::size_t) { return d.grad() / (d.in(0) + 1); },
              .keeps = Keeps::inputs,
          });
}

Tensor log1p(const Tensor& x, Caller at) {
  return apply_to_reals(Op::log1p, x, at);
}

Definition detail::define_gelu() {
  return unary_op<UnaryKind::gelu>("", {.name = "gelu",
                                        .infer = of_reals,
                                        .derive = times_derivative<internal_op::gelu_derivative>,
                                        .keeps = Keeps::inputs});
}

Definition detail::define_gelu_derivative() {
  return unary_op<UnaryKind::gelu_derivative>("", {.name = "gelu_derivative", .infer = of_reals});
}

Definition detail::define_tanh_gelu() {
  return unary_op<UnaryKind::tanh_gelu>(
      "", {.name = "gelu",
           .infer = of_reals,
           .derive = times_derivative<internal_op::tanh_gelu_derivative>,
           .keeps = Keeps::inputs});
}

Definition detail::define_tanh_gelu_derivative() {
  return unary_op<UnaryKind::tanh_gelu_derivative>("",
                                                   {.name = "gelu_derivative", .infer = of_reals});
}

}  // namespace weft
