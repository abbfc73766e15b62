// The trainer on a GPU.

#include <set>
#include <weft/nn.hpp>
#include <weft/ops.hpp>
#include <weft/training.hpp>

#include "runtime/plan/plan_data.hpp"
#include "runtime/plan/plan_weights.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/train/dp_sgd.hpp"
#include "runtime/train/metrics.hpp"
#include "runtime/train/trainer.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tagger.hpp"
#include "tests/support/tensors.hpp"

using namespace weft;
using namespace weft::test;

namespace {

/// A GPU that counts what it is asked to do, and may claim to be nearly full.
struct Watched final : kernels::Backend {
  std::shared_ptr<kernels::Backend> gpu = kernels::open_backend(cuda(0));
  std::size_t room = gpu->free_bytes();
  std::size_t uploaded = 0;
  int waits = 0;
  int launches = 0;
  std::multiset<Precision> precisions;  ///< Of the products and convolutions.

  Device device() const override { return gpu->device(); }
  std::string description() const override { return gpu->description(); }
  kernels::Memory allocate(std::size_t bytes) override { return gpu->allocate(bytes); }
  std::size_t free_bytes() override { return room; }

  void upload(void* to, const void* host, std::size_t bytes) override {
    uploaded += bytes;
    gpu->upload(to, host, bytes);
  }
  void download(void* host, const void* from, std::size_t bytes) override {
    ++waits;
    gpu->download(host, from, bytes);
  }
  void launch(const kernels::Kernel& kernel) override {
    ++launches;
    std::visit(
        [&](const auto& work) {
          if constexpr (requires { work.precision; }) precisions.insert(work.precision);
          if constexpr (requires { work.conv; }) precisions.insert(work.conv.precision);
        },
        kernel);
    gpu->launch(kernel);
  }
  void launch_chains(std::span<const kernels::FusedElementwise> chains) override {
    ++launches;
    gpu->launch_chains(chains);
  }
  void synchronize() override {
    ++waits;
    gpu->synchronize();
  }
  std::function<void()> record(std::function<void()> work) override {
    return gpu->record(std::move(work));
  }
};

/// Has a constant, random numbers, and buffers that take each other's values.
struct Net : nn::Module {
  nn::Conv2d& conv = add<nn::Conv2d>("conv", 1, 3, 3);
  nn::Dropout& drop = add<nn::Dropout>("drop", 0.25);
  nn::Linear& out = add<nn::Linear>("out", 3 * 7 * 7, 3);
  Tensor newer = add_buffer("newer", zeros({3}));
  Tensor older = add_buffer("older", ones({3}));
  Tensor scale = tensor<float>({1, 0.5, 2});

  Tensor forward(const Tensor& x) override {
    const Tensor y = out(drop(flatten(max_pool2d(relu(conv(x)), 2), 1))) * scale;
    if (is_training()) {
      const Tensor last = detach(newer);
      newer.assign(older + mean(detach(y), 0));
      older.assign(last);
    }
    return y;
  }
};

struct Job : FreshThread {
  TrainingConfig config;
  Dataset data = (manual_seed(3), rows(22));
  std::shared_ptr<Watched> gpu = std::make_shared<Watched>();

  Job() {
    Net net;
    config = {trace(net, Port{"x", {batch, 1, 16, 16}}),
              trace([](const Tensor& x, const Tensor& y) { return cross_entropy(x, y); },
                    Port{"logits", {batch, 3}}, Port{"labels", {batch}, DType::int64}),
              optim::SGDOptions{.lr = 0.05, .momentum = 0.9},
              {.batch = 4, .epochs = 3}};
  }

  static Dataset rows(int count) {
    return Dataset(rand({count, 16, 16}), (rand({count}) * 3).to(DType::uint8));
  }

  /// One round from the model's own weights.
  Weights round(detail::Trainer& trainer, std::int64_t number = 1,
                const decltype(detail::RoundSettings::progress)& progress = {}) const {
    const auto layout = detail::layout_of(config.model.data());
    return layout.name(
        trainer.run(data, layout.flatten(config.model.weights()), {{0, number}, "home", progress})
            .weights);
  }

