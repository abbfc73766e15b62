#include "runtime/privacy/shamir.hpp"

#include <algorithm>
#include <array>
#include <random>

namespace weft::crypto {
namespace {

constexpr std::uint64_t prime = (std::uint64_t{1} << 31U) - 1;
constexpr std::size_t piece_count = key_bytes / 2;

using Pieces = std::array<std::uint16_t, piece_count>;
using Share = std::array<std::uint32_t, piece_count>;

/// The point at which the polynomial is evaluated for a holder's share. The secret is its value at
/// 0.
std::uint64_t point_of(std::size_t holder) {
  return holder + 1;
}

std::uint64_t inverse(std::uint64_t x) {
  std::uint64_t result = 1;
  for (std::uint64_t exponent = prime - 2; exponent > 0; exponent /= 2, x = x * x % prime) {
    if (exponent % 2 == 1) result = result * x % prime;
  }
  return result;
}

template <class T>
T read(std::string_view bytes) {
  T value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

template <class T>
std::string write(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace

std::vector<std::string> split_key(std::string_view key, std::size_t count, std::size_t threshold) {
  Generator generator;
  std::uniform_int_distribution<std::uint32_t> element(0, prime - 1);
  std::vector<Share> coefficients(threshold);  // The highest power's first.
  for (Share& coefficient : coefficients) {
    for (std::uint32_t& value : coefficient) value = element(generator);
  }
  std::ranges::copy(read<Pieces>(key), coefficients.back().begin());

  std::vector<std::string> shares;
  for (std::size_t holder = 0; holder < count; ++holder) {
    Share share{};
    for (const Share& coefficient : coefficients) {
      for (std::size_t i = 0; i < piece_count; ++i) {
        share[i] = (share[i] * point_of(holder) + coefficient[i]) % prime;
      }
    }
    shares.push_back(write(share));
  }
  return shares;
}

KeyJoiner::KeyJoiner(const std::vector<std::size_t>& holders) {
  for (const std::size_t own : holders) {
    std::uint64_t numerator = 1;
    std::uint64_t denominator = 1;
    for (const std::size_t other : holders) {
      if (other == own) continue;
      numerator = numerator * point_of(other) % prime;
      denominator = denominator * (prime + point_of(other) - point_of(own)) % prime;
    }
    weights_.push_back(numerator * inverse(denominator) % prime);
  }
}

std::string KeyJoiner::operator()(const std::vector<std::string_view>& shares) const {
  Share total{};
  for (std::size_t k = 0; k < weights_.size(); ++k) {
    const auto share = read<Share>(shares.at(k));
    for (std::size_t i = 0; i < piece_count; ++i) {
      total[i] = (total[i] + weights_[k] * share[i]) % prime;
    }
  }
  Pieces pieces{};
  std::ranges::copy(total, pieces.begin());
  return write(pieces);
}

}  // namespace weft::crypto
