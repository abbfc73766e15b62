#pragma once

// The methods of convolution, besides contraction.hpp, among which conv.cpp chooses.

#include "kernels/cpu/batch_layout.hpp"
#include "kernels/cpu_library.hpp"

namespace weft::kernels::cpu {

/// For every type and geometry, in fixed scratch space.
void by_im2col(const Conv2d& kernel, Host& host);
void by_im2col(const Conv2dInputGrad& kernel, Host& host);
void by_im2col(const Conv2dWeightGrad& kernel, Host& host);

/// The weight's gradient for one group with few channels, whose window can_repack.
void thin_weight_grad(const Window& window, const Planes<const float>& y_grad,
                      const Planes<const float>& x, float* weight_grad, Host& host);

}  // namespace weft::kernels::cpu
