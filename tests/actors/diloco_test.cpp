// Sites that keep their optimiser's state, and DiLoCo, against eager optimisers that simply live
// on.

#include <atomic>
#include <weft/weft.hpp>

#include "tests/actors/examples.hpp"
#include "tests/actors/wire.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

constexpr std::int64_t rows_in_step = 8;
constexpr double tolerance = 2e-5;

/// Four features to three classes, with nothing random in its training.
TrainingConfig adam_job() {
  manual_seed(1);
  nn::Sequential net;
  net.then<nn::Linear>(4, 5).then<nn::Tanh>().then<nn::Linear>(5, 3);
  TrainingConfig config = small_job();
  config.model = trace(net, {"x", {batch, 4}});
  config.optimizer = optim::AdamWOptions{.lr = 0.02, .weight_decay = 0.1};
  config.schedule = {.batch = rows_in_step, .shuffle = false};
  return config;
}

FederationOptions diloco(FederationOptions options = {}) {
  options.strategy = std::make_shared<DiLoCo>();
  return options;
}

/// One site as an ordinary training loop. Each parameter has an optimiser, so a step can skip it.
class DirectSite {
 public:
  DirectSite(const TrainingConfig& config, Dataset rows)
      : rows_(std::move(rows)), module_(config.model) {
    for (const Tensor& parameter : module_.parameters()) {
      optimizers_.try_emplace(parameter.name(), std::vector{parameter}, config.optimizer);
    }
  }

  std::int64_t size() const { return rows_.size(); }

  /// Trains for one epoch. Weights that `start` lacks keep their values.
  Weights train(Weights start, const std::string& fixed) {
    start.merge(module_.state_dict());
    module_.load_state_dict(start);
    for (std::int64_t first = 0; first < size(); first += rows_in_step) {
      const auto part = [&](const Tensor& all) {
        return slice(all, 0, first, std::min(first + rows_in_step, size()));
      };
      for (auto& [name, optimizer] : optimizers_) optimizer.zero_grad();
      cross_entropy(module_(part(rows_.features())), part(rows_.labels().value())).backward();
      for (auto& [name, optimizer] : optimizers_) {
        if (name != fixed) optimizer.step();
      }
    }
    return module_.state_dict();
  }

 private:
  Dataset rows_;
  nn::PlanModule module_;
  std::map<std::string, optim::Optimizer> optimizers_;
};

/// Three sites, which take different numbers of steps in a round.
struct ThreeSites : FreshThread {
  ThreeSites() {
    for (const std::int64_t i : {0, 1, 2}) {
      const std::string name = "site-" + std::to_string(i);
      rows.emplace(name, small_rows(12 + 8 * i, i));
      sites.push_back(cluster.spawn({.name = name, .datasets = {{"rows", {rows.at(name)}}}}));
    }
  }

  /// Compares five rounds with the direct computation, whose outer step has Nesterov momentum.
  boost::test_tools::predicate_result follows(const TrainingConfig& config,
                                              const FederationOptions& options, double lr = 0.7,
                                              double momentum = 0.9, double within = tolerance) {
    Federation federation(sites, config, options);
    std::map<std::string, DirectSite> direct;
    for (const auto& [name, own] : rows) direct.try_emplace(name, config, own);
    Weights shared = config.model.weights();
    for (const std::string& name : options.personal) shared.erase(name);
    Weights velocity;
    for (const auto& [name, value] : shared) velocity.emplace(name, zeros_like(value));

    for (std::int64_t round = 1; round <= 5; ++round) {
      RoundResult result = federation.round();
      const std::string fixed = round % 2 == 1 ? "0.lora_A.weight" : "0.lora_B.weight";
      std::vector<Update> updates;
      updates.reserve(result.sites.size());
      for (const std::string& name : result.sites) {
        updates.push_back({direct.at(name).train(shared, fixed), direct.at(name).size()});
      }
      const Weights mean = fedavg(updates);
      for (auto& [name, value] : shared) {
        if (name == fixed) continue;
        const Tensor gradient = value - mean.at(name);
        velocity.at(name) = velocity.at(name) * momentum + gradient;
        value = value - (gradient + velocity.at(name) * momentum) * lr;
      }
      for (const std::string& name : options.personal) result.weights.erase(name);
      if (auto same = near(result.weights, shared, within); !same) return same;
    }
    return true;
  }

  Weights after(int rounds, const TrainingConfig& config, const FederationOptions& options) const {
    Federation federation(sites, config, options);
    for (int round = 0; round < rounds; ++round) federation.round();
    return federation.model().weights();
  }

  Cluster cluster;
  std::map<std::string, Dataset> rows;
  std::vector<Node> sites;
};

