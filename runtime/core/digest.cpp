#include "runtime/core/digest.hpp"

#include <fmt/format.h>
#include <openssl/sha.h>

#include <array>

namespace weft::detail {

std::string sha256_hex(std::span<const std::byte> bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace weft::detail
