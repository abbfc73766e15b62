#include <malloc.h>

#include <atomic>
#include <future>
#include <sstream>
#include <weft/requests.hpp>

#include "actors/net/client_link.hpp"
#include "tests/deployment/mocks.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using actors::Body;
using actors::Role;

Body body_of(std::string_view text) {
  return {text.begin(), text.end()};
}

std::string ask(RequestClient& client, std::string_view text) {
  const Body answer = client.ask(body_of(text));
  return {answer.begin(), answer.end()};
}

/// Answers "who" with the client's name and role, throws for "fail", waits at "wait" until it is
/// released, and otherwise repeats the request.
struct Echo {
  explicit Echo(Cluster& cluster)
      : server(cluster,
               {[this](const Requester& who, auto request) { return answer(who, request); },
                [this](const Requester&) { ++closed; }}) {}

  Body answer(const Requester& who, std::span<const std::uint8_t> request) {
    ++asked;
    const std::string text(request.begin(), request.end());
    if (text == "fail") throw Error("no such job");
    if (text == "wait") eventually([&] { return is_released.load(); });
    if (text == "large") return Body(max_request_bytes + 1);
    if (text != "who") return body_of(text);
    return body_of(who.name + " " + to_string(who.role) + (who.authenticated ? " proven" : ""));
  }

  std::atomic<int> asked = 0;
  std::atomic<int> closed = 0;
  std::atomic<bool> is_released = false;
  RequestServer server;
};

/// A client in the clear that sends any frames after its hello. Returns the listener's goodbye.
std::string farewell_to(const std::string& address, const std::vector<char>& frames) {
  std::vector<char> bytes;
  actors::write_hello(bytes, {{"rude", Role::submitter}, 20s, {}, {}, actors::Service::requests});
  bytes.insert(bytes.end(), frames.begin(), frames.end());
  const actors::Socket socket = actors::Socket::dial(address);
  socket.write(bytes, {});
  actors::FrameReader reader;
  while (true) {
    std::vector<char> buffer(4096);
    for (std::span<const char> rest = socket.read(buffer, {}); !rest.empty();) {
      const auto item = reader.read(rest);
      if (const auto* goodbye = item ? std::get_if<actors::Goodbye>(&*item) : nullptr) {
        return goodbye->reason;
      }
    }
  }
}

