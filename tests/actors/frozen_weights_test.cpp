// Frozen weights are sent to a site once, and kept there by their digests.

#include <weft/weft.hpp>

#include "runtime/plan/frozen_weights.hpp"
#include "runtime/tensor/access.hpp"
#include "tests/actors/wire.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/nodes.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using namespace actors;

constexpr std::int64_t width = 600;
/// Over what a link accepts unasked.
constexpr std::uint64_t matrix_bytes = width * width * sizeof(float);

/// The weights are "0.bias", "0.weight", "1.bias" and "1.weight". The first two are frozen.
TrainingConfig frozen_job(std::uint64_t seed) {
  manual_seed(seed);
  nn::Sequential net;
  net.then<nn::Linear>(width, width).then<nn::Linear>(width, 1);
  return {.model = trace(net, {"x", {batch, width}}).freeze({"0"}),
          .loss = trace([](const Tensor& out, const Tensor& y) { return mse_loss(out, y); },
                        {"out", {batch, 1}}, {"y", {batch, 1}}),
          .optimizer = optim::SGDOptions{.lr = 0.01},
          .dataset = "rows"};
}

FrozenWeights matrix_of(std::uint64_t seed) {
  return {{detail::fetch(frozen_job(seed).model.weights().at("0.weight"))}};
}

struct SiteWithState {
  SiteWithState() {
    manual_seed(0);
    config.datasets.emplace("rows", Dataset(randn({6, width}), randn({6, 1})));
    config.trust = {"first", "second"};
    config.state_dir = scratch / "state";
  }

  /// Starts the site anew, on the same state_dir.
  void restart() {
    nodes.reset();
    address = nodes.emplace(Where::in_process).serve(config);
  }

  struct Offered {
    Wire wire;
    bool was_asked = false;
  };

  /// Offers the job as that driver, and reads the site's first answer.
  Offered offer(const std::string& driver, std::uint64_t seed) const {
    Wire wire = Wire::dial(address);
    wire.greet({driver, Role::driver});
    Install install{frozen_job(seed)};
    install.config.model = detail::with_frozen_digests(install.config.model);
    BOOST_TEST(bytes_of(pack(1, install).arrays) == width * sizeof(float));
    wire.send(install);
    const Message answer = wire.next_message();
    const auto* missing = std::get_if<MissingWeights>(&answer);
    BOOST_REQUIRE(missing != nullptr ? missing->positions == std::vector<std::uint32_t>{1}
                                     : std::holds_alternative<Installed>(answer));
    return {std::move(wire), missing != nullptr};
  }

  Offered install(const std::string& driver, std::uint64_t seed) const {
    Offered offered = offer(driver, seed);
    if (!offered.was_asked) return offered;
    offered.wire.send(matrix_of(seed));
    offered.wire.expect<Installed>();
    return offered;
  }

  std::vector<fs::path> cached_files() const {
    std::vector<fs::path> files;
    if (!fs::exists(scratch / "state/frozen")) return files;
    for (const auto& entry : fs::recursive_directory_iterator(scratch / "state/frozen")) {
      if (entry.is_regular_file()) files.push_back(entry);
    }
    return files;
  }

