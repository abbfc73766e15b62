// Names, addresses and lifetimes.

#include <fmt/core.h>

#include <filesystem>
#include <weft/weft.hpp>

#include "actors/cluster/runtime.hpp"
#include "tests/actors/examples.hpp"
#include "tests/actors/wire.hpp"
#include "tests/support/errors.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

std::ptrdiff_t entries(const std::filesystem::path& folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

}  // namespace

BOOST_AUTO_TEST_SUITE(cluster)

BOOST_AUTO_TEST_CASE(bad_names_and_options_are_refused) {
  Cluster cluster;
  for (const std::string& name : {std::string(), std::string("a b"), std::string(65, 'x')}) {
    BOOST_TEST(fails([&] { cluster.spawn(name); }, {"1 to 64 letters"}));
  }
  BOOST_TEST(fails([&] { cluster.spawn("home"); }, {"\"home\""}));
  BOOST_TEST(cluster.spawn("Az_0.9-").name() == "Az_0.9-");
  BOOST_TEST(fails([&] { cluster.spawn("Az_0.9-"); }, {"already a node named \"Az_0.9-\""}));
  BOOST_TEST(fails([&] { cluster.serve({.name = "mute"}); }, {"address to listen on"}));
  BOOST_TEST(fails([] { Cluster({.threads = -1}); }, {"threads", "-1"}));
  BOOST_TEST(fails([] { Cluster({.heartbeat_timeout = 0s}); }, {"heartbeat_timeout"}));
}

BOOST_AUTO_TEST_CASE(a_federation_needs_distinct_sites_of_one_cluster) {
  Cluster first({.request_timeout = std::chrono::milliseconds::max()});
  Cluster second;
  const Node a = first.spawn({.name = "a", .datasets = published(9)});
  const Node b = second.spawn({.name = "b", .datasets = published(9)});
  const TrainingConfig config = small_job();
  BOOST_TEST(fails([&] { Federation({}, config); }, {"at least one site"}));
  BOOST_TEST(fails([&] { Federation({a, a}, config); }, {"a is given twice"}));
  BOOST_TEST(fails([&] { Federation({a, b}, config); }, {"different clusters"}));
  for (const Node& site : {a, b}) BOOST_TEST(Federation({site}, config).round().samples == 9);
}

WEFT_NODES_TEST(a_name_is_taken_while_its_node_is_connected) {
  const std::string address = nodes.serve("twin");
  BOOST_TEST(nodes.cluster().connect(address).name() == "twin");
  BOOST_TEST(fails([&] { nodes.cluster().connect(address); }, {address, "already a node named"}));
  BOOST_TEST(fails([&] { nodes.cluster().spawn("twin"); }, {"already a node named"}));
}

BOOST_AUTO_TEST_CASE(an_address_must_be_a_loopback_host_and_a_port) {
  Cluster cluster;
  // The port is this test's own, so even without the check nothing else could be reached.
  const std::string own = cluster.serve({"own", "localhost:0"}).address();
  BOOST_TEST(own.starts_with("127.0.0.1:"));
  const std::string port = own.substr(own.find(':'));
  for (const std::string host : {"0.0.0.0", "[::]"}) {
    BOOST_TEST(fails([&] { cluster.serve({"open", host + port}); }, {"listen on", "loopback"}));
    BOOST_TEST(fails([&] { cluster.connect(host + port); }, {"connect to", "loopback"}));
  }
  for (const char* address : {"127.0.0.1", "127.0.0.1:", "127.0.0.1:65536", "127.0.0.1:0x", ":0",
                              "::1:0", "[1]:0", "a b:0"}) {
    BOOST_TEST(fails([&] { cluster.serve({"odd", address}); }, {address, "HOST:PORT"}));
  }
  BOOST_TEST(fails([&] { cluster.serve({"second", own}); }, {own, "already in use"}));
  BOOST_TEST(!cluster.serve({"second", "127.0.0.1:0"}).address().empty());
  BOOST_TEST(cluster.connect("localhost" + port).name() == "own");
}

BOOST_AUTO_TEST_CASE(connecting_fails_on_a_silent_or_closed_port) {
  Cluster cluster({.connect_timeout = 100ms});
  const auto listener = actors::Socket::listen("127.0.0.1:0");
  const std::string address = listener.local_address();
  BOOST_TEST(fails([&] { cluster.connect(address); }, {address, "no handshake came within 0.1 s"}));

  // A port that this test holds, and on which nothing listens.
  const auto caller = actors::Socket::dial(address);
  BOOST_TEST(fails([&] { cluster.connect(caller.local_address()); }, {"refused"}));
}

WEFT_NODES_TEST(handles_outlive_their_cluster) {
  const Node site = nodes.start("north", published(9));
  const TrainingConfig config = endless_job();
  Federation federation({site}, config);
  auto round = federation.start_round();
  BOOST_TEST_REQUIRE(eventually([&] { return federation.progress() > 0; }));
  auto queued = site.train(config, config.model.weights());
  nodes.destroy_cluster();

  const std::string_view gone = "the cluster was destroyed";
  BOOST_TEST(fails([&] { round.get(); }, {gone}));
  BOOST_TEST(fails([&] { queued.get(); }, {gone}));
  BOOST_TEST(fails([&] { federation.round(); }, {gone}));
  BOOST_TEST(fails([&] { site.train(config, config.model.weights()); }, {gone}));
  BOOST_TEST(fails([&] { Federation({site}, config); }, {gone}));
  BOOST_TEST(site.name() == "north");
  BOOST_TEST(same_bits(federation.model().weights(), config.model.weights()));
}

