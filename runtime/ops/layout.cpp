// Ops that rearrange elements. A reshape shares its input's memory; the others copy.

#include <algorithm>
#include <numeric>
#include <weft/functional.hpp>
#include <weft/interceptor.hpp>

#include "runtime/ops/helpers.hpp"
#include "runtime/ops/promotion.hpp"
#include "runtime/tensor/free_length.hpp"

namespace weft {

using namespace detail;

namespace {

Integers all_axes(const Shape& shape) {
  Integers axes(shape.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

/// The address of the first element of `array` at position `start` along `axis`.
std::byte* address(const Array& array, std::size_t axis, std::int64_t start) {
  const auto offset = static_cast<std::size_t>(start * dense_strides(array.spec.shape)[axis]);
  return array.data<std::byte>() + offset * size_of(array.spec.dtype);
}

/// Copies `part` into the output, from position `start` of an axis on.
void paste(const Run& r, const Array& part, std::size_t axis, std::int64_t start) {
  // The compiler may have had the part written in place already: see place_cat_inputs.
  if (part.spec.count() == 0 || part.data() == address(r.outputs[0], axis, start)) return;
  const Shape& shape = part.spec.shape;
  r.backend.launch(kernels::Copy{part.spec.dtype, grid_of(shape), read_as(part, shape),
                                 address(r.outputs[0], axis, start), dense_strides(r.out().shape)});
}

/// Fills an output from `in`.
void copy(const Run& r, const kernels::Strided& in, std::size_t output = 0) {
  const auto& [dtype, shape] = r.out(output);
  void* out = r.allocate(output);
  if (r.out(output).count() == 0) return;
  r.backend.launch(kernels::Copy{dtype, grid_of(shape), in, out, dense_strides(shape)});
}

constexpr std::string_view free_axis =
    "axis {} of {} depends on the batch size, or on another free length";

// The most inputs of one cat instruction. The derivative for each part adds up the lengths of all
// the parts before it, which takes quadratic time.
constexpr std::ptrdiff_t most_parts = 256;
// The most outputs of one split instruction: as many lengths as an encoded attribute can hold.
constexpr std::ptrdiff_t most_pieces = 32;
constexpr std::string_view too_many_pieces = "gives from 1 to {} pieces, not {}";

}  // namespace

Definition detail::define_reshape() {
  return {
      .name = "reshape",
      .fields = {{"shape", Kind::shape}},
      .infer = [](const Signature& s) -> std::vector<Spec> {
        require(s.in(0).shape.numel() == s.shape(0).numel(),
                "{} and {} differ in their number of elements", s.in(0).shape, s.shape(0));
        return {{s.in(0).dtype, s.shape(0)}};
      },
      .run = [](const Run& r) { r.alias(); },
      .derive = [](const Derivation& d, std::size_t) { return shaped(d.grad(), d.in(0).shape()); },
  };
}

Tensor reshape(const Tensor& x, const Shape& shape, Caller at) {
  const auto* open = std::find(shape.begin(), shape.end(), Dim(-1));
  if (open == shape.end()) return apply(Op::reshape, {x}, {shape}, at);

  const Check check{"reshape", at};
  const auto axis = static_cast<std::size_t>(open - shape.begin());
  const Shape rest = with_length(shape, axis, one);
  check(std::ranges::all_of(rest, [](Dim length) { return length.factor() > 0; }),
        "beside a -1, the lengths of {} must be positive", shape);
  // One length at a time, since their product might overflow.
  Dim left = x.shape().numel();
  for (const Dim& length : rest) {
    const std::optional<Dim> quotient = exact_quotient(left, length);
    check(quotient.has_value(), "no length in place of -1 turns {} into {}", x.shape(), shape);
    left = *quotient;
  }
  return apply(Op::reshape, {x}, {with_length(shape, axis, left)}, at);
}

Tensor detail::shaped(const Tensor& x, const Shape& shape) {
  return x.shape() == shape ? x : reshape(x, shape);
}

Tensor flatten(const Tensor& x, std::int64_t first, Caller at) {
  const Shape shape = x.rank() == 0 ? Shape{1} : x.shape();
  const std::int64_t axis = Check{"flatten", at}.axis(first, shape);
  const Dim length = part_of(shape, axis, shape.rank()).numel();
  return reshape(x, spliced(shape, axis, shape.rank(), {length}), at);
}

Tensor squeeze(const Tensor& x, std::int64_t axis, Caller at) {
  const Check check{"squeeze", at};
  const Shape shape = x.rank() == 0 ? Shape{1} : x.shape();
  axis = check.axis(axis, shape);
  // For a free axis, whether it is removed would depend on the batch size.
  check(shape[axis].is_fixed(), free_axis, axis, shape);
  return reshape(x, shape[axis] == one ? spliced(shape, axis, axis + 1, {}) : shape, at);
}

Tensor unsqueeze(const Tensor& x, std::int64_t axis, Caller at) {
  axis = Check{"unsqueeze", at}.axis(axis, x.shape(), 1);
  return reshape(x, spliced(x.shape(), axis, axis, {1}), at);
}

Definition detail::define_broadcast() {
  return {
      .name = "broadcast",
      .fields = {{"shape", Kind::shape}},
      .infer = [](const Signature& s) -> std::vector<Spec> {
        require(common_shape(s.in(0).shape, s.shape(0)) == s.shape(0),
                "{} cannot be broadcast to {}", s.in(0).shape, s.shape(0));
        return {{s.in(0).dtype, s.shape(0)}};
      },
      .run =
          [](const Run& r) {
            if (r.in(0).spec.count() == r.out().count()) {
              r.alias();
            } else {
              copy(r, read_as(r.in(0), r.out().shape));
            }
          },
      .derive = [](const Derivation& d, std::size_t) { return d.grad(); },
  };
}

Tensor broadcast_to(const Tensor& x, const Shape& shape, Caller at) {
  return apply(Op::broadcast, {x}, {shape}, at);
}

Definition detail::define_permute() {
  return {
      .name = "permute",
      .fields = {{"axes", Kind::integers}},
      .infer = [](const Signature& s) -> std::vector<Spec> {
        const Shape& shape = s.in(0).shape;
        require(std::ranges::is_permutation(s.integers(0), all_axes(shape)),
                "{} does not name each axis of {} once", s.integers(0), shape);
        Spec out{s.in(0).dtype};
        for (const std::int64_t axis : s.integers(0)) out.shape.push_back(shape[axis]);
        return {out};
      },
      .run =
          [](const Run& r) {
            const Integers& axes = r.integers(0);
            const kernels::Extents dense = dense_strides(r.in(0).spec.shape);
            kernels::Strided in{r.in(0).data()};
            for (std::size_t i = 0; i < axes.size(); ++i) in.strides[i] = dense[axes[i]];
            copy(r, in);
          },
      .derive =
          [](const Derivation& d, std::size_t) {
            const Integers& axes = d.integers(0);
            Integers inverse(axes.size());
            for (std::int64_t i = 0; i < std::ssize(axes); ++i) inverse[axes[i]] = i;
            return permute(d.grad(), inverse);
          },
  };
}

Tensor permute(const Tensor& x, const std::vector<std::int64_t>& axes, Caller at) {
  Integers from_front = axes;
  for (std::int64_t& axis : from_front) axis = Check{"permute", at}.axis(axis, x.shape());
  return apply(Op::permute, {x}, {from_front}, at);
}

Tensor transpose(const Tensor& x, std::int64_t a, std::int64_t b, Caller at) {
  const Check check{"transpose", at};
  const Shape shape = x.shape();
  const std::int64_t more = x.rank() == 0 ? 1 : 0;  // A tensor without axes counts as having one.
  a = check.axis(a, shape, more);
  b = check.axis(b, shape, more);
  Integers axes = all_axes(shape);
  if (a != b) std::swap(axes[a], axes[b]);
  return permute(x, axes, at);
}

Definition detail::define_slice() {
  return {
      .name = "slice",
      .fields = {{"axis", Kind::integer}, {"start", Kind::integer}, {"stop", Kind::integer}},
      .infer = [](const Signature& s) -> std::vector<Spec> {
        const Shape& shape = s.in(0).shape;
        const std::size_t axis = require_axis(s.integer(0), shape);
        const std::int64_t start = s.integer(1);
        const std::int64_t stop = s.integer(2);
        require(shape[axis].is_fixed(), free_axis, axis, shape);
        require(0 <= start && start <= stop && stop <= shape[axis].factor(),
                "{}:{} is out of range for axis {} of {}", start, stop, axis, shape);
        return {{s.in(0).dtype, with_length(shape, axis, stop - start)}};
      },
      .run =
          [](const Run& r) {
            copy(r,
                 {address(r.in(0), r.integer(0), r.integer(1)), dense_strides(r.in(0).spec.shape)});
          },
      .derive =
          [](const Derivation& d, std::size_t) {
            const std::int64_t length = d.in(0).size(d.integer(0));
            return apply(Op::unslice, {d.grad()}, {d.integer(0), d.integer(1), length});
          },
  };
}

Tensor slice(const Tensor& x, std::int64_t axis, Dim start, Dim stop, Caller at) {
  axis = Check{"slice", at}.axis(axis, x.shape());
  const Dim length = x.shape()[axis];
  if (length.has_named_length() || (length.is_fixed() && !(start.is_fixed() && stop.is_fixed()))) {
    // Nothing can be clamped to a length that is not known, except a stop that means "the end".
    const auto position = [&](const Dim& i) {
      if (i.is_fixed() && i.factor() >= INT32_MAX) return length;
      return i.factor() < 0 ? i + length : i;
    };
    return narrow(x, axis, position(start), position(stop) - position(start), at);
  }
  // The op's `infer` rejects an axis that depends on the batch size.
  const auto clamped = [size = length.factor()](std::int64_t i) {
    return std::clamp<std::int64_t>(i < 0 ? i + size : i, 0, size);
  };
  return apply(Op::slice, {x}, {axis, clamped(start), std::max(clamped(start), clamped(stop))}, at);
}

// A slice whose bounds may be free lengths. The bounds are checked once their values are known.
Definition detail::define_narrow() {
  return {
      .name = "narrow",
      .fields = {{"axis", Kind::integer}, {"start_and_length", Kind::shape}},
      .infer = [](const Signature& s) -> std::vector<Spec> {
        const Shape& shape = s.in(0).shape;
        const std::size_t axis = require_axis(s.integer(0), shape);
        const Shape& range = s.shape(1);
        require(range.rank() == 2, "needs a start and a length, and got {}", range);
        require(shape[axis].is_fixed() || shape[axis].has_named_length(), free_axis, axis, shape);
        const bool is_known = range.is_fixed() && shape[axis].is_fixed();
        require(range[0].factor() >= 0 && range[1].factor() >= 0 &&
                    (!is_known || range[1].factor() <= shape[axis].factor() - range[0].factor()),
                "{} elements from position {} are out of range for axis {} of {}", range[1],
                range[0], axis, shape);
        return {{s.in(0).dtype, with_length(shape, axis, range[1])}};
      },
      .decompose = [](const Settings& s, std::span<const Tensor> inputs) -> std::vector<Tensor> {
        const std::int64_t start = s.shape(1)[0];
        const std::int64_t length = s.shape(1)[1];
        return {apply(Op::slice, {inputs[0]}, {s.integer(0), start, start + length})};
      },
  };
}

Tensor narrow(const Tensor& x, std::int64_t axis, Dim start, Dim length, Caller at) {
  axis = Check{"narrow", at}.axis(axis, x.shape());
  if (start.factor() < 0) start = start + x.shape()[axis];
  return apply(Op::narrow, {x}, {axis, Shape{start, length}}, at);
}

Tensor select(const Tensor& x, std::int64_t axis, std::int64_t index, Caller at) {
  const Check check{"select", at};
  const Shape shape = x.shape();
  axis = check.axis(axis, shape);
  if (shape[axis].has_named_length()) return squeeze(narrow(x, axis, index, 1, at), axis, at);
  check(shape[axis].is_fixed(), free_axis, axis, shape);
  const std::int64_t length = shape[axis];
  check(index >= -length && index < length, "index {} is out of range for axis {} of {}", index,
        axis, shape);
  if (index < 0) index += length;
  return squeeze(slice(x, axis, index, index + 1, at), axis, at);
}

// Puts a slice back among zeros: the derivative of slice.
Definition detail::define_unslice() {
  return {
      .name = "unslice",
      .fields = {{"axis", Kind::integer}, {"start", Kind::integer}, {"length", Kind::integer}},
      .infer = [](const Signature& s) -> std::vector<Spec> {
        const Shape& shape = s.in(0).shape;
        const std::size_t axis = require_axis(s.integer(0), shape);
        const std::int64_t start = s.integer(1);
        const std::int64_t length = s.integer(2);
        require(shape[axis].is_fixed(), free_axis, axis, shape);
        require(0 <= start && start <= length && shape[axis].factor() <= length - start,
                "axis {} of {} does not fit at {} in a length of {}", axis, shape, start, length);
        return {{s.in(0).dtype, with_length(shape, axis, length)}};
      },
      .run =
          [](const Run& r) {
            r.backend.launch(kernels::Fill{r.out().dtype, r.out().count(), 0, 0, r.allocate()});
            paste(r, r.in(0), r.integer(0), r.integer(1));
          },
      .derive =
          [](const Derivation& d, std::size_t) {
            const std::int64_t axis = d.integer(0);
            return slice(d.grad(), axis, d.integer(1), d.integer(1) + d.in(0).size(axis));
          },
  };
}

Definition detail::define_cat() {
  return {
      .name = "cat",
      .max_inputs = most_parts,
      .fields = {{"axis", Kind::integer}},
      .infer = [](const Signature& s) -> std::vector<Spec> {
        const Spec& first = s.in(0);
        const std::size_t axis = require_axis(s.integer(0), first.shape);
        Dim total = 0;
        for (const Spec* part : s.inputs) {
          require_same_type(first, *part);
          require(part->shape.rank() == first.shape.rank() &&
                      with_length(part->shape, axis, first.shape[axis]) == first.shape,
                  "{} and {} may differ only along axis {}", first.shape, part->shape, axis);
          total = total + part->shape[axis];
        }
        return {{first.dtype, with_length(first.shape, axis, total)}};
      },
      .run =
          [](const Run& r) {
            const std::int64_t axis = r.integer(0);
            r.allocate();
            std::int64_t start = 0;
            for (const Array* part : r.inputs) {
              paste(r, *part, axis, start);
              start += std::int64_t{part->spec.shape[axis]};
            }
          },
      .derive =
          [](const Derivation& d, std::size_t input) {
            const std::int64_t axis = d.integer(0);
            Dim start = 0;
            for (const Tensor& before : d.inputs.first(input)) start = start + before.size(axis);
            return slice(d.grad(), axis, start, start + d.in(input).size(axis));
          },
  };
}

Tensor cat(const std::vector<Tensor>& parts, std::int64_t axis, Caller at) {
  const Check check{"cat", at};
  check(!parts.empty(), "needs at least one tensor");
  axis = check.axis(axis, parts[0].shape());
  DType dtype = parts[0].dtype();
  for (const Tensor& part : parts) dtype = wider(dtype, part.dtype());
  std::vector<Tensor> inputs = parts;
  for (Tensor& input : inputs) input = input.to(dtype, at);
  if (std::ssize(inputs) <= most_parts) return apply(Op::cat, std::move(inputs), {axis}, at);

  std::vector<Tensor> groups;
  for (auto first = inputs.begin(); first != inputs.end();) {
    const auto stop = first + std::min(most_parts, inputs.end() - first);
    groups.push_back(apply(Op::cat, {first, stop}, {axis}, at));
    first = stop;
  }
  return cat(groups, axis, at);
}

Tensor stack(const std::vector<Tensor>& parts, std::int64_t axis, Caller at) {
  const Check check{"stack", at};
  check(!parts.empty(), "needs at least one tensor");
  const Shape shape = parts[0].shape();
  axis = check.axis(axis, shape, 1);
  std::vector<Tensor> layers = parts;
  for (Tensor& layer : layers) {
    check(layer.shape() == shape, "{} and {} differ in shape", shape, layer.shape());
    layer = unsqueeze(layer, axis, at);
  }
  return cat(layers, axis, at);
}

// Split is an op of its own, and not one slice for each piece, since the gradient of each slice
// would be as large as the whole input.
Definition detail::define_split() {
  return {
      .name = "split",
      .fields = {{"axis", Kind::integer}, {"lengths", Kind::integers}},
      .infer =
          [](const Signature& s) {
            const Shape& shape = s.in(0).shape;
            const std::size_t axis = require_axis(s.integer(0), shape);
            const Integers& lengths = s.integers(1);
            require(shape[axis].is_fixed(), free_axis, axis, shape);
            require(!lengths.empty() && std::ssize(lengths) <= most_pieces, too_many_pieces,
                    most_pieces, lengths.size());
            std::vector<Spec> pieces;
            Dim total = 0;
            for (const std::int64_t length : lengths) {
              pieces.push_back({s.in(0).dtype, with_length(shape, axis, length)});
              total = total + length;
            }
            require(total == shape[axis], "the lengths {} do not add up to axis {} of {}", lengths,
                    axis, shape);
            return pieces;
          },
      .run =
          [](const Run& r) {
            const kernels::Extents strides = dense_strides(r.in(0).spec.shape);
            std::int64_t start = 0;
            for (std::size_t i = 0; i < r.outputs.size(); ++i) {
              copy(r, {address(r.in(0), r.integer(0), start), strides}, i);
              start += r.integers(1)[i];
            }
          },
      .derive =
          [](const Derivation& d, std::size_t) {
            return cat({d.gradients.begin(), d.gradients.end()}, d.integer(0));
          },
  };
}

std::vector<Tensor> split_with_sizes(const Tensor& x, const std::vector<std::int64_t>& lengths,
                                     std::int64_t axis, Caller at) {
  const Check check{"split", at};
  axis = check.axis(axis, x.shape());
  if (std::ssize(lengths) <= most_pieces) {
    return dispatch({Op::split, {x}, {axis, lengths}, {}, at});
  }

  std::vector<Integers> groups;
  Integers totals;
  for (auto first = lengths.begin(); first != lengths.end();) {
    const auto stop = first + std::min(most_pieces, lengths.end() - first);
    groups.emplace_back(first, stop);
    totals.push_back(std::accumulate(first, stop, Dim(0)));
    first = stop;
  }
  std::vector<Tensor> pieces;
  auto group = groups.begin();
  for (const Tensor& part : split_with_sizes(x, totals, axis, at)) {
    std::ranges::move(split_with_sizes(part, *group++, axis, at), std::back_inserter(pieces));
  }
  return pieces;
}

std::vector<Tensor> split(const Tensor& x, std::int64_t length, std::int64_t axis, Caller at) {
  const Check check{"split", at};
  check(length > 0, "the length must be above 0, and is {}", length);
  // The op's `infer` rejects a length that is not fixed.
  const std::int64_t total = x.shape()[check.axis(axis, x.shape())].factor();
  const std::int64_t count = total == 0 ? 1 : (total - 1) / length + 1;
  constexpr std::int64_t most = 1 << 20;
  check(count <= most, too_many_pieces, most, count);
  Integers lengths(count, length);
  lengths.back() = total - (count - 1) * length;
  return split_with_sizes(x, lengths, axis, at);
}

}  // namespace weft
