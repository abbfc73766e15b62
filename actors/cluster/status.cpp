// ask_status connects as an observer. It needs one link and one packet, so it uses no actors.

#include "actors/messages/status.hpp"

#include <weft/cluster.hpp>

#include "actors/cluster/runtime.hpp"

namespace weft {
namespace {

using namespace actors;

Status await_status(Link& link, const Socket& socket, const Address& address,
                    const WaitLimit& patience) {
  std::vector<char> buffer(std::size_t{64} << 10);
  while (true) {
    std::vector<char> out;
    link.write(out, 0, std::chrono::steady_clock::now());
    try {
      socket.write(out, patience);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): reading tells why it has hung up.
    }
    const Time now = std::chrono::steady_clock::now();
    link.check(now);
    if (now < patience.until && !socket.is_readable_by(link.next_deadline())) continue;
    std::span<const char> bytes = socket.read(buffer, patience);
    while (const auto item = link.read(bytes, std::chrono::steady_clock::now())) {
      if (const auto* packet = std::get_if<Packet>(&*item)) return unpack_status(*packet);
      const auto* hello = std::get_if<Hello>(&*item);
      if (hello == nullptr) throw Error("it hung up: " + std::get<Goodbye>(*item).reason);
      check_peer_name(address, hello->identity);
    }
  }
}

}  // namespace

Status ask_status(const std::string& address, const ClusterOptions& options) {
  const ClusterOptions limits = checked(options);
  const Security security(options.tls, options.insecure);
  const Identity identity = security.identify({}, Role::observer, "observer");
  const Address parsed = security.parse("connect to", address);
  const Time start = std::chrono::steady_clock::now();
  const Socket socket = Socket::dial(parsed, {}, {start + limits.connect_timeout});
  try {
    Link link(identity,
              {.handshake = limits.connect_timeout, .silence = limits.heartbeat_timeout, .room = 0},
              start, security.open(TlsSession::Side::dialled, parsed.host));
    return await_status(link, socket, parsed,
                        {std::chrono::steady_clock::now() + limits.heartbeat_timeout});
  } catch (const Error& error) {
    fail_to("get the status of", address, error.what());
  }
}

}  // namespace weft
