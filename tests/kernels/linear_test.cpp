// Products, convolution and pooling. Inputs are small integers, so every result is exact.

#include "tests/kernels/support.hpp"
#include "tests/kernels/windows.hpp"

namespace weft::kernels::test {
namespace {

struct Checks : Random {
  Pair pair(Index low, Index high) { return {between(low, high), between(low, high)}; }

  Window random_window() {
    while (true) {
      const Window w = window({between(1, 9), between(1, 35)}, pair(1, 4), pair(1, coin() ? 1 : 3),
                              pair(0, coin() ? 0 : 3), pair(1, coin() ? 1 : 3));
      if (area(w.out) > 0) return w;
    }
  }

  void check_gemm(DType dtype, Index batch, Index m, Index n, Index k, bool turn_a, bool turn_b) {
    BOOST_TEST_INFO_SCOPE(to_string(dtype)
                          << ' ' << m << 'x' << n << 'x' << k << ' ' << turn_a << turn_b);
    const Numbers a = integers(batch * m * k);
    const Numbers b = integers(batch * k * n);
    const bool biased = coin();
    const Numbers bias = biased ? integers(n) : Numbers(n, 0);
    Numbers expected(batch * m * n);
    for (Index out = 0; out < std::ssize(expected); ++out) {
      const Index i = out / n % m;
      const Index j = out % n;
      const Number* left = a.data() + (out / n / m * m * k);
      const Number* right = b.data() + (out / n / m * k * n);
      Number sum = bias[j];
      for (Index p = 0; p < k; ++p) {
        sum += left[turn_a ? (p * m) + i : (i * k) + p] * right[turn_b ? (j * k) + p : (p * n) + j];
      }
      expected[out] = sum;
    }
    const Buffer out(dtype, batch * m * n);
    launch(Gemm{dtype, batch, m, n, k, turn_a, turn_b, Buffer(dtype, a).data(),
                Buffer(dtype, b).data(), biased ? Buffer(dtype, bias).data() : nullptr,
                out.data()});
    BOOST_TEST(holds(out, expected));
  }

  void check_conv(Index batch, Index in_channels, Index out_channels, Index groups,
                  const Window& w) {
    Convolution c{DType::float32, batch, in_channels, out_channels, groups, w};
    const Numbers x = integers(batch * in_channels * area(w.in));
    const Numbers weight = integers(out_channels * in_channels / groups * area(w.kernel));
    const Numbers y_grad = integers(batch * out_channels * area(w.out));
    const bool biased = coin();
    const Numbers bias = biased ? integers(out_channels) : Numbers(out_channels, 0);
    Numbers y(y_grad.size());
    Numbers x_grad(x.size());
    Numbers weight_grad(weight.size());
    for (Index i = 0; i < std::ssize(y); ++i) y[i] = bias[i / area(w.out) % out_channels];
    for_each_product(c, [&](Index in, Index term, Index out) {
      y[out] += x[in] * weight[term];
      x_grad[in] += y_grad[out] * weight[term];
      weight_grad[term] += y_grad[out] * x[in];
    });

    for (const DType dtype : floating_types) {
      BOOST_TEST_INFO_SCOPE(to_string(dtype) << ' ' << in_channels << " to " << out_channels
                                             << " on " << w.in[0] << 'x' << w.in[1]);
      c.dtype = dtype;
      const Buffer images(dtype, x);
      const Buffer filters(dtype, weight);
      const Buffer shifts(dtype, bias);
      const Buffer grads(dtype, y_grad);
      const auto check = [&](const Numbers& expected, const auto& kernel) {
        if (expected.empty()) return;  // Nothing with an empty output is launched.
        const Buffer out(dtype, std::ssize(expected));
        launch(kernel(out.data()));
        BOOST_TEST(holds(out, expected));
      };
      check(y, [&](void* out) {
        return Conv2d{c, images.data(), filters.data(), biased ? shifts.data() : nullptr, out};
      });
      check(x_grad,
            [&](void* out) { return Conv2dInputGrad{c, grads.data(), filters.data(), out}; });
      check(weight_grad,
            [&](void* out) { return Conv2dWeightGrad{c, grads.data(), images.data(), out}; });
    }
  }

