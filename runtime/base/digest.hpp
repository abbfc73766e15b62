#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace weft::detail {

/// The 32 bytes of the digest.
std::string sha256(std::span<const std::byte> bytes);
/// The digest as 64 lowercase hexadecimal digits.
std::string sha256_hex(std::span<const std::byte> bytes);

}  // namespace weft::detail
