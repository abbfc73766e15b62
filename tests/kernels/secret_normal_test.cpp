#include "kernels/secret_normal.hpp"

#include <numbers>

#include "tests/kernels/support.hpp"

namespace weft::kernels::test {
namespace {

using Words = ChachaBlock<std::uint32_t>;

/// The bytes from 0 to 31.
constexpr std::array<Index, 4> counting_key{0x0706050403020100, 0x0F0E0D0C0B0A0908,
                                            0x1716151413121110, 0x1F1E1D1C1B1A1918};

/// The Box-Muller transform, by the C library in long double.
std::array<Number, 2> exact_pair(std::uint32_t a, std::uint32_t b, std::uint32_t c,
                                 std::uint32_t d) {
  const Number u = (a >> 7U) * 0x1p-25L + (b >> 7U) * 0x1p-50L + ((c >> 7U) + 0.5L) * 0x1p-75L;
  const std::uint32_t low = (((a >> 2U) % 32 * 128 + b % 128) * 128) + (c % 128);
  const Number quarters =
      (a % 4) + (static_cast<std::int32_t>(d) * 0x1p-32L) + (low + 0.5L) * 0x1p-51L;
  const Number angle = quarters * std::numbers::pi_v<Number> / 2;
  const Number radius = std::sqrt(-2 * std::log(u));
  return {radius * std::cos(angle), radius * std::sin(angle)};
}

Buffer draw(Index count, std::uint64_t stream) {
  const Buffer key(DType::int64, Numbers(counting_key.begin(), counting_key.end()));
  Buffer out(DType::float64, count);
  launch(SecretNormal{count, key.integers(), stream, static_cast<double*>(out.data())});
  return out;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(secret_normal)

BOOST_AUTO_TEST_CASE(the_cipher_gives_the_block_of_rfc_8439_and_of_openssl) {
  // Section 2.3.2: the counter is 1, and the nonce 00 00 00 09 00 00 00 4a 00 00 00 00.
  BOOST_TEST(chacha20(chacha_input(counting_key.data(), 0x4A000000, 0x0900000000000001)) ==
             (Words{0xE4E7F110, 0x15593BD1, 0x1FDD0F50, 0xC47120A3, 0xC7F4D1C7, 0x0368C033,
                    0x9AAA2204, 0x4E6CD4C3, 0x466482D2, 0x09AA9F07, 0x05D7C214, 0xA2028BD9,
                    0xD19C12B5, 0xB94E16DE, 0xE883D0CB, 0x4E3C50A2}));
  // The second block of `openssl enc -chacha20 -iv 00000000000000000807060504030201`.
  BOOST_TEST(chacha20(chacha_input(counting_key.data(), 0x0102030405060708, 1)) ==
             (Words{0xE4AD49F0, 0x18EA39AB, 0xCC2AAB64, 0xB8617873, 0xC4F206E0, 0x9E454488,
                    0x5DA73557, 0xDDA702E9, 0xBD007C59, 0xF90932D2, 0xF0663410, 0x66E060C2,
                    0x88F6BFFC, 0x1C8C9C2F, 0xA98DE782, 0xDED575E9}));
}

BOOST_AUTO_TEST_CASE(each_number_is_the_transform_of_its_part_of_the_key_stream) {
  constexpr std::uint64_t stream = 0x0102030405060708;
  Numbers expected;
  for (std::uint64_t block = 0; block < 700; ++block) {
    const Words w = chacha20(chacha_input(counting_key.data(), stream, block));
    for (std::size_t i = 0; i < w.size(); i += 4) {
      for (const Number x : exact_pair(w[i], w[i + 1], w[i + 2], w[i + 3])) expected.push_back(x);
    }
  }
  for (const Index count : {5'599, 129, 8, 1}) {
    expected.resize(count);
    BOOST_TEST(holds(draw(count, stream), expected, 0, 1e-13));
  }
}

BOOST_AUTO_TEST_CASE(the_extreme_bits_give_a_radius_from_0_to_over_10) {
  const auto radius = [](std::uint32_t bits) {
    const NormalPair pair = normal_pair(bits, bits, bits, 0);
    return std::hypot(pair.first, pair.second);
  };
  BOOST_TEST(radius(0) == std::sqrt(2 * 76 * std::numbers::ln2),
             boost::test_tools::tolerance(1e-14));
  BOOST_TEST(radius(0xFFFFFFFF) < 1e-7);
}

BOOST_AUTO_TEST_CASE(the_numbers_are_normal_and_uncorrelated) {
  constexpr Index count = 100'000;
  Numbers x = draw(count, 1).read();
  const Numbers other = draw(count, 2).read();
  Number with_next = 0;
  Number with_other = 0;
  for (Index i = 0; i + 1 < count; ++i) {
    with_next += x[i] * x[i + 1] / count;
    with_other += x[i] * other[i] / count;
  }
  BOOST_TEST(std::abs(with_next) < 4 / std::sqrt(count));
  BOOST_TEST(std::abs(with_other) < 4 / std::sqrt(count));

  // The Kolmogorov-Smirnov test, at a level of 0.001.
  std::ranges::sort(x);
  Number distance = 0;
  for (Index i = 0; i < count; ++i) {
    const Number below = std::erfc(-x[i] / std::numbers::sqrt2) / 2;
    distance = std::max(distance, std::abs(below - ((i + 0.5L) / count)));
  }
  BOOST_TEST(distance < 1.95 / std::sqrt(count));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::kernels::test
