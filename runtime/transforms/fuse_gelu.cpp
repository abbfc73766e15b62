// Models write a GELU's arithmetic in many orders, so it is recognised by algebra: each value is
// expanded as a polynomial, and compared with x / 2 * (1 + step(x)).

#include <array>
#include <cmath>
#include <numbers>

#include "runtime/ops/internal_ops.hpp"
#include "runtime/transforms/forward_passes.hpp"

namespace weft::detail {
namespace {

/// A polynomial in a tensor x, up to its cube, and in the erf or tanh of a GELU of x.
struct Polynomial {
  static constexpr std::size_t powers = 4;
  /// The coefficients of the powers of x, and then those of their products with the step.
  using Coefficients = std::array<double, 2 * powers>;

  std::optional<Id> x;
  std::optional<Op> gelu;  ///< The form of the GELU whose step it contains.
  Coefficients coefficients{};

  /// Allows for constants that were written with seven digits.
  bool has(const Coefficients& expected) const {
    return std::ranges::equal(coefficients, expected, [](double a, double b) {
      return std::abs(a - b) <= 3e-7 * std::abs(b);
    });
  }
};

/// A zero with the variables of both, unless they have different ones.
std::optional<Polynomial> zero_for(const Polynomial& a, const Polynomial& b) {
  if ((a.x && b.x && a.x != b.x) || (a.gelu && b.gelu && a.gelu != b.gelu)) return {};
  return Polynomial{a.x ? a.x : b.x, a.gelu ? a.gelu : b.gelu};
}

std::optional<Polynomial> sum_of_polynomials(const Polynomial& a, const Polynomial& b) {
  std::optional<Polynomial> sum = zero_for(a, b);
  if (!sum) return {};
  std::ranges::transform(a.coefficients, b.coefficients, sum->coefficients.begin(), std::plus());
  return sum;
}

std::optional<Polynomial> product_of_polynomials(const Polynomial& a, const Polynomial& b) {
  constexpr std::size_t powers = Polynomial::powers;
  std::optional<Polynomial> product = zero_for(a, b);
  if (!product) return {};
  for (std::size_t i = 0; i < 2 * powers; ++i) {
    for (std::size_t j = 0; j < 2 * powers; ++j) {
      const double term = a.coefficients[i] * b.coefficients[j];
      if (term == 0) continue;
      if ((i % powers) + (j % powers) >= powers || (i >= powers && j >= powers)) return {};
      product->coefficients[i + j] += term;
    }
  }
  return product;
}

std::optional<Polynomial> step_of(Op op, const Polynomial& inner) {
  using std::numbers::sqrt2, std::numbers::inv_sqrtpi;
  constexpr double slope = sqrt2 * inv_sqrtpi;
  const bool is_exact = op == Op::erf;
  if (!(is_exact ? inner.has({0, 1 / sqrt2}) : inner.has({0, slope, 0, slope * 0.044715})))
    return {};
  return Polynomial{
      inner.x, is_exact ? internal_op::gelu : internal_op::tanh_gelu, {0, 0, 0, 0, 1}};
}

/// The instruction's result, from those of its inputs. Nothing if it is no such polynomial.
std::optional<Polynomial> expand(const Instruction& instruction,
                                 const std::function<Polynomial(Id)>& of) {
  const auto in = [&](std::size_t i) { return of(instruction.inputs[i]); };
  switch (instruction.op) {
    case Op::add: return sum_of_polynomials(in(0), in(1));
    case Op::mul: return product_of_polynomials(in(0), in(1));
    case Op::div:
      if (in(1).x) return {};
      return product_of_polynomials(in(0), {.coefficients = {1 / in(1).coefficients[0]}});
    case Op::pow: {
      const std::optional<Polynomial> square = product_of_polynomials(in(0), in(0));
      if (!square || in(1).coefficients != Polynomial::Coefficients{3}) return {};
      return product_of_polynomials(*square, in(0));
    }
    case Op::erf:
    case Op::tanh: return step_of(instruction.op, in(0));
    default: return {};
  }
}

}  // namespace

void fuse_gelu(Program& program) {
  const Producers producers(program);
  std::vector<std::optional<Polynomial>> expansions(program.specs.size());
  const std::function of = [&](Id id) {
    return expansions[id].value_or(Polynomial{id, {}, {0, 1}});
  };
  for (Instruction& instruction : program.instructions) {
    if (instruction.outputs.size() != 1) continue;
    const Id result = instruction.outputs[0];
    if (program.specs[result].dtype != DType::float32) continue;
    const float number = producers.number(result);
    const std::optional<Polynomial> found =
        std::isnan(number) ? expand(instruction, of) : Polynomial{.coefficients = {number}};
    if (found && found->x && found->gelu && found->has({0, 0.5, 0, 0, 0, 0.5})) {
      instruction.op = *found->gelu;
      instruction.inputs = {*found->x};
    } else {
      expansions[result] = found;
    }
  }
}

}  // namespace weft::detail
