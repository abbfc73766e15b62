// GPUs on nodes, and through the `weft` command.

#include "tests/support/nodes.hpp"

#include <algorithm>
#include <array>
#include <weft/weft.hpp>

#include "tests/cuda/support.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/metrics.hpp"
#include "tests/support/samples.hpp"
#include "tests/support/tensors.hpp"

using namespace weft;
using namespace weft::test;

namespace {

/// A linear layer and batch norm, with its running statistics and its counter.
struct Normed : nn::Module {
  nn::Linear& linear = add<nn::Linear>("linear", 4, 3, false);
  nn::BatchNorm1d& norm = add<nn::BatchNorm1d>("norm", 3);

  Tensor forward(const Tensor& x) override { return norm(linear(x)); }
};

/// That model under an optimiser with state. All of them start alike.
struct Learner {
  const Tensor x = (manual_seed(5), randn({6, 4}));
  const Tensor target = randn({6, 3});
  Normed model;
  optim::Optimizer optimizer{model.parameters(), optim::SGDOptions{.lr = 0.1, .momentum = 0.9}};

  void step() {
    const Place place = model.linear.weight.place();
    optimizer.zero_grad();
    mse_loss(model(x.to(place)), target.to(place)).backward();
    optimizer.step();
  }

  void move_to(const Place& place) {
    model.to(place);
    for (const auto& [name, value] : model.state_dict()) BOOST_TEST(value.place() == place, name);
    for (const Tensor& parameter : model.parameters()) {
      BOOST_TEST(parameter.grad().value().place() == place);
    }
  }
};

TrainingConfig classifier() {
  nn::Sequential net;
  net.then<nn::Linear>(4, 8).then<nn::Tanh>().then<nn::Dropout>(0.2).then<nn::Linear>(8, 3);
  return class_job(net);
}

/// Has an index out of range, but only in evaluation.
struct FailsToEvaluate : nn::Module {
  nn::Linear& linear = add<nn::Linear>("linear", 4, 3);
  Tensor columns = tensor<std::int64_t>({0, 1, 7});

  Tensor forward(const Tensor& x) override {
    return is_training() ? linear(x) : index_select(linear(x), 1, columns);
  }
};

}  // namespace

BOOST_AUTO_TEST_SUITE(cuda_nodes)

WEFT_NODES_TEST(d1_a_model_moves_and_steps_in_any_order) {
  Learner expected;
  for (int step = 0; step < 6; ++step) expected.step();

  Learner early;  // On a GPU before there is a cluster.
  early.step();
  early.move_to(cuda(0));
  early.step();

  const Node bob = nodes.start("bob", {}, cuda(0));
  const std::array<Place, 4> places{cpu(), cuda(0), bob, bob.cuda(0)};
  std::array order{0, 1, 2, 3};
  const auto finish = [&](Learner& learner) {
    for (const int next : order) {
      learner.move_to(places[next]);
      learner.step();
    }
    learner.move_to(cpu());
    BOOST_TEST(near(learner.model.state_dict(), expected.model.state_dict(), 1e-4));
  };
  finish(early);
  while (std::ranges::next_permutation(order).found) {
    Learner late;
    late.step();
    late.step();
    finish(late);
  }
}

WEFT_NODES_TEST(d3_one_backward_crosses_cpus_and_a_gpu) {
  const Node alice = nodes.start("alice");
  const Node bob = nodes.start("bob", {}, cuda(0));
  const auto train_over = [](const std::array<Place, 3>& places) {
    manual_seed(5);
    const Tensor x = randn({6, 4});
    nn::Sequential layers;
    for (const Place& place : places) {
      layers.then<nn::Linear>(4, 4);
      layers[layers.size() - 1].to(place);
    }
    optim::Optimizer optimizer(layers.parameters(), optim::SGDOptions{.lr = 0.1, .momentum = 0.9});
    for (int step = 0; step < 5; ++step) {
      optimizer.zero_grad();
      Tensor y = x;
      for (std::size_t i = 0; i < places.size(); ++i) y = tanh(layers[i](y.to(places[i])));
      BOOST_TEST(mse_loss(y.to(cpu()), x).backward().ok());
      optimizer.step();
    }
    return layers.to(cpu()).state_dict();
  };
  const Weights expected = train_over({});
  for (int repeat = 0; repeat < 5; ++repeat) {
    BOOST_TEST(near(train_over({alice, bob.cuda(0), alice}), expected, 1e-5));
    BOOST_TEST(near(train_over({bob, bob.cuda(0), bob}), expected, 1e-5));
    BOOST_TEST(near(train_over({alice, cuda(0), bob}), expected, 1e-5));
  }
}

