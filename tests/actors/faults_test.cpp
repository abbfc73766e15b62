// Rounds among sites that come, go and lag, and checkpoints.

#include <atomic>
#include <weft/weft.hpp>

#include "actors/cluster/runtime.hpp"
#include "tests/actors/examples.hpp"
#include "tests/actors/wire.hpp"
#include "tests/support/errors.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using Names = std::vector<std::string>;
using Cause = RoundResult::Dropout::Cause;

void cut_link(const Node& node) {
  node.state()->runtime->home()->detach(node.state()->contact().peer, "the link dropped");
}

/// Calls `hook` at a site, after it has trained and before it has saved its state.
struct Hooked final : TopKCompressor {
  Hooked() : TopKCompressor(0.5) {}
  std::vector<Tensor> compress(const Tensor& change) const override {
    if (armed.exchange(false)) hook();
    return TopKCompressor::compress(change);
  }
  mutable std::atomic<bool> armed = false;
  std::function<void()> hook;
};

enum class Drop : std::uint8_t { never, before_training, after_training, after_counting };

/// Three rounds in which the sites keep every kind of state. South's link drops in the second.
Weights train_through(Drop drop) {
  const auto hooked = std::make_shared<Hooked>();
  Cluster servers;
  Cluster cluster;
  const std::string address = servers
                                  .serve({.name = "south",
                                          .listen = "127.0.0.1:0",
                                          .datasets = published(20, 2),
                                          .compressors = {hooked},
                                          .trust = {"home"}})
                                  .address();
  const Node south = cluster.connect(address);
  hooked->hook = [&] { cut_link(south); };
  Federation federation({cluster.spawn({.name = "north", .datasets = published(20, 1)}), south},
                        small_job(),
                        {.strategy = std::make_shared<Scaffold>(),
                         .compressor = std::make_shared<TopKCompressor>(0.5),
                         .personal = {"3"}});
  federation.round();
  if (drop == Drop::before_training) cut_link(south);
  hooked->armed = drop == Drop::after_training;
  const bool counts = drop == Drop::never || drop == Drop::after_counting;
  BOOST_TEST(federation.round().sites.size() == (counts ? 2U : 1U));
  if (drop == Drop::after_counting) cut_link(south);
  if (drop != Drop::never) cluster.connect(address);
  const RoundResult last = federation.round();
  BOOST_TEST(last.sites == (Names{"north", "south"}));
  return last.weights;
}

std::size_t count_states(const std::filesystem::path& state_dir) {
  std::size_t count = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(state_dir)) {
    if (entry.path().extension() == ".checkpoint") ++count;
  }
  return count;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(faults)

BOOST_AUTO_TEST_CASE(t9_an_update_counts_once_or_leaves_no_trace) {
  const Weights unbroken = train_through(Drop::never);
  const Weights absent = train_through(Drop::before_training);
  BOOST_TEST(!same_bits(unbroken, absent));
  BOOST_TEST(same_bits(train_through(Drop::after_training), absent));
  BOOST_TEST(same_bits(train_through(Drop::after_counting), unbroken));
}

WEFT_NODES_TEST(an_open_federation_takes_late_sites_and_a_closed_one_does_not) {
  const Node first = nodes.start("first", published(9));
  const Node bare = nodes.start("bare");
  Federation open({first, bare}, small_job(), {.open = true});
  Federation closed({first}, small_job());
  BOOST_TEST(open.round().sites == Names{"first"});
  nodes.start("late", published(9));
  const RoundResult result = open.round();
  BOOST_TEST(result.sites == (Names{"first", "late"}));
  BOOST_TEST(mentions(dropouts(result), {"bare: it has no dataset"}));
  BOOST_TEST((result.dropped.at(0).cause == Cause::refused));
  BOOST_TEST(closed.round().sites == Names{"first"});
  BOOST_TEST(fails([&] { Federation({first, bare}, small_job(), {.quorum = 2, .open = true}); },
                   {"cannot start", "bare: "}));
}

WEFT_NODES_TEST(a_round_without_a_quorum_fails_and_changes_nothing) {
  const Node doomed = nodes.start("doomed", published(9));
  Federation federation({doomed, nodes.start("sound", published(9))}, small_job(), {.quorum = 2});
  const Weights good = federation.round().weights;
  nodes.kill(doomed);
  for (int attempt = 0; attempt < 2; ++attempt) {
    BOOST_CHECK_EXCEPTION(federation.round(), RoundError, [](const RoundError& error) {
      return mentions(error.what(), {"round 2 needs 2 sites, and has 1", "doomed: it was lost"}) &&
             error.dropped().at(0).cause == Cause::lost;
    });
  }
  BOOST_TEST(same_bits(federation.model().weights(), good));
}