  void check_pool(Index planes, const Window& w) {
    const Numbers x = awkward(DType::float32, planes * area(w.in));
    const Numbers y_grad = integers(planes * area(w.out), 1, 9);
    Numbers y(y_grad.size(), -inf);
    Numbers x_grad(x.size());
    for (Index out = 0; out < std::ssize(y); ++out) {
      Index winner = -1;
      for (Index tap = 0; tap < area(w.kernel) && !std::isnan(y[out]); ++tap) {
        const Index pixel = pixel_under(w, out % area(w.out), tap);
        const Index in = (out / area(w.out) * area(w.in)) + pixel;
        if (pixel < 0 || (winner >= 0 && x[in] <= y[out])) continue;
        winner = in;
        y[out] = x[in];
      }
      if (winner >= 0) x_grad[winner] += y_grad[out];
    }
    for (const DType dtype : floating_types) {
      const Buffer in(dtype, x);
      const Buffer out(dtype, std::ssize(y));
      const Buffer in_grad(dtype, std::ssize(x));
      launch(MaxPool2d{dtype, planes, w, in.data(), out.data()});
      launch(
          MaxPool2dGrad{dtype, planes, w, Buffer(dtype, y_grad).data(), in.data(), in_grad.data()});
      BOOST_TEST(holds(out, y));
      BOOST_TEST(holds(in_grad, x_grad));
    }
  }
};

BOOST_FIXTURE_TEST_SUITE(linear, Checks)

BOOST_AUTO_TEST_CASE(gemm_over_every_size_of_tile) {
  for (const DType dtype : floating_types) {
    for (Index m = 1; m <= 7; ++m) {
      for (Index n = 1; n <= 66; ++n)
        check_gemm(dtype, between(1, 2), m, n, between(0, 35), coin(), coin());
    }
  }
}

BOOST_AUTO_TEST_CASE(gemm_over_several_blocks) {
  for (const DType dtype : floating_types) {
    for (const bool turn_a : {false, true}) {
      for (const bool turn_b : {false, true}) {
        check_gemm(dtype, 1, 530, 70, 5, turn_a, turn_b);
        check_gemm(dtype, 1, 27, 67, 530, turn_a, turn_b);
        check_gemm(dtype, 2, 3, 130, 257, turn_a, turn_b);
        check_gemm(dtype, 1, 150, 275, 26, turn_a, turn_b);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(gemm_keeps_nan_to_its_row_and_column) {
  for (const DType dtype : floating_types) {
    const Buffer a(dtype, Numbers{nan, 1, 0, 1});
    const Buffer b(dtype, Numbers{1, inf, 1, 2, 3, 4});
    const Buffer out(dtype, 6);
    launch(Gemm{dtype, 1, 2, 3, 2, false, false, a.data(), b.data(), nullptr, out.data()});
    BOOST_TEST(holds(out, {nan, nan, nan, 2, nan, 4}));
  }
}

BOOST_AUTO_TEST_CASE(alignment_changes_no_bit) {
  const DType dtype = DType::float32;
  const Convolution c{dtype, 2, 3, 5, 1, window({9, 21}, {3, 3})};
  const Numbers x = reals(dtype, 3000, 1);
  const auto results = [&] {
    const Buffer a(dtype, x);
    const Buffer b(dtype, x);
    Buffer out(dtype, Numbers(6000, 0));
    const auto part = [&](Index at) { return static_cast<float*>(out.data()) + at; };
    launch(Gemm{dtype, 1, 7, 70, 40, false, false, a.data(), b.data(), nullptr, part(0)});
    launch(Conv2d{c, a.data(), b.data(), b.data(), part(1500)});
    launch(Conv2dInputGrad{c, a.data(), b.data(), part(3000)});
    launch(Conv2dWeightGrad{c, a.data(), b.data(), part(4500)});
    return out;
  };
  const Numbers first = results().read();
  for (int shift = 0; shift < 17; ++shift) BOOST_TEST(holds(results(), first));
}

BOOST_AUTO_TEST_CASE(convolution_over_random_geometries) {
  for (int trial = 0; trial < 120; ++trial) {
    const Index groups = coin() ? 1 : between(2, 3);
    check_conv(between(1, 3), groups * between(1, 3), groups * between(1, 7), groups,
               random_window());
  }
}

// With many images or many channels, the CPU puts those into the lanes of its vectors.
BOOST_AUTO_TEST_CASE(convolution_of_many_images_or_channels) {
  for (int trial = 0; trial < 60; ++trial) {
    Window w = random_window();
    while (area(w.in) > 40 || area(w.out) > 40) w = random_window();
    const Index groups = trial % 4 == 0 ? 2 : 1;
    const auto many = [&](int which) {
      return trial % 3 == which ? between(8, 36) : between(1, 13);
    };
    const Index batch = many(0);
    const Index channels = many(1);
    check_conv(batch, groups * channels, groups * many(2), groups, w);
  }
  check_conv(9, 3, 3, 3, window({6, 5}, {3, 3}, {1, 1}, {1, 1}));    // Depthwise.
  check_conv(9, 120, 3, 1, window({3, 3}, {3, 3}, {1, 1}, {1, 1}));  // Slices of channels.
  check_conv(35, 8, 16, 1, window({7, 7}, {1, 2}));                  // Slices of images.
  check_conv(17, 32, 48, 1, window({1, 1}, {1, 1}));                 // Planes of one pixel.
}

BOOST_AUTO_TEST_CASE(convolution_in_several_tiles) {
  check_conv(5, 1, 2, 1, window({20, 20}, {2, 2}));                   // Images.
  check_conv(2, 1, 2, 1, window({50, 45}, {3, 3}, {1, 1}, {1, 1}));   // Rows.
  check_conv(2, 1, 2, 1, window({2, 2100}, {2, 3}, {1, 1}, {0, 2}));  // Columns.
  check_conv(2, 140, 4, 2, window({9, 12}, {3, 3}, {1, 1}, {1, 0}));  // Terms.
  check_conv(1, 2, 2, 1, window({26, 26}, {25, 24}));                 // Taps.
  check_conv(2, 2, 530, 1, window({3, 4}, {2, 2}));                   // Filters.
  check_conv(1, 520, 520, 1, window({1, 2}, {1, 1}));                 // Terms and filters.
  check_conv(3, 20, 7, 1, window({12, 12}, {5, 5}));
}

BOOST_AUTO_TEST_CASE(convolution_in_strips_of_rows) {
  check_conv(8, 1, 24, 1, window({11, 250}, {3, 1}, {1, 1}, {1, 0}));
  check_conv(8, 1, 24, 1, window({19, 250}, {3, 1}, {2, 1}, {2, 0}));
  check_conv(8, 1, 24, 1, window({9, 250}, {2, 1}, {1, 1}, {2, 0}, {2, 1}));
  check_conv(8, 1, 24, 1, window({14, 250}, {1, 1}, {3, 1}));
  check_conv(8, 1, 24, 1, window({35, 250}, {1, 1}, {3, 1}));
}

// With many channels and pixels, the input is packed a few pixels at a time.
BOOST_AUTO_TEST_CASE(convolution_of_many_channels_and_pixels) {
  check_conv(9, 17, 18, 1, window({7, 11}, {3, 3}, {1, 1}, {1, 1}));
  check_conv(19, 16, 5, 1, window({9, 9}, {2, 2}, {2, 2}));
}

BOOST_AUTO_TEST_CASE(convolution_of_empty_inputs) {
  const Window w = window({4, 4}, {3, 3});
  check_conv(0, 2, 3, 1, w);
  check_conv(2, 0, 3, 1, w);
  check_conv(2, 2, 0, 1, w);
  check_conv(2, 2, 3, 1, window({0, 4}, {1, 1}, {1, 1}, {1, 1}));
}

BOOST_AUTO_TEST_CASE(windows_with_enormous_steps) {
  constexpr Index huge = Index{1} << 60;
  for (const Window& w :
       {window({5, 50}, {2, 2}, {huge, huge}), window({5, 50}, {1, 1}, {huge, huge}, {huge, huge}),
        window({5, 50}, {3, 3}, {1, 1}, {huge, huge}, {huge, huge})}) {
    check_conv(2, 2, 2, 1, w);
    check_pool(2, w);
    check_pool(9, w);
  }
  // The work follows the image, not the window.
  const Buffer x(DType::float32, Numbers{1, 4, 3, 2});
  const Buffer y(DType::float32, 1);
  const Window vast = window({2, 2}, {huge, huge}, {huge, huge}, {huge / 2, huge / 2});
  launch(MaxPool2d{DType::float32, 1, vast, x.data(), y.data()});
  BOOST_TEST(holds(y, {4}));
}

BOOST_AUTO_TEST_CASE(pooling_over_random_geometries) {
  for (int trial = 0; trial < 100; ++trial)
    check_pool(between(1, coin() ? 4 : 35), random_window());
}

BOOST_AUTO_TEST_CASE(pooling_by_halves) {
  for (int trial = 0; trial < 40; ++trial)
    check_pool(between(1, 12), window(pair(2, 30), {2, 2}, {2, 2}));
  for (const Index width : {600, 1024, 1025, 1026})
    check_pool(2, window({5, width}, {2, 2}, {2, 2}));
}

BOOST_AUTO_TEST_CASE(pooling_of_columns) {
  for (int trial = 0; trial < 30; ++trial) {
    check_pool(between(1, 9), window({between(7, 12), between(2, 40)}, {between(1, 4), 1},
                                     {between(1, 3), 1}, {between(0, 3), 0}, {between(1, 2), 1}));
  }
}

BOOST_AUTO_TEST_CASE(pooling_in_several_tasks) {
  check_pool(7, window({100, 101}, {2, 2}, {2, 2}));
  check_pool(7, window({10, 1001}, {2, 1}, {2, 1}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace weft::kernels::test
