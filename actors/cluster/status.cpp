// ask_status connects as an observer. It needs one link and one packet, so it uses no actors.

#include "actors/messages/status.hpp"

#include <weft/cluster.hpp>

#include "actors/cluster/runtime.hpp"
#include "actors/net/client_link.hpp"

namespace weft {

Status ask_status(const std::string& address, const ClusterOptions& options) {
  using namespace actors;
  const ClusterOptions limits = checked(options);
  const Security security(options.tls, options.insecure);
  const Identity identity = security.identify({}, Role::observer, "observer");
  const Address parsed = security.parse("connect to", address);
  ClientLink link(
      parsed, identity, Service::none, security.open(TlsSession::Side::dialled, parsed.host),
      {.connect_timeout = limits.connect_timeout, .heartbeat_timeout = limits.heartbeat_timeout});
  try {
    return unpack_status(link.receive(limits.heartbeat_timeout));
  } catch (const Error& error) {
    fail_to("get the status of", address, error.what());
  }
}

}  // namespace weft
