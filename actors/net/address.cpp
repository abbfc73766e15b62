#include "actors/net/address.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <netinet/in.h>

#include <charconv>
#include <optional>
#include <weft/error.hpp>

#include "runtime/base/text.hpp"

namespace weft::actors {
namespace {

bool is_word(std::string_view text) {
  constexpr std::string_view allowed =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
  return !text.empty() && text.size() < 256 &&
         text.find_first_not_of(allowed) == std::string_view::npos;
}

/// It may end in the name of an interface, as in fe80::1%eth0.
bool is_ipv6(const std::string& host) {
  const std::size_t zone = host.find('%');
  in6_addr ip{};
  return inet_pton(AF_INET6, host.substr(0, zone).c_str(), &ip) == 1 &&
         (zone == std::string::npos || is_word(host.substr(zone + 1)));
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    std::uint8_t code = 0;
    const bool escaped =
        text.size() >= 3 && text[0] == '%' &&
        std::from_chars(text.data() + 1, text.data() + 3, code, 16).ptr == text.data() + 3;
    decoded += escaped ? static_cast<char>(code) : text[0];
    text.remove_prefix(escaped ? 3 : 1);
  }
  return decoded;
}

std::optional<Address> try_parse(const std::string& text) {
  if (text.empty()) return {};
  try {
    return Address::parse("use", text);
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

void fail_to(std::string_view action, std::string_view address, std::string_view why) {
  throw Error(detail::printable(fmt::format("cannot {} {}: {}", action, address, why)));
}

Address Address::parse(std::string_view action, const std::string& text) {
  constexpr std::string_view form =
      "an address is HOST:PORT, such as example.org:7700, 127.0.0.1:7700 or [::1]:7700";
  const std::size_t colon = text.rfind(':');
  if (colon == std::string::npos || text.find('\0') != std::string::npos) {
    fail_to(action, text, form);
  }
  Address address;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data() + colon + 1, end, address.port);
  if (parsed.ec != std::errc() || parsed.ptr != end) {
    fail_to(action, text, "an address is HOST:PORT, with a port from 0 to 65535");
  }

  std::string& host = address.host = text.substr(0, colon);
  if (const std::size_t at = host.find('@'); at != std::string::npos) {
    address.name = host.substr(0, at);
    host.erase(0, at + 1);
    if (!is_word(address.name)) fail_to(action, text, "a name must stand before the @");
  }
  const bool in_brackets = host.starts_with('[') && host.ends_with(']');
  if (in_brackets) host = host.substr(1, host.size() - 2);
  if (in_brackets ? !is_ipv6(host) : !is_word(host)) fail_to(action, text, form);
  if (host == "localhost") host = "127.0.0.1";
  return address;
}

bool Address::is_loopback() const {
  in_addr v4{};
  in6_addr v6{};
  return host == same_user ||
         (inet_pton(AF_INET, host.c_str(), &v4) == 1 && ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET) ||
         (inet_pton(AF_INET6, host.c_str(), &v6) == 1 && IN6_IS_ADDR_LOOPBACK(&v6));
}

std::string Address::where() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

LinkEnds LinkEnds::between(const std::string& local, const std::string& remote) {
  const auto host_of = [](const std::string& end) {
    // The end that dialled a Unix socket has no port.
    if (end.starts_with(Address::same_user)) return std::string("127.0.0.1");
    return try_parse(end).value_or(Address()).host;
  };
  return {host_of(local), host_of(remote)};
}

bool LinkEnds::is_one_machine() const {
  return !remote.empty() && (remote == local || Address{.host = remote}.is_loopback());
}

std::string LinkEnds::locate(const std::string& announced) const {
  std::optional<Address> address = try_parse(announced);
  if (!address || address->port == 0) return {};
  if (address->host == "0.0.0.0" || address->host == "::") address->host = remote;
  if (address->host.empty() || (address->is_loopback() && !is_one_machine())) return {};
  return address->where();
}

Proxy Proxy::parse(std::string_view text) {
  constexpr std::string_view scheme = "http://";
  if (text.starts_with(scheme)) text.remove_prefix(scheme.size());
  if (text.find("://") != std::string_view::npos) {
    throw Error("a proxy is [http://][USER:PASSWORD@]HOST:PORT; no other scheme is known");
  }
  if (text.ends_with('/')) text.remove_suffix(1);
  const std::size_t at = text.rfind('@');
  const bool has_login = at != std::string_view::npos;
  return {Address::parse("use the proxy", std::string(text.substr(has_login ? at + 1 : 0))),
          has_login ? percent_decoded(text.substr(0, at)) : ""};
}

}  // namespace weft::actors
