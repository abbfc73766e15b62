#include "actors/enrollment/enrollment_token.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <span>

#include "actors/enrollment/certificate_messages.hpp"
#include "actors/net/x509.hpp"
#include "runtime/base/digest.hpp"

namespace weft::actors {
namespace {

constexpr std::string_view token_prefix = "weft1.";
constexpr std::size_t max_token_chars = 2048;
constexpr std::size_t token_key_bytes = 32;
constexpr std::size_t token_date_bytes = 8;
constexpr std::size_t token_checksum_bytes = 4;
/// Base 64 for URLs, as in RFC 4648. No shell or TOML string needs quotes or escapes for it.
constexpr std::string_view base64_digits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

[[noreturn]] void fail_damaged_token() {
  throw Error("the token is damaged or cut short; copy all of it again");
}

std::string to_base64(std::string_view bytes) {
  std::string text;
  std::uint32_t held = 0;
  int bits = 0;
  for (const char byte : bytes) {
    held = held << 8 | static_cast<std::uint8_t>(byte);
    for (bits += 8; bits >= 6; bits -= 6) text += base64_digits[held >> (bits - 6) & 63];
  }
  if (bits > 0) text += base64_digits[held << (6 - bits) & 63];
  return text;
}

std::string from_base64(std::string_view text) {
  std::string bytes;
  std::uint32_t held = 0;
  int bits = 0;
  for (const char digit : text) {
    const std::size_t value = base64_digits.find(digit);
    if (value == std::string_view::npos) fail_damaged_token();
    held = held << 6 | static_cast<std::uint32_t>(value);
    bits += 6;
    if (bits < 8) continue;
    bits -= 8;
    bytes += static_cast<char>(held >> bits);
  }
  return bytes;
}

/// Tells a mistake in copying from a token that the coordinator does not know.
std::string token_checksum(std::string_view head, std::string_view payload) {
  const std::string all = fmt::format("{}{}", head, payload);
  return detail::sha256(std::as_bytes(std::span(all))).substr(0, token_checksum_bytes);
}

}  // namespace

std::string EnrollmentToken::text() const {
  const std::string head =
      fmt::format("{}{}.{}.", token_prefix, x509::role_name(holder.role), holder.name);
  std::string payload = pin + secret;
  for (int shift = 56; shift >= 0; shift -= 8) {
    payload += static_cast<char>(expiry.time_since_epoch().count() >> shift);
  }
  payload += endorsement;
  return head + to_base64(payload + token_checksum(head, payload));
}

EnrollmentToken EnrollmentToken::parse(std::string_view text) {
  constexpr std::string_view space = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
  text = text.substr(0, text.find_last_not_of(space) + 1);
  if (!text.starts_with(token_prefix) || text.size() > max_token_chars) {
    throw Error(fmt::format("this is not a token from `weft certs token`, which begins with \"{}\"",
                            token_prefix));
  }
  // A name may have dots, and the role and the payload have none.
  const std::size_t name_at = text.find('.', token_prefix.size()) + 1;
  const std::size_t payload_at = text.rfind('.') + 1;
  if (name_at == 0 || payload_at <= name_at) fail_damaged_token();
  const std::string bytes = from_base64(text.substr(payload_at));
  constexpr std::size_t fixed_bytes = 2 * token_key_bytes + token_date_bytes;
  if (bytes.size() < fixed_bytes + token_checksum_bytes) fail_damaged_token();
  const std::string payload = bytes.substr(0, bytes.size() - token_checksum_bytes);
  if (!bytes.ends_with(token_checksum(text.substr(0, payload_at), payload))) fail_damaged_token();

  std::uint64_t date = 0;
  for (const char byte : payload.substr(2 * token_key_bytes, token_date_bytes)) {
    date = date << 8 | static_cast<std::uint8_t>(byte);
  }
  const std::string_view role_word =
      text.substr(token_prefix.size(), name_at - 1 - token_prefix.size());
  for (const Role role : {Role::node, Role::submitter, Role::observer}) {
    if (x509::role_name(role) != role_word) continue;
    const std::string name(text.substr(name_at, payload_at - 1 - name_at));
    check_name(name, role);
    return {{name, role},
            payload.substr(0, token_key_bytes),
            payload.substr(token_key_bytes, token_key_bytes),
            checked_date(static_cast<std::int64_t>(date)),
            payload.substr(fixed_bytes)};
  }
  fail_damaged_token();
}

}  // namespace weft::actors
