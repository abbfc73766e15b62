// Kernels that work along one axis: reductions, log-softmax, gather and scatter.

#include <numeric>
#include <string>
#include <weft/threads.hpp>

#include "tests/kernels/support.hpp"
#include "tests/support/errors.hpp"

namespace weft::kernels::test {
namespace {

using weft::test::fails;
using Kind = Reduce::Kind;

Index count_of(const Axis& axis) {
  return axis.outer * axis.length * axis.inner;
}

Index at(const Axis& axis, Index o, Index j, Index i) {
  return (((o * axis.length) + j) * axis.inner) + i;
}

/// The values along the axis that give element `out` of a reduction.
Numbers line(const Axis& axis, const Numbers& x, Index out) {
  Numbers values(axis.length);
  for (Index j = 0; j < axis.length; ++j)
    values[j] = x[at(axis, out / axis.inner, j, out % axis.inner)];
  return values;
}

Number reference(Kind kind, const Numbers& values) {
  if (kind == Kind::sum) return std::accumulate(values.begin(), values.end(), Number{0});
  auto best = std::ranges::find_if(values, [](Number x) { return std::isnan(x); });
  if (best == values.end()) best = std::ranges::max_element(values);
  return kind == Kind::max ? *best : best - values.begin();
}

Buffer reduce(Kind kind, DType dtype, const Axis& axis, const Numbers& x) {
  Buffer out(kind == Kind::argmax ? DType::int64 : dtype, axis.outer * axis.inner);
  launch(Reduce{kind, dtype, axis, Buffer(dtype, x).data(), out.data()});
  return out;
}

Buffer log_softmax(DType dtype, const Axis& axis, const Numbers& x) {
  Buffer out(dtype, count_of(axis));
  launch(LogSoftmax{dtype, axis, Buffer(dtype, x).data(), out.data()});
  return out;
}

struct Axes : Random {
  Axis axis() {
    // A GPU shares few and long lines among several blocks.
    if (between(0, 14) == 0) return coin() ? Axis{2, 17'001, 1} : Axis{1, 600, 33};
    switch (between(0, 3)) {
      case 0: return {between(1, 5), between(1, 40), 1};
      case 1: return {between(1, 2), between(1, 1200), 1};
      case 2: return {between(1, 3), between(1, 70), between(2, 20)};
      default: return {between(1, 2), between(1, 20), between(200, 300)};
    }
  }
};

BOOST_FIXTURE_TEST_SUITE(along_an_axis, Axes)

BOOST_AUTO_TEST_CASE(reductions_over_random_axes) {
  for (const DType dtype : number_types) {
    for (const Kind kind : {Kind::sum, Kind::max, Kind::argmax}) {
      BOOST_TEST_INFO_SCOPE(to_string(dtype) << " kind " << int(kind));
      for (int trial = 0; trial < 30; ++trial) {
        const Axis a = axis();
        const Numbers x = coin() ? awkward(dtype, count_of(a)) : integers(count_of(a), 0, 255);
        Numbers expected(a.outer * a.inner);
        for (Index i = 0; i < std::ssize(expected); ++i) {
          expected[i] =
              as(kind == Kind::argmax ? DType::int64 : dtype, reference(kind, line(a, x, i)));
        }
        BOOST_TEST(holds(reduce(kind, dtype, a, x), expected));
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(an_empty_sum_is_zero) {
  for (const DType dtype : number_types) {
    BOOST_TEST(holds(reduce(Kind::sum, dtype, {2, 0, 3}, {}), Numbers(6, 0)));
  }
}

BOOST_AUTO_TEST_CASE(long_sums_stay_accurate) {
  // Adding these one by one is off by a part in a thousand.
  const Index length = 200'001;
  for (const Index inner : {1, 2}) {
    BOOST_TEST(
        holds(reduce(Kind::sum, DType::float32, {1, length, inner}, Numbers(length * inner, 0.1F)),
              Numbers(inner, Number{0.1F} * length), 1e-6));
  }
}

BOOST_AUTO_TEST_CASE(alignment_changes_no_bit) {
  const DType dtype = DType::float32;
  for (const Axis& a : {Axis{3, 1001, 1}, Axis{2, 50, 37}}) {
    const Numbers x = reals(dtype, count_of(a), 5);
    const Numbers sums = reduce(Kind::sum, dtype, a, x).read();
    const Numbers logs = log_softmax(dtype, a, x).read();
    for (int shift = 0; shift < 17; ++shift) {
      BOOST_TEST(holds(reduce(Kind::sum, dtype, a, x), sums));
      BOOST_TEST(holds(log_softmax(dtype, a, x), logs));
    }
  }
}

BOOST_AUTO_TEST_CASE(log_softmax_over_random_axes) {
  for (const DType dtype : floating_types) {
    for (int trial = 0; trial < 30; ++trial) {
      const Axis a = axis();
      const Numbers x = reals(dtype, count_of(a), coin() ? 3 : 200);
      Numbers expected(x.size());
      for (Index out = 0; out < a.outer * a.inner; ++out) {
        const Numbers values = line(a, x, out);
        Number sum = 0;
        for (const Number value : values) sum += std::exp(value);
        for (Index j = 0; j < a.length; ++j) {
          expected[at(a, out / a.inner, j, out % a.inner)] = values[j] - std::log(sum);
        }
      }
      BOOST_TEST(holds(log_softmax(dtype, a, x), expected, 4 * epsilon(dtype), 4 * epsilon(dtype)));
    }
  }
}

BOOST_AUTO_TEST_CASE(log_softmax_of_extreme_values) {
  const Number half = std::log(0.5L);
  for (const DType dtype : floating_types) {
    BOOST_TEST(holds(log_softmax(dtype, {4, 2, 1}, {1e30, 1e30, -inf, 3, nan, 1, inf, 1}),
                     {half, half, -inf, 0, nan, nan, nan, nan}, epsilon(dtype)));
    BOOST_TEST(holds(log_softmax(dtype, {1, 2, 4}, {1e30, -inf, nan, inf, 1e30, 3, 1, 1}),
                     {half, -inf, nan, nan, half, 0, nan, nan}, epsilon(dtype)));
  }
}

BOOST_AUTO_TEST_CASE(gather_and_scatter_over_random_indices) {
  for (const DType dtype : all_types) {
    for (int trial = 0; trial < 32; ++trial) {
      // The last trials have rows that are long enough to share among threads.
      const bool shared = trial >= 30;
      set_threads(shared ? 3 : 1);
      const Axis table = shared ? Axis{2, 5, 7001}
                                : Axis{between(1, 3), between(1, 6), coin() ? 1 : between(2, 40)};
      const Axis dense{table.outer, shared ? 7 : between(1, trial % 3 == 0 ? 150 : 9), table.inner};
      const std::array strides{coin() ? 0 : dense.length * dense.inner, dense.inner,
                               shared ? 0 : between(0, 1)};
      const Numbers positions = integers(count_of(dense), 0, table.length - 1);
      const Numbers x = awkward(dtype, count_of(table));
      const Numbers added = integers(count_of(dense));
      Numbers gathered(count_of(dense));
      Numbers scattered(count_of(table));
      for (Index n = 0; n < count_of(dense); ++n) {
        const Index o = n / dense.inner / dense.length;
        const Index j = n / dense.inner % dense.length;
        const Index i = n % dense.inner;
        const Number position = positions[(o * strides[0]) + (j * strides[1]) + (i * strides[2])];
        gathered[n] = x[at(table, o, static_cast<Index>(position), i)];
        scattered[at(table, o, static_cast<Index>(position), i)] += added[n];
      }

      const Buffer index(DType::int64, positions);
      const Indices indices{index.integers(), dense.length, strides};
      const Buffer in(dtype, x);
      const Buffer out(dtype, count_of(dense));
      launch(Gather{dtype, table, indices, in.data(), out.data()});
      BOOST_TEST(holds(out, gathered));
      const Buffer written(dtype, count_of(table));
      launch(Scatter{dtype, table, indices, out.data(), written.data(), in.data(), true});
      BOOST_TEST(holds(written, x));
      if (!is_floating(dtype) && dtype != DType::int64) continue;
      launch(Scatter{dtype, table, indices, Buffer(dtype, added).data(), in.data()});
      BOOST_TEST(holds(in, scattered));
    }
  }
  set_threads(1);
}

BOOST_AUTO_TEST_CASE(the_last_value_scattered_to_a_position_stays) {
  const DType dtype = DType::float32;
  const Buffer index(DType::int64, Numbers{2, 0, 2});
  const Buffer table(dtype, 3);
  launch(Scatter{dtype,
                 {1, 3, 1},
                 {index.integers(), 3, {0, 1, 0}},
                 Buffer(dtype, Numbers{4, 5, 6}).data(),
                 table.data(),
                 Buffer(dtype, Numbers{1, 2, 3}).data(),
                 true});
  BOOST_TEST(holds(table, {5, 2, 6}));
}

BOOST_AUTO_TEST_CASE(many_indices_are_scattered_in_order_and_checked) {
  const DType dtype = DType::float32;
  const Index count = 300;
  Numbers positions = integers(count, 0, 4);
  const Numbers values = reals(dtype, count, 1000);
  Numbers sums(5);
  Numbers last(5);
  for (Index j = 0; j < count; ++j) {
    const auto row = static_cast<Index>(positions[j]);
    sums[row] = static_cast<float>(sums[row]) + static_cast<float>(values[j]);
    last[row] = values[j];
  }
  const auto scatter = [&](bool replaces) {
    const Buffer index(DType::int64, positions);
    Buffer table(dtype, 5);
    launch(Scatter{dtype,
                   {1, 5, 1},
                   {index.integers(), count, {0, 1, 0}},
                   Buffer(dtype, values).data(),
                   table.data(),
                   nullptr,
                   replaces});
    return table;
  };
  BOOST_TEST(holds(scatter(false), sums));
  BOOST_TEST(holds(scatter(true), last));
  positions[200] = 5;
  BOOST_TEST(fails([&] { scatter(false); }, {"index 5", "size 5"}));
}

BOOST_AUTO_TEST_CASE(argsort_is_stable_and_puts_nan_at_the_top) {
  for (const DType dtype : all_types) {
    for (int trial = 0; trial < 20; ++trial) {
      const Axis a{between(1, 3), between(1, 70), between(1, 3)};
      const bool descending = coin();
      const Numbers x = awkward(dtype, count_of(a));
      Numbers expected(x.size());
      for (Index line = 0; line < a.outer * a.inner; ++line) {
        const auto offset = [&](Index j) { return at(a, line / a.inner, j, line % a.inner); };
        const auto rank = [&](Index j) {
          const Number value = x[offset(j)];
          return std::pair(std::isnan(value), std::isnan(value) ? 0 : value);
        };
        std::vector<Index> order(a.length);
        std::iota(order.begin(), order.end(), 0);
        std::ranges::stable_sort(order, [&](Index i, Index j) {
          return descending ? rank(i) > rank(j) : rank(i) < rank(j);
        });
        for (Index j = 0; j < a.length; ++j) expected[offset(j)] = order[j];
      }
      const Buffer out(DType::int64, count_of(a));
      launch(Argsort{dtype, a, descending, Buffer(dtype, x).data(), out.integers()});
      BOOST_TEST(holds(out, expected));
    }
  }
}

BOOST_AUTO_TEST_CASE(the_storage_types_round_to_even_and_keep_their_values) {
  const auto through = [](DType dtype, const Numbers& values) {
    const Index count = std::ssize(values);
    const Buffer stored(dtype, count);
    const Buffer copied(dtype, count);
    Buffer out(DType::float32, count);
    launch(
        Cast{DType::float32, dtype, count, Buffer(DType::float32, values).data(), stored.data()});
    launch(Copy{dtype, {1, {count}}, {stored.data(), {1}}, copied.data(), {1}});
    launch(Cast{dtype, DType::float32, count, copied.data(), out.data()});
    return out;
  };
  BOOST_TEST(holds(through(DType::bfloat16, {1 + 0x1p-8L, -1 - 0x3p-8L, 0x1.FFp127L, nan, -inf, 0}),
                   {1, -1 - 0x1p-6L, inf, nan, -inf, 0}));
  BOOST_TEST(holds(through(DType::float16, {1 + 0x1p-11L, -1 - 0x3p-11L, 65519, 65520, 0x1p-25L,
                                            -0x3p-25L, 0x1.FFFp-15L, nan, -inf}),
                   {1, -1 - 0x1p-9L, 65504, inf, 0, -0x1p-23L, 0x1p-14L, nan, -inf}));
}

BOOST_AUTO_TEST_CASE(an_index_out_of_range_is_named) {
  const DType dtype = DType::float32;
  const Buffer table(dtype, Numbers(6, 1));
  const Buffer dense(dtype, Numbers(4, 1));
  for (const Index bad : {Index{3}, Index{-1}, std::numeric_limits<Index>::min()}) {
    const Buffer index(DType::int64, Numbers{0, Number(bad)});
    const Indices indices{index.integers(), 2, {0, 1, 0}};
    const std::string name = "index " + std::to_string(bad);
    BOOST_TEST(fails([&] { launch(Gather{dtype, {1, 3, 2}, indices, table.data(), dense.data()}); },
                     {name, "size 3"}));
    BOOST_TEST(
        fails([&] { launch(Scatter{dtype, {1, 3, 2}, indices, dense.data(), table.data()}); },
              {name, "size 3"}));
    BOOST_TEST(fails([&] { launch(Gather{dtype, {1, 0, 2}, indices, nullptr, dense.data()}); },
                     {"index 0", "size 0"}));
    BOOST_TEST(table.read().size() == 6U);  // Checks the guards.
  }
}

BOOST_AUTO_TEST_CASE(scattering_nothing_gives_zeros) {
  const Buffer table(DType::float32, 6);
  launch(Scatter{DType::float32, {1, 3, 2}, {nullptr, 0, {0, 1, 0}}, nullptr, table.data()});
  BOOST_TEST(holds(table, Numbers(6, 0)));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace weft::kernels::test
