#include "actors/job/launch/control_link.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <weft/cluster.hpp>

#include "actors/job/common/errors.hpp"
#include "actors/job/common/run_control.hpp"

namespace weft::job {
namespace {

actors::LinkLimits control_limits() {
  const ClusterOptions usual;
  return {.handshake = usual.connect_timeout, .silence = usual.heartbeat_timeout, .room = 0};
}

}  // namespace

RankCredentials::RankCredentials(const std::string& secret, int rank)
    : identity_{actors::rank_name(rank), rank == 0 ? actors::Role::driver : actors::Role::node},
      certificate_(secret, identity_),
      security_(certificate_.files(), false) {}

ControlLink::ControlLink(actors::Socket socket, const RankCredentials& own,
                         actors::TlsSession::Side side)
    : socket_(std::move(socket)),
      ends_(actors::LinkEnds::between(socket_.local_address(), socket_.remote_address())),
      link_(own.identity(), control_limits(), std::chrono::steady_clock::now(),
            own.security().open(side)) {
  const int on = 1;
  setsockopt(descriptor(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
}

void ControlLink::exchange() {
  const actors::Time now = std::chrono::steady_clock::now();
  // One read at a time, so that no peer keeps the others waiting.
  std::array<char, 16384> block;
  const ssize_t size = recv(descriptor(), block.data(), block.size(), 0);
  if (size == 0) throw Error("the connection closed");
  if (size < 0 && errno != EAGAIN) fail_with_errno("the connection failed");
  if (size > 0) receive(std::span(block).first(static_cast<std::size_t>(size)), now);
  if (now >= link_.next_deadline()) link_.check(now);
  link_.write(unsent_, unsent_.size(), now);
  flush();
}

void ControlLink::send(const actors::LaunchState& state) {
  const std::string line = state.line();
  link_.send({.bytes = {line.begin(), line.end()}});
}

void ControlLink::say_goodbye(const std::string& reason) {
  link_.write_final_bytes(unsent_, reason);
  flush();
}

void ControlLink::receive(std::span<const char> bytes, actors::Time now) {
  while (const auto item = link_.read(bytes, now)) {
    if (const auto* hello = std::get_if<actors::Hello>(&*item)) {
      peer_ = hello->identity;
    } else if (const auto* packet = std::get_if<actors::Packet>(&*item)) {
      state_ = actors::LaunchState::parse(std::string(packet->bytes.begin(), packet->bytes.end()));
    } else {
      throw Error("it hung up: " + std::get<actors::Goodbye>(*item).reason);
    }
  }
}

void ControlLink::flush() {
  if (unsent_.empty()) return;
  // A failure shows at the next read.
  const ssize_t sent = ::send(descriptor(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
  if (sent > 0) unsent_.erase(unsent_.begin(), unsent_.begin() + sent);
}

void wait_briefly(const std::vector<int>& descriptors) {
  std::vector<pollfd> requests;
  requests.reserve(descriptors.size());
  for (const int descriptor : descriptors) requests.push_back({descriptor, POLLIN, 0});
  poll(requests.data(), requests.size(), static_cast<int>(poll_interval.count()));
}

}  // namespace weft::job
