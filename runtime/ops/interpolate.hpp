#pragma once

#include <weft/functional.hpp>

#include "runtime/ops/helpers.hpp"

namespace weft::detail {

/// floor(length * scale).
Dim scaled_length(const Check& check, const Dim& length, double scale);

// Each function samples `x` along an axis at `positions`, a list of real numbers in which the
// elements lie at 0, 1, 2 and so on. The edge elements repeat beyond the ends.

/// The positions must be whole numbers.
Tensor sample_nearest(const Tensor& x, std::int64_t axis, const Tensor& positions);
Tensor sample_linear(const Tensor& x, std::int64_t axis, const Tensor& positions);
/// By Keys's cubic convolution, whose parameter is `a`.
Tensor sample_cubic(const Tensor& x, std::int64_t axis, const Tensor& positions, double a = -0.75);

}  // namespace weft::detail
