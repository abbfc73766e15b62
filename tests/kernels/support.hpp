#pragma once

// Buffers, random inputs and comparisons for the tests of kernels.

#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <random>
#include <vector>

#include "kernels/backend.hpp"

namespace weft::kernels::test {

using Index = std::int64_t;

/// Expected values. Long double holds every element of every type exactly.
using Number = long double;
using Numbers = std::vector<Number>;

inline constexpr Number nan = std::numeric_limits<Number>::quiet_NaN();
inline constexpr Number inf = std::numeric_limits<Number>::infinity();

inline constexpr std::array floating_types{DType::float32, DType::float64};
inline constexpr std::array number_types{DType::float32, DType::float64, DType::int64,
                                         DType::uint8};
inline constexpr std::array all_types{DType::float32, DType::float64, DType::int64, DType::uint8,
                                      DType::boolean};

/// The back end under test: the CPU, or the device that WEFT_TEST_DEVICE names.
Backend& tested();

inline void launch(const Kernel& kernel) {
  tested().launch(kernel);
  tested().synchronize();
}

/// Elements in a back end's memory, between guards that reading them checks. Successive buffers lie
/// at different alignments, and start out full of junk.
class Buffer {
 public:
  Buffer(DType dtype, Index count)
      : dtype_(dtype),
        bytes_(count * size_of(dtype)),
        offset_(guard + (next_shift() * size_of(dtype))),
        memory_(tested().allocate(offset_ + bytes_ + guard)) {
    const std::vector<std::uint8_t> all(offset_ + bytes_ + guard, junk);
    tested().upload(memory_.get(), all.data(), all.size());
  }

  Buffer(DType dtype, const Numbers& values) : Buffer(dtype, std::ssize(values)) {
    with_storage([&]<class T>(T) {
      const std::vector<T> typed(values.begin(), values.end());
      tested().upload(data(), typed.data(), bytes_);
    });
  }

  void* data() const { return memory_.get() + offset_; }
  Index* integers() const { return static_cast<Index*>(data()); }

  Numbers read() const {
    std::vector<std::uint8_t> all(offset_ + bytes_ + guard);
    tested().download(all.data(), memory_.get(), all.size());
    const auto intact = [&](std::size_t at) {
      return std::count(all.data() + at, all.data() + at + guard, junk) == guard;
    };
    BOOST_TEST_REQUIRE((intact(offset_ - guard) && intact(offset_ + bytes_)));
    Numbers values;
    with_storage([&]<class T>(T) {
      std::vector<T> typed(bytes_ / sizeof(T));
      tested().download(typed.data(), data(), bytes_);
      values.assign(typed.begin(), typed.end());
    });
    return values;
  }

 private:
  static constexpr std::size_t guard = 64;
  static constexpr std::uint8_t junk = 0x7B;

  static std::size_t next_shift() {
    static std::size_t made = 0;
    return made++ % 17;
  }

  void with_storage(const auto& body) const {
    if (dtype_ == DType::float32) return body(float{});
    if (dtype_ == DType::float64) return body(double{});
    if (dtype_ == DType::int64) return body(Index{});
    body(std::uint8_t{});
  }

  DType dtype_;
  std::size_t bytes_;
  std::size_t offset_;
  Memory memory_;
};

/// `x` as an element of `dtype`: rounded, or wrapped.
inline Number as(DType dtype, Number x) {
  switch (dtype) {
    case DType::float32: return static_cast<float>(x);
    case DType::float64: return static_cast<double>(x);
    case DType::int64: return static_cast<Index>(x);
    case DType::uint8: return static_cast<std::uint8_t>(static_cast<Index>(x));
    case DType::boolean: return x != 0 ? 1 : 0;
    case DType::bfloat16:
    case DType::float16: break;
  }
  return x;
}

/// A fixture that draws the same inputs on every run.
class Random {
 public:
  Index between(Index low, Index high) {
    return low + static_cast<Index>(bits_() % (high - low + 1));
  }
  bool coin() { return between(0, 1) == 1; }

  /// Small integers, whose sums of products are exact in any order, and which often tie.
  Numbers integers(Index count, Index low = -4, Index high = 4) {
    Numbers values(count);
    for (Number& value : values) value = between(low, high);
    return values;
  }

  Numbers reals(DType dtype, Index count, Number limit) {
    Numbers values = integers(count, -1'000'000'007, 1'000'000'007);
    for (Number& value : values) value = as(dtype, value / 1'000'000'007 * limit);
    return values;
  }

  /// Small integers of any type, and among floating ones a few NaNs and infinities.
  Numbers awkward(DType dtype, Index count) {
    Numbers values =
        integers(count, dtype == DType::boolean ? 0 : -4, dtype == DType::boolean ? 1 : 4);
    for (Number& value : values) {
      if (is_floating(dtype) && between(0, 15) == 0)
        value = std::array{nan, inf, -inf}[between(0, 2)];
      value = as(dtype, value);
    }
    return values;
  }

 private:
  std::mt19937_64 bits_{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
};

inline Number epsilon(DType dtype) {
  return dtype == DType::float32 ? 0x1p-23L : 0x1p-52L;
}

/// Whether the buffer holds `expected`, with NaN equal to itself.
inline boost::test_tools::predicate_result holds(const Buffer& buffer, const Numbers& expected,
                                                 Number relative = 0, Number absolute = 0) {
  const Numbers actual = buffer.read();
  BOOST_TEST_REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const Number want = expected[i];
    if (actual[i] == want || (std::isnan(actual[i]) && std::isnan(want))) continue;
    const Number allowed = absolute + (relative * std::abs(want));
    if (std::isfinite(want) && std::abs(actual[i] - want) <= allowed) continue;
    boost::test_tools::predicate_result result(false);
    result.message() << "element " << i << " is " << actual[i] << ", not " << want;
    return result;
  }
  return true;
}

}  // namespace weft::kernels::test
