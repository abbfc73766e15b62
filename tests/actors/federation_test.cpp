// Training on nodes, as a program sees it.

#include <cmath>
#include <csignal>
#include <latch>
#include <weft/model_info.hpp>
#include <weft/weft.hpp>

#include "tests/actors/examples.hpp"
#include "tests/support/errors.hpp"

namespace weft::test {

using namespace std::chrono_literals;
using Names = std::vector<std::string>;

BOOST_AUTO_TEST_SUITE(federation)

WEFT_NODES_TEST(a_cnn_with_a_loss_of_ones_own_gives_the_local_numbers) {
  manual_seed(2);
  nn::Sequential net;
  net.then<nn::Conv2d>(1, 3, 3).then<nn::ReLU>().then<nn::MaxPool2d>(2).then<nn::Flatten>();
  net.then<nn::Linear>(27, 2);
  const auto log_cosh = [](const Tensor& out, const Tensor& y) {
    return mean(log((exp(out - y) + exp(y - out)) / 2));
  };
  const TrainingConfig config{.model = trace(net, {"x", {batch, 1, 8, 8}}),
                              .loss = trace(log_cosh, {"out", {batch, 2}}, {"y", {batch, 2}}),
                              .optimizer = optim::AdamOptions{.lr = 0.01},
                              .schedule = {.batch = 4, .epochs = 2},
                              .dataset = "images"};
  const Dataset rows(randn({12, 1, 8, 8}), randn({12, 2}));
  const Weights start = config.model.weights();

  const Update remote =
      nodes.start("north", {{"images", {rows}}}).train(config, start, {7, 3}).get();
  const Update local = train(config, rows, start, {7, 3}, "north");
  BOOST_TEST(same_bits(remote.weights, local.weights));
  BOOST_TEST(!same_bits(remote.weights, start));
  BOOST_TEST(remote.loss == local.loss);
  BOOST_TEST(remote.rows == 12);
  BOOST_TEST(remote.samples == 24);
}

WEFT_NODES_TEST(short_batches_and_small_sites_have_the_right_weight) {
  // With x = 1, a step on sum((w - y)^2) / size(0) at a rate of 1/4 moves w halfway to the mean y.
  const Tensor w = parameter("w", zeros({1, 1}));
  const auto loss = [](const Tensor& out, const Tensor& y) {
    return sum((out - y) * (out - y)) / out.size(0);
  };
  const TrainingConfig config{
      .model = trace([&](const Tensor& x) { return matmul(x, w); }, {"x", {batch, 1}}),
      .loss = trace(loss, {"out", {batch, 1}}, {"y", {batch, 1}}),
      .optimizer = optim::SGDOptions{.lr = 0.25},
      .schedule = {.batch = 2, .shuffle = false},
      .dataset = "rows"};
  const Dataset three(ones({3, 1}), tensor<float>({2, 6, 10}, {3, 1}));  // w: 0, 2, 6
  const Dataset one(ones({1, 1}), tensor<float>({4}, {1, 1}));           // w: 0, 2

  Federation federation(
      {nodes.start("a", {{"rows", {three}}}), nodes.start("b", {{"rows", {one}}})}, config);
  const RoundResult result = federation.round();
  BOOST_TEST(result.weights.at("w").item() == (3 * 6 + 1 * 2) / 4.0);
  BOOST_TEST(result.samples == 4);
  BOOST_TEST(result.train_loss.value() == (4 + 36 + 64 + 16) / 4.0,
             boost::test_tools::tolerance(1e-12));
}

WEFT_NODES_TEST(one_site_is_the_same_as_local_training) {
  const TrainingConfig config = small_job();
  Federation federation({nodes.start("only", published(21))}, config, {.seed = 5});
  Weights local = config.model.weights();
  for (std::int64_t round = 1; round <= 3; ++round) {
    local = train(config, small_rows(21), local, {5, round}, "only").weights;
    const RoundResult result = federation.round();
    BOOST_TEST(result.round == round);
    BOOST_TEST(same_bits(result.weights, local));
    BOOST_TEST(same_bits(federation.model().weights(), local));
    BOOST_TEST(federation.progress() == 1);
  }
}

WEFT_NODES_TEST(sites_are_averaged_in_the_order_of_their_names) {
  const TrainingConfig config = small_job();
  const Names names{"a", "b", "c", "d", "e", "f"};
  std::vector<Node> backwards;
  std::vector<Update> updates;
  for (const std::string& name : names) {
    const std::int64_t count = 5 + 7 * std::ssize(updates);
    const Dataset rows = small_rows(count, updates.size());
    backwards.insert(backwards.begin(), nodes.start(name, {{"rows", {rows}}}));
    updates.push_back(train(config, rows, config.model.weights(), {9, 1}, name));
  }
  const RoundResult result = Federation(backwards, config, {.seed = 9}).round();
  BOOST_TEST(result.sites == names);
  BOOST_TEST(same_bits(result.weights, fedavg(updates)));
}

WEFT_NODES_TEST(a_site_without_rows_is_left_out_and_alone_fails_the_round) {
  const TrainingConfig config = small_job();
  const Datasets none{{"rows", {small_rows(1).select({})}}};
  const Node empty = nodes.start("empty", none);
  const Node vacant = nodes.start("vacant", none);

  const RoundResult result = Federation({empty, nodes.start("full", published(9))}, config).round();
  BOOST_TEST(result.sites == Names{"full"});
  BOOST_TEST(dropouts(result) == "empty: it has no rows");

  Federation barren({empty, vacant}, config);
  for (int attempt = 0; attempt < 2; ++attempt) {
    BOOST_TEST(fails([&] { barren.round(); }, {"round 1", "empty: it has no rows", "vacant: it"}));
  }
  BOOST_TEST(same_bits(barren.model().weights(), config.model.weights()));
}

WEFT_NODES_TEST(sites_that_cannot_run_the_job_are_named_before_any_work) {
  const TrainingConfig config = small_job();
  const Node good = nodes.start("good", published(9));
  const Node other = nodes.start("other", {{"pictures", {small_rows(9)}}});
  const Node wide = nodes.start("wide", {{"rows", {Dataset(zeros({2, 5}), arange(2))}}});
  BOOST_TEST(fails([&] { Federation({good, other, wide}, config); },
                   {"other: it has no dataset \"rows\"", "\"pictures\"", "wide: ", "5]"}));
  BOOST_TEST(fails([&] { other.train(config, config.model.weights()).get(); },
                   {"other: it has no dataset"}));
  BOOST_TEST(Federation({good}, config).round().samples == 9);
}

WEFT_NODES_TEST(a_site_that_fails_at_work_is_left_out_and_serves_on) {
  const Dataset mislabelled(zeros({2, 4}), tensor<std::int64_t>({0, 17}));
  const Node site = nodes.start("north", {{"rows", {mislabelled}}, {"sound", {small_rows(9)}}});
  TrainingConfig config = small_job();
  BOOST_TEST(fails([&] { Federation({site}, config).round(); }, {"north: ", "out of range"}));
  config.dataset = "sound";
  BOOST_TEST(Federation({site}, config).round().samples == 9);
}

WEFT_NODES_TEST(weights_of_many_chunks_return_bit_for_bit) {
  // They get no gradient, so must come back as they went. Their sizes straddle the chunks' ends.
  manual_seed(3);
  const Tensor w = parameter("w", randn({4, 3}));
  const Tensor big = parameter("big", randn({1'500'001}));
  const Tensor wide = parameter("wide", randn({300'007}, DType::float64));
  TrainingConfig config = small_job();
  config.allow_missing_gradients = true;
  config.model = trace(
      [&](const Tensor& x) {
        return matmul(x, w) + detach(mean(big) + mean(wide)).to(DType::float32);
      },
      {"x", {batch, 4}});

  const Update update =
      nodes.start("north", published(9)).train(config, config.model.weights()).get();
  BOOST_TEST(same_bits({{"big", update.weights.at("big")}, {"wide", update.weights.at("wide")}},
                       {{"big", big}, {"wide", wide}}));
  const std::uint64_t bytes = nodes.where() == Where::processes ? 1'500'001 * 4 + 300'007 * 8 : 0;
  for (const auto moved : {nodes.cluster().traffic().sent, nodes.cluster().traffic().received}) {
    BOOST_TEST(moved >= bytes);
    BOOST_TEST(moved <= bytes + bytes / 100);
  }
}

WEFT_NODES_TEST(many_calls_run_side_by_side) {
  const TrainingConfig config = small_job();
  const Weights start = config.model.weights();
  const Dataset rows = small_rows(20);
  const std::vector<Node> sites{nodes.start("a", {{"rows", {rows}}}),
                                nodes.start("b", {{"rows", {rows}}})};
  std::vector<std::future<Update>> futures;
  futures.reserve(20);
  for (std::uint64_t i = 0; i < 20; ++i) futures.push_back(sites[i % 2].train(config, start, {i}));
  for (std::uint64_t i = 0; i < 20; ++i) {
    BOOST_TEST(same_bits(futures[i].get().weights,
                         train(config, rows, start, {i}, sites[i % 2].name()).weights));
  }
}

WEFT_NODES_TEST(a_node_killed_at_work_fails_the_round_and_later_jobs) {
  const Node site = nodes.start("north", published(9));
  Federation federation({site}, endless_job());
  auto round = federation.start_round();
  BOOST_TEST_REQUIRE(eventually([&] { return federation.progress() > 0; }));
  BOOST_TEST(fails([&] { federation.start_round(); }, {"round 1 is still running"}));
  nodes.kill(site);
  BOOST_TEST(fails([&] { round.get(); }, {"north: it was lost"}));
  BOOST_TEST(fails([&] { Federation({site}, small_job()); }, {"north: it was lost"}));
}

WEFT_NODES_TEST(rounds_go_on_without_a_killed_node) {
  const Node doomed = nodes.start("doomed", published(9));
  Federation federation({doomed, nodes.start("sound", published(9))}, small_job());
  BOOST_TEST(federation.round().sites.size() == 2U);
  nodes.kill(doomed);
  for (int round = 0; round < 2; ++round) {
    const RoundResult result = federation.round();
    BOOST_TEST(result.sites == Names{"sound"});
    BOOST_TEST(mentions(dropouts(result), {"doomed: it was lost"}));
  }
}

BOOST_AUTO_TEST_CASE(a_stopped_process_is_noticed) {
  Nodes nodes(Where::processes);
  nodes.options.heartbeat_timeout = 2s;
  Federation federation({nodes.start("frozen", published(9)), nodes.start("sound", published(9))},
                        small_job());
  nodes.process("frozen").signal(SIGSTOP);
  const RoundResult result = federation.round();
  BOOST_TEST(result.sites == Names{"sound"});
  BOOST_TEST(dropouts(result) == "frozen: it was lost: it was silent for 2 s");
}

WEFT_NODES_TEST(a_step_longer_than_the_heartbeat_timeout_is_not_death) {
  nodes.options.heartbeat_timeout = 1s;
  nodes.options.threads = 1;
  const Dataset rows(zeros({1024, 1024}), zeros({1024, 1024}));
  // Over a link in both cases, since only links have heartbeats.
  const Node site = nodes.cluster().connect(nodes.serve("busy", {{"rows", {rows}}}));
  const Tensor w = parameter("w", zeros({1024, 1024}));
  const Port port{"x", {batch, 1024}};

  // The step grows until it is long enough, however fast this machine is.
  for (int depth = 2;; depth *= 2) {
    const auto deep = [&](const Tensor& x) {
      Tensor y = x;
      for (int i = 0; i < depth; ++i) y = matmul(y, w);
      return y;
    };
    const TrainingConfig config{
        .model = trace(deep, port),
        .loss = trace([](const Tensor& out, const Tensor& y) { return mse_loss(out, y); }, port,
                      {"y", port.shape}),
        .schedule = {.batch = 1024, .steps = 1},
        .dataset = "rows"};
    const RoundResult result = Federation({site}, config).round();
    BOOST_TEST(result.samples == 1024);
    if (result.seconds > 1.3) break;
  }
}

WEFT_NODES_TEST(a_site_past_its_deadline_is_stopped) {
  nodes.options.request_timeout = 2s;
  const Node site = nodes.start("slow", published(9));
  Federation endless({site}, endless_job());
  BOOST_TEST(fails([&] { endless.round(); }, {"slow: it did not answer within 2 s"}));
  // The node has one worker, so this would wait behind a round that went on.
  BOOST_TEST(Federation({site}, small_job()).round().samples == 9);
}

WEFT_NODES_TEST(destroying_a_federation_stops_its_round) {
  const Node site = nodes.start("north", published(9));
  std::future<RoundResult> round;
  {
    Federation federation({site}, endless_job());
    round = federation.start_round();
    BOOST_TEST_REQUIRE(eventually([&] { return federation.progress() > 0; }));
  }
  BOOST_TEST(fails([&] { round.get(); }, {"round 1 was stopped", "federation was destroyed"}));
  BOOST_TEST(Federation({site}, small_job()).round().samples == 9);
}

WEFT_NODES_TEST(a3_running_statistics_are_weighted_and_the_counter_takes_the_greatest) {
  nn::Sequential net;
  net.then<nn::BatchNorm1d>(1, nn::NormOptions{.momentum = 1});
  const auto loss = [](const Tensor& out, const Tensor& y) { return mse_loss(out, y); };
  const TrainingConfig config{.model = trace(net, {"x", {batch, 1}}),
                              .loss = trace(loss, {"out", {batch, 1}}, {"y", {batch, 1}}),
                              .schedule = {.batch = 2, .shuffle = false},
                              .dataset = "rows"};
  // In each batch: a mean of 1 and a variance of 2; and 10 and 18.
  const Dataset six(tensor<float>({0, 2, 0, 2, 0, 2}), ones({6}));
  const Dataset two(tensor<float>({7, 13}), ones({2}));
  Federation federation({nodes.start("a", {{"rows", {six}}}), nodes.start("b", {{"rows", {two}}})},
                        config);
  const Weights mean = federation.round().weights;
  BOOST_TEST(mean.at("0.running_mean").item() == (6 * 1 + 2 * 10) / 8.0);
  BOOST_TEST(mean.at("0.running_var").item() == (6 * 2 + 2 * 18) / 8.0);
  BOOST_TEST((mean.at("0.num_batches_tracked").dtype() == DType::int64));
  BOOST_TEST(mean.at("0.num_batches_tracked").item() == 3);
  BOOST_TEST(federation.round().weights.at("0.num_batches_tracked").item() == 6);
}

WEFT_NODES_TEST(clipping_and_schedules_reach_the_site) {
  const Node site = nodes.start("only", published(21));
  TrainingConfig config = small_job();
  config.optimizer = optim::AdamWOptions{0.1, 0.8, 0.9, 0.01, 0.3};
  config.clipping = {.norm = 0.1, .value = 0.05};
  for (const optim::LrSchedule& schedule :
       {optim::LrSchedule{1.5, 0.2, optim::CosineDecay{1, 0.01}},
        optim::LrSchedule{.decay = optim::StepDecay{0.5, 0.7}}}) {
    config.lr_schedule = schedule;
    const Weights start = config.model.weights();
    BOOST_TEST(same_bits(site.train(config, start, {5, 2}).get().weights,
                         train(config, small_rows(21), start, {5, 2}, "only").weights));
  }
}

WEFT_NODES_TEST(frozen_weights_travel_once_and_do_not_come_back) {
  constexpr std::uint64_t body_bytes = std::uint64_t{4} * 256 * 256;
  nn::Sequential net;
  net.then<nn::Linear>(4, 256).then<nn::BatchNorm1d>(256).then<nn::Linear>(256, 256);
  TrainingConfig config = small_job();
  config.model = trace(net.then<nn::Linear>(256, 3), {"x", {batch, 4}}).freeze({"[0-2]"});
  const Node site = nodes.cluster().connect(nodes.serve("only", published(21)));

  Federation federation({site}, config);
  const Traffic installed = nodes.cluster().traffic();
  Weights local = config.model.weights();
  for (std::int64_t round = 1; round <= 2; ++round) {
    local = train(config, small_rows(21), local, {0, round}, "only").weights;
    BOOST_TEST(same_bits(federation.round().weights, local));
  }
  const Traffic after = nodes.cluster().traffic();
  BOOST_TEST(installed.sent > body_bytes);
  BOOST_TEST(after.sent - installed.sent < body_bytes / 10);
  BOOST_TEST(after.received < body_bytes / 10);

  // A single round takes the frozen values, too, from the weights that it is given.
  local["2.weight"] = local["2.weight"] * 2;
  BOOST_TEST(same_bits(site.train(config, local).get().weights,
                       train(config, small_rows(21), local, {}, "only").weights));
}

WEFT_NODES_TEST(gradients_on_several_nodes_are_clipped_by_their_joint_norm) {
  const Node alice = nodes.start("alice");
  const Node bob = nodes.start("bob");
  const std::vector<Tensor> all{parameter("a", full({2}, 2).to(alice)),
                                parameter("h", full({1}, 1)), parameter("b", full({3}, 2).to(bob)),
                                parameter("c", full({1}, 2).to(alice))};
  Tensor loss = zeros({});
  for (const Tensor& w : all) loss = loss + (sum(w * w) / 2).to(Place());
  loss.backward();
  BOOST_TEST(optim::clip_grad_norm(all, 1).item() == 5);
  for (const Tensor& w : all) {
    const Tensor gradient = w.grad().value();
    BOOST_TEST((gradient.place() == w.place()));
    BOOST_TEST(amax(abs(gradient - detach(w) / 5)).item() < 1e-6);
  }
}

BOOST_AUTO_TEST_CASE(cancel_returns_while_a_strategy_aggregates) {
  struct Slow : FedAvg {
    void add(const Contribution& update) override {
      if (!std::exchange(has_waited, true)) {
        entered.count_down();
        released.wait();
      }
      FedAvg::add(update);
    }
    std::latch entered{1};
    std::latch released{1};
    bool has_waited = false;
  };
  Nodes nodes(Where::in_process);
  const auto strategy = std::make_shared<Slow>();
  Federation federation({nodes.start("north", published(9))}, small_job(), {.strategy = strategy});
  auto round = federation.start_round();
  strategy->entered.wait();
  auto cancelling = std::async(std::launch::async, [&] { federation.cancel(); });
  BOOST_TEST((cancelling.wait_for(patience) == std::future_status::ready));
  strategy->released.count_down();
  round.wait();
  BOOST_TEST(federation.round().sites == Names{"north"});
}

BOOST_AUTO_TEST_CASE(a_change_of_a_sites_rows_is_named_once_also_across_a_resume) {
  Nodes nodes(Where::in_process);
  const std::vector<Node> sites{nodes.start("north", published(20)),
                                nodes.start("south", published(20, 1))};
  Federation first(sites, small_job());
  BOOST_TEST(first.round().changed_data.empty());
  nodes.cluster().site(sites[1]).replace("rows", small_rows(20, 2));
  BOOST_TEST(first.round().changed_data == Names{"south"});
  BOOST_TEST(first.round().changed_data.empty());
  BOOST_TEST(mentions(nodes.log(), {"the data at south has changed"}));

  const Scratch scratch;
  first.checkpoint().save(scratch / "checkpoint");
  nodes.cluster().site(sites[0]).replace("rows", small_rows(19));
  Federation second(sites, small_job(), {.resume = Checkpoint::load(scratch / "checkpoint")});
  BOOST_TEST(second.round().changed_data == Names{"north"});
}

BOOST_AUTO_TEST_CASE(the_training_loss_is_over_the_labels_that_count) {
  // At the rate 0 the logits stay (1, 0), so a label's loss is log(1 + e) - 1 or log(1 + e).
  const Tensor w = parameter("w", tensor<float>({1, 0}, {1, 2}));
  const auto loss = [](const Tensor& out, const Tensor& y) {
    return cross_entropy(out, y, {.ignore_index = -100});
  };
  const TrainingConfig config{
      .model = trace([&](const Tensor& x) { return matmul(x, w); }, {"x", {batch, 1}}),
      .loss = trace(loss, {"out", {batch, 2}}, {"y", {batch}, DType::int64}),
      .optimizer = optim::SGDOptions{.lr = 0},
      .dataset = "rows"};
  Nodes nodes(Where::in_process);
  const auto site = [&](const std::string& name, const std::vector<std::int64_t>& labels) {
    return nodes.start(name, {{"rows", {Dataset(ones({4, 1}), tensor(labels))}}});
  };
  const Node none = site("none", {-100, -100, -100, -100});
  Federation all({site("all", {0, 0, 0, 0}), site("one", {1, -100, -100, -100}), none}, config);
  BOOST_TEST(all.round().train_loss.value() == std::log1p(std::exp(1.0)) - 4.0 / 5,
             boost::test_tools::tolerance(1e-6));
  BOOST_TEST(!Federation({none}, config).round().train_loss.has_value());
}

BOOST_AUTO_TEST_CASE(a_resume_takes_the_checkpoints_preparation_and_refuses_another) {
  const Scratch scratch;
  const auto table = [&](int step) {
    std::string text = "x,y\n";
    for (int row = 0; row < 40; ++row)
      text += std::to_string(row * step) + (row < 20 ? ",a\n" : ",b\n");
    return RawData::load(DataKind::table, scratch.write("rows.csv", text));
  };
  const Preparation own = Preparation::fit({.label = "y"}, table(1));
  nn::Linear net(1, 2);
  const auto loss = [](const Tensor& out, const Tensor& y) { return cross_entropy(out, y); };
  const TrainingConfig config{
      .model = trace(net, own.input()),
      .loss = trace(loss, {"out", {batch, 2}}, {"y", {batch}, DType::int64}),
      .dataset = "rows"};
  Nodes nodes(Where::in_process);
  const Node site = nodes.start("north", {{"rows", {table(1)}}});
  Federation first({site}, config, {.preparation = own});
  first.round();
  const Checkpoint checkpoint = first.checkpoint();

  Federation second({site}, config, {.resume = checkpoint});
  BOOST_TEST(same_bits(second.round().weights, first.round().weights));
  BOOST_TEST(info_of(second.model()).value().preparation.value().classes() == own.classes());
  const FederationOptions other{.preparation = Preparation::fit({.label = "y"}, table(2)),
                                .resume = checkpoint};
  BOOST_TEST(fails([&] { return Federation({site}, config, other); }, {"another preparation"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
