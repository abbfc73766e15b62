#pragma once

#include <flatbuffers/flatbuffers.h>

#include <algorithm>
#include <cstdint>
#include <span>

namespace weft::detail {

/// Verifies a FlatBuffer from a file or a peer. Returns its root, or null if it is malformed.
template <class Table>
const Table* verified(std::span<const std::uint8_t> bytes, const char* identifier = nullptr) {
  if (bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) return nullptr;
  // By default the verifier stops at a million tables, and a large plan has more. A table and the
  // offset to it take at least eight bytes, so this limit only stops a buffer that refers to the
  // same tables again and again.
  flatbuffers::Verifier::Options options;
  options.max_tables =
      std::max(options.max_tables, static_cast<flatbuffers::uoffset_t>(bytes.size() / 8));
  flatbuffers::Verifier verifier(bytes.data(), bytes.size(), options);
  return verifier.VerifyBuffer<Table>(identifier) ? flatbuffers::GetRoot<Table>(bytes.data())
                                                  : nullptr;
}

}  // namespace weft::detail
