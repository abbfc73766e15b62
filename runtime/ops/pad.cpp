// Padding, composed of other ops.

#include <algorithm>
#include <weft/functional.hpp>

#include "runtime/ops/helpers.hpp"

namespace weft {

using namespace detail;

namespace {

using Mode = PadOptions::Mode;

// So that no arithmetic on the amounts overflows.
constexpr std::int64_t max_amount = std::int64_t{1} << 44;

struct Margins {
  std::int64_t axis;
  std::int64_t before;
  std::int64_t after;
};

Tensor fill_margins(const Tensor& x, const Margins& margins, double value) {
  const auto [axis, before, after] = margins;
  const auto margin = [&](std::int64_t length) {
    return full(with_length(x.shape(), margins.axis, length), value, x.dtype(), x.place());
  };
  const Dim stop = x.size(axis) + std::min<std::int64_t>(after, 0);
  std::vector<Tensor> parts;
  if (before > 0) parts.push_back(margin(before));
  parts.push_back(before < 0 || after < 0 ? slice(x, axis, std::max<std::int64_t>(-before, 0), stop)
                                          : x);
  if (after > 0) parts.push_back(margin(after));
  return cat(parts, axis);
}

/// For each position along the padded axis, the index of the element of `x` to copy there.
Tensor sources(const Tensor& x, const Margins& margins, Mode mode) {
  const Dim length = x.size(margins.axis);
  const Dim last = length - 1;
  const Tensor i = arange(margins.before + length + margins.after, x.place()) - margins.before;
  if (mode == Mode::reflect) return last - abs(last - abs(i));
  if (mode == Mode::replicate) return clamp(i, 0, last);
  const Tensor wrapped_back = i - gt(i, last) * length;
  return wrapped_back + lt(i, 0) * length;
}

/// The widest margin that a mode can fill from an axis of this length.
std::int64_t reach(Mode mode, std::int64_t length) {
  if (mode == Mode::reflect) return length - 1;
  return mode == Mode::circular || (mode == Mode::replicate && length == 0) ? length : max_amount;
}

}  // namespace

Tensor pad(const Tensor& x, const std::vector<std::int64_t>& amounts, const PadOptions& options,
           Caller at) {
  const Frame frame(at);
  const Check check{"pad", at};
  const Shape shape = x.shape();
  check(amounts.size() % 2 == 0 && amounts.size() <= 2 * shape.rank(),
        "{} must be pairs, and at most one for each axis of {}", amounts, shape);
  Tensor result = x;
  for (std::int64_t i = 0; 2 * i < std::ssize(amounts); ++i) {
    const Margins margins{rank_of(shape) - 1 - i, amounts[2 * i], amounts[2 * i + 1]};
    const auto [axis, before, after] = margins;
    if (before == 0 && after == 0) continue;
    const bool is_named = shape[axis].has_named_length();
    check(shape[axis].is_fixed() || is_named, "axis {} of {} depends on the batch size", axis,
          shape);
    // A named length that is too short for its margins fails when the plan runs.
    const std::int64_t length = is_named ? max_amount : shape[axis].factor();
    check(std::min(before, after) >= -length &&
              std::max(before, after) <= reach(options.mode, length) && before + after >= -length,
          "axis {} of {} cannot be padded by {} and {} in this mode", axis, shape, before, after);
    result = options.mode == Mode::constant
                 ? fill_margins(result, margins, options.value)
                 : index_select(result, axis, sources(result, margins, options.mode));
  }
  return result.cell() == x.cell() ? reshape(x, shape) : result;
}

}  // namespace weft
