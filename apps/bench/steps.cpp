// Training steps, as a site makes them, and inference. peers/torch_step.py has the same keys.

#include <algorithm>
#include <weft/ops.hpp>
#include <weft/threads.hpp>
#include <weft/training.hpp>

#include <chrono>
#include <weft/row_source.hpp>
#include "bench.hpp"
#include "models.hpp"

namespace bench {
namespace {

using namespace weft;

struct Workload {
  Model (*model)();
  Shape row;
  std::int64_t batch_size;
  int threads = 1;
  optim::SGDOptions sgd{.lr = 1e-3};
};

/// Random rows, and a config that trains the workload's model on them.
std::pair<TrainingConfig, Dataset> prepare(const Workload& work) {
  manual_seed(0);
  const bool takes_tokens = work.row.rank() == 1;
  Port input{"x", {batch}, takes_tokens ? DType::int64 : DType::float32};
  Shape stored{work.batch_size};
  for (const Dim& length : work.row) {
    input.shape.push_back(length);
    stored.push_back(length);
  }
  const Dataset rows(takes_tokens ? random_integers(stored, vocabulary) : randn(stored),
                     random_integers({work.batch_size}, classes));
  return {{.model = trace(*work.model(), input),
           .loss = class_loss(),
           .optimizer = work.sgd,
           .schedule = {.batch = work.batch_size},
           .dataset = "rows"},
          rows};
}

/// The mean of the steps after the first: a call of weft::train with one step, which also compiles
/// it, is taken from one with many.
double step_microseconds(const Workload& work, const Options& options) {
  const auto prepared = prepare(work);
  TrainingConfig config = prepared.first;
  const Dataset& rows = prepared.second;
  const Weights weights = config.model.weights();
  const auto seconds_for = [&](std::int64_t steps) {
    config.schedule.steps = steps;
    return seconds_of(options, [&] { train(config, rows, weights); });
  };

  set_threads(work.threads);
  // A call should take about a third of the time, as far as a shorter one can tell.
  const double aim = std::max(options.seconds / 3, 0.1);
  const auto steps_after = [&](std::int64_t trial) {
    return static_cast<std::int64_t>(aim / seconds_for(trial) * static_cast<double>(trial));
  };
  constexpr std::int64_t fewest = 4;
  const std::int64_t guess = steps_after(1);
  const std::int64_t steps = std::max(fewest, guess > fewest ? steps_after(guess / 2) : guess);
  const double seconds = median_of(options, [&] {
    const double first = seconds_for(1);
    return (seconds_for(1 + steps) - first) / static_cast<double>(steps);
  });
  set_threads(1);
  return seconds * 1e6;
}

Benchmark step(std::string key, std::string description, const Workload& work) {
  return {std::move(key), std::move(description),
          [work](const Options& options) { return step_microseconds(work, options); }};
}

/// A whole call of weft::predict or weft::evaluate, which compiles the model each time.
Benchmark inference(std::string key, std::string description, const Workload& work,
                    bool evaluates) {
  return {std::move(key), std::move(description), [=](const Options& options) {
            const auto prepared = prepare(work);
            const TrainingConfig& config = prepared.first;
            const Dataset& rows = prepared.second;
            return 1e6 * median_seconds(options, [&] {
                     if (evaluates) {
                       evaluate(config.model, config.loss, rows);
                     } else {
                       predict(config.model, rows.features());
                     }
                   });
          }};
}

/// How much longer a step takes at a sequence length that is new, in percent. A site trains on each
/// length twice in a row, and only the first of the two steps is compiled.
double new_length_percent(const Options& options) {
  constexpr std::int64_t batch_size = 32;
  constexpr std::int64_t longest = 80;
  constexpr std::int64_t lengths = 32;
  manual_seed(0);
  const TrainingConfig config{
      .model = trace(*transformer(), {"x", {batch, free_length("sequence")}, DType::int64}),
      .loss = class_loss(),
      .schedule = {.batch = batch_size, .shuffle = false}};

  // A step lasts from one call for rows to the next.
  std::vector<std::chrono::steady_clock::time_point> calls;
  const auto make = [&](const std::vector<std::int64_t>& numbers, std::optional<std::uint64_t>) {
    const std::int64_t count = std::ssize(numbers);
    const std::int64_t length = longest - (count == 0 ? 0 : numbers[0] / (2 * batch_size));
    const Dataset rows(random_integers({count, length}, vocabulary),
                       random_integers({count}, classes));
    if (count > 0) calls.push_back(std::chrono::steady_clock::now());
    return rows;
  };
  const RowSource source(2 * (lengths + 1) * batch_size, make, RowShapes::at_most);

  return median_of(options, [&] {
    calls.clear();
    train(config, source, config.model.weights());
    std::vector<double> excess;
    for (std::size_t first = 2; first + 2 < calls.size(); first += 2) {
      const std::chrono::duration<double> compiled = calls[first + 1] - calls[first];
      excess.push_back(100 * (compiled / (calls[first + 2] - calls[first + 1]) - 1));
    }
    std::ranges::sort(excess);
    return excess[excess.size() / 2];
  });
}

}  // namespace

std::vector<Benchmark> step_benchmarks() {
  const Shape digit{1, 28, 28};
  return {
      step("step_lenet_b64_us", "An SGD step of LeNet", {lenet, digit, 64}),
      step("step_lenet_b64_2threads_us", "The same on two threads", {lenet, digit, 64, 2}),
      step("step_mlp_b64_us", "An MLP, 784-200-200-10", {mlp, digit, 64}),
      step("step_mlp_b10_us", "The same with a batch of 10", {mlp, digit, 10}),
      step("step_small_cnn_b64_us", "A CNN of 6 and 16 channels, with momentum and decay",
           {small_cnn, digit, 64, 1, {.lr = 1e-3, .momentum = 0.9, .weight_decay = 1e-5}}),
      step("step_resnet18_b32_us", "ResNet-18 on 32 x 32", {resnet18, {3, 32, 32}, 32}),
      step("step_resnet18_b32_2threads_us", "The same on two threads",
           {resnet18, {3, 32, 32}, 32, 2}),
      step("step_lstm_b32_us", "An LSTM of 256 over 64 tokens", {lstm, {64}, 32}),
      step("step_transformer_b32_us", "Two encoder layers of 128 over 64 tokens",
           {transformer, {64}, 32}),
      {"new_length_percent", "What a new sequence length adds to that model's step",
       new_length_percent},
      inference("predict_resnet18_256_us", "weft::predict of ResNet-18 on 256 images of 32 x 32",
                {resnet18, {3, 32, 32}, 256}, false),
      inference("evaluate_resnet18_256_us", "weft::evaluate of the same",
                {resnet18, {3, 32, 32}, 256}, true),
  };
}

}  // namespace bench
