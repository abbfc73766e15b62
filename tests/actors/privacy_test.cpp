// Differential privacy and secure aggregation in a federation, and what an owner can demand.

#include <weft/approval.hpp>
#include <weft/authority.hpp>
#include <weft/weft.hpp>

#include "actors/net/credentials.hpp"
#include "actors/node/jobs/secure_sum_masking.hpp"
#include "runtime/privacy/secure_sum_encoding.hpp"
#include "runtime/tensor/access.hpp"
#include "tests/actors/examples.hpp"
#include "tests/actors/wire.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

using detail::SumPhase;
using Names = std::vector<std::string>;

constexpr Privacy noisy{.clip = 1, .noise = 2};

struct Sites : FreshThread {
  Scratch scratch;
  Cluster cluster;

  /// Three sites with 30 rows in all.
  std::vector<Node> three() {
    return {cluster.spawn({.name = "a", .datasets = published(5, 1)}),
            cluster.spawn({.name = "b", .datasets = published(10, 2)}),
            cluster.spawn({.name = "c", .datasets = published(15, 3)})};
  }

  SiteConfig budgeted(double epsilon) const {
    SiteConfig site{.name = "north", .datasets = published(40), .state_dir = scratch / "north"};
    site.datasets.at("rows").privacy = {epsilon};
    return site;
  }
};

