// Convolutions that are large enough for the CPU to choose Winograd's method, the depthwise kernel,
// or im2col in several tasks.

#include <weft/threads.hpp>

#include "tests/kernels/support.hpp"
#include "tests/kernels/windows.hpp"

namespace weft::kernels::test {
namespace {

/// The tensors of a convolution, or the three results with the same shapes.
struct Operands {
  Numbers x;
  Numbers weight;
  Numbers y;
};

/// Runs the three kernels. `in.y` is the output's gradient, and `bias` may be empty.
Operands computed(const Convolution& c, const Operands& in, const Numbers& bias) {
  const Buffer x(c.dtype, in.x);
  const Buffer weight(c.dtype, in.weight);
  const Buffer y_grad(c.dtype, in.y);
  const Buffer shifts(c.dtype, bias.empty() ? Numbers{0} : bias);
  const Buffer x_grad(c.dtype, std::ssize(in.x));
  const Buffer weight_grad(c.dtype, std::ssize(in.weight));
  const Buffer y(c.dtype, std::ssize(in.y));
  launch(Conv2d{c, x.data(), weight.data(), bias.empty() ? nullptr : shifts.data(), y.data()});
  launch(Conv2dInputGrad{c, y_grad.data(), weight.data(), x_grad.data()});
  launch(Conv2dWeightGrad{c, y_grad.data(), x.data(), weight_grad.data()});
  return {x_grad.read(), weight_grad.read(), y.read()};
}

Operands naive(const Convolution& c, const Operands& in, const Numbers& bias) {
  // Doubles are precise enough, and much faster than Numbers.
  using Doubles = std::vector<double>;
  const Doubles x(in.x.begin(), in.x.end());
  const Doubles weight(in.weight.begin(), in.weight.end());
  const Doubles y_grad(in.y.begin(), in.y.end());
  Doubles x_grad(x.size());
  Doubles weight_grad(weight.size());
  Doubles y(y_grad.size());
  for (Index i = 0; i < std::ssize(y) && !bias.empty(); ++i)
    y[i] = static_cast<double>(bias[i / area(c.window.out) % c.out_channels]);
  for_each_product(c, [&](Index pixel, Index term, Index out) {
    y[out] += x[pixel] * weight[term];
    x_grad[pixel] += y_grad[out] * weight[term];
    weight_grad[term] += y_grad[out] * x[pixel];
  });
  return {{x_grad.begin(), x_grad.end()},
          {weight_grad.begin(), weight_grad.end()},
          {y.begin(), y.end()}};
}

/// The root mean square of the error, over that of the expected values.
Number relative_error(const Numbers& actual, const Numbers& expected) {
  Number error = 0;
  Number size = std::numeric_limits<float>::min();
  for (std::size_t i = 0; i < actual.size(); ++i) {
    error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
    size += expected[i] * expected[i];
  }
  return std::sqrt(error / size);
}

struct Layers : Random {
  Operands operands(const Convolution& c) {
    const Window& w = c.window;
    return {reals(c.dtype, c.batch * c.in_channels * area(w.in), 1),
            reals(c.dtype, c.out_channels * c.in_channels / c.groups * area(w.kernel), 1),
            reals(c.dtype, c.batch * c.out_channels * area(w.out), 1)};
  }

  /// Compares the three kernels with the naive version, and with themselves on more threads.
  void check(Index batch, Index in_channels, Index out_channels, Index groups, const Window& w) {
    BOOST_TEST_INFO_SCOPE(batch << " of " << in_channels << " to " << out_channels << " on "
                                << w.in[0] << 'x' << w.in[1] << " by " << w.kernel[0] << 'x'
                                << w.kernel[1]);
    const Convolution c{DType::float32, batch, in_channels, out_channels, groups, w};
    const Operands in = operands(c);
    const Numbers bias = coin() ? reals(c.dtype, out_channels, 1) : Numbers();
    const Operands expected = naive(c, in, bias);
    const Operands alone = computed(c, in, bias);
    set_threads(static_cast<int>(between(2, 5)));
    const Operands together = computed(c, in, bias);
    set_threads(1);
    for (const auto part : {&Operands::x, &Operands::weight, &Operands::y}) {
      BOOST_TEST(relative_error(alone.*part, expected.*part) < 2e-6);
      BOOST_TEST((alone.*part == together.*part));
    }
  }

