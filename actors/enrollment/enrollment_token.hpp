#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "actors/messages/packet.hpp"

namespace weft::actors {

/// What the text of a token holds. docs/formats.md gives the format.
struct EnrollmentToken {
  /// Ignores white space around the text. An error never shows the text.
  static EnrollmentToken parse(std::string_view text);
  std::string text() const;

  Identity holder;
  std::string pin;     ///< The SHA-256 of the authority's certificate: 32 bytes.
  std::string secret;  ///< An Ed25519 private key: 32 bytes.
  std::chrono::sys_seconds expiry;
  /// The authority's signature, if the holder of its key has made the token. Otherwise empty.
  std::string endorsement;
};

}  // namespace weft::actors
