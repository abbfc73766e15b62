// Element-wise ops with two or three inputs. They broadcast by reading with strides, without a
// copy.

#include <weft/functional.hpp>

#include "runtime/ops/helpers.hpp"
#include "runtime/ops/promotion.hpp"

namespace weft {

using namespace detail;

namespace {

using BinaryKind = kernels::Binary::Kind;

Shape broadcast(const Shape& a, const Shape& b) {
  if (const std::optional<Shape> common = common_shape(a, b)) return *common;
  throw Error(fmt::format("{} and {} cannot be broadcast together", to_string(a), to_string(b)));
}

Spec joined(const Spec& a, const Spec& b) {
  require_same_type(a, b);
  return {a.dtype, broadcast(a.shape, b.shape)};
}

std::vector<Spec> of_anything(const Signature& s) {
  return {joined(s.in(0), s.in(1))};
}

std::vector<Spec> of_two_numbers(const Signature& s) {
  require(s.in(0).dtype != DType::boolean, "is not defined for bool");
  return of_anything(s);
}

std::vector<Spec> of_two_reals(const Signature& s) {
  require_floating(s.in(0));
  return of_anything(s);
}

/// Completes the definition of an op that one Binary kernel computes. `onnx_name` is empty if ONNX
/// has no such op.
template <BinaryKind kind>
Definition binary_op(std::string_view onnx_name, Definition op) {
  op.min_inputs = op.max_inputs = 2;
  op.is_elementwise = true;
  op.kernel = kind;
  op.onnx_name = onnx_name;
  op.run = [](const Run& r) {
    const Shape& shape = r.out().shape;
    r.backend.launch(kernels::Binary{kind, r.in(0).spec.dtype, grid_of(shape),
                                     read_as(r.in(0), shape), read_as(r.in(1), shape),
                                     r.reuse_or_allocate()});
  };
  return op;
}

/// Converts both operands to `dtype` and dispatches `op`. A number becomes a tensor at the other
/// operand's place.
Tensor apply_as(DType dtype, Op op, const Operand& a, const Operand& b) {
  const auto* tensor = std::get_if<Tensor>(&a.value);
  if (tensor == nullptr) tensor = std::get_if<Tensor>(&b.value);
  const Place place = tensor == nullptr ? Place() : tensor->place();
  // The op and its conversions share one record of the caller's line.
  std::optional<Frame> frame;
  if (!place.is_home()) frame.emplace(a.at);
  std::vector<Tensor> inputs;
  inputs.reserve(2);
  inputs.push_back(as_tensor(a, dtype, place, a.at));
  inputs.push_back(as_tensor(b, dtype, place, a.at));
  return apply(op, std::move(inputs), {}, a.at);
}

bool fits(const Operand& operand, DType dtype) {
  const auto* number = std::get_if<Scalar>(&operand.value);
  if (number != nullptr) return detail::fits(*number, dtype);
  return wider(type_of(operand), dtype) == dtype;
}

/// The result type of an op that selects one of its operands, such as maximum or where. Throws if a
/// number operand would wrap around in that type.
DType type_of_choice(std::string_view function, const Operand& a, const Operand& b) {
  const DType dtype = result_type(a, b);
  for (const Operand* operand : {&a, &b}) {
    Check{function, a.at}(std::holds_alternative<Tensor>(operand->value) || fits(*operand, dtype),
                          "the number does not fit in {}", dtype);
  }
  return dtype;
}

/// Multiplies by repeated squaring, which is exact for integers.
Tensor whole_power(Tensor base, std::int64_t exponent) {
  Tensor result = ones_like(base);
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = result * base;
    if (exponent > 1) base = base * base;
  }
  return result;
}

/// The gradient of a maximum or minimum for the input `own`. At a tie, each input gets half.
Tensor extremum_gradient(const Tensor& gradient, const Tensor& beaten, const Tensor& own,
                         const Tensor& other) {
  const Tensor tied = eq(own, other);
  return where(beaten, 0, where(tied, gradient / 2, gradient));
}

std::vector<Spec> of_comparison(const Signature& s) {
  return {{DType::boolean, joined(s.in(0), s.in(1)).shape}};
}

/// Integers are compared by their true values, so every uint8 is less than 300.
Tensor compare(Op op, const Operand& a, const Operand& b) {
  const DType dtype = result_type(a, b);
  const bool wraps = dtype == DType::uint8 && !(fits(a, dtype) && fits(b, dtype));
  return apply_as(wraps ? DType::int64 : dtype, op, a, b);
}

}  // namespace

