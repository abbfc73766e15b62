#pragma once

// Shamir's secret sharing of a key. Each 16 bits of the key are shared separately, modulo 2^31 - 1.

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/privacy/crypto.hpp"

namespace weft::crypto {

inline constexpr std::size_t share_bytes = 2 * key_bytes;

/// Shares for the holders 0 to `count` - 1. Any `threshold` of them give the key, and fewer say
/// nothing of it.
std::vector<std::string> split_key(std::string_view key, std::size_t count, std::size_t threshold);

/// Reconstructs keys from the shares of a fixed set of holders.
class KeyJoiner {
 public:
  /// The holders must be distinct.
  explicit KeyJoiner(const std::vector<std::size_t>& holders);

  /// Reconstructs a key from one share of `share_bytes` for each holder, in the holders' order.
  /// Wrong shares, or too few, give a wrong key.
  std::string operator()(const std::vector<std::string_view>& shares) const;

 private:
  std::vector<std::uint64_t> weights_;  ///< The Lagrange coefficients at 0.
};

}  // namespace weft::crypto
