// Ops that create tensors: constants, ranges and random numbers.

#include <numbers>
#include <weft/interceptor.hpp>

#include "runtime/ops/helpers.hpp"
#include "runtime/tensor/access.hpp"

namespace weft {

using namespace detail;

// The fill value is the attribute `real` for a floating type, and `integer` otherwise. It is
// multiplied by the number of elements of the shape `times`, which lets it depend on free lengths.
Definition detail::define_full() {
  return {
      .name = "full",
      .min_inputs = 0,
      .fields = {{"shape", Kind::shape},
                 {"dtype", Kind::dtype},
                 {"real", Kind::real},
                 {"integer", Kind::integer},
                 {"times", Kind::shape}},
      .infer = [](const Signature& s) -> std::vector<Spec> {
        if (s.shape(4).rank() > 0) Spec{DType::uint8, s.shape(4)}.check();
        return {{s.dtype(1), s.shape(0)}};
      },
      .run =
          [](const Run& r) {
            const std::int64_t times = r.shape(4).numel();
            auto integer = static_cast<std::int64_t>(static_cast<std::uint64_t>(r.integer(3)) *
                                                     static_cast<std::uint64_t>(times));
            if (r.out().dtype == DType::boolean) integer = integer == 0 ? 0 : 1;
            r.backend.launch(kernels::Fill{r.out().dtype, r.out().count(),
                                           r.real(2) * static_cast<double>(times), integer,
                                           r.allocate()});
          },
  };
}

bool detail::fits(const Scalar& number, DType dtype) {
  if (dtype != DType::int64 && dtype != DType::uint8) return true;
  const bool bytes = dtype == DType::uint8;
  if (const auto* real = std::get_if<double>(&number)) {
    return bytes ? *real >= 0 && *real <= 255 : *real >= -0x1p63 && *real < 0x1p63;
  }
  Dim value = 0;
  if (const auto* integer = std::get_if<std::int64_t>(&number)) value = *integer;
  if (const auto* dim = std::get_if<Dim>(&number)) value = *dim;
  return !bytes || (value.is_fixed() && value.factor() >= 0 && value.factor() <= 255);
}

Tensor detail::constant(const Shape& shape, const Scalar& number, DType dtype, const Place& place,
                        Caller at) {
  double real = 0;
  std::int64_t integer = 0;
  Shape times;
  const auto take = [&](auto value) {
    if (is_floating(dtype)) {
      real = static_cast<double>(value);
    } else {
      integer =
          dtype == DType::boolean ? static_cast<bool>(value) : static_cast<std::int64_t>(value);
    }
  };
  if (const auto* dim = std::get_if<Dim>(&number); dim != nullptr && dim->has_named_length()) {
    const int sign = dim->factor() < 0 ? -1 : 1;
    take(sign);
    times = {*dim * sign};
  } else if (dim != nullptr && !dim->is_fixed()) {
    take(dim->factor());
    times = {Dim(1, dim->degree())};
  } else if (const auto* value = std::get_if<double>(&number)) {
    take(*value);
  } else {
    take(std::visit([](auto whole) { return static_cast<std::int64_t>(whole); }, number));
  }
  // Every op with a number comes here, and a list in braces would copy both shapes twice.
  Call call{Op::full, {}, {}, place, at};
  call.attributes.reserve(5);
  call.attributes.emplace_back(shape);
  call.attributes.emplace_back(dtype);
  call.attributes.emplace_back(real);
  call.attributes.emplace_back(integer);
  call.attributes.emplace_back(times);
  return std::move(dispatch(call).at(0));
}

Tensor full(const Shape& shape, const Operand& number, DType dtype, const Place& place) {
  const Check check{"full", number.at};
  check(std::holds_alternative<Scalar>(number.value),
        "needs a number; for a tensor, use broadcast_to");
  const auto& value = std::get<Scalar>(number.value);
  check(fits(value, dtype), "the number does not fit in {}", dtype);
  return constant(shape, value, dtype, place, number.at);
}

Tensor zeros(const Shape& shape, DType dtype, const Place& place, Caller at) {
  return full(shape, {0, at}, dtype, place);
}

Tensor ones(const Shape& shape, DType dtype, const Place& place, Caller at) {
  return full(shape, {1, at}, dtype, place);
}

Tensor zeros_like(const Tensor& x, Caller at) {
  return zeros(x.shape(), x.dtype(), x.place(), at);
}

Tensor ones_like(const Tensor& x, Caller at) {
  return ones(x.shape(), x.dtype(), x.place(), at);
}

Definition detail::define_arange() {
  return {
      .name = "arange",
      .min_inputs = 0,
      .fields = {{"shape", Kind::shape}},
      .infer = [](const Signature& s) -> std::vector<Spec> { return {{DType::int64, s.shape(0)}}; },
      .run =
          [](const Run& r) {
            r.backend.launch(
                kernels::Iota{r.out().count(), static_cast<std::int64_t*>(r.allocate())});
          },
  };
}

Tensor arange(Dim count, const Place& place, Caller at) {
  return dispatch({Op::arange, {}, {Shape{count}}, place, at}).at(0);
}

void detail::require_random_key(const Spec& key) {
  require(key == Spec{DType::int64, {}} || key == Spec{DType::int64, {5}},
          "the key must be int64[], and is {}", key);
}

// The random key is an input, so that a plan draws new numbers each time that it runs.
Definition detail::define_uniform() {
  return {
      .name = "uniform",
      .fields = {{"shape", Kind::shape}, {"dtype", Kind::dtype}, {"stream", Kind::integer}},
      .infer = [](const Signature& s) -> std::vector<Spec> {
        require_random_key(s.in(0));
        const Spec out{s.dtype(1), s.shape(0)};
        require_floating(out);
        return {out};
      },
      .run =
          [](const Run& r) {
            r.backend.launch(kernels::Uniform{
                r.out().dtype, r.out().count(), r.in(0).data<std::int64_t>(),
                static_cast<std::uint64_t>(r.integer(2)), r.allocate(), r.in(0).spec.count() > 1});
          },
  };
}

Tensor rand(const Shape& shape, DType dtype, const Place& place, Caller at) {
  Check{"rand", at}.floating(dtype);
  const auto [key, stream] = next_random(place, at);
  return apply(Op::uniform, {key}, {shape, dtype, stream}, at);
}

// The Box-Muller transform, of two streams of uniform numbers.
Definition detail::define_normal() {
  return {
      .name = "normal",
      .fields = {{"shape", Kind::shape},
                 {"dtype", Kind::dtype},
                 {"stream", Kind::integer},
                 {"second_stream", Kind::integer}},
      .infer = define_uniform().infer,
      .decompose = [](const Settings& s, std::span<const Tensor> inputs) -> std::vector<Tensor> {
        const auto uniform = [&](std::size_t stream) {
          return apply(Op::uniform, {inputs[0]}, {s.shape(0), s.dtype(1), s.integer(stream)});
        };
        // 1 - u is never 0, so the logarithm is finite.
        const Tensor radius = sqrt(-2 * log(1 - uniform(2)));
        const Tensor angle = 2 * std::numbers::pi * uniform(3);
        return {radius * cos(angle)};
      },
  };
}

Tensor randn(const Shape& shape, DType dtype, const Place& place, Caller at) {
  Check{"randn", at}.floating(dtype);
  const auto [key, stream] = next_random(place, at);
  return apply(Op::normal, {key}, {shape, dtype, stream, next_random(place, at).second}, at);
}

Tensor detail::drop(const Tensor& x, double p, const Tensor& key, std::int64_t stream) {
  const Tensor uniform = apply(Op::uniform, {key}, {x.shape(), DType::float32, stream});
  const Tensor kept = ge(uniform, p).to(x.dtype());
  return x * (kept * (p < 1 ? 1 / (1 - p) : 0));
}

Tensor dropout(const Tensor& x, double p, bool training, Caller at) {
  const Frame frame(at);
  const Check check{"dropout", at};
  check(p >= 0 && p <= 1, "p must be between 0 and 1, and is {}", p);
  if (!training || p == 0) return reshape(x, x.shape());
  check.floating(x.dtype());
  const auto [key, stream] = next_random(x.place(), at);
  return drop(x, p, key, stream);
}

}  // namespace weft
