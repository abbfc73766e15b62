// Sites that come, go and return, the ways to reach them, and the status.

#include <fmt/core.h>

#include <csignal>
#include <fstream>
#include <weft/ops.hpp>

#include "actors/cluster/runtime.hpp"
#include "tests/deployment/mocks.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using Health = SiteStatus::Health;

/// Waits until the one living node is another than `old`.
Node successor(const Cluster& driver, const Node& old) {
  std::vector<Node> nodes;
  BOOST_TEST_REQUIRE(eventually([&] {
    nodes = driver.nodes();
    return nodes.size() == 1 && nodes[0].state() != old.state();
  }));
  return nodes[0];
}

Node first_to_join(const Cluster& driver) {
  BOOST_TEST_REQUIRE(driver.wait_for(1, patience));
  return driver.nodes().at(0);
}

/// The resolver knows it, and by its text it is not loopback.
std::string by_name(const std::string& address) {
  return "LOCALHOST" + address.substr(address.rfind(':'));
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(joining, Deployment)

BOOST_AUTO_TEST_CASE(a_site_waits_for_its_coordinator_and_outlasts_it) {
  const ReservedPort port;
  Cluster owner;
  const Site north = owner.serve(site("north", port.address()));
  BOOST_TEST(north.address() == "");
  BOOST_TEST(logged("Connection refused; it keeps trying"));
  for (int life = 0; life < 2; ++life) {
    Cluster driver(hub());
    BOOST_TEST(!driver.wait_for(1, 0s));
    BOOST_TEST(driver.listen(port.address()) == port.address());
    BOOST_TEST(trains(first_to_join(driver)));
  }
}

BOOST_AUTO_TEST_CASE(a_site_that_leaves_and_returns_is_a_new_node) {
  Cluster driver(hub());
  const std::string address = driver.listen(any_port);
  std::optional<Cluster> owner(std::in_place);
  owner->serve(site("north", address));
  const Node first = first_to_join(driver);
  const Tensor left_behind = ones({2}).to(first);
  owner.reset();
  BOOST_TEST(eventually([&] { return driver.nodes().empty(); }));

  owner.emplace().serve(site("north", address));
  const Node second = successor(driver, first);
  BOOST_TEST(second.name() == "north");
  BOOST_TEST(trains(second));
  BOOST_TEST(fails([&] { left_behind.values<float>(); }, {"north was lost"}));
  BOOST_TEST(driver.find({"rows"}).size() == 1U);
}

BOOST_AUTO_TEST_CASE(a_site_that_returns_replaces_its_stale_link) {
  ClusterOptions options = hub();
  options.heartbeat_timeout = 1h;
  Cluster driver(options);
  const std::string address = driver.listen(any_port);
  Stranger stale(address, files("north"));
  stale.greet({"north"});
  const Node old = first_to_join(driver);

  Cluster owner;
  owner.serve(site("north", address));
  BOOST_TEST(trains(successor(driver, old)));
  BOOST_TEST(mentions(stale.farewell(), {"north has joined again, from 127.0.0.1:"}));
  BOOST_TEST(fails([&] { old.sync(); }, {"north was lost", "joined again"}));

  const Node local = driver.spawn("local");
  BOOST_TEST(mentions(Stranger(address, files("local")).greet({"local"}).farewell(),
                      {"already a node named"}));
  BOOST_CHECK_NO_THROW(local.sync());
}

BOOST_AUTO_TEST_CASE(a_second_site_of_one_name_is_refused_while_the_first_answers) {
  // No heartbeat comes by itself.
  ClusterOptions options = hub();
  options.heartbeat_timeout = 1h;
  Cluster driver(options);
  const std::string address = driver.listen(any_port);
  std::optional<Cluster> owner(std::in_place);
  owner->serve(site("north", address));
  const Node first = first_to_join(driver);

  Process second(site_command("north", address));
  const std::string reason = R"(already a site named "north", at 127.0.0.1:)";
  BOOST_TEST(eventually([&] { return second.err().find(reason) != std::string::npos; }));
  BOOST_TEST(logged("hub: dropped the link to north at 127.0.0.1:"));
  BOOST_TEST(mentions(log.log(), {reason, "it still answers"}));
  BOOST_TEST(trains(first));
  BOOST_TEST(log.log().find("joined again") == std::string::npos);

  owner.reset();
  BOOST_TEST(trains(successor(driver, first)));
}

BOOST_AUTO_TEST_CASE(only_the_past_lives_that_the_program_holds_are_kept) {
  Cluster driver(hub());
  const std::string address = driver.listen(any_port);
  std::optional<Stranger> link(std::in_place, address, files("north"));
  link->greet({"north"});
  const Node first = first_to_join(driver);
  Node last = first;
  for (int life = 0; life < 10; ++life) {
    link.emplace(address, files("north")).greet({"north"});
    last = successor(driver, last);
  }
  BOOST_TEST(first.state()->runtime->driven().size() == 3U);
  BOOST_TEST(fails([&] { first.sync(); }, {"north was lost"}));
}

BOOST_AUTO_TEST_CASE(an_invited_site_is_dialled_whenever_it_has_no_link) {
  const ReservedPort port;
  std::optional<Cluster> owner(std::in_place);
  owner->serve(site("north", "", port.address()));
  Cluster driver(hub());
  Node node = driver.connect(port.address());
  driver.invite(port.address());
  BOOST_TEST(trains(node));
  for (int life = 0; life < 2; ++life) {
    owner.reset();
    BOOST_TEST(eventually([&] { return driver.nodes().empty(); }));
    owner.emplace().serve(site("north", "", port.address()));
    node = successor(driver, node);
    BOOST_TEST(trains(node));
  }
  BOOST_TEST(log.log().find("already a node") == std::string::npos);
  BOOST_TEST(fails([&] { driver.invite("nowhere"); }, {"HOST:PORT"}));
}

BOOST_AUTO_TEST_CASE(a_host_may_be_a_name) {
  Cluster driver(hub());
  Cluster owner;
  owner.serve(site("north", by_name(driver.listen(any_port))));
  BOOST_TEST(trains(first_to_join(driver)));
}

BOOST_AUTO_TEST_CASE(a_host_may_be_an_ipv6_address,
                     *boost::unit_test::precondition([](auto /*test*/) {
                       std::string first;
                       return static_cast<bool>(std::ifstream("/proc/net/if_inet6") >> first);
                     })) {
  Cluster driver(hub());
  Cluster owner;
  const std::string address = driver.listen("[::1]:0");
  BOOST_TEST(address.starts_with("[::1]:"));
  owner.serve(site("north", "hub@" + address));
  BOOST_TEST(trains(first_to_join(driver)));
}

BOOST_AUTO_TEST_CASE(a_proxy_carries_the_link_and_cannot_read_it) {
  for (const bool encrypted : {false, true}) {
    Cluster driver(encrypted ? hub() : ClusterOptions());
    const std::string address = driver.listen(any_port);
    const MockProxy proxy(
        address,
        "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </>\r\n\r\n"
        "HTTP/1.1 200 Connection established\r\nVia: mock\r\n\r\n");
    SiteConfig config = site("north", by_name(address));
    config.name = "north";
    config.proxy = "http://ada:p%40ss@" + proxy.address() + "/";
    config.insecure = !encrypted;
    if (!encrypted) config.tls.reset();
    Cluster owner;
    owner.serve(config);
    BOOST_TEST(trains(first_to_join(driver)));
    BOOST_TEST(proxy.request() == fmt::format("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n"
                                              "Proxy-Authorization: Basic YWRhOnBAc3M=\r\n\r\n",
                                              by_name(address)));
    BOOST_TEST((proxy.carried().find("north") == std::string::npos) == encrypted);
    BOOST_TEST((proxy.carried().find("LOCALHOST") != std::string::npos) == encrypted,
               "the server's name");
  }
}

BOOST_AUTO_TEST_CASE(a_proxy_that_refuses_or_says_nothing_is_named) {
  const ReservedPort port;
  const MockProxy strict(
      port.address(),
      "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
  const MockProxy mute(port.address(), "");
  const auto behind = [&](const std::string& name, const std::string& proxy) {
    SiteConfig config = site(name, port.address());
    config.proxy = proxy;
    return config;
  };
  {
    Cluster owner({.connect_timeout = 500ms});
    owner.serve(behind("north", "ada:secret@" + strict.address()));
    BOOST_TEST(logged(strict.address() + ": it answered \"HTTP/1.1 407 Proxy Authentication"));
    owner.serve(behind("south", mute.address()));
    BOOST_TEST(logged(mute.address() + ": it did not answer in time"));
    BOOST_TEST(log.log().find("secret") == std::string::npos);
    BOOST_TEST(fails([&] { owner.serve(behind("west", "socks5://" + mute.address())); },
                     {"no other scheme"}));
  }
  // A cluster ends without waiting for an attempt.
  const MockProxy slow(port.address(), "");
  Cluster owner({.connect_timeout = 1h});
  owner.serve(behind("north", slow.address()));
  BOOST_TEST(eventually([&] { return !slow.request().empty(); }));
}

BOOST_AUTO_TEST_CASE(a_node_dials_another_off_loopback_only_if_its_owner_lists_it) {
  for (const bool listed : {false, true}) {
    Cluster driver(hub());
    Cluster south_owner;
    const std::string at_south = by_name(south_owner.serve(site("south", "", any_port)).address());
    SiteConfig config = site("north", driver.listen(any_port));
    if (listed) config.peers = {at_south};
    Cluster north_owner;
    north_owner.serve(config);
    const Node north = first_to_join(driver);
    const Node south = driver.connect(at_south);

    const Tensor moved = ones({1 << 18}, DType::float32, north).to(south);
    BOOST_TEST(sum(moved).item<float>() == 1 << 18);
    BOOST_TEST((driver.traffic().received < 1 << 20) == listed);
  }
  BOOST_TEST(logged("not among the peers that its owner lists"));
}

BOOST_AUTO_TEST_CASE(a_driver_elsewhere_cannot_have_a_node_dial_its_own_loopback) {
  for (const bool listed : {false, true}) {
    Cluster driver(hub());
    Cluster owner;
    const std::string at_south = owner.serve(site("south", "", any_port)).address();
    SiteConfig config = site("north", by_name(driver.listen(any_port)));
    if (listed) config.peers = {at_south};
    owner.serve(config);
    const Node north = first_to_join(driver);

    const Tensor moved = ones({1 << 18}, DType::float32, north).to(driver.connect(at_south));
    BOOST_TEST(sum(moved).item<float>() == 1 << 18);
    BOOST_TEST((driver.traffic().received < 1 << 20) == listed);
  }
}

BOOST_AUTO_TEST_CASE(the_status_shows_sites_and_jobs_to_those_who_may_ask) {
  ClusterOptions options = hub();
  options.heartbeat_timeout = 1h;
  Cluster driver(options);
  const std::string address = driver.listen(any_port);
  const ClusterOptions ada{.tls = files("ada", CertificateRole::observer)};
  BOOST_TEST(ask_status(address, ada).sites.empty());

  Cluster owner;
  SiteConfig config = site("north", address, any_port);
  config.datasets.emplace("closed", config.datasets.at("rows")).first->second.allow = {"hub"};
  const Site north = owner.serve(config);
  Stranger(address, files("gone")).greet({"gone"}).send({});
  Stranger frozen(address, files("frozen"));
  frozen.greet({"frozen"});
  BOOST_TEST_REQUIRE(eventually([&] {
    const std::vector<Node> nodes = driver.nodes();
    return nodes.size() == 2 && nodes[0].state()->runtime->node_registry().latest().size() == 3;
  }));
  const auto notice = driver.nodes()[0].state()->runtime->job_registry().pin();
  notice->post([](JobStatus& job) {
    job = {"rows", 2, 5, 0.5, 0.25, {{"north", "two\nlines"}}, {{"west", "5e1f"}}};
  });
  const auto unstarted = driver.nodes()[0].state()->runtime->job_registry().pin();
  unstarted->post([](JobStatus& job) {
    job = {.dataset = "closed", .awaiting_approval = {{"north", "77ab"}}};
  });

  const Status status = ask_status(address, ada);
  BOOST_TEST(status.name == "hub");
  BOOST_TEST_REQUIRE(status.sites.size() == 3U);
  BOOST_TEST((status.sites[0].health == Health::silent));
  BOOST_TEST((status.sites[1].health == Health::lost));
  BOOST_TEST((status.sites[2].health == Health::up));
  BOOST_TEST(status.sites[2].device == "cpu");
  BOOST_TEST((status.sites[2].datasets == std::vector<std::string>{"closed", "rows"}));

  const std::string file = scratch.write(
      "job.toml", "[coordinator]\ntls = { ca = 'ca/ca.pem', cert = 'hub.pem', key = 'hub.key' }");
  const Outcome shown = run_weft({"status", address, "--config", file});
  BOOST_TEST(mentions(
      shown.out, {"hub at " + address, "does not answer", "ago: ", "closed,rows  up for",
                  "job on rows: round 2 of 5 (50% of it done), last loss 0.25", "north  two\\"}));
  BOOST_TEST(mentions(shown.out, {"west   waits for its owner's approval of request 5e1f",
                                  "job on closed: waiting for approval\n",
                                  "north  waits for its owner's approval of request 77ab"}));

  const Status of_node = ask_status(north.address(), ada);
  BOOST_TEST(of_node.sites.at(0).datasets == std::vector<std::string>{"rows"});
  BOOST_TEST(of_node.drivers == std::vector<std::string>{"hub"});
  BOOST_TEST(fails([&] { ask_status(address); }, {"one end uses TLS"}));
  BOOST_TEST(
      fails([&] { ask_status(address, {.tls = files("north")}); }, {"role site, not observer"}));
  authority.revoke("ada");
  BOOST_TEST(fails([&] { ask_status(address, ada); }, {"certificate revoked"}));
}

BOOST_AUTO_TEST_CASE(t4_a_stopped_or_killed_site_is_noticed_and_returns) {
  ClusterOptions options = hub();
  options.heartbeat_timeout = 3s;
  Cluster driver(options);
  const std::string address = driver.listen(any_port);
  std::optional<Process> process(std::in_place, site_command("north", address));
  BOOST_TEST(process->wait_for_line("joining ") == address);
  BOOST_TEST(process->wait_for_line("linked to ") == "hub");
  Node node = first_to_join(driver);

  process->signal(SIGSTOP);
  BOOST_TEST(eventually([&] { return driver.nodes().empty(); }));
  BOOST_TEST(fails([&] { node.sync(); }, {"north was lost", "silent for 3 s"}));
  process->signal(SIGCONT);
  node = successor(driver, node);
  BOOST_TEST(trains(node));

  process.reset();
  BOOST_TEST(fails([&] { node.sync(); }, {"north was lost", "closed"}));
  process.emplace(site_command("north", address));
  node = successor(driver, node);
  process->signal(SIGTERM);
  BOOST_TEST(process->wait().status == 0);
  BOOST_TEST(fails([&] { node.sync(); }, {"north was lost", "the node was stopped"}));
}

BOOST_AUTO_TEST_CASE(t6_a_clock_that_is_an_hour_off_changes_nothing) {
  ClusterOptions options = hub();
  options.heartbeat_timeout = 3s;
  options.request_timeout = 10min;
  Cluster driver(options);
  const std::string address = driver.listen(any_port);
  const auto start = [&](const std::string& name, int hours) {
    std::vector<std::string> command = site_command(name, address, "heartbeat_timeout = 3");
    command.insert(command.begin(), {"/usr/bin/env", "LD_PRELOAD=" WEFT_WRONG_CLOCK,
                                     "ASAN_OPTIONS=verify_asan_link_order=0",
                                     fmt::format("WEFT_CLOCK_ERROR={}", hours * 3600)});
    return Process(command);
  };
  const Process behind = start("behind", -1);
  const Process ahead = start("ahead", 1);
  BOOST_TEST_REQUIRE(driver.wait_for(2, patience));
  const std::vector<Node> sites = driver.nodes();
  // Only heartbeats keep the links up through this wait.
  BOOST_TEST(!driver.wait_for(3, 3500ms));
  for (const Node& node : sites) BOOST_TEST(trains(node));

  // This shows that their clocks were off indeed.
  BOOST_TEST(mentions(start("far", -48).wait().err, {"not valid until", "is the clock right?"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
