#include "tests/deployment/mocks.hpp"

#include <fmt/core.h>
#include <netinet/in.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <weft/files.hpp>
#include <weft/functional.hpp>
#include <weft/ops.hpp>

namespace weft::test {
namespace {

using namespace actors;
using namespace std::chrono_literals;

WaitLimit long_wait(std::stop_token stop = {}) {
  return {std::chrono::steady_clock::now() + patience, std::move(stop)};
}

}  // namespace

// A socket that is bound and does not listen shares its port with one that does.
ReservedPort::ReservedPort() : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  const int on = 1;
  const sockaddr_in any{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  BOOST_TEST_REQUIRE(setsockopt(socket_.descriptor(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ==
                     0);
  BOOST_TEST_REQUIRE(
      bind(socket_.descriptor(), reinterpret_cast<const sockaddr*>(&any), sizeof(any)) == 0);
  address_ = socket_.local_address();
}

TlsFiles Deployment::files(const std::string& name, CertificateRole role) {
  if (!issued.contains(name)) issued[name] = authority.issue(name, role, scratch.path());
  return issued[name];
}

ClusterOptions Deployment::hub() {
  return {.threads = 1, .tls = files("hub", CertificateRole::coordinator)};
}

SiteConfig Deployment::site(const std::string& name, const std::string& join,
                            const std::string& listen) {
  SiteConfig config{.listen = listen, .join = join, .tls = files(name), .trust = {"hub", "home"}};
  config.datasets.emplace("rows", PublishedDataset{Dataset(ones({9, 2}), ones({9, 1}))});
  return config;
}

std::vector<std::string> Deployment::site_command(const std::string& name, const std::string& join,
                                                  const std::string& more_keys) {
  files(name);
  save_npy(scratch / "x.npy", ones({9, 2}));
  save_npy(scratch / "y.npy", ones({9, 1}));
  const std::string toml = fmt::format(
      R"({1}
tls = {{ ca = "ca/ca.pem", cert = "{0}.pem", key = "{0}.key", crl = "ca/crl.pem" }}
threads = 1
{2}
[datasets.rows]
features = "x.npy"
labels = "y.npy"
trust = ["hub"]
)",
      name, join.empty() ? "listen = '" + any_port + "'" : "join = '" + join + "'", more_keys);
  return weft_command({"node", "--config", scratch.write(name + ".toml", toml)});
}

boost::test_tools::predicate_result Deployment::logged(std::string_view text) const {
  eventually([&] { return log.log().find(text) != std::string::npos; });
  return mentions(log.log(), {text});
}

std::vector<std::string> with_open_files(const std::string& flags,
                                         std::vector<std::string> command) {
  command.insert(command.begin(), {"/bin/sh", "-c", "ulimit " + flags + R"( && exec "$@")", "sh"});
  return command;
}

bool trains(const Node& node) {
  const Tensor w = parameter("w", zeros({2, 1}));
  const Port output{"y", {batch, 1}};
  const TrainingConfig config{
      .model = trace([&](const Tensor& x) { return matmul(x, w); }, {"x", {batch, 2}}),
      .loss = trace([](const Tensor& out, const Tensor& y) { return mse_loss(out, y); },
                    {"out", output.shape}, output),
      .dataset = "rows"};
  return node.train(config, config.model.weights()).get().samples == 9;
}

struct Stranger::State {
  /// Runs a call of OpenSSL until it no longer lacks bytes.
  template <class Call>
  int complete(const Call& call) {
    while (true) {
      ERR_clear_error();
      const int result = call();
      const int error = SSL_get_error(ssl.get(), result);
      const char* cause = ERR_reason_error_string(ERR_get_error());
      std::array<char, 16384> room{};
      for (int size = 0;
           (size = BIO_read(SSL_get_wbio(ssl.get()), room.data(), room.size())) > 0;) {
        // If the other end has hung up, the next read says why.
        ::send(socket.descriptor(), room.data(), static_cast<std::size_t>(size), MSG_NOSIGNAL);
      }
      if (result > 0) return result;
      if (error != SSL_ERROR_WANT_READ) throw Error(cause != nullptr ? cause : "TLS failed");
      const auto bytes = socket.read(room, long_wait());
      BIO_write(SSL_get_rbio(ssl.get()), bytes.data(), static_cast<int>(bytes.size()));
    }
  }

  void write(const std::vector<char>& bytes) {
    complete([&] { return SSL_write(ssl.get(), bytes.data(), static_cast<int>(bytes.size())); });
  }

  Socket socket;
  std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context{SSL_CTX_new(TLS_client_method()),
                                                       SSL_CTX_free};
  std::unique_ptr<SSL, void (*)(SSL*)> ssl{SSL_new(context.get()), SSL_free};
  FrameReader reader = FrameReader();
};

Stranger::Stranger(const std::string& address, const std::optional<TlsFiles>& files, bool tls_1_2)
    : state_(std::make_unique<State>(State{Socket::dial(address)})) {
  SSL* ssl = state_->ssl.get();
  SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  SSL_set_connect_state(ssl);
  if (tls_1_2) SSL_set_max_proto_version(ssl, TLS1_2_VERSION);
  if (!files) return;
  BOOST_TEST_REQUIRE(SSL_use_certificate_chain_file(ssl, files->cert.c_str()) == 1);
  BOOST_TEST_REQUIRE(SSL_use_PrivateKey_file(ssl, files->key.c_str(), SSL_FILETYPE_PEM) == 1);
}

Stranger::~Stranger() = default;

Stranger& Stranger::greet(const Identity& identity) {
  std::vector<char> bytes;
  write_hello(bytes, {identity, patience});
  state_->write(bytes);
  return *this;
}

void Stranger::send(Packet packet, bool cut_short) {
  PacketWriter writer;
  writer.push(std::move(packet));
  std::vector<char> bytes;
  writer.write(bytes, cut_short ? 1 : SIZE_MAX);
  state_->write(bytes);
}

Packet Stranger::next_packet() {
  while (true) {
    char byte = 0;
    state_->complete([&] { return SSL_read(state_->ssl.get(), &byte, 1); });
    std::span<const char> bytes(&byte, 1);
    auto item = state_->reader.read(bytes);
    if (!item || std::holds_alternative<Hello>(*item)) continue;
    if (const auto* goodbye = std::get_if<Goodbye>(&*item)) throw Error(goodbye->reason);
    return std::get<Packet>(std::move(*item));
  }
}

std::string Stranger::farewell() {
  try {
    next_packet();
    return "it sent a packet";
  } catch (const Error& error) {
    return error.what();
  }
}

MockProxy::MockProxy(std::string target, std::string answer)
    : target_(std::move(target)),
      answer_(std::move(answer)),
      thread_([this](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
          if (!listener_.is_readable_by(std::chrono::steady_clock::now() + 20ms)) continue;
          try {
            serve(Socket(accept4(listener_.descriptor(), nullptr, nullptr,
                                 SOCK_CLOEXEC | SOCK_NONBLOCK)),
                  long_wait(stop));
          } catch (const Error&) {  // NOLINT(bugprone-empty-catch): one end has hung up.
          }
        }
      }) {}

void MockProxy::serve(const Socket& client, const WaitLimit& patience) {
  std::array<char, 16384> room{};
  std::string head;
  while (!head.ends_with("\r\n\r\n")) head += client.read(std::span(room).first(1), patience)[0];
  {
    const std::lock_guard lock(mutex_);
    request_ = head;
  }
  client.write(answer_, patience);
  if (answer_.empty()) client.read(room, patience);
  if (answer_.find("HTTP/1.1 200") == std::string::npos) return;

  const Socket server = Socket::dial(target_);
  while (!patience.stop.stop_requested()) {
    std::array<pollfd, 2> ends{{{client.descriptor(), POLLIN}, {server.descriptor(), POLLIN}}};
    if (poll(ends.data(), ends.size(), 20) <= 0) continue;
    const bool up = ends[0].revents != 0;
    const auto bytes = (up ? client : server).read(room, patience);
    {
      const std::lock_guard lock(mutex_);
      carried_.append(bytes.begin(), bytes.end());
    }
    (up ? server : client).write(bytes, patience);
  }
}

std::string MockProxy::request() const {
  const std::lock_guard lock(mutex_);
  return request_;
}

std::string MockProxy::carried() const {
  const std::lock_guard lock(mutex_);
  return carried_;
}

}  // namespace weft::test