Definition detail::define_add() {
  return binary_op<BinaryKind::add>(
      "Add", {
                 .name = "add",

                 .infer = of_anything,
                 .derive = [](const Derivation& d, std::size_t) { return d.grad(); },
             });
}

Tensor operator+(const Operand& a, const Operand& b) {
  return apply_as(result_type(a, b), Op::add, a, b);
}

Definition detail::define_sub() {
  return binary_op<BinaryKind::sub>(
      "Sub", {
                 .name = "sub",

                 .infer = of_two_numbers,
                 .derive =
                     [](const Derivation& d, std::size_t input) {
                       return input == 0 ? d.grad() : -sum_to(d.grad(), d.in(1).shape());
                     },
             });
}

Tensor operator-(const Operand& a, const Operand& b) {
  return apply_as(result_type(a, b), Op::sub, a, b);
}

Definition detail::define_mul() {
  return binary_op<BinaryKind::mul>(
      "Mul", {
                 .name = "mul",

                 .infer = of_anything,
                 .derive = [](const Derivation& d,
                              std::size_t input) { return d.grad() * d.in(1 - input); },
                 .keeps = Keeps::inputs,
             });
}

Tensor operator*(const Operand& a, const Operand& b) {
  return apply_as(result_type(a, b), Op::mul, a, b);
}

Definition detail::define_div() {
  return binary_op<BinaryKind::div>(
      "Div", {
                 .name = "div",

                 .infer = of_two_reals,
                 .derive =
                     [](const Derivation& d, std::size_t input) {
                       const Tensor& b = d.in(1);
                       return input == 0 ? d.grad() / b : d.grad() * -(d.in(0) / b / b);
                     },
                 .keeps = Keeps::inputs,
             });
}

Tensor operator/(const Operand& a, const Operand& b) {
  return apply_as(wider(result_type(a, b), DType::float32), Op::div, a, b);
}

Tensor floor_divide(const Operand& a, const Operand& b) {
  const Frame frame(a.at);
  const DType dtype = result_type(a, b);
  Check{"floor_divide", a.at}(dtype != DType::boolean, "is not defined for bool");
  // A number is rounded to the result's type first, so that x // x is 1.
  const auto* tensor = std::get_if<Tensor>(&a.value);
  if (tensor == nullptr) tensor = std::get_if<Tensor>(&b.value);
  const auto widened = [&](const Operand& x) {
    return as_tensor(x, dtype, tensor == nullptr ? Place() : tensor->place(), a.at)
        .to(DType::float64);
  };
  const Tensor dividend = widened(a);
  return floor(dividend / widened(b)).to(dtype);
}

Tensor remainder(const Operand& a, const Operand& b) {
  const Frame frame(a.at);
  return a - floor_divide(a, b) * b;
}

Definition detail::define_pow() {
  return binary_op<BinaryKind::pow>(
      "Pow", {
                 .name = "pow",

                 .infer = of_two_reals,
                 .derive =
                     [](const Derivation& d, std::size_t input) {
                       const Tensor& a = d.in(0);
                       const Tensor& b = d.in(1);
                       // a^0 is constant in a, and 0^b in b; the formulas would give 0 * infinity
                       // there.
                       if (input == 0) return where(eq(b, 0), 0, d.grad() * (b * pow(a, b - 1)));
                       const Tensor at_zero = eq(a, 0);
                       const Tensor flat = at_zero * ge(b, 0);
                       const Tensor power = pow(a, b);
                       return d.grad() * where(flat, 0, power * log(a));
                     },
                 .keeps = Keeps::inputs,
             });
}

Tensor pow(const Operand& base, const Operand& exponent) {
  const Frame frame(base.at);
  const DType dtype = result_type(base, exponent);
  const auto* tensor = std::get_if<Tensor>(&base.value);
  const auto* number = std::get_if<Scalar>(&exponent.value);
  const auto* whole = std::get_if<std::int64_t>(number);
  if (is_floating(dtype)) {
    const auto* real = std::get_if<double>(number);
    const bool square = (whole != nullptr && *whole == 2) || (real != nullptr && *real == 2);
    return square ? apply_as(dtype, Op::mul, base, base) : apply_as(dtype, Op::pow, base, exponent);
  }
  Check{"pow", base.at}(tensor != nullptr && whole != nullptr && *whole >= 0,
                        "between integers, the exponent must be a number that is not negative; "
                        "convert one side to a floating type");
  return whole_power(tensor->to(dtype), *whole);
}