std::vector<char> frames_of(const std::vector<actors::Packet>& packets) {
  actors::PacketWriter writer;
  for (const actors::Packet& packet : packets) writer.push(packet);
  std::vector<char> frames;
  writer.write(frames, max_request_bytes);
  return frames;
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(requests, Deployment)

BOOST_AUTO_TEST_CASE(a_client_on_loopback_needs_no_certificate) {
  Cluster cluster({.threads = 1});
  const std::string address = cluster.listen(any_port);
  BOOST_TEST(fails([&] { RequestClient{address}; }, {"home takes no requests", "weft serve"}));

  std::optional<Echo> echo(cluster);
  BOOST_TEST(fails([&] { Echo{cluster}; }, {"already has a RequestServer"}));
  RequestClient client(address);
  BOOST_TEST(client.coordinator() == "home");
  BOOST_TEST(ask(client, "who") == "submitter submitter");
  BOOST_TEST(ask(client, "").empty());
  BOOST_CHECK_THROW(ask(client, "fail"), RequestRefused);
  BOOST_TEST(fails([&] { ask(client, "fail"); }, {"no such job"}));
  BOOST_TEST(
      fails([&] { ask(client, "large"); }, {"an answer of 1048577 bytes is over the limit"}));
  std::string largest(max_request_bytes, 'x');
  BOOST_TEST((ask(client, largest) == largest));
  BOOST_TEST(fails([&] { ask(client, largest + "x"); }, {"a request of 1048577 bytes"}));
  BOOST_TEST(ask(client, "still open") == "still open");

  echo.reset();
  BOOST_TEST(fails([&] { ask(client, "late"); }, {"lost the connection", "no longer takes"}));
  BOOST_TEST(fails([] { RequestClient{"192.0.2.1:7700"}; }, {"off loopback a link needs TLS"}));
}

BOOST_AUTO_TEST_CASE(only_a_submitter_may_make_requests_and_it_may_do_nothing_else) {
  Cluster cluster(hub());
  const Echo echo(cluster);
  const std::string address = cluster.listen(any_port);
  const TlsFiles ada = files("ada", CertificateRole::submitter);
  RequestClient client(address, {.tls = ada});
  BOOST_TEST(ask(client, std::string(max_request_bytes, 'x')).size() == max_request_bytes);
  BOOST_TEST(ask(client, "who") == "ada submitter proven");
  RequestClient own(address, {.tls = hub().tls});
  BOOST_TEST(ask(own, "who") == "hub coordinator proven");
  BOOST_TEST(ask_status(address, {.tls = ada}).name == "hub");

  for (const CertificateRole role :
       {CertificateRole::site, CertificateRole::observer, CertificateRole::coordinator}) {
    const std::string word = to_string(role);
    BOOST_TEST(fails([&] { RequestClient(address, {.tls = files("other-" + word, role)}); },
                     {"is for the role " + word, "needs the role submitter"}));
  }
  const actors::Address parsed = actors::Address::parse("connect to", address);
  const actors::Security north(files("north"), false);
  BOOST_TEST(fails(
      [&] {
        actors::ClientLink(parsed, {"north", Role::submitter}, actors::Service::requests,
                           north.open(actors::TlsSession::Side::dialled), {});
      },
      {"for the role site, not submitter"}));
  BOOST_TEST(fails([&] { RequestClient{address}; }, {"one end uses TLS"}));
  BOOST_TEST(echo.asked == 3);

  const std::string at_site = cluster.serve(site("north", "", any_port)).address();
  BOOST_TEST(fails([&] { RequestClient(at_site, {.tls = ada}); }, {"north is not a coordinator"}));
  for (const std::string& listener : {address, at_site}) {
    const auto farewell = [&](Role role) {
      return Stranger(listener, ada).greet({"ada", role}).farewell();
    };
    BOOST_TEST(mentions(farewell(Role::submitter), {"may only make requests"}));
    BOOST_TEST(mentions(farewell(Role::node), {"for the role submitter, not site"}));
    BOOST_TEST(mentions(farewell(Role::driver), {"for the role submitter, not coordinator"}));
  }
  BOOST_TEST(cluster.nodes().empty());
}

BOOST_AUTO_TEST_CASE(a_handler_that_waits_delays_no_site_and_its_client_can_stop) {
  Cluster cluster(hub());
  Echo echo(cluster);
  const std::string address = cluster.listen(any_port);
  const std::stop_source stop;
  const ClientOptions options{.tls = files("ada", CertificateRole::submitter),
                              .stop = stop.get_token()};
  auto waiting = std::async(std::launch::async, [&] {
    RequestClient client(address, options);
    return failure_of([&] { ask(client, "wait"); });
  });
  BOOST_TEST_REQUIRE(eventually([&] { return echo.asked == 1; }));

  Cluster owner({.threads = 1});
  owner.serve(site("north", address));
  BOOST_TEST_REQUIRE(cluster.wait_for(1, patience));
  BOOST_TEST(trains(cluster.nodes().front()));
  stop.request_stop();
  BOOST_TEST(mentions(waiting.get(), {"called off"}));
  BOOST_TEST(echo.closed == 0);
  echo.is_released = true;
  BOOST_TEST(eventually([&] { return echo.closed == 1; }));
}

BOOST_AUTO_TEST_CASE(a_client_that_breaks_a_rule_or_stalls_is_dropped) {
  Cluster cluster({.threads = 1});
  Echo echo(cluster);
  const std::string address = cluster.listen(any_port);

  BOOST_TEST(mentions(farewell_to(address, {0, 0x20, 0, 0, 2}), {"over the limit of 1048832"}));
  actors::Packet with_tensor = actors::pack_request({});
  with_tensor.arrays.push_back(detail::Array::allocate({DType::float32, {0}}));
  BOOST_TEST(mentions(farewell_to(address, frames_of({with_tensor})), {"no tensors"}));
  const actors::Packet slow = actors::pack_request(body_of("wait"));
  BOOST_TEST(mentions(farewell_to(address, frames_of({slow, slow})), {"a request before"}));
  echo.is_released = true;
  BOOST_TEST(eventually([&] { return echo.closed == 3; }));

  Cluster impatient({.threads = 1, .heartbeat_timeout = 1s});
  const Echo stalled(impatient);
  BOOST_TEST(mentions(farewell_to(impatient.listen(any_port), {0, 0, 1, 0, 2, 'h', 'a', 'l', 'f'}),
                      {"silent for 1 s"}));
  BOOST_TEST(eventually([&] { return stalled.closed == 1; }));
}

BOOST_AUTO_TEST_CASE(one_name_has_a_limit_on_its_connections) {
  Cluster cluster({.threads = 1, .heartbeat_timeout = patience});
  const Echo echo(cluster);
  const std::string address = cluster.listen(any_port);
  std::vector<RequestClient> clients;
  while (clients.size() < 64) clients.emplace_back(address);
  BOOST_TEST(fails([&] { RequestClient{address}; }, {"limit of 64 connections"}));
  clients.pop_back();
  BOOST_TEST(
      eventually([&] { return failure_of([&] { RequestClient{address}; }) == "it did not fail"; }));
}

BOOST_AUTO_TEST_CASE(thousands_of_short_connections_leave_no_memory_and_no_log) {
  // A broker stays in memory until its last timer, which these timeouts set.
  Cluster cluster({.threads = 1, .connect_timeout = 3s, .heartbeat_timeout = 3s});
  const Echo echo(cluster);
  const std::string address = cluster.listen(any_port);
  const auto connect = [&](int times) {
    for (const int goal = echo.asked + times; echo.asked < goal;) {
      // On a busy machine, the actor may not yet have seen the end of the earlier connections.
      eventually([&] { return echo.asked - echo.closed < 32; });
      const auto began = std::chrono::steady_clock::now();
      const std::string failure = failure_of([&] {
        RequestClient client(address);
        ask(client, "who");
      });
      // A connection that a busy machine has held up may rightly be dropped, and logged.
      if (std::chrono::steady_clock::now() - began >= 1s) continue;
      BOOST_TEST_REQUIRE(failure == "it did not fail");
    }
  };
  connect(20);
  const std::size_t before = mallinfo2().uordblks;
  constexpr int count = 3000;
  connect(count);
  BOOST_TEST(eventually([&] { return echo.closed >= echo.asked; }));
  constexpr std::size_t bytes_each = 32;
  BOOST_TEST(eventually([&] { return mallinfo2().uordblks < before + count * bytes_each; }));
  std::istringstream lines(log.log());
  for (std::string line; std::getline(lines, line);) {
    BOOST_TEST((mentions(line, {"silent for 3 s"}) || mentions(line, {"within 3 s"})), line);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
