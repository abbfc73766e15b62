#include "runtime/base/digest.hpp"

#include <fmt/format.h>
#include <openssl/err.h>
#include <openssl/sha.h>

#include <weft/error.hpp>

namespace weft::detail {

std::string sha256(std::span<const std::byte> bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  if (SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
             reinterpret_cast<unsigned char*>(digest.data())) == nullptr) {
    ERR_clear_error();  // Otherwise a TLS link on this thread would mistake this error for its own.
    throw Error("OpenSSL could not compute a digest");
  }
  return digest;
}

std::string sha256_hex(std::span<const std::byte> bytes) {
  std::string hex;
  for (const unsigned char byte : sha256(bytes)) hex += fmt::format("{:02x}", byte);
  return hex;
}

}  // namespace weft::detail
