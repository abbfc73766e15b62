#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "runtime/ir/array.hpp"

namespace weft::detail {

inline constexpr std::int64_t id_hash_bytes = 16;

/// Returns the first 16 bytes of each id's HMAC-SHA-256, as uint8[ids, 16]. Throws if the key is
/// shorter than 16 bytes, or an id is empty or repeated.
Array hash_ids(std::span<const std::string> ids, const std::string& key);

}  // namespace weft::detail
