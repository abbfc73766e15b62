// Differential privacy: the accountant, the ledger, and DP-SGD's steps.

#include <atomic>
#include <limits>
#include <numeric>
#include <thread>
#include <weft/functional.hpp>
#include <weft/nn.hpp>

#include "runtime/ir/interpreter.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/plan/plan_weights.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/train/dp_sgd.hpp"
#include "runtime/train/trainer.hpp"
#include "runtime/transforms/differentiate.hpp"
#include "runtime/transforms/vectorize.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/samples.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/tensors.hpp"

using namespace weft;
using namespace weft::test;
using boost::test_tools::tolerance;
using detail::Ledger;
using detail::Spending;

namespace {

double epsilon_of(const Spending& spending, double delta = 1e-5) {
  PrivacyAccountant accountant;
  accountant.add(spending.noise, spending.sample_rate, spending.steps);
  return accountant.epsilon(delta);
}

/// A sample's function and its gradients, from its inputs and a random key.
detail::Program program_of(const Sample& sample, std::vector<Tensor>& inputs) {
  std::vector<Port> ports;
  ports.reserve(inputs.size());
  for (const Tensor& x : inputs)
    ports.push_back({std::to_string(ports.size()), x.shape(), x.dtype()});
  const Plan plan =
      trace([&](const std::vector<Tensor>& x) { return std::vector{sample.function(x)}; }, ports);
  inputs.push_back(tensor<std::int64_t>({7}, {}));
  inputs.push_back(sample.upstream);

  const detail::Untracked untracked;
  detail::Program program;
  {
    detail::Recorder recorder;
    std::vector<Tensor> symbols;
    symbols.reserve(inputs.size());
    for (const Tensor& x : inputs) symbols.push_back(recorder.input(detail::spec_of(x)));
    const auto constant = [&](const detail::Array& array) {
      inputs.push_back(detail::wrap(array));
      return recorder.input(array.spec);
    };
    const auto weight = [&](const detail::PlanData::Weight& entry) {
      return constant(entry.value);
    };
    const Tensor value =
        invoke(plan.data(), plan.data().training, {symbols.begin(), symbols.end() - 2}, weight,
               constant, symbols.end()[-2])[0];
    recorder.program.outputs = {recorder.id_of(value)};
    program = std::move(recorder.program);
  }
  const detail::Seed seed{program.outputs[0], program.inputs[ports.size() + 1]};
  const std::vector wanted(program.inputs.begin(), program.inputs.begin() + std::ssize(ports));
  for (const auto gradient : differentiate(program, {&seed, 1}, wanted)) {
    if (gradient) program.outputs.push_back(*gradient);
  }
  return program;
}

/// Other values, which are as valid as these.
Tensor varied(const Tensor& x) {
  if (x.rank() == 0) return (x * 0.5).to(x.dtype());
  const std::int64_t count = x.numel();
  return reshape(index_select(flatten(x), 0, (count - 1) - arange(count)), x.shape());
}

Tensor classify(const Tensor& logits, const Tensor& labels) {
  return cross_entropy(logits, labels);
}

TrainingConfig config_for(nn::Sequential& net, const Port& input) {
  const Plan model = trace(net, input);
  return {model,
          trace(classify, model.outputs()[0], Port{"labels", {batch}, DType::int64}),
          optim::SGDOptions{.lr = 0.5, .momentum = 0.9},
          {.batch = 8}};
}

Weights train_privately(const TrainingConfig& config, const Dataset& rows, double clip,
                        const Spending& spending) {
  const auto weights = detail::Trainer(config, kernels::open_backend(cpu()), {}, clip)
                           .run(rows, detail::trained_values(config.model), {.spending = spending})
                           .weights;
  return detail::with_trained_values(config.model, weights).weights();
}

/// DP-SGD without noise on all the rows, by one backward pass for each. Gives how many it clipped.
int train_one_by_one(nn::Sequential& net, const optim::Options& options, const Dataset& rows,
                     double clip, int steps) {
  optim::Optimizer optimizer(net.parameters(), options);
  int clipped = 0;
  for (int step = 0; step < steps; ++step) {
    std::vector<Tensor> totals(net.parameters().size(), zeros({}));
    for (std::int64_t i = 0; i < rows.size(); ++i) {
      const Dataset row = rows.select({i});
      optimizer.zero_grad();
      classify(net(row.features()), *row.labels()).backward();
      double squares = 0;
      for (const Tensor& p : net.parameters()) squares += sum(*p.grad() * *p.grad()).item();
      clipped += std::sqrt(squares) > clip ? 1 : 0;
      auto total = totals.begin();
      for (const Tensor& p : net.parameters()) {
        *total = *total + *p.grad() * std::min(1.0, clip / std::sqrt(squares));
        ++total;
      }
    }
    optimizer.zero_grad();
    Tensor surrogate = zeros({});
    auto total = totals.begin();
    for (const Tensor& p : net.parameters())
      surrogate = surrogate + sum(p * *total++) / rows.size();
    surrogate.backward();
    optimizer.step();
  }
  return clipped;
}

Tensor some_labels(int count) {
  return (rand({count}) * 3).to(DType::int64);
}

void check_against_the_loop(nn::Sequential& net, const Tensor& features, double clip) {
  const int count = static_cast<int>(features.size(0).factor());
  const Dataset rows(features, some_labels(count));
  Shape shape = features.shape();
  shape[0] = batch;
  const TrainingConfig config = config_for(net, {"x", shape, features.dtype()});
  const Weights result = train_privately(config, rows, clip, {0, 1, 3});
  const int clipped = train_one_by_one(net, config.optimizer, rows, clip, 3);
  BOOST_TEST(clipped > 0);
  BOOST_TEST(clipped < 3 * count);
  BOOST_TEST(!near(result, config.model.weights(), 1e-2));
  BOOST_TEST(near(result, net.state_dict(), 2e-5));
}

/// A model whose gradient is its row, under steps that subtract the gradient as it is.
TrainingConfig summing(std::int64_t width) {
  const Tensor w = parameter("w", zeros({width}));
  const Port output{"output", {batch, width}};
  return {trace([&](const Tensor& x) { return x * w; }, Port{"x", {batch, width}}),
          trace([](const Tensor& x, const Tensor&) { return -sum(x); }, output, Port{"y", {batch}}),
          optim::SGDOptions{.lr = 1}};
}

}  // namespace

