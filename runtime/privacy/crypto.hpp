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

/// The size of a key, a seed or a digest. All byte sequences here are std::strings.
inline constexpr std::size_t key_bytes = 32;
/// The size of the authentication tag that seal() appends to a message.
inline constexpr int tag_bytes = 16;

/// A cryptographically secure random generator, for use with the distributions of <random>.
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
/// Derives a separate key for each purpose, by HKDF with SHA-256.
std::string derive(std::string_view secret, std::string_view purpose);

/// The X25519 public key of a private key. Any `key_bytes` bytes are a valid private key.
std::string public_key(std::string_view private_key);
/// Computes the X25519 shared secret. Throws if the public key is malformed or of low order.
std::string agree(std::string_view private_key, std::string_view other_public_key);

/// Encrypts and authenticates with AES-256-GCM. The nonce is fixed, so a key must seal only one
/// message.
std::string seal(std::string_view key, std::string_view plain);
/// Decrypts a sealed message. Returns nothing if it was altered, or sealed under another key.
std::optional<std::string> open(std::string_view key, std::string_view sealed);

/// Adds the key's AES-256-CTR stream to the words, or subtracts it, modulo 2^64.
void add_stream(std::span<std::uint64_t> words, std::string_view key, bool subtract = false);

}  // namespace weft::crypto