TrainingConfig with_batch_norm() {
  manual_seed(1);
  nn::Sequential net;
  net.then<nn::Linear>(4, 3).then<nn::BatchNorm1d>(3);
  TrainingConfig config = small_job();
  config.model = trace(net, Port{"x", {batch, 4}});
  config.schedule.steps = 3;
  return config;
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(private_rounds, Sites)

BOOST_AUTO_TEST_CASE(a_site_with_no_room_for_a_job_refuses_it_before_any_budget_is_spent) {
  const SiteConfig site = budgeted(100);
  for (int job = 0; job < 256; ++job) {
    create_directories(site.state_dir / "jobs" / std::to_string(job));
  }
  const Node north = cluster.spawn(site);
  const FederationOptions options{.compressor = std::make_shared<TopKCompressor>(0.5),
                                  .privacy = noisy};
  BOOST_TEST(fails([&] { Federation({north}, small_job(), options); }, {"cannot save its state"}));
  BOOST_TEST(!exists(site.state_dir / "privacy" / "rows.json"));

  remove(site.state_dir / "jobs" / "0");
  Federation federation({north}, small_job(), options);
  federation.round();
  BOOST_TEST(federation.round().sites == Names{"north"});
  BOOST_TEST(exists(site.state_dir / "privacy" / "rows.json"));
}

WEFT_NODES_TEST(a_private_round_tells_its_epsilon_and_no_loss) {
  TrainingConfig config = small_job();
  config.schedule = {.batch = 4, .steps = 5};
  const std::vector sites{nodes.start("few", published(8)), nodes.start("many", published(40))};
  Federation federation(sites, config, {.privacy = noisy});
  const RoundResult first = federation.round();
  BOOST_TEST(!first.train_loss);
  BOOST_TEST(first.samples == 40);
  BOOST_TEST(
      !same_bits(first.weights, Federation(sites, config, {.privacy = noisy}).round().weights));

  PrivacyAccountant smallest;
  smallest.add(2, 0.5, 10);
  BOOST_TEST(federation.round().epsilon.value() == smallest.epsilon(1e-5));
  // The site that has revealed most still counts when it is gone.
  const Checkpoint checkpoint = federation.checkpoint();
  BOOST_TEST(Federation({sites[1]}, config, {.privacy = noisy, .resume = checkpoint})
                 .round()
                 .epsilon.value() == smallest.epsilon(1e-5));
  BOOST_TEST(
      fails([&] { Federation(sites, config, {.resume = checkpoint}); }, {"another privacy"}));
}

BOOST_AUTO_TEST_CASE(with_little_noise_and_no_clipping_each_strategy_is_as_without) {
  manual_seed(2);
  nn::Sequential net;
  TrainingConfig config = small_job();
  config.model = trace(net.then<nn::Linear>(4, 5).then<nn::Tanh>().then<nn::Linear>(5, 3),
                       Port{"x", {batch, 4}});
  config.schedule = {.batch = 20000, .steps = 3};
  std::vector<Node> sites;
  for (const std::int64_t label : {0, 1}) {
    const Dataset rows(small_rows(20000, label).features(), full({20000}, label, DType::int64));
    sites.push_back(cluster.spawn({.name = std::to_string(label), .datasets = {{"rows", {rows}}}}));
  }
  const auto train = [&](int kind, std::optional<Privacy> privacy) {
    std::shared_ptr<Strategy> strategy;
    if (kind == 1) strategy = std::make_shared<FedProx>(3);
    if (kind == 2) strategy = std::make_shared<Scaffold>();
    Federation federation(sites, config,
                          {.strategy = strategy, .personal = {"0.bias"}, .privacy = privacy});
    federation.round();
    return federation.round().weights;
  };
  for (const int kind : {0, 1, 2}) {
    const Weights plain = train(kind, {});
    BOOST_TEST(near(train(kind, Privacy{.clip = 10, .noise = 0.1}), plain, 2e-4));
    if (kind > 0) BOOST_TEST(!near(train(0, {}), plain, 1e-3));
  }
}

BOOST_AUTO_TEST_CASE(a_job_that_the_budget_cannot_last_through_spends_nothing) {
  const Node site = cluster.spawn(budgeted(3));
  BOOST_TEST(fails(
      [&] { Federation({site}, small_job(), {.privacy = Privacy{.epsilon = 8}, .rounds = 50}); },
      {"is epsilon 3", "of which 0 is spent"}));
  Federation fitting({site}, small_job(), {.privacy = Privacy{.epsilon = 3}, .rounds = 50});
  BOOST_TEST(fitting.round().epsilon.value() < 1);
}

BOOST_AUTO_TEST_CASE(a_private_job_does_not_resume_on_other_numbers_of_rows) {
  for (const bool is_secure : {false, true}) {
    FederationOptions options{.privacy = Privacy{.noise = 1}};
    if (is_secure) options.secure_aggregation.emplace();
    const auto run = [&](std::int64_t rows) {
      Cluster own;
      for (const char* name : {"a", "b"}) own.spawn({.name = name, .datasets = published(rows)});
      Federation federation(own.nodes(), small_job(), options);
      const double epsilon = federation.round().epsilon.value();
      options.resume = federation.checkpoint();
      return epsilon;
    };
    const double first = run(20);
    BOOST_TEST(fails([&] { run(200); }, {"it has 200 rows", "the 20 that it had"}));
    BOOST_TEST(run(20) > first);
  }
}

BOOST_AUTO_TEST_CASE(a_sum_is_of_one_dataset_and_keeps_a_variance_from_below_0) {
  BOOST_TEST(sum_context("job", "patients", actors::Run{}) !=
             sum_context("job", "public", actors::Run{}));

  for (int i = 1; i <= 50; ++i) {
    const std::vector start{detail::fetch(tensor<double>({i * 0.013, 1})),
                            detail::fetch(tensor<double>({0, 1}))};
    const std::vector next{detail::fetch(tensor<double>({0, 1})),
                           detail::fetch(tensor<double>({-1, 1}))};
    const std::vector words{detail::to_words({next, 1}, start, 1e6)};
    const auto mean = detail::from_words(detail::words_of(words), start, 1e6).weights;
    BOOST_TEST(*mean[0].data<double>() >= 0);
    BOOST_TEST(*mean[1].data<double>() < -0.9);
  }
}

BOOST_AUTO_TEST_CASE(a_target_is_met_and_the_budget_outlasts_the_site) {
  const FederationOptions options{.privacy = Privacy{.epsilon = 3}, .rounds = 2};
  {
    Cluster first;
    Federation federation({first.spawn(budgeted(3))}, small_job(), options);
    BOOST_TEST(federation.round().epsilon.value() < 2.5);
    const double epsilon = federation.round().epsilon.value();
    BOOST_TEST((epsilon > 2.99 && epsilon <= 3));
    BOOST_TEST(PrivacyAccountant::from_ledger(scratch / "north/privacy/rows.json").epsilon(1e-5) ==
                   epsilon,
               boost::test_tools::tolerance(1e-9));
    BOOST_TEST(fails([&] { federation.round(); }, {"was for 2 rounds"}));
  }
  BOOST_TEST(fails([&] { Federation({cluster.spawn(budgeted(3))}, small_job(), options); },
                   {"north: the privacy budget of \"rows\" is epsilon 3"}));
}

BOOST_AUTO_TEST_CASE(a_round_is_charged_before_it_is_fetched_and_never_without_a_ledger) {
  SiteConfig site = budgeted(100);
  site.listen = "127.0.0.1:0";
  site.trust = {"mock"};
  Wire wire = Wire::drive(cluster.serve(site).address());
  const TrainingConfig config = small_job();
  wire.send(actors::Install{.config = config, .method = {.privacy = noisy}});
  wire.expect<actors::Installed>();
  const auto spent = [&] {
    return PrivacyAccountant::from_ledger(scratch / "north/privacy/rows.json").epsilon(1e-5);
  };
  BOOST_TEST(spent() == 0);
  wire.send(actors::Run{1, {}, arrays_of(config.model.weights())});
  wire.expect<actors::Trained>();
  BOOST_TEST(spent() > 0);
  wire.send(actors::Fetch{1});
  BOOST_TEST(wire.expect<actors::Outcome>().loss == 0);

  wire.send(actors::Run{2, {}, arrays_of(config.model.weights()), Task::classes});
  BOOST_TEST(mentions(wire.expect<actors::Refusal>().reason, {"holds out no row"}));
  scratch.write("north/privacy/rows.json", "{");
  wire.send(actors::Run{3, {}, arrays_of(config.model.weights())});
  BOOST_TEST(wire.expect<actors::Refusal>().reason ==
             "it cannot keep its privacy ledger; its log has the cause");
  BOOST_TEST(mentions(warnings().at(0), {"north: refused mock: it holds out no row"}));
  BOOST_TEST(mentions(warnings().at(1), {"rows.json is damaged"}));

  wire.conversation = 2;
  wire.send(actors::Install{config, "", {.fraction = 0.5}, {.privacy = noisy}});
  BOOST_TEST(mentions(wire.expect<actors::Refusal>().reason, {"cannot go with a holdout"}));
}

BOOST_AUTO_TEST_CASE(nothing_else_leaves_a_dataset_with_a_budget) {
  SiteConfig site = budgeted(100);
  const RawData table =
      RawData::load(DataKind::table, scratch.write("t.csv", "x,y\n1,a\n2,b\n3,c\n"));
  site.datasets.emplace("table", PublishedDataset{.rows = table, .privacy = PrivacyBudget{100}});
  const Node north = cluster.spawn(site);
  TrainingConfig config = small_job();
  const std::string_view demand = "demands differential privacy";
  BOOST_TEST(fails([&] { Federation({north}, config); }, {demand}));
  BOOST_TEST(fails([&] { north.train(config, config.model.weights()).get(); }, {demand}));
  BOOST_TEST(
      fails([&] { north.dataset("rows").features().values<float>(); }, {"releases only updates"}));
  const Recipe recipe{.label = "y"};
  BOOST_TEST(fails([&] { survey({north}, "table", recipe); }, {demand}));
  config.dataset = "table";
  BOOST_TEST(fails(
      [&] {
        Federation({north}, config,
                   {.preparation = Preparation::fit(recipe, table), .privacy = noisy});
      },
      {"must approve the fingerprint"}));

  const auto refuses = [&](const auto& change, std::string_view why) {
    SiteConfig other = budgeted(1);
    other.name = "other";
    change(other, other.datasets.at("rows"));
    return fails([&] { cluster.spawn(other); }, {why});
  };
  BOOST_TEST(refuses([](auto& own, auto&) { own.state_dir.clear(); }, "state_dir"));
  BOOST_TEST(refuses([](auto&, auto& rows) { rows.release = Release::activations; }, "release"));
  BOOST_TEST(refuses([](auto&, auto& rows) { rows.secure_aggregation = 2; }, "tls"));
}

BOOST_AUTO_TEST_CASE(what_cannot_work_is_refused_before_round_1) {
  const std::vector sites = three();
  const auto refused = [&](FederationOptions options, std::string_view why) {
    if (!options.privacy && !options.secure_aggregation) options.secure_aggregation.emplace();
    return fails([&] { Federation(sites, small_job(), options); }, {why});
  };
  BOOST_TEST(refused({.strategy = std::make_shared<Median>()}, "cannot go with median"));
  BOOST_TEST(refused({.strategy = std::make_shared<Scaffold>()}, "cannot go with scaffold"));
  BOOST_TEST(refused({.strategy = std::make_shared<FedBuff>(2)}, "cannot go with fedbuff"));
  BOOST_TEST(refused({.compressor = std::make_shared<Int8Compressor>()}, "with compression"));
  BOOST_TEST(
      refused({.secure_aggregation = SecureAggregation{4}}, "needs 4 sites, and there are 3"));
  BOOST_TEST(refused({.holdout = {0.2}, .privacy = noisy}, "cannot go with a holdout"));
  BOOST_TEST(refused({.privacy = Privacy{.epsilon = 1}}, "number of rounds"));
  BOOST_TEST(fails([] { FederationOptions{.privacy = noisy}.check(with_batch_norm()); },
                   {"\"1.running_mean\""}));
}

WEFT_NODES_TEST(secure_rounds_give_the_plain_ones_model) {
  const std::vector sites{nodes.start("a", published(5, 1)), nodes.start("b", published(20, 2)),
                          nodes.start("none", published(0))};
  const auto two_rounds = [&](std::optional<SecureAggregation> secure) {
    Federation federation(sites, with_batch_norm(),
                          {.strategy = std::make_shared<FedAvgM>(),
                           .personal = {"1.bias"},
                           .secure_aggregation = secure});
    federation.round();
    return federation.round();
  };
  const RoundResult plain = two_rounds({});
  const RoundResult secure = two_rounds(SecureAggregation{.range = 10});
  BOOST_TEST(near(secure.weights, plain.weights, 1e-5));
  BOOST_TEST(secure.sites == plain.sites);
  BOOST_TEST(dropouts(secure) == dropouts(plain));
  BOOST_TEST(secure.samples == plain.samples);
  BOOST_TEST(secure.clipped == 0);
  BOOST_TEST(secure.train_loss.value() == plain.train_loss.value(),
             boost::test_tools::tolerance(1e-5));
}

// Case A7.
BOOST_AUTO_TEST_CASE(changes_beyond_the_range_are_clipped_and_counted) {
  const TrainingConfig config = small_job();
  const std::vector sites = three();
  const RoundResult result =
      Federation(sites, config, {.secure_aggregation = SecureAggregation{.range = 1e-3}}).round();
  BOOST_TEST(result.clipped > 10);
  BOOST_TEST(near(result.weights, config.model.weights(), 1.001e-3));
  BOOST_TEST(result.train_loss.value() == Federation(sites, config).round().train_loss.value(),
             boost::test_tools::tolerance(1e-5));
}

BOOST_AUTO_TEST_CASE(a_sum_survives_a_site_that_is_lost_in_any_phase_down_to_its_threshold) {
  const TrainingConfig config = small_job();
  const std::vector sites = three();
  const Weights plain = Federation(sites, config).round().weights;
  Weights halfway = config.model.weights();
  for (auto& [name, value] : halfway) value = (value + plain.at(name)) / 2;

  for (const std::int64_t threshold : {3, 4}) {
    for (int stop = 0; stop < static_cast<int>(SumPhase::done); ++stop) {
      BOOST_TEST_INFO_SCOPE("threshold " << threshold << ", phase " << stop);
      const FederationOptions options{.secure_aggregation = SecureAggregation{threshold}};
      const std::string name = "mock" + std::to_string(threshold * 10 + stop);
      MockSite mock = MockSite::join(cluster, name);
      Federation federation = federate(sites, {&mock}, config, options);
      auto round = federation.start_round();
      // It has as many rows as the others together, and changes nothing.
      const actors::Run run = mock.train();
      actors::Outcome update{.weights = {detail::to_words({run.weights, 30}, run.weights, 1000)}};
      actors::SecureSumMasking masking(name, threshold, actors::signer_for(nullptr));
      masking.begin(sum_context(proposal(config, options).fingerprint, config.dataset, run));
      for (int phase = 0; phase < stop; ++phase) {
        mock.wire.send(masking.answer(mock.wire.expect<actors::Fetch>(), update));
      }
      mock.wire.hang_up();
      if (threshold == 4) {
        BOOST_TEST(fails([&] { round.get(); }, {"gave no sum: only 3 of the sites", "was lost"}));
        BOOST_TEST(same_bits(federation.model().weights(), config.model.weights()));
        continue;
      }
      const RoundResult result = round.get();
      const bool counts = stop > static_cast<int>(SumPhase::mask);
      BOOST_TEST(result.sites.size() == (counts ? 4U : 3U));
      BOOST_TEST(result.dropped.size() == (counts ? 0U : 1U));
      BOOST_TEST(near(result.weights, counts ? halfway : plain, 1e-5));
    }
  }
}

BOOST_AUTO_TEST_CASE(a_site_hands_over_no_unmasked_update) {
  Wire wire = Wire::drive(cluster
                              .serve({.name = "north",
                                      .listen = "127.0.0.1:0",
                                      .datasets = published(9),
                                      .trust = {"mock"}})
                              .address());
  const TrainingConfig config = small_job();
  wire.send(
      actors::Install{.config = config, .method = {.secure_aggregation = SecureAggregation{3}}});
  wire.expect<actors::Installed>();
  wire.send(actors::Run{1, {}, arrays_of(config.model.weights())});
  wire.expect<actors::Trained>();
  const auto refusal = [&](const actors::Fetch& request) {
    wire.send(request);
    return wire.expect<actors::Refusal>().reason;
  };
  BOOST_TEST(mentions(refusal({1}), {"only in a secure sum"}));
  BOOST_TEST(mentions(refusal({1, SumPhase::advertise, 2}), {"below the job's 3"}));
  wire.send(actors::Fetch{1, SumPhase::advertise, 3});
  const auto keys = wire.expect<actors::Outcome>();
  BOOST_TEST((keys.weights.empty() && keys.rows == 0 && keys.samples == 0 && keys.loss == 0));
  BOOST_TEST(mentions(refusal({1, SumPhase::mask, 3}), {"out of order"}));
  BOOST_TEST(mentions(refusal({1}), {"only in a secure sum"}));
}

BOOST_AUTO_TEST_CASE(an_owner_can_demand_a_sum_with_certified_sites) {
  const Authority authority = Authority::create(scratch / "ca");
  const auto certified = [&](const std::string& name) {
    SiteConfig site{.name = name, .datasets = published(9), .state_dir = scratch / name};
    site.tls = authority.issue(name, CertificateRole::site, scratch.path());
    site.datasets.at("rows").secure_aggregation = 3;
    site.datasets.at("rows").privacy = {100};
    return cluster.spawn(site);
  };
  const std::vector sites{certified("a"), certified("b"), certified("c")};
  FederationOptions options{.privacy = noisy};
  const auto round = [&](const std::vector<Node>& own) {
    return Federation(own, small_job(), options).round();
  };
  BOOST_TEST(
      fails([&] { round(sites); }, {"a: its owner demands secure aggregation", "at least 3"}));
  options.secure_aggregation = {2};
  BOOST_TEST(fails([&] { round(sites); }, {"at least 3"}));
  options.secure_aggregation = {3};
  options.personal = {"3"};
  BOOST_TEST(fails([&] { round(sites); }, {"with personal weights"}));
  options.personal.clear();
  options.keep_optimizer_state = true;
  BOOST_TEST(fails([&] { round(sites); }, {"with a kept optimiser state"}));
  options.keep_optimizer_state = false;
  const RoundResult result = round(sites);
  BOOST_TEST(result.sites == (Names{"a", "b", "c"}));
  BOOST_TEST((result.epsilon.value() > 0 && !result.train_loss));

  // A coordinator that makes up sites of its own would learn the update of the real one.
  BOOST_TEST(fails(
      [&] {
        round({sites[0], cluster.spawn({.name = "x", .datasets = published(9)}),
               cluster.spawn({.name = "y", .datasets = published(9)})});
      },
      {"a: nothing shows that x takes part in this secure sum: it has no certificate"}));

  const auto signer = [](const TlsFiles& files) {
    return actors::signer_for(std::make_shared<actors::Credentials>(files));
  };
  const auto site = signer(authority.issue("d", CertificateRole::site, scratch.path()));
  const auto hub = signer(authority.issue("hub", CertificateRole::coordinator, scratch.path()));
  const auto stranger = signer(
      Authority::create(scratch / "other").issue("d", CertificateRole::site, scratch / "other"));
  hub->verify("d", "keys", site->sign("keys"));
  BOOST_TEST(
      fails([&] { site->verify("d", "other keys", site->sign("keys")); }, {"does not match"}));
  BOOST_TEST(fails([&] { site->verify("a", "keys", site->sign("keys")); }, {"for the name \"d\""}));
  BOOST_TEST(fails([&] { site->verify("hub", "keys", hub->sign("keys")); }, {"for the role"}));
  BOOST_TEST(fails([&] { site->verify("d", "keys", stranger->sign("keys")); }, {"nothing shows"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