BOOST_AUTO_TEST_SUITE(accountant)

BOOST_AUTO_TEST_CASE(gives_the_epsilon_of_opacus) {
  BOOST_TEST(epsilon_of({1.5, 0.04, 2250}) == 7.32911117143, tolerance(1e-9));
  BOOST_TEST(epsilon_of({2.15, 2048.0 / 60000, 1160}) == 2.59, tolerance(1e-3));
  BOOST_TEST(epsilon_of({1.5, 0.04, 0}) == 0);
}

BOOST_AUTO_TEST_CASE(gives_the_divergences_of_googles_dp_accounting) {
  PrivacyAccountant accountant({1.5, 2.5, 5, 50});
  accountant.add(2.5, 0.01, 50);
  const std::vector theirs{6.70579741e-4, 1.08548710e-3, 2.18075656e-3, 2.38460375e-2};
  for (std::size_t i = 1; i < 4; ++i)
    BOOST_TEST(accountant.spent()[i] == theirs[i], tolerance(1e-4));
  // Between whole orders theirs is a bound, which adds the magnitudes of an alternating series.
  // With the signs, the same series gives this.
  BOOST_TEST(accountant.spent()[0] == 6.50071e-4, tolerance(1e-6));
  BOOST_TEST(std::abs(accountant.spent()[0] - theirs[0]) < 1e-4);
}

BOOST_AUTO_TEST_CASE(matches_the_closed_form_at_order_2) {
  for (const double noise : {0.1, 0.4, 1.0, 30.0}) {
    for (const double q : {1e-3, 0.5, 0.999, 1.0}) {
      PrivacyAccountant accountant({2});
      accountant.add(noise, q, 1);
      BOOST_TEST(accountant.spent()[0] == std::log1p(q * q * std::expm1(1 / noise / noise)),
                 tolerance(1e-5));
    }
  }
}

BOOST_AUTO_TEST_CASE(finds_the_least_noise_for_a_target) {
  const Spending spending =
      detail::spending_for({.epsilon = 3}, {.batch = 64, .epochs = 2}, 1000, 4);
  BOOST_TEST(spending.sample_rate == 0.064);
  BOOST_TEST(spending.steps == 32);
  BOOST_TEST(epsilon_of({spending.noise, 0.064, 128}) <= 3);
  BOOST_TEST(epsilon_of({spending.noise * 0.999, 0.064, 128}) > 3);
  BOOST_TEST(detail::spending_for({.noise = 1}, {.batch = 64}, 10, 1).sample_rate == 1);
  BOOST_TEST(fails([] { noise_for({1e-4}, 0.1, 10); }, {"no noise keeps 10 steps"}));
}

