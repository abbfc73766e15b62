// 3-D convolution and its transpose against sums of 2-D ones, for each way that they decompose.

#include <functional>
#include <weft/functional.hpp>
#include <weft/ops.hpp>

#include "tests/support/tensors.hpp"

using namespace weft;
using namespace weft::test;

namespace {

/// The settings along the depth.
struct Depth {
  std::int64_t taps;
  std::int64_t stride;
  std::int64_t padding;
  std::int64_t dilation;
};

const std::vector<Depth> depths{{3, 1, 1, 1}, {3, 1, 2, 2}, {3, 1, 0, 1}, {3, 2, 1, 1},
                                {2, 2, 0, 1}, {1, 1, 0, 1}, {1, 2, 1, 1}, {2, 3, 0, 2}};

Tensor varied(const Shape& shape) {
  const Tensor steps = arange(std::int64_t{shape.numel()}).to(DType::float64);
  return reshape(sin(steps * steps), shape);
}

using Layer = std::function<Tensor(const Tensor& x, const Tensor& weight, const Tensor& bias)>;

/// The layer's result, and the gradients of its three inputs.
std::vector<Tensor> results(const Layer& layer, const Shape& x, const Shape& weight,
                            std::int64_t channels) {
  const std::vector inputs{parameter("x", varied(x)), parameter("weight", varied(weight)),
                           parameter("bias", varied({channels}))};
  const Tensor y = layer(inputs[0], inputs[1], inputs[2]);
  std::vector<Tensor> all{detach(y)};
  sum(y * varied(y.shape())).backward();
  for (const Tensor& input : inputs) all.push_back(*input.grad());
  return all;
}

void check_same(const Layer& layer, const Layer& by_planes, const Shape& x, const Shape& weight,
                std::int64_t channels) {
  const std::vector<Tensor> actual = results(layer, x, weight, channels);
  const std::vector<Tensor> expected = results(by_planes, x, weight, channels);
  for (std::size_t i = 0; i < actual.size(); ++i) BOOST_TEST(near(actual[i], expected[i], 1e-11));
}

BOOST_FIXTURE_TEST_SUITE(volumes, FreshThread)

BOOST_AUTO_TEST_CASE(conv3d_sums_the_convolutions_of_planes) {
  for (const Depth& d : depths) {
    const auto layer = [&](const Tensor& x, const Tensor& weight, const Tensor& bias) {
      return conv3d(x, weight, bias, {{d.stride, 1, 1}, {d.padding, 0, 1}, {d.dilation, 1, 1}, 2});
    };
    const auto by_planes = [&](const Tensor& x, const Tensor& weight, const Tensor& bias) {
      const Tensor padded = pad(x, {0, 0, 0, 0, d.padding, d.padding});
      const std::int64_t last = std::int64_t{padded.size(2)} - 1 - ((d.taps - 1) * d.dilation);
      std::vector<Tensor> planes;
      for (std::int64_t first = 0; first <= last; first += d.stride) {
        Tensor total = reshape(bias, {-1, 1, 1});
        for (std::int64_t tap = 0; tap < d.taps; ++tap) {
          total = total + conv2d(select(padded, 2, first + (tap * d.dilation)),
                                 select(weight, 2, tap), {}, {.padding = {0, 1}, .groups = 2});
        }
        planes.push_back(total);
      }
      return stack(planes, 2);
    };
    check_same(layer, by_planes, {2, 6, 5, 3, 4}, {4, 3, d.taps, 1, 2}, 4);
    check_same(layer, by_planes, {2, 4, 5, 3, 4}, {6, 2, d.taps, 2, 2}, 6);
  }
}

BOOST_AUTO_TEST_CASE(conv_transpose3d_sums_the_transposed_convolutions_of_planes) {
  for (const Depth& d : depths) {
    const auto layer = [&](const Tensor& x, const Tensor& weight, const Tensor& bias) {
      return conv_transpose3d(x, weight, bias,
                              {{d.stride, 2, 2}, {d.padding, 0, 0}, 0, {d.dilation, 1, 1}, 2});
    };
    const auto by_planes = [&](const Tensor& x, const Tensor& weight, const Tensor& bias) {
      const std::int64_t count = x.size(2);
      const std::int64_t depth = ((count - 1) * d.stride) + ((d.taps - 1) * d.dilation) + 1;
      std::vector planes(depth, broadcast_to(reshape(bias, {-1, 1, 1}), {2, 6, 4, 6}));
      for (std::int64_t i = 0; i < count; ++i) {
        for (std::int64_t tap = 0; tap < d.taps; ++tap) {
          Tensor& plane = planes[(i * d.stride) + (tap * d.dilation)];
          plane = plane + conv_transpose2d(select(x, 2, i), select(weight, 2, tap), {},
                                           {.stride = 2, .groups = 2});
        }
      }
      return slice(stack(planes, 2), 2, d.padding, depth - d.padding);
    };
    check_same(layer, by_planes, {2, 4, 3, 2, 3}, {4, 3, d.taps, 2, 2}, 6);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
