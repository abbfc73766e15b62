// Products of matrices.

#include "runtime/ops/helpers.hpp"
#include "runtime/tensor/access.hpp"

namespace weft {

using namespace detail;

namespace {

/// An operand of matmul: its leading (batch) axes, and its rows and columns after any
/// transposition.
struct Matrices {
  Matrices(const Shape& shape, bool transposed)
      : stack(part_of(shape, 0, shape.rank() - 2)),
        rows(shape[shape.rank() - (transposed ? 1 : 2)]),
        columns(shape[shape.rank() - (transposed ? 2 : 1)]) {}

  Shape stack;
  Dim rows;
  Dim columns;
};

Shape stacked(Shape stack, Dim rows, Dim columns) {
  stack.push_back(rows);
  stack.push_back(columns);
  return stack;
}

Tensor product(const Tensor& a, bool transpose_a, const Tensor& b, bool transpose_b) {
  return apply(Op::matmul, {a, b},
               {std::int64_t{transpose_a ? 1 : 0}, std::int64_t{transpose_b ? 1 : 0}});
}

/// [..., n] as one matrix of n columns.
Shape as_rows(const Shape& shape) {
  const std::size_t last = shape.rank() - 1;
  return {part_of(shape, 0, last).numel(), shape[last]};
}

Tensor as_rows(const Tensor& x) {
  return shaped(x, as_rows(x.shape()));
}

constexpr std::string_view inner_mismatch = "{} and {} disagree on the inner dimension";

}  // namespace

// The kernel reads either side transposed, so the derivative copies nothing.
Definition detail::define_matmul() {
  return {
      .name = "matmul",
      .min_inputs = 2,
      .fields = {{"transpose_a", Kind::integer}, {"transpose_b", Kind::integer}},
      .infer = [](const Signature& s) -> std::vector<Spec> {
        const Shape& left = s.in(0).shape;
        const Shape& right = s.in(1).shape;
        require_floating(s.in(0));
        require_same_type(s.in(0), s.in(1));
        require(left.rank() >= 2 && right.rank() >= 2, "{} and {} must be matrices", left, right);
        const Matrices a(left, require_flag(s.integer(0)));
        const Matrices b(right, require_flag(s.integer(1)));
        require(a.columns == b.rows, inner_mismatch, left, right);
        require(a.stack == b.stack, "{} and {} disagree on the leading axes", left, right);
        return {{s.in(0).dtype, stacked(a.stack, a.rows, b.columns)}};
      },
      .run =
          [](const Run& r) {
            const bool transpose_a = r.integer(0) != 0;
            const bool transpose_b = r.integer(1) != 0;
            const Matrices a(r.in(0).spec.shape, transpose_a);
            const Matrices b(r.in(1).spec.shape, transpose_b);
            r.backend.launch(kernels::Gemm{r.out().dtype, a.stack.numel(), a.rows, b.columns,
                                           a.columns, transpose_a, transpose_b, r.in(0).data(),
                                           r.in(1).data(), nullptr, r.allocate()});
          },
      .derive =
          [](const Derivation& d, std::size_t input) {
            const Tensor& a = d.in(0);
            const Tensor& b = d.in(1);
            const Tensor& g = d.grad();
            const bool ta = d.integer(0) != 0;
            const bool tb = d.integer(1) != 0;
            if (input == 0) return ta ? product(b, tb, g, true) : product(g, false, b, !tb);
            return tb ? product(g, true, a, ta) : product(a, !ta, g, false);
          },
      .keeps = Keeps::inputs,
  };
}

Tensor matmul(const Tensor& a, const Tensor& b, Caller at) {
  const Frame frame(at);
  const Check check{"matmul", at};
  check(a.rank() > 0 && b.rank() > 0, "{} and {} must each have an axis", a.shape(), b.shape());
  // The op checks this too, but its error would name the reshaped operands and not the caller's.
  check(a.dtype() == b.dtype(), "{} and {} differ in type", spec_of(a), spec_of(b));
  check.floating(a.dtype());

  // A vector is a row on the left and a column on the right, and the result lacks that axis.
  const Tensor left = a.rank() == 1 ? unsqueeze(a, 0) : a;
  const Tensor right = b.rank() == 1 ? unsqueeze(b, 1) : b;
  const Matrices l(left.shape(), false);
  const Matrices r(right.shape(), false);
  check(l.columns == r.rows, inner_mismatch, a.shape(), b.shape());
  const std::optional<Shape> common = common_shape(l.stack, r.stack);
  check(common.has_value(), "{} and {} disagree on the leading axes", a.shape(), b.shape());
  const Shape stack = common.value_or(Shape());
  Shape shape = stack;
  if (a.rank() > 1) shape.push_back(l.rows);
  if (b.rank() > 1) shape.push_back(r.columns);

  // If the right side is a single matrix, the left stack is multiplied as one tall matrix.
  if (right.rank() == 2) return shaped(product(as_rows(left), false, right, false), shape);

  const auto repeated = [&](const Tensor& x, const Matrices& m) {
    return m.stack == stack ? x : broadcast_to(x, stacked(stack, m.rows, m.columns));
  };
  const Tensor lefts = repeated(left, l);
  return shaped(product(lefts, false, repeated(right, r), false), shape);
}

// Inputs: x, the weight, and perhaps a bias.
Definition detail::define_linear() {
  return {
      .name = "linear",
      .min_inputs = 2,
      .max_inputs = 3,
      .infer = [](const Signature& s) -> std::vector<Spec> {
        const Shape& x = s.in(0).shape;
        const Shape& weight = s.in(1).shape;
        require_floating(s.in(0));
        for (const Spec* input : s.inputs) require_same_type(s.in(0), *input);
        require(weight.rank() == 2, "the weight must be [out, in], and is {}", weight);
        require(x.rank() > 0 && x[x.rank() - 1] == weight[1],
                "the input {} must end in the {} features that the weight {} takes", x, weight[1],
                weight);
        if (s.inputs.size() == 3) {
          require(s.in(2).shape == Shape{weight[0]}, "the bias {} does not fit the weight {}",
                  s.in(2).shape, weight);
        }
        return {{s.in(0).dtype, with_length(x, x.rank() - 1, weight[0])}};
      },
      .run =
          [](const Run& r) {
            const Shape out = as_rows(r.out().shape);
            const void* bias = r.inputs.size() == 3 ? r.in(2).data() : nullptr;
            r.backend.launch(kernels::Gemm{r.out().dtype, 1, out[0], out[1], r.in(1).spec.shape[1],
                                           false, true, r.in(0).data(), r.in(1).data(), bias,
                                           r.allocate()});
          },
      .derive =
          [](const Derivation& d, std::size_t input) {
            if (input == 0) return matmul(d.grad(), d.in(1));
            if (input == 2) return d.grad();
            const Tensor rows = as_rows(d.grad());
            return product(rows, true, as_rows(d.in(0)), false);
          },
      .keeps = Keeps::inputs,
  };
}

Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias, Caller at) {
  std::vector<Tensor> inputs{x, weight};
  if (bias) inputs.push_back(*bias);
  return apply(Op::linear, std::move(inputs), {}, at);
}

}  // namespace weft