  Scratch scratch;
  SiteConfig config{.name = "north"};
  std::optional<Nodes> nodes;
  std::string address;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(frozen_weights, SiteWithState)

BOOST_AUTO_TEST_CASE(a_later_job_trains_on_the_weights_that_the_site_kept) {
  const TrainingConfig job = frozen_job(1);
  const Weights expected = train(job, std::get<Dataset>(config.datasets.at("rows").rows),
                                 job.model.weights(), {}, "north")
                               .weights;
  for (int run = 0; run < 2; ++run) {
    restart();
    Federation federation({nodes->cluster().connect(address)}, job);
    BOOST_TEST(near(federation.round().weights, expected, 1e-6));
    BOOST_TEST(cached_files().size() == 1);
    BOOST_TEST(!offer("home", 1).was_asked);
  }
}

BOOST_AUTO_TEST_CASE(one_driver_can_neither_use_nor_detect_anothers) {
  restart();
  const Offered running = install("first", 1);
  BOOST_TEST(running.was_asked);
  BOOST_TEST(!offer("first", 1).was_asked);
  BOOST_TEST(offer("second", 1).was_asked);
  restart();
  BOOST_TEST(offer("second", 1).was_asked);
  BOOST_TEST(!offer("first", 1).was_asked);
}

BOOST_AUTO_TEST_CASE(jobs_share_them_in_memory_without_a_state_dir) {
  config.state_dir.clear();
  restart();
  const Offered running = install("first", 1);
  BOOST_TEST(!offer("first", 1).was_asked);
  restart();
  BOOST_TEST(offer("first", 1).was_asked);
}

BOOST_AUTO_TEST_CASE(values_that_do_not_match_their_digest_are_refused) {
  restart();
  Wire wire = offer("first", 1).wire;
  wire.send(matrix_of(2));
  BOOST_TEST(mentions(wire.expect<Refusal>().reason, {"\"0.weight\" is not the one"}));
  BOOST_TEST(cached_files().empty());
  wire.send(FrozenWeights{});
  BOOST_TEST(mentions(wire.expect<Refusal>().reason, {"no frozen weights were asked for"}));
  wire.send(matrix_of(1));
  BOOST_TEST(mentions(wire.expect<Refusal>().reason, {"may come unasked"}));
}

BOOST_AUTO_TEST_CASE(a_damaged_file_is_asked_for_again) {
  restart();
  install("first", 1);
  restart();
  scratch.write(cached_files().at(0), std::string(matrix_bytes, 'x'));
  BOOST_TEST(install("first", 1).was_asked);
  BOOST_TEST(mentions(nodes->log(), {"is damaged"}));
  restart();
  BOOST_TEST(!offer("first", 1).was_asked);
}

BOOST_AUTO_TEST_CASE(the_weights_used_longest_ago_make_room) {
  config.limits.frozen_cache_bytes = 2 * matrix_bytes;
  restart();
  install("first", 1);
  install("first", 2);
  for (const fs::path& file : cached_files()) {
    fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
  }
  install("first", 1);
  install("first", 3);
  BOOST_TEST(cached_files().size() == 2);
  restart();
  BOOST_TEST(!offer("first", 1).was_asked);
  BOOST_TEST(offer("first", 2).was_asked);
  BOOST_TEST(!offer("first", 3).was_asked);

  config.limits.frozen_cache_bytes = matrix_bytes - 1;
  restart();
  install("first", 1);
  BOOST_TEST(cached_files().empty());
}

BOOST_AUTO_TEST_CASE(an_approval_and_a_quota_cover_them) {
  config.datasets.at("rows").approved = {proposal(frozen_job(1)).fingerprint};
  const auto start = [&](std::uint64_t seed) {
    restart();
    Federation({nodes->cluster().connect(address)}, frozen_job(seed));
  };
  BOOST_TEST(fails([&] { start(2); }, {"has not approved"}));
  BOOST_TEST(cached_files().empty());
  start(1);
  config.limits.driver_bytes = matrix_bytes;
  BOOST_TEST(fails([&] { start(1); }, {"quota"}));
}

BOOST_AUTO_TEST_CASE(they_are_asked_for_only_once_the_owner_has_approved) {
  restart();
  Wire wire = Wire::dial(address);
  wire.greet({"stranger", Role::driver});
  Install install{frozen_job(1)};
  install.config.model = detail::with_frozen_digests(install.config.model);
  wire.send(install);
  const std::string id = wire.expect<AwaitingApproval>().request;
  const Approvals approvals(config.state_dir);
  BOOST_TEST(mentions(approvals.pending().at(0).review, {"1.4 MB of frozen weights"}));
  approvals.approve(id);
  wire.expect<AwaitingApproval>();
  wire.expect<MissingWeights>();
  wire.send(matrix_of(1));
  wire.expect<Installed>();
}

BOOST_AUTO_TEST_CASE(a_site_cannot_ask_for_other_weights) {
  Cluster cluster;
  MockSite mock = MockSite::join(cluster, "mock");
  auto started = std::async(std::launch::async, [&] { Federation({mock.node}, frozen_job(1)); });
  mock.wire.expect<Install>();
  mock.wire.send(MissingWeights{{1, 99}});
  BOOST_TEST(fails([&] { started.get(); }, {"not a frozen one"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
