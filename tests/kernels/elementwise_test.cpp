#include "tests/kernels/support.hpp"

namespace weft::kernels::test {
namespace {

using U = Unary::Kind;
using B = Binary::Kind;

constexpr Number int64_max = std::numeric_limits<Index>::max();
constexpr Number int64_min = std::numeric_limits<Index>::min();

Index count_of(const Grid& grid) {
  Index count = 1;
  for (int d = 0; d < grid.rank; ++d) count *= grid.sizes[d];
  return count;
}

/// Where an operand keeps the element at row-major position `i` of the grid.
Index offset_of(const Grid& grid, const Extents& strides, Index i) {
  Index offset = 0;
  for (int d = grid.rank - 1; d >= 0; i /= grid.sizes[d--])
    offset += i % grid.sizes[d] * strides[d];
  return offset;
}

struct Operand {
  Grid grid;
  Extents strides;
  Numbers values;
  Buffer buffer;

  Strided strided() const { return {buffer.data(), strides}; }
  Number operator[](Index i) const { return values[offset_of(grid, strides, i)]; }
};

struct Grids : Random {
  Grid grid() {
    Grid grid{static_cast<int>(between(0, 9) == 0 ? max_rank : between(0, 3))};
    const bool deep = grid.rank == max_rank;
    for (int d = 0; d < grid.rank; ++d) {
      grid.sizes[d] = between(1, deep ? 2 : d + 1 == grid.rank ? 150 : 3);
    }
    return grid;
  }