  Weights round_on_cpu(std::int64_t number = 1) const {
    return train(config, data, config.model.weights(), {0, number}).weights;
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(cuda_training, Job)

BOOST_AUTO_TEST_CASE(a_round_gives_the_cpus_result) {
  for (const optim::Options& optimizer :
       {config.optimizer, optim::Options(optim::AdamOptions{.lr = 0.002, .eps = 1e-4})}) {
    config.optimizer = optimizer;
    const Weights start = config.model.weights();
    const Update expected = train(config, data, start);
    const Update update = train(config, data, start, {}, "home", cuda(0));
    BOOST_TEST(!near(update.weights, start, 1e-2));
    BOOST_TEST(near(update.weights, expected.weights, 1e-4));
    BOOST_TEST(update.loss == expected.loss, boost::test_tools::tolerance(1e-5));
  }
}

BOOST_AUTO_TEST_CASE(so_does_clipping_each_example) {
  nn::Sequential net;
  net.then<nn::Conv2d>(1, 3, 3).then<nn::Tanh>().then<nn::MaxPool2d>(2).then<nn::Flatten>();
  config.model = trace(net.then<nn::Linear>(3 * 7 * 7, 3), Port{"x", {batch, 1, 16, 16}});
  config.optimizer = optim::SGDOptions{.lr = 0.3, .momentum = 0.9};
  const auto two_rounds = [&](Device device) {
    detail::Trainer trainer(config, kernels::open_backend(device), {}, 2);
    auto weights = detail::trained_values(config.model);
    for (int i = 0; i < 2; ++i)
      weights = trainer.run(data, weights, {.spending = {0, 1, 3}}).weights;
    return detail::with_trained_values(config.model, weights).weights();
  };
  const Weights result = two_rounds(cuda(0));
  BOOST_TEST(!near(result, config.model.weights(), 1e-2));
  BOOST_TEST(near(result, two_rounds(cpu()), 1e-4));
}

BOOST_AUTO_TEST_CASE(so_does_fine_tuning_with_norms_clipping_and_a_schedule) {
  nn::Sequential net;
  net.then<nn::BatchNorm1d>(16).then<nn::GRU>(16, 2, nn::RecurrentOptions{.batch_first = true});
  net.then<nn::BatchNorm1d>(16).then<nn::GELU>().then<nn::Flatten>().then<nn::Linear>(32, 3);
  config.model = trace(net, Port{"x", {batch, 16, 16}}).freeze({"0", "*_ih_*"});
  config.schedule.epochs = 1;
  config.clipping.norm = 0.5;
  config.lr_schedule.decay = optim::CosineDecay{1};
  const Weights start = config.model.weights();
  const Update update = train(config, data, start, {}, "home", cuda(0));
  BOOST_TEST(!near(update.weights.at("5.weight"), start.at("5.weight"), 1e-3));
  BOOST_TEST(update.weights.at("2.num_batches_tracked").item() == 6);
  BOOST_TEST(near(update.weights, round_on_cpu(), 1e-4));
}

BOOST_AUTO_TEST_CASE(later_rounds_only_replay_and_wait_only_for_their_result) {
  detail::Trainer trainer(config, gpu);
  const Weights first = round(trainer);
  const std::size_t first_upload = std::exchange(gpu->uploaded, 0);
  gpu->waits = gpu->launches = 0;
  BOOST_TEST(near(round(trainer), first));
  BOOST_TEST(gpu->launches == 0);
  BOOST_TEST(gpu->waits == std::ssize(first) + 2);  // Each weight, and the loss's two sums.
  BOOST_TEST(first_upload - gpu->uploaded >= detail::spec_of(data.features()).bytes());
  BOOST_TEST(near(round(trainer, 2), round_on_cpu(2), 1e-4));

  data = rows(9);
  BOOST_TEST(near(round(trainer), round_on_cpu(), 1e-4));
}

BOOST_AUTO_TEST_CASE(every_product_and_convolution_of_a_step_has_the_jobs_precision) {
  config.precision = Precision::tf32;
  config.schedule.steps = 1;
  detail::Trainer trainer(config, gpu);
  round(trainer);
  // The convolution and its weight's gradient, and the linear layer and both its gradients.
  BOOST_TEST(gpu->precisions.size() == 5U);
  BOOST_TEST(gpu->precisions.count(Precision::tf32) == 5U);
}

BOOST_AUTO_TEST_CASE(private_steps_draw_their_noise_on_the_gpu_with_a_new_key_each) {
  nn::Sequential net;
  net.then<nn::Flatten>().then<nn::Linear>(256, 40).then<nn::Linear>(40, 3);
  config.model = trace(net, Port{"x", {batch, 1, 16, 16}});
  config.optimizer = optim::SGDOptions{.lr = 1};
  const Tensor start = config.model.weights().at("1.weight");
  // Next to no row is drawn, so a step is the noise over an expected batch of 22e-9.
  detail::Trainer trainer(config, gpu, {}, 11e-9);
  const auto deviation_after = [&](std::int64_t steps) {
    const auto weights =
        trainer.run(data, detail::trained_values(config.model), {.spending = {2, 1e-9, steps}})
            .weights;
    const Tensor change =
        detail::with_trained_values(config.model, weights).weights().at("1.weight") - start;
    return std::sqrt(mean(change * change).item());
  };
  // Four equal draws would give 4.
  BOOST_TEST(deviation_after(4) == 2, boost::test_tools::tolerance(0.05));
  const std::size_t four_steps = std::exchange(gpu->uploaded, 0);
  BOOST_TEST(deviation_after(1) == 1, boost::test_tools::tolerance(0.05));
  BOOST_TEST(four_steps - gpu->uploaded < detail::spec_of(start).bytes());
}

BOOST_AUTO_TEST_CASE(evaluation_gives_the_cpus_result) {
  data = rows(300);
  const Evaluation expected = evaluate(config.model, config.loss, data);
  const Evaluation result =
      detail::evaluate_at_least({}, config.model, config.loss, data, Task::classes, *gpu);
  BOOST_TEST(gpu->launches > 0);
  BOOST_TEST(result.loss == expected.loss, boost::test_tools::tolerance(1e-5));
  BOOST_TEST(result.accuracy.value() == expected.accuracy.value());
}

BOOST_AUTO_TEST_CASE(so_do_batches_of_several_lengths) {
  Tagger model;
  config = {model.plan(),
            trace(tagger_loss, tagger_loss_inputs()),
            optim::SGDOptions{.lr = 0.3},
            {.batch = 4, .epochs = 3, .shuffle = false}};
  // Each is longer than the last, so the memory that the earlier steps were recorded for moves.
  const std::array batches{sentences(4, 2), sentences(4, 40), sentences(4, 300)};
  const RowSource source(
      12,
      [&](const std::vector<std::int64_t>& numbers, auto /*key*/) {
        return numbers.empty() ? sentences(0, 300) : batches.at(numbers[0] / 4);
      },
      RowShapes::at_most);
  const Weights start = config.model.weights();
  BOOST_TEST(near(train(config, source, start, {}, "home", cuda(0)).weights,
                  train(config, source, start).weights, 1e-4));
}

BOOST_AUTO_TEST_CASE(a_dataset_that_does_not_fit_goes_a_batch_at_a_time) {
  detail::Trainer resident(config, gpu);
  const Weights expected = round(resident);
  const std::size_t bytes = detail::spec_of(data.features()).bytes();
  const std::size_t resident_upload = std::exchange(gpu->uploaded, 0);
  gpu->room = bytes;
  detail::Trainer streaming(config, gpu);
  BOOST_TEST(near(round(streaming), expected));
  BOOST_TEST(gpu->uploaded - resident_upload >= 2 * bytes);  // In each of three epochs, not once.
}

BOOST_AUTO_TEST_CASE(a_bad_label_in_a_replayed_step_fails_the_round_and_no_other) {
  config.schedule = {.batch = 1, .shuffle = false};
  detail::Trainer trainer(config, gpu);
  const Tensor images = rand({4, 16, 16});
  data = Dataset(images, tensor<std::int64_t>({0, 1, 2, 3}));
  BOOST_TEST(fails([&] { round(trainer); }, {"index 3", "size 3"}));

  // A round that is stopped before it reads anything must not leave its fault for the next.
  const auto stop = [](std::int64_t done, std::int64_t total) {
    if (done == total) throw Error("stopped");
  };
  BOOST_TEST(fails([&] { round(trainer, 1, stop); }, {"stopped"}));
  data = Dataset(images, tensor<std::int64_t>({0, 1, 2, 0}));
  BOOST_TEST(near(round(trainer), round_on_cpu(), 1e-4));
}

BOOST_AUTO_TEST_SUITE_END()
