#include "actors/messages/packet.hpp"

#include <fmt/core.h>

#include "runtime/base/text.hpp"

namespace weft::actors {

void check_name(std::string_view name, Role role) {
  constexpr std::size_t longest = 64;
  constexpr std::string_view allowed =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
  if (name.empty() || name.size() > longest ||
      name.find_first_not_of(allowed) != std::string_view::npos) {
    throw Error(fmt::format("the name \"{}\" is not 1 to {} letters, digits, '-', '_' or '.'",
                            detail::printable(name.substr(0, 2 * longest)), longest));
  }
  if (role == Role::node && name == "home") {
    throw Error("a node cannot have the name \"home\", which stands for the calling program");
  }
}

std::uint64_t bytes_of(std::span<const detail::Array> arrays) {
  std::uint64_t bytes = 0;
  for (const detail::Array& array : arrays) bytes += array.spec.bytes();
  return bytes;
}

void check_message_bytes(std::size_t bytes) {
  if (bytes <= max_message_bytes) return;
  throw Error(
      fmt::format("a message of {} bytes is over the limit of {}", bytes, max_message_bytes));
}

void check_tensor_count(std::size_t count) {
  if (count <= max_tensors) return;
  throw Error(fmt::format("a message with {} tensors is over the limit of {}", count, max_tensors));
}

void check_tensor_bytes(std::uint64_t bytes) {
  if (bytes <= max_tensor_bytes) return;
  throw Error(fmt::format("a message with {} bytes of tensors is over the limit of {}", bytes,
                          max_tensor_bytes));
}

}  // namespace weft::actors
