#include "actors/net/socket.hpp"

#include <fmt/core.h>
#include <netdb.h>
#include <netinet/in.h>
#include <openssl/evp.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstddef>
#include <cstring>
#include <future>
#include <random>
#include <system_error>
#include <thread>
#include <vector>
#include <weft/error.hpp>

#include "runtime/base/interrupt.hpp"

namespace weft::actors {
namespace {

/// How often a wait checks its stop token.
constexpr Duration stop_poll_interval{50};

constexpr std::string_view unix_prefix("\0weft/", 6);

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t size = sizeof(storage);

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
};

[[noreturn]] void fail(int error) {
  throw Error(error == EADDRINUSE ? "the port is already in use"
                                  : std::generic_category().message(error));
}

void check(const WaitLimit& patience, std::string_view awaited) {
  if (patience.stop.stop_requested() || detail::poll_interrupt()) throw Error("it was called off");
  if (std::chrono::steady_clock::now() >= patience.until) {
    throw Error(fmt::format("{} did not answer in time", awaited));
  }
}

void await(int descriptor, short event, const WaitLimit& patience) {
  pollfd request{descriptor, event, 0};
  do {
    check(patience, "it");
  } while (poll(&request, 1, stop_poll_interval.count()) != 1);
}

struct Lookup {
  int error = 0;
  std::vector<SocketAddress> endpoints;
};

Lookup look_up(const Address& address, int flags) {
  const addrinfo hints{.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  Lookup lookup{
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found)};
  if (lookup.error != 0) return lookup;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    SocketAddress& endpoint = lookup.endpoints.emplace_back();
    endpoint.size = entry->ai_addrlen;
    std::memcpy(&endpoint.storage, entry->ai_addr, entry->ai_addrlen);
  }
  freeaddrinfo(found);
  return lookup;
}

/// The port is part of a name in Linux's abstract namespace, which leaves no file behind.
SocketAddress unix_endpoint(const Address& address) {
  const std::string name = std::string(unix_prefix) + address.where();
  SocketAddress endpoint;
  endpoint.storage.ss_family = AF_UNIX;
  endpoint.size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());
  std::ranges::copy(name, reinterpret_cast<sockaddr_un*>(&endpoint.storage)->sun_path);
  return endpoint;
}

std::vector<SocketAddress> resolve(const Address& address, const WaitLimit& patience) {
  if (address.host == Address::same_user) return {unix_endpoint(address)};
  Lookup lookup = look_up(address, AI_NUMERICHOST);
  if (lookup.error == 0) return lookup.endpoints;
  // A look-up cannot be interrupted, so it gets a thread that nobody has to wait for.
  std::packaged_task<Lookup()> task([address] { return look_up(address, 0); });
  std::future<Lookup> result = task.get_future();
  std::thread(std::move(task)).detach();
  while (result.wait_for(stop_poll_interval) != std::future_status::ready)
    check(patience, "the name server");
  lookup = result.get();
  if (lookup.error != 0) throw Error(gai_strerror(lookup.error));
  return lookup.endpoints;
}

Socket open(const SocketAddress& endpoint) {
  const int fd = socket(endpoint.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0) fail(errno);
  return Socket(fd);
}

Socket connect_to(SocketAddress endpoint, const WaitLimit& patience) {
  Socket socket = open(endpoint);
  const int fd = socket.descriptor();
  if (connect(fd, endpoint.get(), endpoint.size) != 0 && errno != EINPROGRESS) fail(errno);
  await(fd, POLLOUT, patience);
  int error = 0;
  socklen_t size = sizeof(error);
  if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) != 0) error = errno;
  if (error != 0) fail(error);
  socket.check_user();
  return socket;
}

/// Returns 0, or an errno value. The system picks a free port only for TCP, so for a Unix socket
/// port 0 is replaced by a random one here.
int bind_to(const Socket& socket, Address address, SocketAddress endpoint) {
  constexpr int most_attempts = 1000;
  const bool picks = address.host == Address::same_user && address.port == 0;
  for (int attempt = 1;; ++attempt) {
    if (picks) {
      address.port = static_cast<std::uint16_t>(1 + std::random_device()() % UINT16_MAX);
      endpoint = unix_endpoint(address);
    }
    if (bind(socket.descriptor(), endpoint.get(), endpoint.size) == 0) return 0;
    if (!picks || errno != EADDRINUSE || attempt == most_attempts) return errno;
  }
}

/// Tries each of the host's addresses, with an equal share of the time that is left.
Socket connect_to(const Address& address, const WaitLimit& patience) {
  const std::vector<SocketAddress> endpoints = resolve(address, patience);
  for (auto next = endpoints.begin();; ++next) {
    const auto left = endpoints.end() - next;
    const Time now = std::chrono::steady_clock::now();
    try {
      return connect_to(*next, {now + (patience.until - now) / left, patience.stop});
    } catch (const Error&) {
      if (left == 1) throw;
    }
  }
}

std::string base64(const std::string& text) {
  std::vector<unsigned char> out(text.size() / 3 * 4 + 5);
  const int size = EVP_EncodeBlock(out.data(), reinterpret_cast<const unsigned char*>(text.data()),
                                   static_cast<int>(text.size()));
  return {out.begin(), out.begin() + size};
}

/// Reads the head of an HTTP answer, and returns its first line. It reads byte by byte, since what
/// follows the blank line is the peer's.
std::string read_status_line(const Socket& socket, const WaitLimit& patience) {
  constexpr std::size_t longest_answer = 16384;
  std::string answer;
  while (!answer.ends_with("\n\r\n") && !answer.ends_with("\n\n")) {
    if (answer.size() == longest_answer) throw Error("its answer does not end");
    std::array<char, 1> byte{};
    answer += socket.read(byte, patience).front();
  }
  return answer.substr(0, answer.find_first_of("\r\n")).substr(0, 200);
}

