#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace weft::actors {

/// [NAME@]HOST:PORT, where HOST is a name, an IPv4 address, or an IPv6 address in brackets.
struct Address {
  /// Throws "cannot ACTION TEXT: ..." if `text` is malformed. Makes no DNS lookup.
  static Address parse(std::string_view action, const std::string& text);

  /// In place of a host: a Unix socket of this machine, which only one user's processes can use.
  static constexpr std::string_view same_user = "same-user";

  /// Whether the host is in 127.0.0.0/8, or is "[::1]", "localhost" or "same-user". Makes no DNS
  /// lookup.
  bool is_loopback() const;
  /// HOST:PORT.
  std::string where() const;

  std::string name;  ///< The name that the peer must have. May be empty.
  std::string host;  ///< Without brackets.
  std::uint16_t port = 0;
};

/// The hosts at the two ends of a connection, as this end's socket shows them.
struct LinkEnds {
  /// From Socket::local_address and Socket::remote_address. An unknown end gives an empty host.
  static LinkEnds between(const std::string& local, const std::string& remote);

  /// Whether the peer is on this machine.
  bool is_one_machine() const;
  /// The HOST:PORT at which this end can reach a socket that the peer has `announced`. The peer's
  /// host replaces a wildcard. Empty if the address is malformed, or is on the loopback of another
  /// machine.
  std::string locate(const std::string& announced) const;

  std::string local;
  std::string remote;
};

/// [http://][USER:PASSWORD@]HOST:PORT.
struct Proxy {
  /// An error never shows the password.
  static Proxy parse(std::string_view text);

  Address address;
  std::string login;  ///< USER:PASSWORD, with its %XX decoded. May be empty.
};

/// Throws "cannot ACTION ADDRESS: WHY".
[[noreturn]] void fail_to(std::string_view action, std::string_view address, std::string_view why);

}  // namespace weft::actors
