#include "monitoring/http_server.hpp"

#include <arpa/inet.h>
#include <civetweb.h>
#include <fmt/core.h>

#include <array>
#include <charconv>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <mutex>
#include <thread>
#include <weft/error.hpp>

#include "runtime/base/text.hpp"

namespace weft::monitoring {
namespace {

constexpr int workers = 4;

[[noreturn]] void refuse(std::string_view address, std::string_view cause) {
  throw Error(detail::printable(fmt::format("cannot serve metrics on {}: {}", address, cause)));
}

struct Endpoint {
  std::string host;  // Numeric IPv4: Debian's civetweb has no IPv6.
  std::uint16_t port = 0;
};

Endpoint parse(std::string_view address, bool is_public) {
  const auto colon = address.rfind(':');
  if (colon == std::string_view::npos) refuse(address, "expected HOST:PORT, as in 127.0.0.1:9464");
  Endpoint endpoint{std::string(address.substr(0, colon))};
  const std::string_view port = address.substr(colon + 1);
  const auto [end, error] = std::from_chars(port.begin(), port.end(), endpoint.port);
  if (error != std::errc() || end != port.end()) {
    refuse(address, "the port must be a number from 0 to 65535");
  }
  if (endpoint.host == "localhost") endpoint.host = "127.0.0.1";
  in_addr ip{};
  if (inet_pton(AF_INET, endpoint.host.c_str(), &ip) != 1) {
    refuse(address, "the host must be an IPv4 address, such as 127.0.0.1 for loopback");
  }
  if (!is_public && ntohl(ip.s_addr) >> 24U != IN_LOOPBACKNET) {
    refuse(
        address,
        "they are not encrypted, so off loopback they must be declared public (--metrics-public)");
  }
  return endpoint;
}

/// Saves the process's SIGPIPE action, and restores it when destroyed, since each of civetweb's
/// threads makes the whole process ignore SIGPIPE as it starts. A mutex allows one instance at a
/// time, or a second instance could save the action that civetweb has set.
class KeepSigpipe {
 public:
  KeepSigpipe() { sigaction(SIGPIPE, nullptr, &action_); }
  KeepSigpipe(const KeepSigpipe&) = delete;
  KeepSigpipe& operator=(const KeepSigpipe&) = delete;
  ~KeepSigpipe() { sigaction(SIGPIPE, &action_, nullptr); }

 private:
  static inline std::mutex mutex;
  std::scoped_lock<std::mutex> lock_{mutex};
  struct sigaction action_{};
};

// civetweb says why it cannot listen only in its log, on the thread that starts it.
thread_local std::string first_log_line;

/// "cannot bind to 127.0.0.1:80: 13 (Permission denied)" gives "Permission denied".
std::string_view cause_in(std::string_view log_line) {
  const auto open = log_line.rfind('(');
  if (open == std::string_view::npos || !log_line.ends_with(')')) return log_line;
  return log_line.substr(open + 1, log_line.size() - open - 2);
}

int respond(mg_connection* connection, const HttpServer::Answer& answer, bool head_only) {
  const auto& [status, body, type] = answer;
  const std::string head = fmt::format(
      "HTTP/1.1 {} {}\r\n"
      "Content-Type: {}\r\n"
      "Content-Length: {}\r\n"
      "Connection: close\r\n\r\n",
      status, mg_get_response_code_text(connection, status), type, body.size());
  mg_write(connection, head.data(), head.size());
  if (!head_only) mg_write(connection, body.data(), body.size());
  return status;
}

}  // namespace

struct HttpServer::Callbacks {
  static HttpServer& server(const mg_context* context) {
    return *static_cast<HttpServer*>(mg_get_user_data(context));
  }

  static void* init_thread(const mg_context* context, int kind) {
    // A client that disconnects must only cause a failed write, however the host program handles
    // SIGPIPE.
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    const bool is_master_or_worker = kind == 0 || kind == 1;
    if (is_master_or_worker) server(context).started_.release();
    return nullptr;
  }

  static int log_message(const mg_connection* /*connection*/, const char* message) {
    if (first_log_line.empty()) first_log_line = message;
    return 1;
  }

  static int begin_request(mg_connection* connection) {
    const mg_request_info& request = *mg_get_request_info(connection);
    const std::string_view method = request.request_method;
    const bool head_only = method == "HEAD";
    if (method != "GET" && !head_only) return respond(connection, {405, "use GET\n"}, false);
    try {
      const char* path = request.local_uri != nullptr ? request.local_uri : "";
      return respond(connection, server(mg_get_context(connection)).pages_(path), head_only);
    } catch (...) {
      return respond(connection, {500, "the page could not be made\n"}, head_only);
    }
  }
};

HttpServer::HttpServer(std::string_view address, bool is_public, Pages pages)
    : pages_(std::move(pages)), context_(nullptr, mg_stop) {
  const Endpoint endpoint = parse(address, is_public);
  const std::string listen = fmt::format("{}:{}", endpoint.host, endpoint.port);
  const std::string threads = std::to_string(workers);
  // clang-format off
  std::array<const char*, 7> options{
      "listening_ports", listen.c_str(),
      "num_threads", threads.c_str(),
      "request_timeout_ms", "5000",
      nullptr};
  // clang-format on
  mg_callbacks callbacks{};
  callbacks.init_thread = Callbacks::init_thread;
  callbacks.log_message = Callbacks::log_message;
  callbacks.begin_request = Callbacks::begin_request;

  const KeepSigpipe keep;
  first_log_line.clear();
  context_.reset(mg_start(&callbacks, this, options.data()));
  if (!context_) refuse(address, cause_in(first_log_line));
  for (int thread = 0; thread < workers + 1; ++thread) {
    if (!started_.try_acquire_for(std::chrono::seconds(30))) {
      refuse(address, "the server's threads did not start");
    }
  }

  mg_server_port bound{};
  mg_get_server_ports(context_.get(), 1, &bound);
  host_ = endpoint.host;
  port_ = bound.port;
}

HttpServer::~HttpServer() {
  // civetweb notices that it should stop only every two seconds, or when someone connects.
  const std::jthread waker([this](const std::stop_token& stopped) {
    const char* host = host_ == "0.0.0.0" ? "127.0.0.1" : host_.c_str();
    std::array<char, 256> error{};
    while (!stopped.stop_requested()) {
      mg_connection* const connection =
          mg_connect_client(host, port_, 0, error.data(), error.size());
      if (connection == nullptr) return;
      mg_close_connection(connection);
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  });
  context_.reset();
}

}  // namespace weft::monitoring
