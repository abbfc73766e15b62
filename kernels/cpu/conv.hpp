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

/// Whether by_depthwise() can run a float32 convolution: each group has one channel and one filter,
/// and a few rows fit in bounded scratch space.
bool is_depthwise(const Convolution& conv);

void by_depthwise(const Conv2d& kernel, Host& host);
void by_depthwise(const Conv2dInputGrad& kernel, Host& host);
void by_depthwise(const Conv2dWeightGrad& kernel, Host& host);

/// Whether by_depthwise_rows() can run a convolution for which is_depthwise() holds: its filters
/// are 3 x 3 or 5 x 5, with stride 1 or 2.
bool has_row_kernel(const Window& window);

void by_depthwise_rows(const Conv2d& kernel, Host& host);
void by_depthwise_rows(const Conv2dInputGrad& kernel, Host& host);
void by_depthwise_rows(const Conv2dWeightGrad& kernel, Host& host);

/// One group of a convolution with 3 x 3 filters, stride 1 and no dilation, by Winograd's method.
namespace winograd {

/// `flipped` rotates each filter by 180 degrees. The padding may be negative, and `bias` null.
void convolve(const Planes<const float>& x, const Planes<const float>& weight, bool flipped,
              Pair padding, const float* bias, const Planes<float>& y, Host& host);

void weight_grad(const Planes<const float>& y_grad, const Planes<const float>& x, Pair padding,
                 float* result, Host& host);

}  // namespace winograd

}  // namespace weft::kernels::cpu
