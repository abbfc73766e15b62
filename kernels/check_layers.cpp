// The GPU check's cases for products, convolutions, pools, attention and norms.

#include <fmt/core.h>

#include <limits>

#include "kernels/check_cases.hpp"

namespace weft::kernels {
namespace {

/// A square window over images of `size`.
constexpr Window square_window(Pair size, std::int64_t kernel, std::int64_t stride,
                               std::int64_t padding, std::int64_t dilation = 1) {
  Window window{
      size, {}, {kernel, kernel}, {stride, stride}, {padding, padding}, {dilation, dilation}};
  for (const std::size_t d : {0, 1}) {
    window.out[d] = ((size[d] + (2 * padding) - (dilation * (kernel - 1)) - 1) / stride) + 1;
  }
  return window;
}

/// The numbers of elements of a convolution's tensors.
struct ConvolutionSizes {
  explicit ConvolutionSizes(const Convolution& conv)
      : x(conv.batch * conv.in_channels * area(conv.window.in)),
        weight(conv.out_channels * conv.in_channels / conv.groups * area(conv.window.kernel)),
        y(conv.batch * conv.out_channels * area(conv.window.out)) {}

  std::int64_t x;
  std::int64_t weight;
  std::int64_t y;
};

KernelCases convolution_cases(std::string kernel,
                              void (*launch)(CheckRun&, const Convolution&, ConvolutionSizes)) {
  KernelCases all{std::move(kernel)};
  const auto add = [&](const char* name, const Convolution& conv, bool has_precision = false) {
    all.add(name, [=](CheckRun& run) { launch(run, conv, ConvolutionSizes(conv)); }, has_precision);
  };
  constexpr DType single = DType::float32;
  add("3 x 3", {single, 2, 16, 16, 1, square_window({7, 9}, 3, 1, 1)}, true);
  add("1 x 1", {single, 3, 16, 24, 1, square_window({5, 7}, 1, 1, 0)}, true);
  add("7 x 7 with stride 2", {single, 2, 3, 8, 1, square_window({13, 11}, 7, 2, 3)});
  add("depthwise", {single, 2, 6, 6, 6, square_window({9, 11}, 3, 2, 1)});
  add("float64, dilated, in groups",
      {DType::float64, 2, 4, 6, 2, square_window({9, 8}, 3, 1, 1, 2)});
  return all;
}

KernelCases pooling_cases(std::string kernel,
                          void (*launch)(CheckRun&, DType, std::int64_t, const Window&)) {
  KernelCases all{std::move(kernel)};
  for (const DType dtype : checked_floats) {
    all.add(fmt::format("3 x 3 of {}", to_string(dtype)),
            [=](CheckRun& run) { launch(run, dtype, 23, square_window({13, 15}, 3, 2, 1)); });
  }
  all.add("2 x 2", [=](CheckRun& run) {
    launch(run, DType::float32, 23, square_window({13, 14}, 2, 2, 0));
  });
  return all;
}

Attention launch_attention(CheckRun& run, AttentionInputs inputs, bool has_mask) {
  const std::int64_t queries = inputs.batch * inputs.heads * inputs.queries;
  const std::int64_t keys = inputs.batch * inputs.heads / inputs.group * inputs.keys;
  inputs.query = run.floats(queries * inputs.width, -1, 1);
  inputs.key = run.floats(keys * inputs.width, -1, 1);
  inputs.value = run.floats(keys * inputs.value_width, -1, 1);
  if (has_mask) {
    // The first query sees no key.
    const auto score = [&](std::int64_t i, double u) {
      return i < inputs.keys || u < 0.2 ? -std::numeric_limits<double>::infinity() : u;
    };
    const std::int64_t scores = inputs.queries * inputs.keys;
    inputs.mask = {run.input(DType::float32, inputs.batch * scores, score),
                   {scores, 0, inputs.keys, 1}};
  }
  if (inputs.dropout > 0) inputs.random_key = run.integers(1, 0, 0x1p50);
  const Attention kernel{inputs, run.output(queries * inputs.value_width), run.output(2 * queries)};
  run.launch(kernel);
  return kernel;
}

KernelCases attention_cases(std::string kernel, void (*then)(CheckRun&, const Attention&)) {
  KernelCases all{std::move(kernel)};
  const auto add = [&](const char* name, const AttentionInputs& inputs, bool has_mask,
                       bool has_precision) {
    all.add(
        name, [=](CheckRun& run) { then(run, launch_attention(run, inputs, has_mask)); },
        has_precision);
  };
  add("with a mask, dropout and shared heads",
      {.batch = 2,
       .heads = 2,
       .group = 2,
       .queries = 9,
       .keys = 21,
       .width = 12,
       .value_width = 7,
       .scale = 0.5,
       .causal = false,
       .dropout = 0.25,
       .kept_scale = 4 / 3.0F,
       .stream = 3},
      true, false);
  add("causal, with heads of 64", {1, 1, 1, 70, 70, 64, 64, 0.25, true}, false, true);
  return all;
}

/// The inputs lie on both sides of their mean, and not near it. So no rounding decides on which
/// side of the activation's corner an element falls.
Normalize launch_normalize(CheckRun& run, Normalization norm) {
  const std::int64_t features = norm.groups * norm.channels;
  const std::int64_t count = norm.batch * features * norm.inner;
  norm.x = static_cast<float*>(run.input(DType::float32, count, [&](std::int64_t i, double u) {
    return (norm.centred ? 3 : 0) + ((i % 2 == 0 ? 1 : -1) * (1 + u));
  }));
  norm.weight = run.floats(features, 1, 2);
  norm.bias = run.floats(features, -0.2, 0.2);
  const std::int64_t statistics = (norm.across_batch ? 1 : norm.batch) * norm.groups;
  const Normalize kernel{norm, run.output(count), run.output(statistics), run.output(statistics)};
  run.launch(kernel);
  return kernel;
}

KernelCases normalization_cases(std::string kernel, void (*then)(CheckRun&, const Normalize&)) {
  KernelCases all{std::move(kernel)};
  const auto add = [&](const char* name, const Normalization& norm) {
    all.add(name, [=](CheckRun& run) { then(run, launch_normalize(run, norm)); });
  };
  constexpr float eps = 1e-2F;
  add("batch norm and ReLU", {5, 2, 1, 3'301, true, true, eps, {.low = 0}});
  add("batch norm of features", {37, 41, 1, 1, true, true, eps});
  add("layer norm", {531, 1, 34, 1, false, true, eps});
  add("RMS norm", {1, 1, 16'411, 1, false, false, eps});
  add("group norm and leaky ReLU", {2, 3, 4, 45, false, true, eps, {.low = 0, .slope = 0.1F}});
  return all;
}

}  // namespace

template <>
KernelCases cases_of<Gemm>() {
  KernelCases all{"Gemm"};
  const auto add = [&](const Gemm& shape, bool has_bias, bool has_precision) {
    const auto describe = [=](CheckRun& run) {
      Gemm gemm = shape;
      gemm.a = run.input(gemm.dtype, gemm.batch * gemm.m * gemm.k);
      gemm.b = run.input(gemm.dtype, gemm.batch * gemm.k * gemm.n);
      gemm.bias = has_bias ? run.input(gemm.dtype, gemm.n) : nullptr;
      gemm.out = run.output(gemm.dtype, gemm.batch * gemm.m * gemm.n);
      run.launch(gemm);
    };
    all.add(fmt::format("{} of {} x {} x {} in {}", shape.batch, shape.m, shape.n, shape.k,
                        to_string(shape.dtype)),
            describe, has_precision);
  };
  // Tensor cores want multiples of 8.
  add({DType::float32, 1, 136, 40, 32, false, true}, true, true);
  add({DType::float32, 3, 9, 21, 35, true, false}, false, true);
  for (const DType dtype : checked_floats) {
    add({dtype, 2, 17, 13, 29, false, false}, true, false);
    add({dtype, 1, 5, 3, 1'031, true, true}, false, false);
  }
  return all;
}

template <>
KernelCases cases_of<Conv2d>() {
  return convolution_cases("Conv2d", [](CheckRun& run, const Convolution& c, ConvolutionSizes n) {
    run.launch(Conv2d{c, run.input(c.dtype, n.x), run.input(c.dtype, n.weight),
                      c.window.stride[0] == 1 ? run.input(c.dtype, c.out_channels) : nullptr,
                      run.output(c.dtype, n.y)});
  });
}

template <>
KernelCases cases_of<Conv2dInputGrad>() {
  return convolution_cases(
      "Conv2dInputGrad", [](CheckRun& run, const Convolution& c, ConvolutionSizes n) {
        run.launch(Conv2dInputGrad{c, run.input(c.dtype, n.y), run.input(c.dtype, n.weight),
                                   run.output(c.dtype, n.x)});
      });
}

template <>
KernelCases cases_of<Conv2dWeightGrad>() {
  return convolution_cases(
      "Conv2dWeightGrad", [](CheckRun& run, const Convolution& c, ConvolutionSizes n) {
        run.launch(Conv2dWeightGrad{c, run.input(c.dtype, n.y), run.input(c.dtype, n.x),
                                    run.output(c.dtype, n.weight)});
      });
}

template <>
KernelCases cases_of<MaxPool2d>() {
  return pooling_cases(
      "MaxPool2d", [](CheckRun& run, DType dtype, std::int64_t planes, const Window& window) {
        run.launch(MaxPool2d{dtype, planes, window, run.input(dtype, planes * area(window.in)),
                             run.output(dtype, planes * area(window.out))});
      });
}

template <>
KernelCases cases_of<MaxPool2dGrad>() {
  return pooling_cases(
      "MaxPool2dGrad", [](CheckRun& run, DType dtype, std::int64_t planes, const Window& window) {
        const std::int64_t count = planes * area(window.in);
        const auto with_ties = [](std::int64_t /*i*/, double u) { return u < 0.8 ? 0 : u; };
        run.launch(MaxPool2dGrad{dtype, planes, window, run.input(dtype, planes * area(window.out)),
                                 run.input(dtype, count, with_ties), run.output(dtype, count)});
      });
}

template <>
KernelCases cases_of<Attention>() {
  return attention_cases("Attention", [](CheckRun& /*run*/, const Attention& /*forward*/) {});
}

template <>
KernelCases cases_of<AttentionGrad>() {
  return attention_cases("AttentionGrad", [](CheckRun& run, const Attention& forward) {
    const AttentionInputs& in = forward.inputs;
    const std::int64_t queries = in.batch * in.heads * in.queries;
    const std::int64_t keys = in.batch * in.heads / in.group * in.keys;
    run.launch(AttentionGrad{in, forward.out, forward.statistics,
                             run.floats(queries * in.value_width), run.output(queries * in.width),
                             run.output(keys * in.width), run.output(keys * in.value_width)});
  });
}

template <>
KernelCases cases_of<Normalize>() {
  return normalization_cases("Normalize", [](CheckRun& /*run*/, const Normalize& /*forward*/) {});
}

template <>
KernelCases cases_of<NormalizeGrad>() {
  return normalization_cases("NormalizeGrad", [](CheckRun& run, const Normalize& forward) {
    const Normalization& norm = forward.norm;
    const std::int64_t features = norm.groups * norm.channels;
    float* const gradient = run.floats(norm.batch * features * norm.inner, -1, 2);
    run.overwrites(gradient);
    run.launch(NormalizeGrad{norm, forward.mean, forward.variance, gradient, gradient,
                             run.output(features), run.output(features)});
  });
}

}  // namespace weft::kernels