BOOST_AUTO_TEST_CASE(refuses_nonsense) {
  const double nan = std::numeric_limits<double>::quiet_NaN();
  BOOST_TEST(fails([&] { epsilon_of({nan, 0.1, 1}); }, {"noise must be"}));
  BOOST_TEST(fails([] { epsilon_of({1, 1.5, 1}); }, {"sample rate"}));
  BOOST_TEST(fails([] { epsilon_of({1, 0.1, -1}); }, {"steps"}));
  BOOST_TEST(fails([] { epsilon_of({1, 0.1, 1}, 1); }, {"delta"}));
  BOOST_TEST(fails([] { Privacy{.noise = 1, .epsilon = 1}.check(); }, {"not both"}));
  BOOST_TEST(fails([] { Privacy{.clip = 0, .noise = 1}.check(); }, {"clip"}));
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(ledger, Scratch)

BOOST_AUTO_TEST_CASE(adds_up_over_restarts_and_stops_at_the_budget) {
  const Spending round = detail::spending_for({.epsilon = 2}, {.batch = 10}, 200, 3);
  const auto reopened = [&] { return Ledger(path() / "state", "rows", {2}); };
  reopened().check(round);
  for (std::int64_t n = 1; n <= 3; ++n) {
    BOOST_TEST(reopened().charge(round) == epsilon_of({round.noise, 0.05, 20 * n}),
               tolerance(1e-12));
  }
  const std::string full = read("state/privacy/rows.json");
  BOOST_TEST(
      fails([&] { reopened().check(round); }, {"budget of \"rows\"", "epsilon 2 ", "this work"}));
  BOOST_TEST(fails([&] { reopened().charge(round); }, {"budget"}));
  BOOST_TEST(read("state/privacy/rows.json") == full);

  const Ledger other(path() / "state", "../rows", {2});
  BOOST_TEST(other.charge(round) < 2);
  BOOST_TEST(other.file() == path() / "state/privacy/%2E%2E%2Frows.json");
}

BOOST_AUTO_TEST_CASE(jobs_at_the_same_time_cannot_overspend) {
  const Ledger shared(path(), "rows", {epsilon_of({2, 0.1, 55})});
  std::atomic<int> granted = 0;
  {
    std::vector<std::jthread> jobs(8);
    for (std::jthread& job : jobs) {
      job =
          std::jthread([&] { granted += fails([&] { shared.charge({2, 0.1, 10}); }, {}) ? 0 : 1; });
    }
  }
  BOOST_TEST(granted == 5);
  BOOST_TEST(
      PrivacyAccountant::from_ledger(shared.file()).epsilon(1e-5) == epsilon_of({2, 0.1, 50}),
      tolerance(1e-12));
}

BOOST_AUTO_TEST_CASE(one_that_is_damaged_or_cannot_be_written_refuses) {
  const Ledger own(path(), "rows", {100});
  const Spending some{1, 0.1, 10};
  own.charge(some);
  const std::string good = read("privacy/rows.json");
  const auto with = [&](std::string_view old, std::string_view text) {
    return std::string(good).replace(good.find(old), old.size(), text);
  };
  for (const std::string& bad : {std::string(), good.substr(0, good.size() / 2), std::string("[]"),
                                 with("\"spent\":[0.0", "\"spent\":[0.00"),
                                 with("\"weft_ledger\":1", "\"weft_ledger\":2")}) {
    write("privacy/rows.json", bad);
    BOOST_TEST(fails([&] { own.charge(some); }, {"rows.json"}));
    BOOST_TEST(read("privacy/rows.json") == bad);
  }
  std::filesystem::remove(own.file());
  std::filesystem::create_symlink("unmounted/rows.json", own.file());
  BOOST_TEST(fails([&] { own.charge(some); }, {"rows.json"}));
  BOOST_TEST(fails([&] { Ledger(write("file", ""), "rows", {100}).check(some); },
                   {"cannot make the folder", "Not a directory"}));
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(dp_sgd, FreshThread)

BOOST_AUTO_TEST_CASE(every_op_and_its_derivative_keep_the_examples_apart) {
  for (const Sample& sample : samples(DType::float64)) {
    std::vector<Tensor> first = sample.inputs;
    const detail::InterpretedProgram interpreted(program_of(sample, first));
    const auto is_full = [](const auto& spec) { return spec.shape.rank() == Shape::max_rank; };
    if (std::ranges::any_of(interpreted.program.specs, is_full)) {
      BOOST_TEST(fails([&] { vectorize(interpreted.program, {}, 2); }, {"none to spare"}));
      continue;
    }
    const auto alone = [&](const std::vector<Tensor>& inputs) {
      std::vector<detail::Array> arrays;
      arrays.reserve(inputs.size());
      for (const Tensor& input : inputs) arrays.push_back(detail::fetch(input));
      return interpret(interpreted, kernels::cpu_backend(), arrays);
    };
    // Each input varies alone, as do the key and the upstream gradient, and then all of them.
    const std::size_t own = sample.inputs.size() + 2;
    for (std::size_t chosen = own > 8 ? own - 4 : 0; chosen <= own; ++chosen) {
      BOOST_TEST_INFO_SCOPE(sample.name << ", varying " << chosen);
      std::vector<Tensor> second = first;
      std::vector<detail::PerExample> both;
      for (std::size_t i = 0; i < first.size(); ++i) {
        const bool varies = i < own && (i == chosen || chosen == own);
        if (varies) second[i] = varied(first[i]);
        both.push_back({varies ? stack({first[i], second[i]}) : first[i], varies});
      }
      const auto together = vectorize(interpreted.program, both, 2);
      const std::array expected{alone(first), alone(second)};
      for (std::size_t k = 0; k < together.outputs.size(); ++k) {
        const Tensor loop = stack({detail::wrap(expected[0][k]), detail::wrap(expected[1][k])});
        BOOST_TEST(difference(together.outputs[k].spread(2), loop, 1e-10) == "");
      }
      BOOST_TEST(sum(together.sound).item() == 2);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_cnn_equals_a_loop_over_single_examples) {
  manual_seed(1);
  nn::Sequential net;
  net.then<nn::Conv2d>(2, 4, 3, Conv2dOptions{.stride = 2, .padding = 1}).then<nn::GroupNorm>(2, 4);
  net.then<nn::Tanh>().then<nn::MaxPool2d>(2).then<nn::Conv2d>(4, 4, 2, Conv2dOptions{.groups = 2});
  net.then<nn::Flatten>().then<nn::Linear>(4, 5).then<nn::ReLU>().then<nn::Linear>(5, 3);
  check_against_the_loop(net, randn({21, 2, 8, 8}), 1);
}

BOOST_AUTO_TEST_CASE(so_does_a_model_of_sequences) {
  manual_seed(2);
  nn::Sequential net;
  net.then<nn::Embedding>(7, 4).then<nn::LSTM>(4, 4, nn::RecurrentOptions{.batch_first = true});
  net.then<nn::TransformerEncoderLayer>(
      4, 2, nn::TransformerOptions{.dim_feedforward = 6, .dropout = 0, .batch_first = true});
  net.then<nn::Flatten>().then<nn::Linear>(12, 3);
  check_against_the_loop(net, (rand({9, 3}) * 7).to(DType::int64), 5);
}

BOOST_AUTO_TEST_CASE(and_one_that_mixes_the_rows_of_a_batch) {
  manual_seed(3);
  nn::Sequential net;
  net.then<nn::Linear>(4, 5).then<nn::Lambda>([](const Tensor& x) {
    return tanh(x) + (x - mean(x, 0)) + matmul(softmax(matmul(x, transpose(x, 0, 1)), 1), x) +
           sum(x) / x.size(0);
  });
  net.then<nn::Linear>(5, 3);
  check_against_the_loop(net, randn({19, 4}), 4);
}

BOOST_AUTO_TEST_CASE(a_row_that_cannot_be_trained_on_adds_nothing_and_tells_only_the_log) {
  manual_seed(4);
  nn::Sequential net;
  net.then<nn::Linear>(2, 4).then<nn::Linear>(4, 3);
  TrainingConfig config = config_for(net, {"x", {batch, 2}});
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const Dataset rows(tensor<float>({1, 2, infinity * 0, 0, infinity, 1, 3, 4, 5, 6, -2, 1}, {6, 2}),
                     tensor<std::int64_t>({0, 1, 2, 77, -1, 2}));
  config.optimizer = optim::SGDOptions{.lr = 3};
  const Weights result = train_privately(config, rows, 0.1, {0, 1, 1});
  config.optimizer = optim::SGDOptions{.lr = 1};
  BOOST_TEST(near(result, train_privately(config, rows.select({0, 5}), 0.1, {0, 1, 1}), 1e-6));
  BOOST_TEST_REQUIRE(warnings().size() == 1U);
  BOOST_TEST(mentions(warnings()[0], {"4 times"}));
}

BOOST_AUTO_TEST_CASE(no_row_moves_the_sum_by_more_than_the_clip) {
  // The gradient is an outer product, and the squares of one factor underflow.
  const Tensor w = parameter("w", zeros({1, 2}));
  TrainingConfig config = summing(1);
  config.model =
      trace([&](const Tensor& x) { return linear(x, w) * 1e-23; }, Port{"x", {batch, 2}});
  for (const float size : {1e19F, 1e30F}) {
    const Dataset row(tensor<float>({size, size}, {1, 2}), zeros({1}));
    const Tensor moved = train_privately(config, row, 1e-6, {0, 1, 1}).at("w").to(DType::float64);
    BOOST_TEST(sqrt(sum(moved * moved)).item() <= 1e-6);
  }
}

BOOST_AUTO_TEST_CASE(a_labels_weight_acts_also_on_a_clipped_row_and_never_exceeds_the_clip) {
  constexpr double clip = 0.01;
  const auto step_on = [&](const TrainingConfig& config, const Tensor& label, double limit) {
    const Dataset row(ones({1, 1}), label);
    const Tensor moved = train_privately(config, row, limit, {0, 1, 1}).at("w");
    return sqrt(sum(moved * moved)).item();
  };
  const auto job = [](std::int64_t outputs, const Port& labels, const auto& loss) {
    const Tensor w = parameter("w", zeros({outputs}));
    const Plan model = trace([&](const Tensor& x) { return x * w; }, Port{"x", {batch, 1}});
    return TrainingConfig{model, trace(loss, model.outputs()[0], labels),
                          optim::SGDOptions{.lr = 1}};
  };
  const auto label = [](std::int64_t value) { return tensor<std::int64_t>({value}); };

  const TrainingConfig classes =
      job(3, {"y", {batch}, DType::int64}, [](const Tensor& out, const Tensor& y) {
        return cross_entropy(out, y, {tensor<float>({50, 1, 0}), -100});
      });
  BOOST_TEST(step_on(classes, label(0), clip) == clip, tolerance(1e-5));
  BOOST_TEST(step_on(classes, label(1), clip) == clip / 50, tolerance(1e-5));
  BOOST_TEST(step_on(classes, label(0), 10) == 50 * step_on(classes, label(1), 10),
             tolerance(1e-5));
  for (const std::int64_t nothing : {2, -100, 7})
    BOOST_TEST(step_on(classes, label(nothing), clip) == 0);

  const TrainingConfig ignoring =
      job(3, {"y", {batch}, DType::int64}, [](const Tensor& out, const Tensor& y) {
        return cross_entropy(out, y, {.ignore_index = 0});
      });
  BOOST_TEST(step_on(ignoring, label(0), clip) == 0);
  BOOST_TEST(step_on(ignoring, label(1), clip) == clip, tolerance(1e-5));

  for (const double weight : {20.0, 0.25}) {
    const TrainingConfig binary =
        job(1, {"y", {batch, 1}}, [&](const Tensor& out, const Tensor& y) {
          return binary_cross_entropy_with_logits(out, y, full({}, weight));
        });
    const double positive = step_on(binary, ones({1, 1}), clip);
    const double negative = step_on(binary, zeros({1, 1}), clip);
    BOOST_TEST(positive / negative == weight, tolerance(1e-5));
    BOOST_TEST(std::max(positive, negative) == clip, tolerance(1e-5));
    BOOST_TEST(step_on(binary, ones({1, 1}), 1000) == weight / 2, tolerance(1e-5));
    for (const double wild : {1e6, -1e6}) {
      BOOST_TEST(step_on(binary, full({1, 1}, wild), clip) <= clip * (1 + 1e-6));
    }
  }

  const TrainingConfig unbounded =
      job(1, {"y", {batch, 1}},
          [](const Tensor& out, const Tensor& y) { return sum(out * exp(y)) / sum(exp(y)); });
  BOOST_TEST(fails([&] { step_on(unbounded, ones({1, 1}), clip); }, {"would have no effect"}));
}

BOOST_AUTO_TEST_CASE(buffers_may_count_steps_but_not_look_at_rows) {
  nn::Sequential net;
  net.then<nn::Linear>(2, 3).then<nn::BatchNorm1d>(3);
  TrainingConfig config = config_for(net, {"x", {batch, 2}});
  const Dataset rows(rand({5, 2}), some_labels(5));
  BOOST_TEST(fails([&] { train_privately(config, rows, 1, {1, 1, 1}); },
                   {"are: \"1.running_mean\", \"1.running_var\";"}));
  config.model = config.model.freeze({"1"});
  BOOST_TEST(near(train_privately(config, rows, 1, {1, 1, 1}).at("1.running_var"), ones({3})));

  Tensor steps = buffer("steps", zeros({}, DType::int64));
  const auto counting = [&](const Tensor& x) {
    steps += 1;
    return net[0](x);
  };
  config.model = trace(counting, Port{"x", {batch, 2}});
  BOOST_TEST(train_privately(config, rows, 1, {1, 0.1, 7}).at("steps").item() == 7);
}

// The generator cannot be seeded, so these bounds are 7 standard deviations wide or more.

BOOST_AUTO_TEST_CASE(each_row_joins_each_batch_by_its_own_coin) {
  // Row i adds 1 to weight i, and the sum is divided by the mean size of a batch.
  const Tensor identity = eq(unsqueeze(arange(40), 1), arange(40)).to(DType::float32);
  const Dataset rows(identity, zeros({40}));
  const TrainingConfig config = summing(40);
  detail::Trainer trainer(config, kernels::open_backend(cpu()), {}, 1);
  std::vector<Tensor> batches(2000);
  for (Tensor& members : batches) {
    members =
        detail::wrap(
            trainer.run(rows, detail::trained_values(config.model), {.spending = {0, 0.25, 1}})
                .weights[0]) *
        10;
  }
  const Tensor all = stack(batches);
  BOOST_TEST(near(all * (1 - all), zeros_like(all), 1e-5));
  BOOST_TEST(near(mean(all, 0), full({40}, 0.25), 0.075));
  BOOST_TEST(std::abs(mean(all).item() - 0.25) < 0.011);
  BOOST_TEST(std::abs(var(sum(all, 1)).item() - 7.5) < 1.8);
}

BOOST_AUTO_TEST_CASE(an_empty_batch_gets_the_same_noise_and_no_seed_predicts_it) {
  constexpr std::int64_t width = 100'000;
  const Dataset rows(zeros({2, width}), zeros({2}));
  for (const double rate : {1e-12, 1.0}) {
    const auto noise = [&] {
      manual_seed(5);
      return train_privately(summing(width), rows, 0.5, {3, rate, 4}).at("w") * (2 * rate) / 3;
    };
    const Tensor z = noise();
    BOOST_TEST(std::abs(mean(z).item()) < 0.023);
    BOOST_TEST(std::abs(mean(z * z).item() - 1) < 0.032);
    BOOST_TEST(std::abs(mean(z * z * z * z).item() - 3) < 0.23);
    BOOST_TEST(std::abs(mean(z * noise()).item()) < 0.023);
  }
}

BOOST_AUTO_TEST_CASE(each_parameter_gets_noise_of_its_own) {
  constexpr std::int64_t width = 100'000;
  TrainingConfig config = summing(width);
  const Tensor a = parameter("a", zeros({width}));
  const Tensor b = parameter("b", zeros({width}));
  config.model = trace([&](const Tensor& x) { return x * a + x * b; }, {"x", {batch, width}});
  const Weights noise =
      train_privately(config, Dataset(zeros({2, width}), zeros({2})), 1, {2, 1, 1});
  BOOST_TEST(std::abs(mean(noise.at("a") * noise.at("a")).item() - 1) < 0.032);
  BOOST_TEST(std::abs(mean(noise.at("a") * noise.at("b")).item()) < 0.023);
}

BOOST_AUTO_TEST_CASE(each_example_has_its_own_dropout) {
  TrainingConfig config = summing(50);
  const Tensor w = parameter("w", zeros({50}));
  config.model =
      trace([&](const Tensor& x) { return dropout(x, 0.5) * w; }, Port{"x", {batch, 50}});
  const Dataset rows(ones({1000, 50}), zeros({1000}));
  BOOST_TEST(near(train_privately(config, rows, 100, {0, 1, 1}).at("w"), ones({50}), 0.25));
}

BOOST_AUTO_TEST_SUITE_END()
