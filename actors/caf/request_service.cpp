#include "actors/caf/request_service.hpp"

#include <fmt/core.h>

#include <atomic>
#include <caf/actor_system.hpp>
#include <caf/send.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <utility>

#include "actors/caf/signals.hpp"
#include "runtime/base/text.hpp"

namespace weft::actors {

/// To a service's actor: a client's request, as a FlatBuffer that is yet to be verified.
struct ClientAsked {
  ServiceClient client;
  Packet packet;
  std::shared_ptr<Connection> connection;
};

/// To a service's actor, after the client's last request.
struct ClientLeft {
  ServiceClient client;
  bool is_applicant = false;
};

}  // namespace weft::actors

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(weft::actors::ClientAsked)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(weft::actors::ClientLeft)

namespace weft::actors {

using ServiceHandle = caf::typed_actor<caf::reacts_to<ClientAsked>, caf::reacts_to<ClientLeft>,
                                       caf::reacts_to<Close>>;

namespace {

constexpr const char* service_stopped = "the coordinator no longer takes requests";

/// Counts the connections of one kind of client.
class ConnectionCounts {
 public:
  void add(const std::string& owner, const ClientLimits& limits) {
    if (total_ >= limits.connections) {
      throw Error(fmt::format("the coordinator is at its limit of {} such clients; try again",
                              limits.connections));
    }
    std::size_t& count = by_owner_[owner];
    if (count >= limits.connections_each) {
      throw Error(fmt::format("{} is at its limit of {} connections; try again", owner,
                              limits.connections_each));
    }
    ++count;
    ++total_;
  }

  void remove(const std::string& owner) {
    if (--by_owner_.at(owner) == 0) by_owner_.erase(owner);
    --total_;
  }

 private:
  std::map<std::string, std::size_t> by_owner_;
  std::size_t total_ = 0;
};

/// Who a connection counts for. An applicant's name is only its own claim, so its host counts.
std::string owner_of(const ServiceClient& client, bool is_applicant) {
  return is_applicant ? client.address.substr(0, client.address.rfind(':')) : client.identity.name;
}

}  // namespace

struct RequestService::State {
  explicit State(ServiceDefinition given) : definition(std::move(given)) {}

  /// Returns whether the actor still runs.
  template <class Signal>
  bool tell(Signal signal) {
    const std::lock_guard lock(mutex);
    if (actor) caf::anon_send(actor, std::move(signal));
    return static_cast<bool>(actor);
  }

  ConnectionCounts& counts(bool is_applicant) { return is_applicant ? applicants : others; }

  /// Held during each call of `definition.answer` and `definition.closed`, and to clear them.
  std::mutex handler_mutex;
  ServiceDefinition definition;
  std::atomic<bool> is_stopped = false;

  std::mutex mutex;  ///< For the rest. The socket thread takes it, so it is never held for long.
  ServiceHandle actor;
  ConnectionCounts applicants;
  ConnectionCounts others;
};

namespace {

class ServiceActor final : public ServiceHandle::base {
 public:
  ServiceActor(caf::actor_config& config, std::shared_ptr<RequestService::State> service)
      : ServiceHandle::base(config), service_(std::move(service)) {}

  behavior_type make_behavior() override {
    return {
        [this](const ClientAsked& asked) { answer(asked); },
        [this](const ClientLeft& left) { release(left); },
        [this](const Close&) { quit(); },
    };
  }

 private:
  void answer(const ClientAsked& asked) {
    if (service_->is_stopped) return asked.connection->close(service_stopped);
    Packet reply;
    try {
      const Body request = unpack_request(asked.packet);
      const std::lock_guard lock(service_->handler_mutex);
      if (service_->is_stopped) return asked.connection->close(service_stopped);
      reply = pack_answer(service_->definition.answer(asked.client, request));
    } catch (const std::exception& error) {
      reply = pack_refused_request(error.what());
    } catch (...) {
      reply = pack_refused_request("the handler of requests has failed");
    }
    asked.connection->send(std::move(reply));
  }

  void release(const ClientLeft& left) {
    try {
      const std::lock_guard lock(service_->handler_mutex);
      const auto& closed = service_->definition.closed;
      if (closed && !service_->is_stopped) closed(left.client);
    } catch (const std::exception& error) {
      detail::log(LogLevel::error, error.what());
    }
    const std::lock_guard lock(service_->mutex);
    service_->counts(left.is_applicant).remove(owner_of(left.client, left.is_applicant));
  }

  std::shared_ptr<RequestService::State> service_;
};

}  // namespace

RequestService::RequestService(System& system, ServiceDefinition definition)
    : state_(std::make_shared<State>(std::move(definition))) {
  state_->actor = system.messaging().spawn<ServiceActor, caf::detached>(state_);
  detach_thread_from_logger();
}

void RequestService::stop() {
  state_->is_stopped = true;
  {
    const std::lock_guard lock(state_->mutex);
    if (state_->actor) caf::anon_send(state_->actor, Close{service_stopped});
    state_->actor = nullptr;
  }
  // What the functions have captured is destroyed here, and not on one of CAF's threads.
  const std::lock_guard lock(state_->handler_mutex);
  state_->definition.answer = {};
  state_->definition.closed = {};
}

const std::string& RequestService::applicants_authority() const {
  return state_->definition.applicants_authority;
}

ClientSession::ClientSession(const RequestService& service, const Identity& identity,
                             const std::string& address, bool is_applicant, Time now)
    : service_(service.state()), is_applicant_(is_applicant), idle_since_(now) {
  static std::atomic<std::uint64_t> last_connection = 0;
  client_ = {identity, address, ++last_connection};
  const ServiceDefinition& definition = service_->definition;
  if (is_applicant && definition.applicants_authority.empty()) throw Error("it has no certificate");
  if (definition.check) definition.check(identity);
  limits_ = is_applicant ? definition.applicant_limits : definition.limits;
  const std::lock_guard lock(service_->mutex);
  service_->counts(is_applicant).add(owner_of(client_, is_applicant), limits_);
}

ClientSession::~ClientSession() {
  service_->tell(ClientLeft{std::move(client_), is_applicant_});
}

void ClientSession::request(Packet packet, std::shared_ptr<Connection> connection) {
  if (!idle_since_) throw Error("it sent a request before the last one was answered");
  if (++requests_ > limits_.requests) throw Error("it made more requests than a connection may");
  idle_since_.reset();
  if (!service_->tell(ClientAsked{client_, std::move(packet), std::move(connection)})) {
    throw Error(service_stopped);
  }
}

void ClientSession::check(Time now) const {
  if (!idle_since_ || now < *idle_since_ + limits_.idle) return;
  throw Error(fmt::format("it made no request for {} s", seconds(limits_.idle)));
}

void Services::add(Service kind, const std::shared_ptr<RequestService>& service) {
  const std::lock_guard lock(mutex_);
  if (!services_.try_emplace(kind, service).second) {
    throw Error(kind == Service::requests ? "the cluster already has a RequestServer"
                                          : "the cluster already has an Enrollment");
  }
}

void Services::remove(Service kind) {
  std::unique_lock lock(mutex_);
  const auto entry = services_.extract(kind);
  lock.unlock();
  if (entry) entry.mapped()->stop();
}

std::shared_ptr<const RequestService> Services::find(Service kind) const {
  const std::lock_guard lock(mutex_);
  const auto entry = services_.find(kind);
  return entry != services_.end() ? entry->second : nullptr;
}

}  // namespace weft::actors