Definition detail::define_maximum() {
  return binary_op<BinaryKind::maximum>("Max", {
                                                   .name = "maximum",

                                                   .infer = of_anything,
                                                   .derive =
                                                       [](const Derivation& d, std::size_t input) {
                                                         const Tensor& own = d.in(input);
                                                         const Tensor& other = d.in(1 - input);
                                                         return extremum_gradient(
                                                             d.grad(), lt(own, other), own, other);
                                                       },
                                                   .keeps = Keeps::inputs,
                                               });
}

Tensor maximum(const Operand& a, const Operand& b) {
  return apply_as(type_of_choice("maximum", a, b), Op::maximum, a, b);
}

Definition detail::define_minimum() {
  return binary_op<BinaryKind::minimum>("Min", {
                                                   .name = "minimum",

                                                   .infer = of_anything,
                                                   .derive =
                                                       [](const Derivation& d, std::size_t input) {
                                                         const Tensor& own = d.in(input);
                                                         const Tensor& other = d.in(1 - input);
                                                         return extremum_gradient(
                                                             d.grad(), gt(own, other), own, other);
                                                       },
                                                   .keeps = Keeps::inputs,
                                               });
}

Tensor minimum(const Operand& a, const Operand& b) {
  return apply_as(type_of_choice("minimum", a, b), Op::minimum, a, b);
}

// The derivative of relu.
Definition detail::define_gate() {
  return binary_op<BinaryKind::gate>(
      "", {
              .name = "gate",

              .infer = of_two_reals,
              .derive = [](const Derivation& d, std::size_t) { return gate(d.grad(), d.in(1)); },
              .keeps = Keeps::inputs,
              .constant_inputs = 0b10,
          });
}

Tensor detail::gate(const Tensor& a, const Tensor& b) {
  return apply(Op::gate, {a, b});
}

Definition detail::define_equal() {
  return binary_op<BinaryKind::equal>("Equal", {.name = "equal", .infer = of_comparison});
}

Tensor eq(const Operand& a, const Operand& b) {
  return compare(Op::equal, a, b);
}

Definition detail::define_not_equal() {
  return binary_op<BinaryKind::not_equal>("", {.name = "not_equal", .infer = of_comparison});
}

Tensor ne(const Operand& a, const Operand& b) {
  return compare(Op::not_equal, a, b);
}

Definition detail::define_less() {
  return binary_op<BinaryKind::less>("Less", {.name = "less", .infer = of_comparison});
}

Tensor lt(const Operand& a, const Operand& b) {
  return compare(Op::less, a, b);
}

Tensor gt(const Operand& a, const Operand& b) {
  return compare(Op::less, b, a);
}

Definition detail::define_less_equal() {
  return binary_op<BinaryKind::less_equal>("LessOrEqual",
                                           {.name = "less_equal", .infer = of_comparison});
}

Tensor le(const Operand& a, const Operand& b) {
  return compare(Op::less_equal, a, b);
}

Tensor ge(const Operand& a, const Operand& b) {
  return compare(Op::less_equal, b, a);
}

Definition detail::define_where() {
  return {
      .name = "where",
      .min_inputs = 3,
      .is_elementwise = true,
      .onnx_name = "Where",
      .infer = [](const Signature& s) -> std::vector<Spec> {
        require(s.in(0).dtype == DType::boolean, "the condition must be bool, and is {}", s.in(0));
        const Spec values = joined(s.in(1), s.in(2));
        return {{values.dtype, broadcast(s.in(0).shape, values.shape)}};
      },
      .run =
          [](const Run& r) {
            const Shape& shape = r.out().shape;
            r.backend.launch(kernels::Where{r.out().dtype, grid_of(shape), read_as(r.in(0), shape),
                                            read_as(r.in(1), shape), read_as(r.in(2), shape),
                                            r.allocate()});
          },
      .derive =
          [](const Derivation& d, std::size_t input) {
            return input == 1 ? where(d.in(0), d.grad(), 0) : where(d.in(0), 0, d.grad());
          },
      .keeps = Keeps::inputs,
      .constant_inputs = 0b1,
  };
}

Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  const DType dtype = type_of_choice("where", a, b);
  const Place place = condition.place();
  return apply(Op::where,
               {condition, as_tensor(a, dtype, place, a.at), as_tensor(b, dtype, place, a.at)}, {},
               a.at);
}

}  // namespace weft