  /// Puts an infinity and a NaN into the first image, and into its gradient.
  void check_isolation(Index batch, Index in_channels, Index out_channels, Index groups,
                       const Window& w) {
    const Convolution c{DType::float32, batch, in_channels, out_channels, groups, w};
    Operands in = operands(c);
    const Operands before = computed(c, in, {});
    for (Numbers* images : {&in.x, &in.y}) {
      const Index each = std::ssize(*images) / batch;
      (*images)[between(0, each - 1)] = inf;
      (*images)[each - 1] = nan;
    }
    const Operands expected = naive(c, in, {});
    const Operands after = computed(c, in, {});
    for (const auto part : {&Operands::x, &Operands::weight, &Operands::y}) {
      const Numbers& values = after.*part;
      Index hidden = 0;
      for (std::size_t i = 0; i < values.size(); ++i)
        hidden += !std::isfinite((expected.*part)[i]) && std::isfinite(values[i]) ? 1 : 0;
      BOOST_TEST(hidden == 0);
      if (part == &Operands::weight) continue;
      const Index each = std::ssize(values) / batch;
      BOOST_TEST(std::equal(values.begin() + each, values.end(), (before.*part).begin() + each));
    }
  }
};

Window three_by_three(Pair in, Pair padding = {1, 1}) {
  return window(in, {3, 3}, {1, 1}, padding);
}

BOOST_FIXTURE_TEST_SUITE(conv_methods, Layers)

// Winograd's method needs a layer with at least 2^24 multiplications in a group.
BOOST_AUTO_TEST_CASE(winograd_over_random_shapes) {
  for (int trial = 0; trial < 8; ++trial) {
    const Window w =
        three_by_three({between(6, 21), between(6, 21)}, {between(0, 3), between(0, 3)});
    const Index channels = between(12, 70);
    const Index filters = between(12, 70);
    check(divide_up(1'900'000, channels * filters * area(w.out)), channels, filters, 1, w);
  }
}

BOOST_AUTO_TEST_CASE(winograd_in_several_blocks) {
  check(3, 16, 17, 1, three_by_three({9, 270}));          // Parts of a row.
  check(1, 15, 16, 1, three_by_three({101, 99}));         // Several blocks in each partial sum.
  check(3, 65, 17, 1, three_by_three({39, 38}));          // The same, with two slices of channels.
  check(3, 130, 131, 1, three_by_three({7, 8}));          // One block, which transforms the weight.
  check(70, 44, 40, 1, three_by_three({4, 4}));           // Many images in a block.
  check(2, 96, 80, 2, three_by_three({23, 24}));          // Groups.
  check(1, 32, 32, 1, three_by_three({2, 300}, {6, 0}));  // Blocks that are all padding.
}

BOOST_AUTO_TEST_CASE(depthwise_over_random_geometries) {
  const auto pair = [&](Index low, Index high) {
    return Pair{between(low, high), between(low, high)};
  };
  for (int trial = 0; trial < 80; ++trial) {
    const Window w = window(pair(1, 14), pair(1, 5), pair(1, coin() ? 1 : 3), pair(0, 3),
                            pair(1, coin() ? 1 : 3));
    const Index channels = between(3, 37);
    if (area(w.out) > 0) check(between(1, 4), channels, channels, channels, w);
  }
}

BOOST_AUTO_TEST_CASE(depthwise_along_rows) {
  for (int trial = 0; trial < 80; ++trial) {
    const Index side = coin() ? 3 : 5;
    const Index stride = between(1, 2);
    const Index channels = between(1, coin() ? 3 : 19);
    check(between(1, 3), channels, channels, channels,
          window({between(11, 16), between(23, 70)}, {side, side}, {stride, stride},
                 {between(0, side), between(0, side)}));
  }
}

BOOST_AUTO_TEST_CASE(depthwise_in_strips_of_rows) {
  check(2, 17, 17, 17, window({70, 65}, {3, 2}, {1, 1}, {1, 1}));
  check(3, 9, 9, 9, window({101, 90}, {4, 4}, {2, 2}, {1, 1}));
  check(1, 5, 5, 5, window({83, 200}, {5, 2}, {3, 1}, {9, 0}, {2, 1}));
  check(2, 4, 4, 4, window({60, 300}, {1, 2}, {4, 3}));
  check(1, 6, 6, 6, window({90, 70}, {7, 7}, {1, 1}, {3, 3}));
}

BOOST_AUTO_TEST_CASE(pointwise) {
  check(2, 16, 40, 1, window({48, 48}, {1, 1}));  // Several tiles in an image.
  check(3, 70, 9, 1, window({13, 11}, {1, 1}));   // Images that are not whole vectors.
  check(1, 9, 8, 1, window({37, 59}, {1, 1}));    // Both.
  check(37, 530, 24, 1, window({3, 3}, {1, 1}));  // Several images in a tile.
  check(21, 20, 530, 1, window({5, 4}, {1, 1}));  // Pieces of the filters.
  check(4, 66, 48, 3, window({12, 12}, {1, 1}));  // Groups.
  check(9, 24, 40, 1, window({17, 39}, {1, 1}, {2, 2}));
}

BOOST_AUTO_TEST_CASE(im2col_with_a_stride_of_two) {
  for (Index width = 32; width < 66; width += 3) {
    check(2, 5, 9, 1, window({9, width}, {2, 2}, {2, 2}));
    check(1, 3, 4, 1, window({8, width}, {3, 3}, {2, 2}, {1, 1}));
  }
  check(1, 40, 33, 1, window({64, 64}, {2, 2}, {2, 2}));
  check(1, 70, 18, 1, window({45, 47}, {3, 3}, {2, 2}, {1, 1}));
}

// DP-SGD relies on this.
BOOST_AUTO_TEST_CASE(an_image_that_is_not_finite_changes_no_other) {
  check_isolation(7, 64, 64, 1, three_by_three({7, 11}));
  check_isolation(3, 20, 20, 20, three_by_three({5, 5}));
  check_isolation(3, 20, 20, 20, window({9, 9}, {3, 3}, {2, 2}, {1, 1}));
  check_isolation(3, 4, 4, 4, three_by_three({6, 13}));
  check_isolation(3, 4, 4, 4, window({9, 21}, {3, 3}, {2, 2}, {1, 1}));
  check_isolation(5, 24, 16, 1, window({3, 3}, {1, 1}));
}

// DP-SGD computes the weight's gradient for each example as a group of one convolution.
BOOST_AUTO_TEST_CASE(a_group_that_is_not_finite_changes_no_other) {
  const Window large = three_by_three({22, 23});
  const Window small = three_by_three({5, 6});
  for (const Convolution& c : {Convolution{DType::float32, 1, 210, 198, 3, large},
                               Convolution{DType::float32, 1, 15, 9, 3, small},
                               Convolution{DType::float32, 1, 20, 20, 20, large},
                               Convolution{DType::float32, 1, 20, 20, 20, small}}) {
    Operands in = operands(c);
    const Numbers before = computed(c, in, {}).weight;
    for (Numbers* images : {&in.x, &in.y})
      std::fill_n(images->begin(), std::ssize(*images) / c.groups, nan);
    const Numbers after = computed(c, in, {}).weight;
    const Index each = std::ssize(after) / c.groups;
    BOOST_TEST(std::isnan(after[0]));
    BOOST_TEST(std::equal(after.begin() + each, after.end(), before.begin() + each));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace weft::kernels::test
