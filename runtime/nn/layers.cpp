#include <fmt/core.h>

#include <string>
#include <string_view>
#include <weft/nn.hpp>

#include "runtime/nn/init.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/atomic_update.hpp"
#include "runtime/tensor/source_frame.hpp"

namespace weft::nn {

using detail::check_size;
using detail::uniform_init;

namespace {

/// Checks a convolution's sizes, and gives the shape of its weight.
Shape filter_shape(std::string_view layer, std::int64_t in, std::int64_t out, const Shape& kernel,
                   std::int64_t groups) {
  check_size(layer, "in", in);
  check_size(layer, "out", out);
  check_size(layer, "groups", groups);
  if (in % groups != 0 || out % groups != 0) {
    throw Error(fmt::format("{}: {} and {} channels cannot both be split into {} groups", layer, in,
                            out, groups));
  }
  Shape shape{out, in / groups};
  for (const Dim& length : kernel) {
    check_size(layer, "the kernel's size", length);
    shape.push_back(length);
  }
  return shape;
}

Shape lengths_of(std::int64_t size) {
  return {size};
}

Shape lengths_of(Size2d size) {
  return {size.height, size.width};
}

Shape lengths_of(Size3d size) {
  return {size.depth, size.height, size.width};
}

}  // namespace

Linear::Linear(std::int64_t in, std::int64_t out, bool with_bias, Caller at) : Layer(at) {
  check_size("Linear", "in", in);
  check_size("Linear", "out", out);
  weight = add_parameter("weight", uniform_init({out, in}, in));
  if (with_bias) bias = add_parameter("bias", uniform_init({out}, in));
}

Tensor Linear::forward(const Tensor& x) {
  return linear(x, weight, bias);
}

Conv1d::Conv1d(std::int64_t in, std::int64_t out, std::int64_t kernel, const Conv1dOptions& options,
               bool with_bias, Caller at)
    : Layer(at), options_(options) {
  const Shape shape = filter_shape("Conv1d", in, out, {kernel}, options.groups);
  const std::int64_t fan_in = shape.numel() / out;
  weight = add_parameter("weight", uniform_init(shape, fan_in));
  if (with_bias) bias = add_parameter("bias", uniform_init({out}, fan_in));
}

Tensor Conv1d::forward(const Tensor& x) {
  return conv1d(x, weight, bias, options_);
}

Conv2d::Conv2d(std::int64_t in, std::int64_t out, Size2d kernel, const Conv2dOptions& options,
               bool with_bias, Caller at)
    : Layer(at), options_(options) {
  const Shape shape = filter_shape("Conv2d", in, out, lengths_of(kernel), options.groups);
  const std::int64_t fan_in = shape.numel() / out;
  weight = add_parameter("weight", uniform_init(shape, fan_in));
  if (with_bias) bias = add_parameter("bias", uniform_init({out}, fan_in));
}

Tensor Conv2d::forward(const Tensor& x) {
  return conv2d(x, weight, bias, options_);
}

Conv3d::Conv3d(std::int64_t in, std::int64_t out, Size3d kernel, const Conv3dOptions& options,
               bool with_bias, Caller at)
    : Layer(at), options_(options) {
  const Shape shape = filter_shape("Conv3d", in, out, lengths_of(kernel), options.groups);
  const std::int64_t fan_in = shape.numel() / out;
  weight = add_parameter("weight", uniform_init(shape, fan_in));
  if (with_bias) bias = add_parameter("bias", uniform_init({out}, fan_in));
}

Tensor Conv3d::forward(const Tensor& x) {
  return conv3d(x, weight, bias, options_);
}

template <class Size>
ConvTranspose<Size>::ConvTranspose(std::int64_t in, std::int64_t out, Size kernel,
                                   const ConvTransposeOptions<Size>& options, bool with_bias,
                                   Caller at)
    : Layer(at), options_(options) {
  Shape shape = filter_shape("ConvTranspose", in, out, lengths_of(kernel), options.groups);
  shape[0] = in;
  shape[1] = out / options.groups;
  const std::int64_t fan_in = shape.numel() / in;
  weight = add_parameter("weight", uniform_init(shape, fan_in));
  if (with_bias) bias = add_parameter("bias", uniform_init({out}, fan_in));
}

template <class Size>
Tensor ConvTranspose<Size>::forward(const Tensor& x) {
  if constexpr (std::same_as<Size, Size3d>) {
    return conv_transpose3d(x, weight, bias, options_);
  } else if constexpr (std::same_as<Size, Size2d>) {
    return conv_transpose2d(x, weight, bias, options_);
  } else {
    return conv_transpose1d(x, weight, bias, options_);
  }
}

template class ConvTranspose<std::int64_t>;
template class ConvTranspose<Size2d>;
template class ConvTranspose<Size3d>;

Embedding::Embedding(std::int64_t count, std::int64_t width, Caller at) : Layer(at) {
  check_size("Embedding", "count", count);
  check_size("Embedding", "width", width);
  const detail::Untracked untracked;
  weight = add_parameter(
      "weight", detail::initial_weight({count, width}, [&] { return randn({count, width}); }));
}

Tensor Embedding::forward(const Tensor& indices) {
  return embedding(indices, weight);
}

RNNCell::RNNCell(std::int64_t in, std::int64_t hidden, Caller at) : Layer(at) {
  check_size("RNNCell", "in", in);
  check_size("RNNCell", "hidden", hidden);
  weight_ih = add_parameter("weight_ih", uniform_init({hidden, in}, hidden));
  weight_hh = add_parameter("weight_hh", uniform_init({hidden, hidden}, hidden));
  bias_ih = add_parameter("bias_ih", uniform_init({hidden}, hidden));
  bias_hh = add_parameter("bias_hh", uniform_init({hidden}, hidden));
}

Tensor RNNCell::operator()(const Tensor& x, const Tensor& hidden, Caller at) {
  const Scope scope(*this, at);
  const Tensor input = linear(x, weight_ih, bias_ih);
  if (hidden.shape() != input.shape()) {
    detail::fail(
        fmt::format("RNNCell: the input {} needs a hidden state of {}, and got {}",
                    to_string(x.shape()), to_string(input.shape()), to_string(hidden.shape())),
        at);
  }
  return tanh(input + linear(hidden, weight_hh, bias_hh));
}

Tensor RNNCell::forward(const Tensor& x) {
  const Tensor input = linear(x, weight_ih, bias_ih);
  // The zero state is still multiplied by weight_hh, so that weight_hh gets a zero gradient and not
  // none.
  return tanh(input + linear(zeros_like(input), weight_hh, bias_hh));
}

Dropout::Dropout(double p) : p_(p) {
  detail::check_probability("Dropout", "p", p);
}

Tensor Dropout::forward(const Tensor& x) {
  return dropout(x, p_, is_training());
}

Norm::Norm(const Shape& shape, const NormOptions& settings, Caller at)
    : Layer(at), options(settings) {
  for (const Dim& length : shape) check_size("a norm", "the size", length);
  if (!options.affine) return;
  const detail::Untracked untracked;
  weight = add_parameter("weight", ones(shape));
  bias = add_parameter("bias", zeros(shape));
}

BatchNorm::BatchNorm(std::int64_t channels, const NormOptions& settings, Caller at)
    : Norm({channels}, settings, at) {
  const detail::Untracked untracked;
  running_mean = add_buffer("running_mean", zeros({channels}));
  running_var = add_buffer("running_var", ones({channels}));
  num_batches_tracked = add_buffer("num_batches_tracked", zeros({}, DType::int64));
}

Tensor BatchNorm::forward(const Tensor& x) {
  const bool training = is_training();
  const Tensor y = batch_norm(x, running_mean, running_var, weight, bias,
                              {training, options.momentum, options.eps});
  if (training) {
    detail::AtomicUpdate count;
    count.assign(num_batches_tracked, num_batches_tracked + 1);
    count.require(y);
    count.commit();
  }
  return y;
}

LayerNorm::LayerNorm(const Shape& shape, const NormOptions& settings, Caller at)
    : Norm(shape, settings, at), shape_(shape) {}

Tensor LayerNorm::forward(const Tensor& x) {
  return layer_norm(x, shape_, weight, bias, options.eps);
}

GroupNorm::GroupNorm(std::int64_t groups, std::int64_t channels, const NormOptions& settings,
                     Caller at)
    : Norm({channels}, settings, at), groups_(groups) {
  detail::check_parts("GroupNorm", channels, groups, "groups");
}

Tensor GroupNorm::forward(const Tensor& x) {
  return group_norm(x, groups_, weight, bias, options.eps);
}

RMSNorm::RMSNorm(const Shape& shape, std::optional<double> eps, Caller at) : Layer(at), eps_(eps) {
  for (const Dim& length : shape) check_size("RMSNorm", "the size", length);
  const detail::Untracked untracked;
  weight = add_parameter("weight", ones(shape));
}

Tensor RMSNorm::forward(const Tensor& x) {
  return rms_norm(x, weight.shape(), weight, eps_);
}

Sequential& Sequential::push_back(std::shared_ptr<Module> module, Caller at) {
  modules_.push_back(&add_module(std::to_string(modules_.size()), std::move(module), at));
  return *this;
}

Module& Sequential::operator[](std::size_t index) const {
  if (index >= size()) {
    throw Error(fmt::format("Sequential: index {} is out of range for {} modules", index, size()));
  }
  return *modules_[index];
}

Tensor Sequential::forward(const Tensor& x) {
  Tensor value = x;
  for (Module* module : modules_) value = (*module)(value);
  return value;
}

}  // namespace weft::nn
