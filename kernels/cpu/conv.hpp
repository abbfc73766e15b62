#pragma once

// The convolution methods among which conv.cpp chooses, besides the one in conv_direct.hpp.

#include "kernels/cpu/batch_layout.hpp"
#include "kernels/cpu_library.hpp"

namespace weft::kernels::cpu {

/// Convolution by im2col and a matrix product. Handles every type and geometry, in scratch space of
/// a fixed size.
void by_im2col(const Conv2d& kernel, Host& host);
void by_im2col(const Conv2dInputGrad& kernel, Host& host);
void by_im2col(const Conv2dWeightGrad& kernel, Host& host);

/// Computes the weight's gradient for one group with few channels. The convolution must satisfy
/// can_repack().
void small_conv_weight_grad(const Window& window, const Planes<const float>& y_grad,
                            const Planes<const float>& x, float* weight_grad, Host& host);

}  // namespace weft::kernels::cpu
