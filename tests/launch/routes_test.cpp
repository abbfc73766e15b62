// The routes between nodes that join a driver, and what the driver's metrics say of its nodes.

#include <mutex>
#include <weft/weft.hpp>

#include "actors/driver/node_routes.hpp"
#include "actors/net/address.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/metrics.hpp"
#include "tests/support/process.hpp"

namespace weft::test {
namespace {

constexpr std::int64_t moved_floats = 100'000;

/// A driver that sites join, and the warnings of this process.
class Hub {
 public:
  Hub()
      : previous_(set_log_handler([this](LogLevel level, std::string_view line) {
          const std::lock_guard lock(mutex_);
          if (level != LogLevel::info) warnings_ += std::string(line) + '\n';
        })) {}
  Hub(const Hub&) = delete;
  Hub& operator=(const Hub&) = delete;
  ~Hub() { set_log_handler(previous_); }

  /// Moves a tensor from one site to the other and back. Returns how many bytes were relayed.
  double relayed_between(SiteConfig a, SiteConfig b) {
    Cluster driver;
    Cluster first;
    Cluster second;
    a.join = b.join = driver.listen("127.0.0.1:0");
    first.serve(a);
    second.serve(b);
    BOOST_TEST_REQUIRE(driver.wait_for(2, patience));
    const std::vector<Node> nodes = driver.nodes();
    const double before = metric(metrics::text(), "weft_relayed_bytes_total");
    const Tensor x = ones({moved_floats}, DType::float32, nodes[0]);
    BOOST_TEST(sum(x.to(nodes[1]).to(nodes[0])).item() == moved_floats);
    const double relayed = metric(metrics::text(), "weft_relayed_bytes_total") - before;
    BOOST_TEST((driver.traffic().received > moved_floats) == (relayed > 0));
    return relayed;
  }

  std::string warnings() {
    const std::lock_guard lock(mutex_);
    return warnings_;
  }

 private:
  std::mutex mutex_;
  std::string warnings_;
  LogHandler previous_;
};

}  // namespace

BOOST_AUTO_TEST_SUITE(routes)

BOOST_FIXTURE_TEST_CASE(a_node_that_joined_and_listens_is_dialled, Hub) {
  BOOST_TEST(relayed_between({"a", "127.0.0.1:0"}, {"b", "127.0.0.1:0"}) == 0);
  BOOST_TEST(relayed_between({"a", "127.0.0.1:0"}, {"b"}) == 0);
  BOOST_TEST(relayed_between({"a"}, {"b", "127.0.0.1:0"}) == 0);
  BOOST_TEST(warnings().find("relaying") == std::string::npos);
}

BOOST_FIXTURE_TEST_CASE(a_relay_is_logged_once_and_counted, Hub) {
  BOOST_TEST(relayed_between({"a"}, {"b"}) == 2 * 4 * moved_floats);
  BOOST_TEST(mentions(warnings(), {"relaying between a and b: neither listens"}));
  BOOST_TEST(warnings().find("relaying") == warnings().rfind("relaying"));

  BOOST_TEST(relayed_between({"c", "127.0.0.1:0"}, {.name = "d", .direct = false}) > 0);
  BOOST_TEST(mentions(warnings(), {"relaying between d and c: its owner allows no direct"}));
}

BOOST_FIXTURE_TEST_CASE(a_node_dials_only_where_its_owner_allows_it, Hub) {
  // A node that listens off loopback dials nothing but its peers. It is reached on loopback.
  const auto exposed = [](const std::string& name, std::vector<std::string> peers) {
    return SiteConfig{
        .name = name, .listen = "0.0.0.0:0", .peers = std::move(peers), .insecure = true};
  };
  BOOST_TEST(relayed_between(exposed("a", {"*"}), exposed("b", {})) == 0);
  BOOST_TEST(relayed_between(exposed("a", {}), exposed("b", {"*"})) == 0);
  BOOST_TEST(relayed_between(exposed("a", {}), exposed("b", {})) > 0);
  BOOST_TEST(mentions(warnings(), {"relaying", "not among the peers"}));
}

BOOST_AUTO_TEST_CASE(the_node_beside_the_driver_dials_and_otherwise_the_later_one) {
  using namespace actors;
  const auto listener_of = [](const Contact& a, const Contact& b) {
    Peer first = itself;
    NodeRoutes([&](Peer to, const Message&) { first = to; }).route(a, b);
    return first;
  };
  const Contact early{.peer = 1, .name = "early", .address = "a:1", .has_joined = true};
  Contact late{.peer = 2, .name = "late", .address = "b:1", .has_joined = true};
  BOOST_TEST(listener_of(early, late) == early.peer);
  BOOST_TEST(listener_of(late, early) == early.peer);
  Contact beside = early;
  beside.is_on_drivers_machine = true;
  BOOST_TEST(listener_of(beside, late) == late.peer);
  BOOST_TEST(listener_of(late, beside) == late.peer);
}

BOOST_AUTO_TEST_CASE(an_announced_address_is_read_as_the_driver_can_reach_it) {
  const auto far = actors::LinkEnds::between("198.51.100.1:7700", "198.51.100.2:50000");
  BOOST_TEST(far.locate("0.0.0.0:80") == "198.51.100.2:80");
  BOOST_TEST(far.locate("[::]:80") == "198.51.100.2:80");
  BOOST_TEST(far.locate("north.example:80") == "north.example:80");
  for (const char* useless : {"", "127.0.0.1:80", "same-user:80", "north:0", "a/b:80"}) {
    BOOST_TEST(far.locate(useless) == "");
  }
  const auto near = actors::LinkEnds::between("198.51.100.1:7700", "198.51.100.1:50000");
  BOOST_TEST(near.locate("127.0.0.1:80") == "127.0.0.1:80");
}

BOOST_AUTO_TEST_CASE(a_driver_says_which_node_is_up) {
  const auto is_up = [] { return metric(metrics::text(), R"(weft_node_up{node="watched"})") == 1; };
  Cluster driver;
  const std::string address = driver.listen("127.0.0.1:0");
  for (int life = 0; life < 2; ++life) {
    {
      Cluster site;
      site.serve({.name = "watched", .join = address});
      BOOST_TEST_REQUIRE(driver.wait_for(1, patience));
      BOOST_TEST(is_up());
    }
    BOOST_TEST(eventually([&] { return !is_up(); }));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