BOOST_AUTO_TEST_CASE(a_round_ends_at_its_deadline_and_names_the_slow_site) {
  Cluster cluster;
  MockSite slow = MockSite::join(cluster, "slow");
  Federation federation = federate({}, {&slow}, small_job(), {.deadline = 50ms});
  BOOST_CHECK_EXCEPTION(federation.round(), RoundError, [](const RoundError& error) {
    return mentions(error.what(), {"slow: it did not answer within 0.05 s"}) &&
           error.dropped().at(0).cause == Cause::late;
  });
  slow.wire.expect<actors::Run>();
  slow.wire.expect<actors::Cancel>();
}

BOOST_AUTO_TEST_CASE(sampling_follows_the_seed_and_is_fair) {
  Cluster cluster;
  for (int i = 0; i < 10; ++i)
    cluster.spawn({.name = "site-" + std::to_string(i), .datasets = published(2)});
  const auto draws = [&](std::uint64_t seed, std::size_t rounds) {
    Federation federation(cluster.nodes(), small_job(), {.seed = seed, .fraction = 0.25});
    std::vector<Names> all;
    while (all.size() < rounds) all.push_back(federation.round().sites);
    return all;
  };
  BOOST_TEST((draws(1, 5) == draws(1, 5)));
  BOOST_TEST((draws(1, 5) != draws(2, 5)));
  std::map<std::string, int> counts;
  for (const Names& names : draws(1, 200)) {
    BOOST_TEST(names.size() == 3U);
    for (const std::string& name : names) ++counts[name];
  }
  BOOST_TEST(counts.size() == 10U);
  for (const auto& [name, count] : counts) BOOST_TEST(std::abs(count - 60) < 25, name);
}

WEFT_NODES_TEST(a_site_keeps_its_state_through_a_restart_until_a_later_checkpoint_is_confirmed) {
  const Scratch scratch;
  const SiteConfig site{.name = "north", .datasets = published(20), .state_dir = scratch / "state"};
  FederationOptions options{.personal = {"3"}};
  Weights unbroken;
  {
    Federation federation({nodes.start(site)}, small_job(), options);
    federation.round();
    options.resume = federation.checkpoint();
    for (int round = 2; round <= 4; ++round) unbroken = federation.round().weights;
    // Those of the checkpoint, of the last round and of its basis.
    BOOST_TEST(count_states(site.state_dir) == 3U);
  }
  Federation resumed({nodes.restart(site)}, small_job(), options);
  resumed.round();
  resumed.round();
  resumed.confirm(resumed.checkpoint().round);
  BOOST_TEST(same_bits(resumed.round().weights, unbroken));
  BOOST_TEST(count_states(site.state_dir) == 2U);
  BOOST_TEST(!mentions(nodes.log(), {"starts afresh"}));
}

BOOST_AUTO_TEST_CASE(a_checkpoint_resumes_only_its_own_job) {
  Cluster cluster;
  const std::vector<Node> sites{cluster.spawn({.name = "a", .datasets = published(9)})};
  const Checkpoint checkpoint = Federation(sites, small_job()).checkpoint();
  BOOST_TEST(fails([&] { Federation(sites, small_job(), {.seed = 1, .resume = checkpoint}); },
                   {"another seed"}));
  BOOST_TEST(fails(
      [&] {
        Federation(sites, small_job(),
                   {.strategy = std::make_shared<Median>(), .resume = checkpoint});
      },
      {"another strategy"}));
  TrainingConfig other = small_job();
  other.model = other.model.freeze({"0"});
  BOOST_TEST(fails([&] { Federation(sites, other, {.resume = checkpoint}); }, {"another model"}));
}

BOOST_AUTO_TEST_CASE(a_checkpoint_comes_back_whole_and_any_damage_is_found) {
  const Scratch scratch;
  const Checkpoint saved{
      "id", 7, {{"k", "v"}}, {{"w", arange(3)}}, {{"s", ones({2})}}, {{"north", 5}}, {{"n", "é"}}};
  saved.save(scratch / "good");
  const Checkpoint loaded = Checkpoint::load(scratch / "good");
  BOOST_TEST((std::tie(loaded.job, loaded.round, loaded.settings, loaded.sites, loaded.notes) ==
              std::tie(saved.job, saved.round, saved.settings, saved.sites, saved.notes)));
  BOOST_TEST(same_bits(loaded.model, saved.model));
  BOOST_TEST(same_bits(loaded.state, saved.state));

  const std::string bytes = scratch.read("good");
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    std::string flipped = bytes;
    flipped[i] ^= 4;
    for (const std::string& bad : {flipped, bytes.substr(0, i)}) {
      BOOST_TEST(
          fails([&] { Checkpoint::load(scratch.write("bad", bad)); },
                {"cannot load the checkpoint", i == 8 && bad == flipped ? "format 5" : "bad"}));
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