BOOST_AUTO_TEST_CASE(a_site_counts_samples_and_keeps_nothing_of_ended_jobs) {
  Cluster owner;
  const Site site = owner.serve(
      {.name = "north", .listen = "127.0.0.1:0", .datasets = published(9), .trust = {"home"}});
  const auto& jobs = site.state()->counters->jobs;
  std::optional<Federation> abandoned;
  {
    Cluster driver;
    const Node node = driver.connect(site.address());
    abandoned.emplace(std::vector{node}, small_job());
    abandoned->round();
    node.train(small_job(), abandoned->model().weights()).get();
    BOOST_TEST(site.samples() == 18U);
    BOOST_TEST(eventually([&] { return jobs == 1; }));
  }
  BOOST_TEST(eventually([&] { return jobs == 0; }));
}

BOOST_AUTO_TEST_CASE(a_cluster_ends_although_a_peer_has_stopped_reading) {
  Nodes nodes(Where::in_process);
  nodes.options.heartbeat_timeout = 1h;
  const Tensor w = parameter("w", zeros({4, 3}));
  const Tensor ballast = parameter("ballast", zeros({16 << 20}));
  TrainingConfig config = small_job();
  config.model =
      trace([&](const Tensor& x) { return matmul(x, w) + sum(ballast); }, {"x", {batch, 4}});

  MockSite deaf = MockSite::join(nodes.cluster(), "deaf");
  auto update = deaf.node.train(config, config.model.weights());
  deaf.wire.expect<actors::Install>();
  deaf.wire.send(actors::Installed{});
  BOOST_TEST_REQUIRE(eventually([&] { return nodes.cluster().traffic().sent > 100'000; }));
  nodes.destroy_cluster();
  BOOST_TEST(fails([&] { update.get(); }, {"the cluster was destroyed"}));
}

BOOST_AUTO_TEST_CASE(clusters_come_and_go_and_leave_no_thread_or_descriptor) {
  const TrainingConfig config = small_job();
  const Datasets rows = published(9);
  const auto cycle = [&] {
    Cluster owner;
    Cluster driver;
    const Node far = driver.connect(
        owner.serve({.name = "far", .listen = "127.0.0.1:0", .datasets = rows, .trust = {"home"}})
            .address());
    Federation federation({far, driver.spawn({.name = "near", .datasets = rows})}, config);
    BOOST_TEST(federation.round().samples == 18);
    federation.start_round();
  };
  cycle();
  const auto descriptors = entries("/proc/self/fd");
  const auto threads = entries("/proc/self/task");
  for (int i = 0; i < 25; ++i) cycle();
  BOOST_TEST(entries("/proc/self/fd") == descriptors);
  // A thread stays listed for a moment after it is joined.
  BOOST_TEST(eventually([&] { return entries("/proc/self/task") <= threads; }));
}

BOOST_AUTO_TEST_CASE(a_cluster_ends_while_a_thread_that_used_it_lives_on) {
  const std::vector<std::function<void(Cluster&)>> uses{
      [](Cluster&) {}, [](Cluster& cluster) { cluster.spawn("alice"); },
      [](Cluster& cluster) { cluster.serve({"bob", "127.0.0.1:0"}); }};
  for (const auto& use : uses) {
    std::promise<std::unique_ptr<Cluster>> made;
    std::promise<void> ended;
    auto user = std::async(std::launch::async, [&] {
      auto cluster = std::make_unique<Cluster>();
      use(*cluster);
      made.set_value(std::move(cluster));
      return ended.get_future().wait_for(patience) == std::future_status::ready;
    });
    made.get_future().get().reset();
    ended.set_value();
    BOOST_TEST(user.get());
  }
}

BOOST_AUTO_TEST_CASE(a_config_in_braces_is_not_taken_for_a_name) {
  Cluster cluster;
  BOOST_TEST(cluster.spawn({.name = "north", .direct = false}).name() == "north");
}

BOOST_AUTO_TEST_CASE(a_link_that_has_ended_is_freed) {
  Cluster cluster({.connect_timeout = 2s, .heartbeat_timeout = 2s});
  const Site site = cluster.serve({.name = "north", .listen = "127.0.0.1:0"});
  // Each link's broker holds the party, and has an alarm set when its peer hangs up.
  const long holders = site.state()->router.use_count();
  Wire::drive(site.address());
  BOOST_TEST(eventually([&] { return site.state()->router.use_count() <= holders; }));
}

BOOST_AUTO_TEST_CASE(a_thousand_nodes_cost_no_threads) {
  Cluster cluster({.threads = 2});
  const Datasets rows = published(3);
  const auto threads = entries("/proc/self/task");
  std::vector<Node> sites;
  sites.reserve(1000);
  for (int i = 0; i < 1000; ++i) {
    sites.push_back(cluster.spawn({.name = fmt::format("site{}", i), .datasets = rows}));
  }
  Federation federation(sites, small_job());
  BOOST_TEST(federation.round().samples == 3000);
  BOOST_TEST(entries("/proc/self/task") <= threads);
}

WEFT_NODES_TEST(d2_a_gpu_that_is_not_there_is_refused_and_the_model_stays) {
  const Node bob = nodes.start("bob");
  nn::Linear model(2, 1);
  BOOST_TEST(fails([&] { model.to(cuda(200)); }, {"cuda:200", "CUDA"}));
  BOOST_TEST(model.to(cpu()).parameters()[0].place() == Place());

  const std::vector<float> weight = model.weight.values<float>();
  model.to(bob);
  BOOST_TEST(fails([&] { model.to(bob.cuda(200)); }, {"bob", "cuda:200", "CUDA"}));
  BOOST_TEST(model.weight.place() == Place(bob));
  BOOST_TEST(model.weight.values<float>() == weight);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