Socket tunnel(const Address& address, const Proxy& proxy, const WaitLimit& patience) {
  Socket socket = connect_to(proxy.address, patience);
  std::string request = fmt::format("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n", address.where());
  if (!proxy.login.empty()) request += "Proxy-Authorization: Basic " + base64(proxy.login) + "\r\n";
  socket.write(request + "\r\n", patience);

  // Any number of interim answers, 1xx, may come before the final one.
  while (true) {
    const std::string status = read_status_line(socket, patience);
    const auto is_of_class = [&](std::string_view digit) {
      return status.starts_with("HTTP/1.") && status.find(digit) == std::strlen("HTTP/1.1");
    };
    if (is_of_class(" 2")) return socket;
    if (!is_of_class(" 1")) throw Error(fmt::format("it answered \"{}\"", status));
  }
}

/// `query` is getsockname or getpeername.
std::string address_of(int descriptor, int (*query)(int, sockaddr*, socklen_t*)) {
  SocketAddress endpoint;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  const bool is_known = query(descriptor, endpoint.get(), &endpoint.size) == 0;
  if (is_known && endpoint.storage.ss_family == AF_UNIX) {
    // The end that dialled has no name.
    const std::string_view name(reinterpret_cast<sockaddr_un*>(&endpoint.storage)->sun_path,
                                endpoint.size - offsetof(sockaddr_un, sun_path));
    return std::string(name.starts_with(unix_prefix) ? name.substr(unix_prefix.size())
                                                     : Address::same_user);
  }
  if (!is_known || getnameinfo(endpoint.get(), endpoint.size, host.data(), host.size(), port.data(),
                               port.size(), NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return "an unknown address";
  }
  std::string_view ip = host.data();
  // A dual-stack socket shows an IPv4 peer with this prefix.
  if (ip.starts_with("::ffff:") && ip.find('.') != std::string_view::npos) ip.remove_prefix(7);
  return Address{{}, std::string(ip), static_cast<std::uint16_t>(std::stoi(port.data()))}.where();
}

}  // namespace

Socket Socket::listen(const std::string& address) {
  constexpr std::string_view action = "listen on";
  const Address parsed = Address::parse(action, address);
  try {
    if (!parsed.name.empty()) throw Error("only an address to dial takes a NAME@");
    const SocketAddress endpoint = resolve(parsed, {}).front();
    Socket socket = open(endpoint);
    const int fd = socket.descriptor();
    const int on = 1;
    const int off = 0;
    // So that [::] means every IPv4 and IPv6 address, however the system is set up.
    if (endpoint.storage.ss_family == AF_INET6) {
      setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
    }
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0) fail(errno);
    if (const int error = bind_to(socket, parsed, endpoint)) fail(error);
    if (::listen(fd, SOMAXCONN) != 0) fail(errno);
    return socket;
  } catch (const Error& error) {
    fail_to(action, address, error.what());
  }
}

Socket Socket::dial(const std::string& address, const WaitLimit& patience) {
  return dial(Address::parse("connect to", address), {}, patience);
}

Socket Socket::dial(const Address& address, const std::optional<Proxy>& proxy,
                    const WaitLimit& patience) {
  try {
    return proxy ? tunnel(address, *proxy, patience) : connect_to(address, patience);
  } catch (const Error& error) {
    const std::string through = proxy ? " through the proxy " + proxy->address.where() : "";
    fail_to("connect to", address.where() + through, error.what());
  }
}

Socket::~Socket() {
  if (descriptor_ >= 0) close(descriptor_);
}

std::optional<Socket> Socket::accept() const {
  const int fd = accept4(descriptor_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
  return fd >= 0 ? std::optional(Socket(fd)) : std::nullopt;
}

std::string Socket::local_address() const {
  return address_of(descriptor_, getsockname);
}

std::string Socket::remote_address() const {
  return address_of(descriptor_, getpeername);
}

void Socket::check_user() const {
  SocketAddress own;
  if (getsockname(descriptor_, own.get(), &own.size) != 0) fail(errno);
  if (own.storage.ss_family != AF_UNIX) return;
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(descriptor_, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) fail(errno);
  if (peer.uid != geteuid()) throw Error("the two ends belong to different users");
}

bool Socket::is_readable_by(Time deadline) const {
  const auto left = std::chrono::ceil<Duration>(deadline - std::chrono::steady_clock::now());
  pollfd request{descriptor_, POLLIN, 0};
  return poll(&request, 1, static_cast<int>(std::clamp<Duration::rep>(left.count(), 0, INT_MAX))) ==
         1;
}

void Socket::write(std::span<const char> bytes, const WaitLimit& patience) const {
  while (!bytes.empty()) {
    await(descriptor_, POLLOUT, patience);
    const ssize_t sent = send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) fail(errno);
    if (sent > 0) bytes = bytes.subspan(static_cast<std::size_t>(sent));
  }
}

std::span<const char> Socket::read(std::span<char> buffer, const WaitLimit& patience) const {
  while (true) {
    await(descriptor_, POLLIN, patience);
    const ssize_t size = recv(descriptor_, buffer.data(), buffer.size(), 0);
    if (size > 0) return buffer.first(static_cast<std::size_t>(size));
    if (size == 0) throw Error("the connection closed");
    if (errno != EAGAIN) fail(errno);
  }
}

std::uint64_t raise_open_file_limit() {
  // A link may come with other descriptors, such as the pipe to a simulated site.
  constexpr rlim_t wanted = 16384;
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  const rlimit raised{std::max(files.rlim_cur, std::min(wanted, files.rlim_max)), files.rlim_max};
  return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : files.rlim_cur;
}

}  // namespace weft::actors
