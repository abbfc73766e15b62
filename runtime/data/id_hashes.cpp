#include "runtime/data/id_hashes.hpp"

#include <fmt/core.h>
#include <openssl/hmac.h>

#include <algorithm>
#include <array>
#include <unordered_map>
#include <weft/error.hpp>

#include "runtime/base/text.hpp"

namespace weft::detail {

Array hash_ids(std::span<const std::string> ids, const std::string& key) {
  constexpr std::size_t shortest_key = 16;
  if (key.size() < shortest_key) {
    throw Error(fmt::format("ids need a join_key of at least {} bytes, and it has {}", shortest_key,
                            key.size()));
  }
  Array hashes = Array::allocate({DType::uint8, {ids.size(), id_hash_bytes}});
  auto* next = hashes.data<unsigned char>();
  std::unordered_map<std::string_view, std::size_t> rows;
  for (const std::string& id : ids) {
    const std::size_t row = rows.size() + 1;
    if (id.empty()) throw Error(fmt::format("row {} has an empty id", row));
    if (const auto [first, added] = rows.emplace(id, row); !added) {
      throw Error(fmt::format("rows {} and {} have the same id, \"{}\"", first->second, row,
                              printable(id)));
    }
    std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
    if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
             reinterpret_cast<const unsigned char*>(id.data()), id.size(), digest.data(),
             nullptr) == nullptr) {
      throw Error("OpenSSL could not compute an HMAC");
    }
    next = std::copy_n(digest.begin(), id_hash_bytes, next);
  }
  return hashes;
}

}  // namespace weft::detail
