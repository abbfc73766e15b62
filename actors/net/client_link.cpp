#include "actors/net/client_link.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "runtime/base/interrupt.hpp"

namespace weft::actors {
namespace {

using SteadyClock = std::chrono::steady_clock;

/// The most bytes of one read or write.
constexpr std::size_t client_block_bytes = std::size_t{64} << 10;

ClientOptions with_checked_timeouts(ClientOptions options) {
  for (Duration* timeout :
       {&options.connect_timeout, &options.heartbeat_timeout, &options.request_timeout}) {
    if (*timeout <= Duration::zero()) throw Error("a client's timeouts must be positive");
    *timeout = std::min(*timeout, for_ever);
  }
  return options;
}

Socket dial_as_client(const Address& address, const ClientOptions& options, bool has_tls) {
  std::optional<Proxy> proxy;
  if (!options.proxy.empty()) proxy = Proxy::parse(options.proxy);
  if (proxy && !has_tls) Security({}, options.insecure).allow("use the proxy", proxy->address);
  return Socket::dial(address, proxy, {SteadyClock::now() + options.connect_timeout, options.stop});
}

}  // namespace

ClientLink::ClientLink(Address address, Identity identity, Service service,
                       std::unique_ptr<TlsSession> tls, const ClientOptions& options)
    : address_(std::move(address)),
      service_(service),
      options_(with_checked_timeouts(options)),
      socket_(dial_as_client(address_, options_, tls != nullptr)),
      link_(
          std::move(identity),
          {.handshake = options_.connect_timeout, .silence = options_.heartbeat_timeout, .room = 0},
          SteadyClock::now(), std::move(tls)),
      buffer_(client_block_bytes) {
  if (service == Service::none) return;
  link_.ask_for(service);
  link_.limit_parcels(max_request_bytes + request_overhead_bytes);
  try {
    unpack_answer(receive(2 * options_.connect_timeout));
  } catch (const Error& error) {
    fail_to("connect to", address_.where(), error.what());
  }
}

ClientLink ClientLink::open(const std::string& address, const Security& security, Service service,
                            const ClientOptions& options) {
  const Address parsed = security.parse("connect to", address);
  const auto& credentials = security.credentials();
  return {parsed, credentials ? credentials->identity() : Identity{"submitter", Role::submitter},
          service, security.open(TlsSession::Side::dialled, parsed.host), options};
}

Packet ClientLink::receive(Duration timeout) {
  const Time until = SteadyClock::now() + timeout;
  while (true) {
    if (has_unread_) {
      while (auto item = link_.read(unread_, SteadyClock::now())) {
        if (auto* packet = std::get_if<Packet>(&*item)) return std::move(*packet);
        const auto* hello = std::get_if<Hello>(&*item);
        if (hello == nullptr) throw Error("it hung up: " + std::get<Goodbye>(*item).reason);
        check_listener(*hello);
      }
      has_unread_ = false;
    }
    write_pending();

    const Time now = SteadyClock::now();
    if (options_.stop.stop_requested() || detail::poll_interrupt()) {
      throw Error("it was called off");
    }
    if (now >= until) throw Error("it did not answer in time");
    if (socket_.is_readable_by(std::min(link_.next_deadline(), now + detail::interrupt_interval))) {
      unread_ = socket_.read(buffer_, {until, options_.stop});
      has_unread_ = true;
    } else {
      link_.check(SteadyClock::now());
    }
  }
}

Body ClientLink::ask(std::span<const std::uint8_t> request) {
  Packet packet = pack_request(request);
  if (!failure_) {
    try {
      link_.send(std::move(packet));
      return unpack_answer(receive(options_.request_timeout));
    } catch (const RequestRefused&) {
      throw;
    } catch (const Error& error) {
      failure_ = error.what();
      socket_ = Socket(-1);
    }
  }
  throw Error(fmt::format("lost the connection to {}: {}", address_.where(), *failure_));
}

void ClientLink::write_pending() {
  std::vector<char> out;
  link_.write(out, 0, SteadyClock::now());
  for (std::span<const char> rest = out; can_write_ && !rest.empty();) {
    const auto block = rest.first(std::min(rest.size(), client_block_bytes));
    rest = rest.subspan(block.size());
    try {
      socket_.write(block, {SteadyClock::now() + options_.heartbeat_timeout, options_.stop});
    } catch (const Error&) {
      if (detail::was_interrupted()) throw;
      can_write_ = false;  // Reading tells why the listener has hung up.
    }
  }
}

void ClientLink::check_listener(const Hello& hello) {
  check_peer_name(address_, hello.identity);
  // A site has a certificate of the same authority, and must not be given a request.
  if (service_ != Service::none && hello.identity.role != Role::driver) {
    throw Error(hello.identity.name + " is not a coordinator");
  }
  peer_ = hello.identity;
}

}  // namespace weft::actors
