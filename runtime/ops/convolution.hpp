#pragma once

#include "runtime/ir/op_definition.hpp"

namespace weft::detail {

/// The greatest kernel size, stride, padding and dilation. It is far beyond any real model, and
/// small enough that no arithmetic on a window overflows.
inline constexpr std::int64_t max_window_setting = 65536;

/// What a pool's ceil_mode adds after an axis: the positions by which a last window may extend past
/// the padding. That window still starts inside the axis.
std::int64_t ceil_mode_overhang(const Dim& length, std::int64_t kernel, std::int64_t stride,
                                std::int64_t padding);

/// Validates a convolution's attributes and inputs, and returns the kernel's description of it. The
/// batch size in the result is meaningful only if that of `x` is fixed.
kernels::Convolution convolution(const Settings& s, const Spec& x, const Spec& weight);

}  // namespace weft::detail
