// Federations of LoRA adapters, against sites' models that are trained one by one.

#include <weft/weft.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/nodes.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

const std::string factor_a = "0.lora_A.weight";
const std::string factor_b = "0.lora_B.weight";
constexpr std::int64_t site_count = 4;

TrainingConfig adapter_job() {
  manual_seed(3);
  nn::Sequential net;
  net.then<nn::Linear>(4, 5).then<nn::Linear>(5, 2);
  const LoraOptions lora{.rank = 2, .alpha = 4, .targets = {"0"}, .train = {"1"}};
  return {.model = add_lora(trace(net, {"x", {batch, 4}}), lora),
          .loss = trace([](const Tensor& out, const Tensor& y) { return mse_loss(out, y); },
                        {"out", {batch, 2}}, {"y", {batch, 2}}),
          .optimizer = optim::AdamWOptions{.lr = 0.05, .weight_decay = 0.1},
          .schedule = {.batch = 8, .epochs = 2},
          .dataset = "rows"};
}

/// Sites that differ in their numbers of rows, and in what they would have the model learn.
struct Sites {
  Sites() {
    for (std::int64_t i = 0; i < site_count; ++i) {
      manual_seed(static_cast<std::uint64_t>(i));
      const Tensor x = randn({8 + 6 * i, 4});
      const std::string name = "site-" + std::to_string(i);
      rows.emplace(name, Dataset(x, matmul(x, randn({4, 2}))));
      all.push_back(nodes.start(name, {{"rows", {rows.at(name)}}}));
    }
  }

  /// How far the round's B A is from the mean of those that its sites train from `start`.
  double error_of(const RoundResult& round, const Plan& start, const std::string& fixed) const {
    TrainingConfig config = adapter_job();
    config.model = fixed.empty() ? start : start.freeze({fixed});
    const auto product = [](const Weights& of) { return matmul(of.at(factor_b), of.at(factor_a)); };
    Tensor total = zeros({5, 4});
    std::int64_t count = 0;
    for (const std::string& site : round.sites) {
      const Update own = train(config, rows.at(site), start.weights(), {0, round.round}, site);
      total = total + product(own.weights) * own.rows;
      count += own.rows;
    }
    return std::ranges::max(abs(total / count - product(round.weights)).values<double>());
  }

  Nodes nodes{Where::in_process};
  std::map<std::string, Dataset> rows;
  std::vector<Node> all;
};

const std::string& fixed_in(std::int64_t round) {
  return round % 2 == 1 ? factor_a : factor_b;
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(lora_averaging, Sites)

BOOST_AUTO_TEST_CASE(the_default_gives_the_mean_of_the_sites_products) {
  for (const FederationOptions& options :
       {FederationOptions(), FederationOptions{.fraction = 0.5},
        FederationOptions{.secure_aggregation = SecureAggregation()}}) {
    Federation federation(all, adapter_job(), options);
    for (std::int64_t round = 1; round <= 4; ++round) {
      const Plan start = federation.model();
      BOOST_TEST(error_of(federation.round(), start, fixed_in(round)) < 1e-5);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_frozen_a_is_exact_and_plain_averaging_is_not) {
  Federation frozen(all, adapter_job(), {.lora_averaging = LoraAveraging::freeze_a});
  for (int round = 1; round <= 2; ++round) {
    const Plan start = frozen.model();
    BOOST_TEST(error_of(frozen.round(), start, factor_a) < 1e-5);
  }
  BOOST_TEST(
      near(frozen.model().weights().at(factor_a), adapter_job().model.weights().at(factor_a)));
  Federation plain(all, adapter_job(), {.lora_averaging = LoraAveraging::plain});
  BOOST_TEST(error_of(plain.round(), adapter_job().model, "") > 1e-3);
}

BOOST_AUTO_TEST_CASE(no_method_changes_the_fixed_factor) {
  const std::vector<FederationOptions> methods{
      {.strategy = std::make_shared<FedProx>(0.5)},
      {.strategy = std::make_shared<FedAvgM>()},
      {.strategy = std::make_shared<FedAdam>()},
      {.strategy = std::make_shared<Scaffold>()},
      {.strategy = std::make_shared<Median>()},
      {.compressor = std::make_shared<TopKCompressor>(0.3)},
      {.compressor = std::make_shared<Int8Compressor>()},
      {.personal = {"1"}},
      {.privacy = Privacy{.clip = 1, .noise = 1}},
      {.privacy = Privacy{.clip = 1, .noise = 1}, .secure_aggregation = SecureAggregation()}};
  for (const FederationOptions& options : methods) {
    Federation federation(all, adapter_job(), options);
    for (std::int64_t round = 1; round <= 4; ++round) {
      const Weights before = federation.model().weights();
      const RoundResult result = federation.round();
      BOOST_TEST(result.sites.size() == site_count);
      const std::string& trained = fixed_in(round + 1);
      BOOST_TEST(near(result.weights.at(fixed_in(round)), before.at(fixed_in(round))));
      BOOST_TEST(!near(result.weights.at(trained), before.at(trained), 1e-5));
    }
  }
}

BOOST_AUTO_TEST_CASE(a_site_sends_only_the_factor_that_it_trains) {
  Federation federation(all, adapter_job());
  const std::size_t head = 5 * 2 + 2;
  BOOST_TEST(federation.round().work.at("site-0").received_bytes == (head + 10) * sizeof(float));
  BOOST_TEST(federation.round().work.at("site-0").received_bytes == (head + 8) * sizeof(float));
}

BOOST_AUTO_TEST_CASE(a_resumed_run_goes_on_with_the_other_factor) {
  const auto options = [](std::optional<Checkpoint> resume) {
    return FederationOptions{.strategy = std::make_shared<FedAdam>(), .resume = std::move(resume)};
  };
  Federation first(all, adapter_job(), options({}));
  first.round();
  FederationOptions later = options(first.checkpoint());
  Federation second(all, adapter_job(), later);
  for (int round = 2; round <= 3; ++round) {
    BOOST_TEST(near(second.round().weights, first.round().weights));
  }
  later.lora_averaging = LoraAveraging::plain;
  BOOST_TEST(fails([&] { Federation(all, adapter_job(), later); }, {"another lora_averaging"}));
}

BOOST_AUTO_TEST_CASE(stale_updates_need_a_frozen_a) {
  FederationOptions options{.strategy = std::make_shared<FedBuff>(2)};
  BOOST_TEST(fails([&] { options.check(adapter_job()); }, {"fedbuff", "freeze_a"}));
  options.lora_averaging = LoraAveraging::freeze_a;
  BOOST_TEST(Federation(all, adapter_job(), options).round().sites.size() == 2);
}

BOOST_AUTO_TEST_CASE(an_approval_covers_the_way_of_averaging) {
  BOOST_TEST(mentions(proposal(adapter_job()).text, {"alternates LoRA factors"}));
  BOOST_TEST(proposal(adapter_job()).fingerprint !=
             proposal(adapter_job(), {.lora_averaging = LoraAveraging::plain}).fingerprint);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
