#include "relay.hpp"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include <deque>
#include <vector>

#include "nodes.hpp"

namespace bench {
namespace {

using Clock = std::chrono::steady_clock;

sockaddr_in loopback(int port) {
  return {AF_INET, htons(static_cast<std::uint16_t>(port)), {htonl(INADDR_LOOPBACK)}};
}

int new_socket() {
  return checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
}

class Delay {
 public:
  Delay(int listener, sockaddr_in target, Clock::duration delay)
      : target_(target), delay_(delay), polled_{{listener, POLLIN}} {}
  Delay(const Delay&) = delete;
  Delay& operator=(const Delay&) = delete;
  ~Delay() {
    for (const int end : ends_) close(end);
  }

  void work() {
    Clock::duration rest = std::chrono::milliseconds(10);
    // A sleep ends late, so the last of a delay is spent polling.
    constexpr std::chrono::milliseconds early(2);
    if (!late_.empty())
      rest = std::max(late_.front().due - early - Clock::now(), Clock::duration());
    const timespec timeout{0, std::chrono::nanoseconds(rest).count()};
    ppoll(polled_.data(), polled_.size(), &timeout, nullptr);
    for (std::size_t i = 0; i < ends_.size(); ++i) {
      if (polled_[i + 1].revents != 0) take(i);
    }
    if (polled_[0].revents != 0) join();
    for (; !late_.empty() && late_.front().due <= Clock::now(); late_.pop_front()) {
      send(late_.front().to, late_.front().bytes.data(), late_.front().bytes.size(), MSG_NOSIGNAL);
    }
  }

 private:
  struct Late {
    Clock::time_point due;
    int to;
    std::string bytes;
  };

  void join() {
    const int near = accept4(polled_[0].fd, nullptr, nullptr, SOCK_CLOEXEC);
    const int far = new_socket();
    checked(connect(far, reinterpret_cast<const sockaddr*>(&target_), sizeof target_), "connect");
    for (const int end : {near, far}) {
      const int on = 1;
      setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
      ends_.push_back(end);
      polled_.push_back({end, POLLIN});
    }
  }

  void take(std::size_t index) {
    const ssize_t count = recv(ends_[index], buffer_.data(), buffer_.size(), 0);
    if (count <= 0) {
      polled_[index + 1].fd = -1;
      return;
    }
    late_.push_back({Clock::now() + delay_, ends_[index ^ 1U], buffer_.substr(0, count)});
  }

  sockaddr_in target_;
  Clock::duration delay_;
  std::vector<pollfd> polled_;  ///< The listener, and then the ends.
  std::vector<int> ends_;       ///< In pairs.
  std::deque<Late> late_;
  std::string buffer_ = std::string(std::size_t{1} << 20, '\0');
};

}  // namespace

Relay::Relay(const std::string& target, std::chrono::milliseconds delay) : listener_(new_socket()) {
  sockaddr_in own = loopback(0);
  socklen_t size = sizeof own;
  checked(bind(listener_, reinterpret_cast<const sockaddr*>(&own), size), "bind");
  checked(listen(listener_, SOMAXCONN), "listen");
  checked(getsockname(listener_, reinterpret_cast<sockaddr*>(&own), &size), "getsockname");
  address_ = "127.0.0.1:" + std::to_string(ntohs(own.sin_port));

  const sockaddr_in far = loopback(std::stoi(target.substr(target.rfind(':') + 1)));
  thread_ = std::jthread([listener = listener_, far, delay](const std::stop_token& stop) {
    for (Delay line(listener, far, delay); !stop.stop_requested();) line.work();
  });
}

Relay::~Relay() {
  thread_ = {};
  close(listener_);
}

}  // namespace bench