  /// Dense, or else permuted, with gaps, and perhaps broadcast.
  Operand operand(DType dtype, const Grid& grid, bool may_broadcast = true) {
    const bool dense = coin();
    const Index turn = !dense && coin() ? between(0, max_rank) : 0;
    Extents strides{};
    Index size = 1;
    for (int i = grid.rank - 1; i >= 0; --i) {
      const Index d = (i + turn) % grid.rank;
      if (!dense && may_broadcast && coin()) continue;
      if (!dense && between(0, 3) == 0) size *= 2;
      strides[d] = size;
      size *= grid.sizes[d];
    }
    const Numbers values = awkward(dtype, size);
    return {grid, strides, values, Buffer(dtype, values)};
  }
};

Number reference(U kind, Number x) {
  switch (kind) {
    case U::neg: return -x;
    case U::abs: return std::abs(x);
    case U::sign: return int{x > 0} - int{x < 0};
    case U::relu: return std::isnan(x) ? x : std::fmax(x, 0.0L);
    case U::exp: return std::exp(x);
    case U::log: return std::log(x);
    case U::sqrt: return std::sqrt(x);
    case U::tanh: return std::tanh(x);
    case U::sigmoid: return (x < 0 ? std::exp(x) : 1) / (1 + std::exp(-std::abs(x)));
    case U::sin: return std::sin(x);
    case U::cos: return std::cos(x);
    case U::erf: return std::erf(x);
    case U::log1p: return std::log1p(x);
    case U::floor: return std::floor(x);
    case U::ceil: return std::ceil(x);
    case U::round: return std::nearbyint(x);
    case U::trunc: return std::trunc(x);
    case U::atan: return std::atan(x);
    case U::gelu: return x * (1 + std::erf(x / std::sqrt(2.0L))) / 2;
    case U::tanh_gelu:
      return x * (1 + std::tanh(std::sqrt(2 / std::acos(-1.0L)) * (x + (0.044715L * x * x * x)))) /
             2;
    case U::gelu_derivative:
    case U::tanh_gelu_derivative:
    case U::count: break;
  }
  return nan;
}

Number reference(B kind, Number a, Number b) {
  switch (kind) {
    case B::add: return a + b;
    case B::sub: return a - b;
    case B::mul: return a * b;
    case B::maximum: return std::isunordered(a, b) ? nan : std::max(a, b);
    case B::minimum: return std::isunordered(a, b) ? nan : std::min(a, b);
    case B::div: return a / b;
    case B::pow: return std::pow(a, b);
    case B::gate: return b <= 0 ? 0 : a;
    case B::equal: return a == b ? 1 : 0;
    case B::not_equal: return a != b ? 1 : 0;
    case B::less: return a < b ? 1 : 0;
    case B::less_equal: return a <= b ? 1 : 0;
    case B::count: break;
  }
  return nan;
}

Buffer apply(U kind, DType dtype, const Numbers& x) {
  const Buffer in(dtype, x);
  Buffer out(dtype, std::ssize(x));
  launch(Unary{kind, dtype, std::ssize(x), in.data(), out.data()});
  launch(Unary{kind, dtype, std::ssize(x), in.data(), in.data()});
  BOOST_TEST(holds(in, out.read()));
  return out;
}

Numbers expect(U kind, DType dtype, Numbers x) {
  for (Number& value : x) value = as(dtype, reference(kind, as(dtype, value)));
  return x;
}

Buffer cast(DType from, DType to, const Numbers& x) {
  Buffer out(to, std::ssize(x));
  launch(Cast{from, to, std::ssize(x), Buffer(from, x).data(), out.data()});
  return out;
}

BOOST_FIXTURE_TEST_SUITE(elementwise, Grids)

BOOST_AUTO_TEST_CASE(fill_and_iota) {
  for (const DType dtype : all_types) {
    const Buffer out(dtype, 77);
    launch(Fill{dtype, 77, 0.1, 258, out.data()});
    BOOST_TEST(holds(out, Numbers(77, as(dtype, is_floating(dtype) ? 0.1 : 258))));
  }
  const Buffer out(DType::int64, 5);
  launch(Iota{5, out.integers()});
  BOOST_TEST(holds(out, {0, 1, 2, 3, 4}));
}

BOOST_AUTO_TEST_CASE(cast_between_all_types) {
  for (const DType from : all_types) {
    for (const DType to : all_types) {
      Numbers x = reals(from, 131, 300);
      x[7] = 0;
      Numbers expected = x;
      for (Number& value : expected) value = as(to, value);
      BOOST_TEST(holds(cast(from, to, x), expected), to_string(from) << " to " << to_string(to));
    }
  }
}

BOOST_AUTO_TEST_CASE(cast_saturates_and_takes_nan_to_zero) {
  const Numbers x{nan, inf, -inf, 1e30, -1e30, 0x1p63, -0x1p63, -1.9, 256};
  for (const DType from : floating_types) {
    BOOST_TEST(holds(cast(from, DType::int64, x), {0, int64_max, int64_min, int64_max, int64_min,
                                                   int64_max, int64_min, -1, 256}));
    BOOST_TEST(holds(cast(from, DType::uint8, x), {0, 255, 0, 255, 0, 255, 0, 255, 0}));
    BOOST_TEST(holds(cast(from, DType::boolean, x), Numbers(x.size(), 1)));
  }
}

BOOST_AUTO_TEST_CASE(exact_unary_functions) {
  for (const DType dtype : number_types) {
    for (const U kind : {U::neg, U::abs, U::sign, U::relu}) {
      const Numbers x = awkward(dtype, 333);
      BOOST_TEST(holds(apply(kind, dtype, x), expect(kind, dtype, x)));
    }
  }
}

BOOST_AUTO_TEST_CASE(rounding_is_exact) {
  for (const DType dtype : floating_types) {
    for (const U kind : {U::floor, U::ceil, U::round, U::trunc}) {
      Numbers x = awkward(dtype, 333);
      x.insert(x.end(), {-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 0x1p23 - 0.5, 0x1p70, -0x1p70});
      BOOST_TEST(holds(apply(kind, dtype, x), expect(kind, dtype, x)));
    }
  }
}

constexpr std::array real_functions{U::exp, U::log, U::sqrt, U::tanh,  U::sigmoid,
                                    U::sin, U::cos, U::erf,  U::log1p, U::atan};

BOOST_AUTO_TEST_CASE(real_functions_are_accurate) {
  for (const DType dtype : floating_types) {
    for (const U kind : real_functions) {
      for (const Number limit : {1e-20, 1e-3, 1.0, 10.0, 30.0, 88.0}) {
        BOOST_TEST_INFO_SCOPE(to_string(dtype) << " kind " << int(kind) << " up to " << limit);
        const Numbers x = reals(dtype, 1003, limit);
        BOOST_TEST(holds(apply(kind, dtype, x), expect(kind, dtype, x), 4 * epsilon(dtype)));
      }
    }
  }
}

// Its gradient, 1 - tanh², magnifies an error.
BOOST_AUTO_TEST_CASE(tanh_is_within_two_units_in_the_last_place) {
  const DType dtype = DType::float32;
  const Numbers x = reals(dtype, 100'003, 11);
  BOOST_TEST(holds(apply(U::tanh, dtype, x), expect(U::tanh, dtype, x), 2 * epsilon(dtype)));
}

BOOST_AUTO_TEST_CASE(a_copy_exchanges_long_axes) {
  for (int trial = 0; trial < 20; ++trial) {
    // From [a, b, c, d] to [a, d, c, b].
    const Grid grid{4, {between(1, 2), between(2, 40), between(1, 3), between(2, 40)}};
    const auto [a, d, c, b] =
        std::tuple(grid.sizes[0], grid.sizes[1], grid.sizes[2], grid.sizes[3]);
    const Extents strides{b * c * d, 1, d, c * d};
    const Numbers x = awkward(DType::float32, a * b * c * d);
    Numbers expected;
    for (Index i = 0; i < std::ssize(x); ++i) expected.push_back(x[offset_of(grid, strides, i)]);
    const Buffer in(DType::float32, x);
    const Buffer out(DType::float32, std::ssize(x));
    launch(Copy{DType::float32, grid, {in.data(), strides}, out.data(), {d * c * b, c * b, b, 1}});
    BOOST_TEST(holds(out, expected));
  }
}

BOOST_AUTO_TEST_CASE(gelu_and_its_derivative_are_accurate) {
  for (const DType dtype : floating_types) {
    for (const auto& [kind, derivative] : {std::pair(U::gelu, U::gelu_derivative),
                                           std::pair(U::tanh_gelu, U::tanh_gelu_derivative)}) {
      Numbers x = reals(dtype, 5003, 7);
      x.insert(x.end(), {nan, 0, 40, -40, 1000, -1000});
      Numbers slopes;
      constexpr Number h = 1e-6;
      for (const Number at : x) {
        slopes.push_back((reference(kind, at + h) - reference(kind, at - h)) / (2 * h));
      }
      const Number error = dtype == DType::float32 ? 4e-7 : 1e-10;
      BOOST_TEST(holds(apply(kind, dtype, x), expect(kind, dtype, x), error, error));
      BOOST_TEST(holds(apply(derivative, dtype, x), slopes, 0, 5 * error));
    }
  }
}

BOOST_AUTO_TEST_CASE(real_functions_at_their_edges) {
  const Numbers x{nan, inf, -inf, 0, -0.0L, 1e-42, -1e-42, 88.7, 89, -1000, 1000, 3e38, -3e38, -1};
  for (const DType dtype : floating_types) {
    for (const U kind : real_functions) {
      BOOST_TEST_INFO_SCOPE(to_string(dtype) << " kind " << int(kind));
      BOOST_TEST(holds(apply(kind, dtype, x), expect(kind, dtype, x), 4 * epsilon(dtype)));
    }
    BOOST_TEST(holds(apply(U::exp, dtype, {0, -inf}), {1, 0}));
    BOOST_TEST(holds(apply(U::log, dtype, {1, 0, -1}), {0, -inf, nan}));
    BOOST_TEST(holds(apply(U::tanh, dtype, {0, 30, -30}), {0, 1, -1}));
    BOOST_TEST(holds(apply(U::sigmoid, dtype, {0, 50, -1000}), {0.5, 1, 0}));
  }
}

BOOST_AUTO_TEST_CASE(a_value_does_not_depend_on_its_place_or_neighbours) {
  const Numbers x = reals(DType::float32, 100, 9);
  for (const U kind : real_functions) {
    const Numbers together = apply(kind, DType::float32, x).read();
    for (std::size_t i = 0; i < x.size(); ++i) {
      BOOST_TEST(holds(apply(kind, DType::float32, {x[i]}), {together[i]}));
    }
  }
}

BOOST_AUTO_TEST_CASE(binary_over_random_strides) {
  const int pow_ulps = tested().device() == cpu() ? 1 : 4;  // As glibc and CUDA promise.
  for (const DType dtype : all_types) {
    for (const B kind : {B::add, B::sub, B::mul, B::maximum, B::minimum, B::div, B::pow, B::gate,
                         B::equal, B::not_equal, B::less, B::less_equal}) {
      if (!is_floating(dtype) && kind >= B::div && kind <= B::gate) continue;
      if (dtype == DType::boolean && kind == B::sub) continue;
      BOOST_TEST_INFO_SCOPE(to_string(dtype) << " kind " << int(kind));
      const DType result = kind >= B::equal ? DType::boolean : dtype;
      for (int trial = 0; trial < 40; ++trial) {
        const Grid g = grid();
        const Operand a = operand(dtype, g);
        const Operand b = operand(dtype, g);
        const Buffer out(result, count_of(g));
        launch(Binary{kind, dtype, g, a.strided(), b.strided(), out.data()});
        Numbers expected(count_of(g));
        for (Index i = 0; i < std::ssize(expected); ++i) {
          expected[i] = as(result, reference(kind, a[i], b[i]));
        }
        BOOST_TEST(holds(out, expected, kind == B::pow ? pow_ulps * epsilon(dtype) : 0));
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(binary_may_overwrite_either_input) {
  const Numbers x = integers(203);
  const Numbers y = integers(203);
  Numbers expected(203);
  std::ranges::transform(x, y, expected.begin(), std::minus{});
  for (const DType dtype : floating_types) {
    for (const bool first : {true, false}) {
      const Buffer a(dtype, x);
      const Buffer b(dtype, y);
      const Buffer& out = first ? a : b;
      launch(Binary{B::sub, dtype, {1, {203}}, {a.data(), {1}}, {b.data(), {1}}, out.data()});
      BOOST_TEST(holds(out, expected));
    }
  }
}

BOOST_AUTO_TEST_CASE(integers_wrap) {
  const DType dtype = DType::int64;
  BOOST_TEST(holds(apply(U::neg, dtype, {int64_min}), {int64_min}));
  BOOST_TEST(holds(apply(U::abs, dtype, {int64_min}), {int64_min}));
  const Buffer a(dtype, Numbers{int64_max});
  const Buffer b(dtype, Numbers{-2});
  const Buffer out(dtype, 1);
  launch(Binary{B::sub, dtype, {}, {a.data()}, {b.data()}, out.data()});
  BOOST_TEST(holds(out, {int64_min + 1}));
  launch(Binary{B::mul, dtype, {}, {a.data()}, {b.data()}, out.data()});
  BOOST_TEST(holds(out, {2}));
  launch(Binary{B::add, dtype, {}, {a.data()}, {a.data()}, out.data()});
  BOOST_TEST(holds(out, {-2}));
}

BOOST_AUTO_TEST_CASE(where_over_random_strides) {
  for (const DType dtype : all_types) {
    for (int trial = 0; trial < 60; ++trial) {
      const Grid g = grid();
      const Operand condition = operand(DType::boolean, g);
      const Operand a = operand(dtype, g);
      const Operand b = operand(dtype, g);
      const Buffer out(dtype, count_of(g));
      launch(Where{dtype, g, condition.strided(), a.strided(), b.strided(), out.data()});
      Numbers expected(count_of(g));
      for (Index i = 0; i < std::ssize(expected); ++i)
        expected[i] = condition[i] != 0 ? a[i] : b[i];
      BOOST_TEST(holds(out, expected));
    }
  }
}

BOOST_AUTO_TEST_CASE(copy_writes_only_what_its_strides_reach) {
  for (const DType dtype : all_types) {
    for (int trial = 0; trial < 60; ++trial) {
      const Grid g = grid();
      const Operand in = operand(dtype, g);
      const Operand out = operand(dtype, g, false);
      launch(Copy{dtype, g, in.strided(), out.buffer.data(), out.strides});
      Numbers expected = out.values;
      for (Index i = 0; i < count_of(g); ++i) expected[offset_of(g, out.strides, i)] = in[i];
      BOOST_TEST(holds(out.buffer, expected));
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace weft::kernels::test