WEFT_NODES_TEST(every_op_runs_on_a_nodes_gpu) {
  const Place gpu = nodes.start("bob", {}, cuda(0)).cuda(0);
  for (const Sample& sample : samples(DType::float32)) {
    BOOST_TEST_INFO_SCOPE(sample.name);
    BOOST_TEST(difference(run(sample, gpu), run(sample), 1e-5) == "");
  }
}

WEFT_NODES_TEST(a_node_outlives_a_lack_of_memory_and_a_bad_index) {
  constexpr std::uint64_t ample = std::uint64_t{1} << 44;  // So that the GPU is what refuses.
  const Node bob =
      nodes.start(SiteConfig{.name = "bob", .device = cuda(0), .limits = {ample, ample}});
  const Tensor x = tensor<float>({1, 2, 3}).to(bob.cuda(0));
  BOOST_TEST(fails([&] { sum(zeros({std::int64_t{1} << 40}, DType::uint8, x.place())).item(); },
                   {"1099511627776 bytes", "out of memory", "bob"}));
  const Tensor seven = tensor<std::int64_t>({7}).to(x.place());
  BOOST_TEST(fails([&] { index_select(x, 0, seven).item(); }, {"index 7", "size 3", "bob"}));
  BOOST_TEST(sum(x).item() == 6);
}

WEFT_NODES_TEST(sites_with_and_without_a_gpu_share_a_job) {
  manual_seed(5);
  const TrainingConfig config = classifier();
  const Dataset north = class_rows(18);
  const Dataset south = class_rows(11);
  Federation federation({nodes.start("north", {{"rows", {north}}}, cuda(0)),
                         nodes.start("south", {{"rows", {south}}})},
                        config);
  Weights expected = config.model.weights();
  for (std::int64_t round = 1; round <= 3; ++round) {
    expected = fedavg({train(config, north, expected, {0, round}, "north"),
                       train(config, south, expected, {0, round}, "south")});
    BOOST_TEST(near(federation.round().weights, expected, 1e-5));
  }
}

WEFT_NODES_TEST(a_site_trains_on_its_own_device) {
  const Dataset bad(ones({1, 4}), tensor<std::int64_t>({3}));
  const Node north = nodes.start("north", {{"rows", {bad}}}, cuda(0));
  const TrainingConfig config = classifier();
  // Only a GPU reports a bad label in these words. The label itself is the site's secret.
  BOOST_TEST(fails([&] { north.train(config, config.model.weights()).get(); },
                   {"index (withheld)", "an earlier op on cuda:0"}));
}

BOOST_AUTO_TEST_CASE(a_site_evaluates_on_its_own_device) {
  Nodes nodes(Where::in_process);
  FailsToEvaluate model;
  Federation federation({nodes.start("north", {{"rows", {class_rows(30)}}}, cuda(0))},
                        class_job(model), {.holdout = {0.5}});
  BOOST_TEST(mentions(federation.start_evaluation().get().dropped.at(0).reason,
                      {"an earlier op on cuda:0"}));
}

// The stand-in runs a step as late as it can, and takes far longer over it than the host does over
// the rest of a round.
BOOST_AUTO_TEST_CASE(steps_are_timed_as_they_run_and_not_as_they_are_queued, *on_stand_in()) {
  Nodes nodes(Where::in_process);
  Federation federation({nodes.start("north", {{"rows", {class_rows(1024)}}}, cuda(0))},
                        class_job(1000, 256));
  federation.round();
  const auto total = [](const std::string& part) {
    return metric(metrics::text(), "weft_step_duration_seconds_" + part);
  };
  const double steps_before = total("count");
  const double seconds_before = total("sum");
  const auto [begin, end] = federation.round().work.at("north").training;
  BOOST_TEST(total("count") - steps_before == 4);
  BOOST_TEST(total("sum") - seconds_before > (end - begin) / 2);
}

BOOST_AUTO_TEST_CASE(the_command_lists_a_gpu_and_trains_on_it) {
  const Outcome devices = run_weft({"devices"});
  BOOST_TEST(mentions(devices.out, {"cuda:0", list_devices().found.at(1).description}));

  const Scratch scratch;
  save_class_rows(scratch.path());
  const std::string job = scratch.write("job.toml", class_job_file + R"(federation.rounds = 2
      simulate = { sites = 2, features = "x.npy", labels = "y.npy" })");
  const auto train_on = [&](const std::string& device) {
    return run_weft({"train", job, "--out", scratch / device, "--device", device});
  };
  BOOST_TEST_REQUIRE(train_on("cpu").err == "");
  BOOST_TEST_REQUIRE(train_on("cuda").err == "");
  BOOST_TEST(near(load_weights(scratch / "cuda/model.safetensors"),
                  load_weights(scratch / "cpu/model.safetensors"), 1e-5));
  BOOST_TEST(mentions(train_on("cuda:200").err, {"cuda:200", "CUDA finds only"}));
}

BOOST_AUTO_TEST_SUITE_END()
