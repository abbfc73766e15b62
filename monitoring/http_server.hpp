#pragma once

#include <functional>
#include <memory>
#include <semaphore>
#include <string>
#include <string_view>

struct mg_context;

namespace weft::monitoring {

/// A small HTTP server that answers GET and HEAD requests until it is destroyed.
///
/// It uses civetweb directly, and not through prometheus-cpp's Exposer. Exposer cannot tell when
/// civetweb's threads have started, and only then can the host program's SIGPIPE action be
/// restored.
class HttpServer {
 public:
  struct Answer {
    int status = 0;
    std::string body;
    std::string_view type = "text/plain; version=0.0.4; charset=utf-8";
  };
  /// Called on the server's threads. If it throws, the answer is a 500.
  using Pages = std::function<Answer(std::string_view path)>;

  HttpServer(std::string_view address, bool is_public, Pages pages);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  /// "HOST:PORT", with the port that was picked.
  std::string address() const { return host_ + ':' + std::to_string(port_); }

 private:
  struct Callbacks;

  Pages pages_;
  std::string host_;
  int port_ = 0;
  std::counting_semaphore<> started_{0};
  std::unique_ptr<mg_context, void (*)(mg_context*)> context_;
};

}  // namespace weft::monitoring
