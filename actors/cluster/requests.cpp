#include <fmt/core.h>

#include <utility>
#include <weft/cluster.hpp>
#include <weft/requests.hpp>

#include "actors/cluster/runtime.hpp"
#include "actors/net/client_link.hpp"

namespace weft {
namespace {

constexpr actors::ClientLimits submitter_limits{.connections = 128,
                                                .connections_each = 64,
                                                .request_bytes = max_request_bytes,
                                                .idle = std::chrono::minutes(10)};

/// Throws unless the client is a submitter, or has the coordinator's own certificate. Another
/// coordinator is refused, since its jobs would reach the sites under this coordinator's name.
void check_submitter(const actors::Identity& client, const std::string& coordinator) {
  if (client.role == actors::Role::submitter) return;
  if (client.role == actors::Role::driver && client.authenticated && client.name == coordinator) {
    return;
  }
  throw Error(fmt::format(
      R"(the certificate of "{}" is for the role {}, and this request needs the role submitter)",
      client.name, to_string(static_cast<CertificateRole>(client.role))));
}

Requester requester_of(const actors::ServiceClient& client) {
  const actors::Identity& identity = client.identity;
  return {identity.name, static_cast<CertificateRole>(identity.role), identity.authenticated,
          client.connection, client.address};
}

}  // namespace

struct RequestServer::State {
  std::shared_ptr<actors::Runtime> runtime;
};

RequestServer::RequestServer(Cluster& cluster, RequestHandler handler)
    : state_(std::make_unique<State>(State{cluster.runtime()})) {
  if (!handler.answer) throw Error("a RequestServer needs a function that answers");
  actors::ServiceDefinition definition{.limits = submitter_limits};
  definition.check = [own = state_->runtime->home()->identity().name](const auto& client) {
    check_submitter(client, own);
  };
  definition.answer = [answer = std::move(handler.answer)](const auto& client, auto request) {
    return answer(requester_of(client), request);
  };
  definition.closed = [closed = std::move(handler.closed)](const auto& client) {
    if (closed) closed(requester_of(client));
  };
  state_->runtime->start_service(actors::Service::requests, std::move(definition));
}

RequestServer::~RequestServer() {
  state_->runtime->stop_service(actors::Service::requests);
}

struct RequestClient::State {
  actors::ClientLink link;
};

RequestClient::RequestClient(const std::string& address, const ClientOptions& options)
    : state_(std::make_unique<State>(
          State{actors::ClientLink::open(address, actors::Security(options.tls, options.insecure),
                                         actors::Service::requests, options)})) {}

RequestClient::RequestClient(RequestClient&& other) noexcept = default;
RequestClient& RequestClient::operator=(RequestClient&& other) noexcept = default;
RequestClient::~RequestClient() = default;

const std::string& RequestClient::coordinator() const {
  return state_->link.peer().name;
}

std::vector<std::uint8_t> RequestClient::ask(std::span<const std::uint8_t> request) {
  return state_->link.ask(request);
}

}  // namespace weft