/// Fails a round once all the sites have trained and saved their states.
struct FailingDiLoCo : DiLoCo {
  Weights finish() override {
    if (fails_next.exchange(false)) throw Error("on purpose");
    return DiLoCo::finish();
  }
  std::atomic<bool> fails_next = false;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(kept_optimizer, ThreeSites)

BOOST_AUTO_TEST_CASE(diloco_follows_its_formula) {
  BOOST_TEST(follows(adam_job(), diloco()));
  BOOST_TEST(follows(adam_job(), {.strategy = std::make_shared<DiLoCo>(0.4, 0.5)}, 0.4, 0.5));
  BOOST_TEST(!follows(adam_job(), diloco({.keep_optimizer_state = false})));
  BOOST_TEST(fails([] { DiLoCo(0); }, {"diloco: lr"}));
  BOOST_TEST(fails([] { DiLoCo(1, 1); }, {"diloco: momentum"}));
}

BOOST_AUTO_TEST_CASE(fedavg_keeps_each_kind_of_state_only_if_asked) {
  TrainingConfig config = adam_job();
  for (const optim::Options& optimizer :
       {config.optimizer, optim::Options(optim::AdamOptions{.lr = 0.02}),
        optim::Options(optim::SGDOptions{.lr = 0.1, .momentum = 0.9})}) {
    config.optimizer = optimizer;
    BOOST_TEST(follows(config, {.keep_optimizer_state = true}, 1, 0));
    BOOST_TEST(!follows(config, {}, 1, 0));
  }
}

BOOST_AUTO_TEST_CASE(a_site_that_is_not_sampled_continues_from_its_own_last_round) {
  BOOST_TEST(follows(adam_job(), diloco({.fraction = 0.5})));
}

BOOST_AUTO_TEST_CASE(personal_weights_keep_their_state_too) {
  BOOST_TEST(follows(adam_job(), diloco({.personal = {"2.bias", "2.weight"}})));
}

BOOST_AUTO_TEST_CASE(a_lora_factor_counts_only_the_steps_that_train_it) {
  TrainingConfig config = adam_job();
  config.model = add_lora(config.model, {.rank = 2, .alpha = 4, .targets = {"0"}, .train = {"2"}});
  BOOST_TEST(follows(config, diloco()));
}

BOOST_AUTO_TEST_CASE(diloco_works_in_a_secure_sum_and_with_compression) {
  BOOST_TEST(follows(adam_job(), diloco({.secure_aggregation = SecureAggregation{.range = 10}})));
  BOOST_TEST(follows(adam_job(), diloco({.compressor = std::make_shared<TopKCompressor>(1)})));
  const FederationOptions int8 = diloco({.compressor = std::make_shared<Int8Compressor>()});
  BOOST_TEST(follows(adam_job(), int8, 0.7, 0.9, 0.01));
  BOOST_TEST(!same_bits(after(2, adam_job(), diloco(int8)), after(2, adam_job(), diloco())));
}

// With one site, the control variates cancel, a buffer of one is a round, and so on. So rounds of
// one epoch must be one round of as many epochs.
BOOST_AUTO_TEST_CASE(at_one_site_rounds_join_into_one_run_under_any_strategy) {
  sites.resize(1, sites[0]);
  TrainingConfig whole = adam_job();
  whole.schedule.epochs = 4;
  const Weights expected = after(1, whole, {});
  BOOST_TEST(same_bits(after(4, adam_job(), {.keep_optimizer_state = true}), expected));
  for (const auto& strategy : std::vector<std::shared_ptr<Strategy>>{std::make_shared<Scaffold>(),
                                                                     std::make_shared<FedBuff>(1),
                                                                     std::make_shared<Median>()}) {
    const FederationOptions options{.strategy = strategy, .keep_optimizer_state = true};
    BOOST_TEST(near(after(4, adam_job(), options), expected, tolerance));
  }
}

BOOST_AUTO_TEST_CASE(private_training_keeps_the_state_at_the_same_epsilon) {
  const Dataset many(small_rows(4000).features(), full({4000}, 1, DType::int64));
  sites = {cluster.spawn({.name = "large", .datasets = {{"rows", {many}}}})};
  TrainingConfig config = adam_job();
  config.optimizer = optim::SGDOptions{.lr = 0.1, .momentum = 0.9};
  config.schedule = {.batch = 4000, .steps = 2};
  const Privacy faint{.clip = 10, .noise = 0.1};
  Federation kept(sites, config, {.privacy = faint, .keep_optimizer_state = true});
  Federation reset(sites, config, {.privacy = faint});
  for (int round = 1; round <= 2; ++round) {
    BOOST_TEST(kept.round().epsilon.value() == reset.round().epsilon.value());
  }
  const Weights plain = after(2, config, {.keep_optimizer_state = true});
  BOOST_TEST(near(kept.model().weights(), plain, 2e-3));
  BOOST_TEST(!near(reset.model().weights(), plain, 2e-2));
}

BOOST_AUTO_TEST_CASE(a_round_that_is_tried_again_counts_once) {
  const auto strategy = std::make_shared<FailingDiLoCo>();
  Federation federation(sites, adam_job(), {.strategy = strategy});
  for (int round = 1; round <= 3; ++round) {
    strategy->fails_next = true;
    BOOST_TEST(fails([&] { federation.round(); }, {"on purpose"}));
    federation.round();
  }
  BOOST_TEST(same_bits(federation.model().weights(), after(3, adam_job(), diloco())));
}

BOOST_AUTO_TEST_CASE(a_resume_may_change_the_rate_but_not_the_kind_of_a_kept_optimiser) {
  Federation federation(sites, adam_job(), diloco());
  federation.round();
  const Checkpoint checkpoint = federation.checkpoint();
  TrainingConfig config = adam_job();
  config.optimizer = optim::AdamOptions{.lr = 0.001};
  BOOST_CHECK_NO_THROW(Federation(sites, config, diloco({.resume = checkpoint})));
  config.optimizer = optim::SGDOptions{.momentum = 0.9};
  BOOST_TEST(fails([&] { Federation(sites, config, diloco({.resume = checkpoint})); },
                   {"cannot resume", "another kind of optimizer"}));
}

BOOST_AUTO_TEST_CASE(a_state_is_not_used_again_after_rounds_that_did_not_keep_it) {
  const auto run = [&](std::initializer_list<bool> keeps) {
    std::optional<Checkpoint> last;
    for (const bool keep : keeps) {
      Federation federation(sites, adam_job(),
                            {.personal = {"2"}, .resume = last, .keep_optimizer_state = keep});
      federation.round();
      last = federation.checkpoint();
    }
    return last.value().model;
  };
  BOOST_TEST(same_bits(run({true, false, true}), run({false, false, false})));
  BOOST_TEST(!same_bits(run({true, true, true}), run({false, false, false})));
}

BOOST_AUTO_TEST_CASE(a_node_that_would_ignore_the_setting_is_refused) {
  MockSite old = MockSite::join(cluster, "old");
  BOOST_TEST(fails([&] { federate(sites, {&old}, adam_job(), diloco()); },
                   {"old: its version of Weft cannot keep an optimiser's state"}));
  old.wire.expect<actors::Forget>();
}

BOOST_AUTO_TEST_CASE(the_owner_approves_a_kept_state_as_a_job_of_its_own) {
  const Proposal plain = proposal(adam_job());
  BOOST_TEST(proposal(adam_job(), diloco()).text == plain.text + "keeps optimizer state: true\n");
  BOOST_TEST(proposal(adam_job(), diloco({.keep_optimizer_state = false})).text == plain.text);
  TrainingConfig stateless = adam_job();
  stateless.optimizer = optim::SGDOptions();
  BOOST_TEST(proposal(stateless, diloco()).text == proposal(stateless).text);

  const Scratch scratch;
  Cluster servers;
  const Site site = servers.serve({.name = "north",
                                   .listen = "127.0.0.1:0",
                                   .datasets = published(20),
                                   .state_dir = scratch / "state"});
  const Node north = cluster.connect(site.address());
  const FederationOptions impatient = diloco({.patience = std::chrono::milliseconds(0)});
  BOOST_TEST(fails([&] { Federation({north}, adam_job(), impatient); }, {"approval"}));
  BOOST_TEST(mentions(site.pending().at(0).review, {"Between", "optimiser's"}));
}

BOOST_AUTO_TEST_CASE(the_quota_covers_the_states_that_a_site_holds_in_memory) {
  const Scratch scratch;
  const auto needed = [&](const std::string& name, bool keep, const std::filesystem::path& folder) {
    const Node site = cluster.spawn({.name = name,
                                     .datasets = published(20),
                                     .state_dir = folder,
                                     .limits = {.driver_bytes = 10'000}});
    const std::string refusal =
        failure_of([&] { Federation({site}, adam_job(), {.keep_optimizer_state = keep}); });
    const std::string before = "the job needs ";
    BOOST_TEST_REQUIRE(mentions(refusal, {before}));
    return std::stoll(refusal.substr(refusal.find(before) + before.size()));
  };
  constexpr std::int64_t weights = (4 * 5 + 5 + 5 * 3 + 3) * sizeof(float);
  const std::int64_t plain = needed("plain", false, {});
  BOOST_TEST(needed("disk", true, scratch / "state") - plain == 2 * weights);
  BOOST_TEST(needed("memory", true, {}) - plain == 8 * weights);
}

BOOST_AUTO_TEST_SUITE_END()

WEFT_NODES_TEST(a_restarted_site_resumes_to_the_same_bits_if_it_has_a_state_dir) {
  const Scratch scratch;
  TrainingConfig config = small_job();
  config.optimizer = optim::AdamWOptions{.lr = 0.02};
  for (const bool has_folder : {true, false}) {
    SiteConfig site{.name = has_folder ? "north" : "south", .datasets = published(20)};
    if (has_folder) site.state_dir = scratch / "state";
    FederationOptions options = diloco({.compressor = std::make_shared<TopKCompressor>(0.5)});
    Weights unbroken;
    {
      Federation federation({nodes.start(site)}, config, options);
      federation.round();
      options.resume = federation.checkpoint();
      federation.round();
      unbroken = federation.round().weights;
    }
    Federation resumed({nodes.restart(site)}, config, diloco(options));
    resumed.round();
    BOOST_TEST(same_bits(resumed.round().weights, unbroken) == has_folder);
    BOOST_TEST(bool(mentions(nodes.log(), {"starts afresh"})) == !has_folder);
  }
}

}  // namespace weft::test
