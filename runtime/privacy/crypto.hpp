#pragma once

// The cryptography that privacy needs. All of it is OpenSSL's.

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace weft::crypto {

/// Bytes are kept in strings. A key, a seed or a digest has this many.
inline constexpr std::size_t key_bytes = 32;
/// What sealing adds to a message.
inline constexpr int tag_bytes = 16;

/// Random bits that no seed predicts, for the distributions of <random>.
class Generator {
 public:
  using result_type = std::uint64_t;  // NOLINT(readability-identifier-naming)

  Generator() = default;
  Generator(const Generator&) = delete;
  Generator& operator=(const Generator&) = delete;

  static constexpr result_type min() { return 0; }
  static constexpr result_type max() { return std::numeric_limits<result_type>::max(); }
  result_type operator()() {
    if (left_ == 0) refill();
    return block_[--left_];
  }

 private:
  void refill();

  std::array<result_type, 2048> block_{};
  std::size_t left_ = 0;
};

std::string random_key();
/// HKDF with SHA-256: a key of its own for each purpose.
std::string derive(std::string_view secret, std::string_view purpose);

/// X25519. Any key is a private key.
std::string public_key(std::string_view private_key);
/// Throws if the other's key is malformed, or of low order.
std::string agree(std::string_view private_key, std::string_view other_public_key);

/// AES-256-GCM, with a fixed nonce: a key must seal one message only.
std::string seal(std::string_view key, std::string_view plain);
/// Nothing if it was changed, or sealed under another key.
std::optional<std::string> open(std::string_view key, std::string_view sealed);

/// Adds the key's AES-256-CTR stream to the words, or subtracts it, modulo 2^64.
void add_stream(std::span<std::uint64_t> words, std::string_view key, bool subtract = false);

}  // namespace weft::crypto
