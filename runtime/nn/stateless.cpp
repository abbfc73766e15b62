// Layers without parameters or buffers, each of which wraps one function.

#include <weft/nn.hpp>

namespace weft::nn {

using X = const Tensor&;

Lambda::Lambda(std::function<Tensor(const Tensor&)> function) : function_(std::move(function)) {}

Tensor Lambda::forward(const Tensor& x) {
  return function_(x);
}

ReLU::ReLU() : Lambda([](X x) { return relu(x); }) {}

ReLU6::ReLU6() : Lambda([](X x) { return relu6(x); }) {}

LeakyReLU::LeakyReLU(double negative_slope)
    : Lambda([=](X x) { return leaky_relu(x, negative_slope); }) {}

ELU::ELU(double alpha) : Lambda([=](X x) { return elu(x, alpha); }) {}

GELU::GELU(Gelu form) : Lambda([=](X x) { return gelu(x, form); }) {}

SiLU::SiLU() : Lambda([](X x) { return silu(x); }) {}

Softplus::Softplus(double beta, double threshold)
    : Lambda([=](X x) { return softplus(x, beta, threshold); }) {}

Tanh::Tanh() : Lambda([](X x) { return tanh(x); }) {}

Sigmoid::Sigmoid() : Lambda([](X x) { return sigmoid(x); }) {}

Hardtanh::Hardtanh(double min, double max) : Lambda([=](X x) { return hardtanh(x, min, max); }) {}

Hardsigmoid::Hardsigmoid() : Lambda([](X x) { return hardsigmoid(x); }) {}

Hardswish::Hardswish() : Lambda([](X x) { return hardswish(x); }) {}

Softmax::Softmax(std::int64_t axis) : Lambda([=](X x) { return softmax(x, axis); }) {}

LogSoftmax::LogSoftmax(std::int64_t axis) : Lambda([=](X x) { return log_softmax(x, axis); }) {}

Flatten::Flatten() : Lambda([](X x) { return flatten(x, 1); }) {}

MaxPool1d::MaxPool1d(std::int64_t kernel, const Pool1dOptions& options)
    : Lambda([=](X x) { return max_pool1d(x, kernel, options); }) {}

MaxPool2d::MaxPool2d(Size2d kernel, const Pool2dOptions& options)
    : Lambda([=](X x) { return max_pool2d(x, kernel, options); }) {}

AvgPool1d::AvgPool1d(std::int64_t kernel, const AvgPool1dOptions& options)
    : Lambda([=](X x) { return avg_pool1d(x, kernel, options); }) {}

AvgPool2d::AvgPool2d(Size2d kernel, const AvgPool2dOptions& options)
    : Lambda([=](X x) { return avg_pool2d(x, kernel, options); }) {}

AdaptiveAvgPool1d::AdaptiveAvgPool1d(std::int64_t out)
    : Lambda([=](X x) { return adaptive_avg_pool1d(x, out); }) {}

AdaptiveAvgPool2d::AdaptiveAvgPool2d(Size2d out)
    : Lambda([=](X x) { return adaptive_avg_pool2d(x, out); }) {}

AdaptiveMaxPool1d::AdaptiveMaxPool1d(std::int64_t out)
    : Lambda([=](X x) { return adaptive_max_pool1d(x, out); }) {}

AdaptiveMaxPool2d::AdaptiveMaxPool2d(Size2d out)
    : Lambda([=](X x) { return adaptive_max_pool2d(x, out); }) {}

MaxPool3d::MaxPool3d(Size3d kernel, const Pool3dOptions& options)
    : Lambda([=](X x) { return max_pool3d(x, kernel, options); }) {}

AvgPool3d::AvgPool3d(Size3d kernel, const AvgPool3dOptions& options)
    : Lambda([=](X x) { return avg_pool3d(x, kernel, options); }) {}

AdaptiveAvgPool3d::AdaptiveAvgPool3d(Size3d out)
    : Lambda([=](X x) { return adaptive_avg_pool3d(x, out); }) {}

AdaptiveMaxPool3d::AdaptiveMaxPool3d(Size3d out)
    : Lambda([=](X x) { return adaptive_max_pool3d(x, out); }) {}

Upsample::Upsample(const InterpolateOptions& options)
    : Lambda([=](X x) { return interpolate(x, options); }) {}

}  // namespace weft::nn
