#include <cmath>
#include <limits>
#include <weft/functional.hpp>
#include <weft/nn.hpp>
#include <weft/ops.hpp>
#include <weft/training.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

using namespace weft;
using namespace weft::test;

namespace {

const Port features{"x", {batch, 4}};
const Port logits{"logits", {batch, 3}};
const Port labels{"labels", {batch}, DType::int64};

Tensor own_loss(const Tensor& output, const Tensor& y) {
  return -sum(gather(log_softmax(output, 1), 1, unsqueeze(y, 1))) / output.size(0);
}

Dataset rows(int count) {
  return Dataset((rand({count, 2, 2}) * 4).to(DType::uint8), (rand({count}) * 3).to(DType::uint8));
}

struct Job : FreshThread {
  nn::Sequential net;
  TrainingConfig config;

  Job() {
    manual_seed(3);
    net.then<nn::Linear>(4, 5).then<nn::Tanh>().then<nn::Linear>(5, 3);
    config = {trace(net, features),
              trace(own_loss, logits, labels),
              optim::SGDOptions{.lr = 0.1, .momentum = 0.9},
              {.batch = 4, .epochs = 2, .shuffle = false}};
  }

  /// The same round, one op at a time. Gives the mean loss.
  double train_eagerly(const Dataset& data) {
    optim::Optimizer optimizer(net.parameters(), config.optimizer);
    double total = 0;
    for (int epoch = 0; epoch < 2; ++epoch) {
      for (std::int64_t first = 0; first < data.size(); first += 4) {
        const Tensor x = flatten(slice(data.features(), 0, first, first + 4), 1).to(DType::float32);
        const Tensor y = slice(data.labels().value(), 0, first, first + 4).to(DType::int64);
        optimizer.zero_grad();
        const Tensor loss = cross_entropy(net(x), y);
        loss.backward();
        optimizer.step();
        total += loss.item() * static_cast<double>(x.size(0));
      }
    }
    return total / 2 / static_cast<double>(data.size());
  }
};

/// Dropout and two batch norms, the first of which has no parameters.
struct Normed : nn::Sequential {
  Normed() {
    then<nn::BatchNorm1d>(4, nn::NormOptions{.affine = false}).then<nn::Linear>(4, 5, false);
    then<nn::BatchNorm1d>(5).then<nn::Dropout>(0.5).then<nn::Linear>(5, 3);
  }
};

/// The names of the weights that differ, with spaces between.
std::string changed(const Weights& before, const Weights& after) {
  std::string text;
  for (const auto& [name, value] : before) {
    if (!near(value, after.at(name))) text += (text.empty() ? "" : " ") + name;
  }
  return text;
}

Update update(const Floats& values, std::int64_t count) {
  return {{{"w", tensor(values)}}, count};
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(training, Job)

BOOST_AUTO_TEST_CASE(p5_short_batches_train_as_a_loop_of_ops_does) {
  for (const optim::Options& optimizer :
       {config.optimizer, optim::Options(optim::AdamOptions{.lr = 0.01})}) {
    for (const int count : {10, 3}) {
      config.optimizer = optimizer;
      const Dataset data = rows(count);
      const Update result = train(config, data, net.state_dict());
      BOOST_TEST(result.loss == train_eagerly(data), boost::test_tools::tolerance(1e-5));
      BOOST_TEST(near(result.weights, net.state_dict(), 1e-5));
      BOOST_TEST(result.rows == count);
      BOOST_TEST(result.samples == 2 * count);
    }
  }
}

BOOST_AUTO_TEST_CASE(randomness_follows_seed_round_and_site) {
  const Dataset data = rows(12);
  const Weights start = net.state_dict();
  const auto run = [&](Round round, const char* site) {
    return train(config, data, start, round, site).weights;
  };
  const auto check = [&] {
    BOOST_TEST(near(run({1, 1}, "a"), run({1, 1}, "a")));
    BOOST_TEST(!near(run({1, 1}, "a"), run({2, 1}, "a")));
    BOOST_TEST(!near(run({1, 1}, "a"), run({1, 2}, "a")));
    BOOST_TEST(!near(run({1, 1}, "a"), run({1, 1}, "b")));
  };
  config.schedule.shuffle = true;
  check();
  config.schedule.shuffle = false;
  config.model = trace(net.then<nn::Dropout>(0.5), features);
  check();
}

BOOST_AUTO_TEST_CASE(buffers_are_updated_and_a_shuffled_epoch_visits_each_row_once) {
  struct Counting : nn::Module {
    nn::Linear& out = add<nn::Linear>("out", 4, 3);
    Tensor steps = add_buffer("steps", zeros({}, DType::int64));
    Tensor seen = add_buffer("seen", zeros({4}));

    Tensor forward(const Tensor& x) override {
      if (is_training()) {
        steps += 1;
        seen += sum(x, 0);
      }
      return out(x);
    }
  } counting;
  config.model = trace(counting, features);
  BOOST_TEST(counting.steps.item() == 0);
  config.schedule = {.batch = 4, .steps = 6};
  const Dataset data = rows(10);
  const Update result = train(config, data, config.model.weights());
  BOOST_TEST(result.weights.at("steps").item() == 6);
  BOOST_TEST(near(result.weights.at("seen"), flatten(sum(data.features(), 0)) * 2));
}

BOOST_AUTO_TEST_CASE(p3_one_plan_serves_training_and_evaluation) {
  Normed normed;
  config.model = trace(normed, features);
  config.optimizer = optim::SGDOptions{.lr = 0};
  config.schedule = {.batch = 8, .steps = 1, .shuffle = false};
  const Dataset data = rows(8);
  const Tensor x = flatten(data.features(), 1).to(DType::float32);
  const Weights start = normed.state_dict();
  const auto loss = [&](std::int64_t round) { return train(config, data, start, {0, round}).loss; };
  BOOST_TEST(loss(1) == loss(1));
  BOOST_TEST(loss(1) != loss(2));
  const double first_step = loss(1);
  config.schedule.steps = 2;
  BOOST_TEST(loss(1) != first_step);

  // The statistics move as the module's do, and evaluation uses them and changes nothing.
  const Plan trained = config.model.with_weights(train(config, data, start).weights);
  normed(x);
  normed(x);
  normed.eval();
  BOOST_TEST(near(trained.weights(), normed.state_dict(), 1e-6));
  BOOST_TEST(trained.weights().at("2.num_batches_tracked").item() == 2);
  BOOST_TEST(near(trained(x), normed(x), 1e-6));
  BOOST_TEST(near(trained(x), trained(x)));
  BOOST_TEST(near(trained(slice(x, 0, 0, 1)), slice(trained(x), 0, 0, 1), 1e-6));
  BOOST_TEST(!near(trained(x), config.model(x), 1e-3));
}

BOOST_AUTO_TEST_CASE(a_batch_norm_takes_a_last_batch_of_one_row_as_in_evaluation) {
  nn::BatchNorm1d norm(2);
  const Tensor x = tensor<float>({3, -4}, {1, 2});
  BOOST_TEST(near(norm(x), x, 1e-4));
  BOOST_TEST(near(norm.running_mean, zeros({2})));
  BOOST_TEST(near(norm.running_var, ones({2})));
}

BOOST_AUTO_TEST_CASE(clipping_and_the_schedule_go_on_from_round_to_round) {
  config.optimizer = optim::AdamWOptions{.lr = 0.05, .eps = 0.1, .weight_decay = 0.2};
  config.clipping = {.norm = 0.1, .value = 0.05};
  config.lr_schedule = {0.5, 0.1, optim::CosineDecay{2}};
  config.schedule = {.batch = 4, .steps = 4, .shuffle = false};
  const Dataset data = rows(4);
  const Tensor x = flatten(data.features(), 1).to(DType::float32);
  Weights weights = net.state_dict();
  for (int round = 1; round <= 2; ++round) {
    weights = train(config, data, weights, {0, round}).weights;
    optim::Optimizer optimizer(net.parameters(), config.optimizer);
    for (int step = 0; step < 4; ++step) {
      optimizer.zero_grad();
      cross_entropy(net(x), data.labels().value().to(DType::int64)).backward();
      optim::clip_grad_value(net.parameters(), 0.05);
      BOOST_TEST(optim::clip_grad_norm(net.parameters(), 0.1).item() > 0.1);
      optimizer.set_lr(config.lr_schedule.at(0.05, round - 1 + step / 4.0));
      optimizer.step();
    }
    BOOST_TEST(near(weights, net.state_dict(), 1e-6));
  }
  config.lr_schedule.decay = optim::StepDecay{0};
  BOOST_TEST(fails([&] { config.check(); }, {"every must be", "above 0"}));
  config.clipping.norm = -1;
  BOOST_TEST(fails([&] { config.check(); }, {"clipping", "-1"}));
}

BOOST_AUTO_TEST_CASE(frozen_weights_keep_every_bit) {
  Normed normed;
  const Plan plan = trace(normed, features);
  const Dataset data = rows(8);
  config.optimizer = optim::AdamWOptions{.lr = 0.1};
  const auto trained = [&](const std::vector<std::string>& patterns) {
    config.model = plan.freeze(patterns);
    BOOST_TEST(config.gradient_report().ok());
    return changed(plan.weights(), train(config, data, plan.weights()).weights);
  };
  BOOST_TEST(trained({"[0-2]"}) == "4.bias 4.weight");
  BOOST_TEST(trained({"0.running_var", "2.weight", "4"}) == "1.weight 2.bias");
  BOOST_TEST(trained({"0", "*.bias", "1"}) ==
             "2.num_batches_tracked 2.running_mean 2.running_var 2.weight 4.weight");
  BOOST_TEST(config.model.fingerprint() != plan.fingerprint());
  BOOST_TEST(fails([&] { trained({"1", "3"}); }, {"\"3\" names none", "0, 1, 2, 4"}));
  BOOST_TEST(fails([&] { trained({"4.weigh"}); }, {"names none"}));
  config.model = plan.freeze({"*"});
  BOOST_TEST(fails([&] { config.check(); }, {"no trainable parameter"}));
}

BOOST_AUTO_TEST_CASE(a_frozen_batch_norm_trains_in_evaluation_mode_each_time_that_it_is_called) {
  struct Twice : nn::Module {
    nn::BatchNorm& norm = add<nn::BatchNorm>("norm", 4, nn::NormOptions{.affine = false});
    nn::Linear& head = add<nn::Linear>("head", 4, 3);
    Tensor forward(const Tensor& x) override { return head(norm(norm(x))); }
  } twice;
  config.model = trace(twice, features).freeze({"norm"});
  config.schedule = {.batch = 8, .steps = 1};
  const Dataset data = rows(8);
  Weights given = twice.state_dict();
  given["norm.running_mean"] = full({4}, 0.5);
  BOOST_TEST(train(config, data, given).loss ==
                 evaluate(config.model.with_weights(given), config.loss, data).loss,
             boost::test_tools::tolerance(1e-6));
}

BOOST_AUTO_TEST_CASE(part_of_a_model_takes_starting_weights) {
  nn::Sequential other;
  other.then<nn::Linear>(4, 5).then<nn::Tanh>().then<nn::Linear>(5, 7, false);
  const Weights given = other.state_dict();
  const Weights loaded = config.model.with_weights(given, {"2"}).weights();
  BOOST_TEST(changed(config.model.weights(), loaded) == "0.bias 0.weight");
  BOOST_TEST(near(loaded.at("0.weight"), given.at("0.weight")));
  BOOST_TEST(fails([&] { config.model.with_weights(given, {"2.bias"}); }, {"2.weight", "[7, 5]"}));
  BOOST_TEST(fails([&] { config.model.with_weights(given, {"fc"}); }, {"\"fc\" names none"}));
}

BOOST_AUTO_TEST_CASE(a_loss_may_use_the_models_parameters) {
  const Tensor weight = net.parameters()[0];
  config.loss =
      trace([&](const Tensor&, const Tensor&) { return sum(weight * weight); }, logits, labels);
  config.schedule.steps = 1;
  BOOST_TEST(
      fails([&] { config.check(); }, {"no gradient reaches", "0.bias", "allow_missing_gradients"}));
  config.allow_missing_gradients = true;
  Weights expected = net.state_dict();
  expected["0.weight"] = expected["0.weight"] * 0.8;
  BOOST_TEST(near(train(config, rows(4), net.state_dict()).weights, expected, 1e-6));
}

BOOST_AUTO_TEST_CASE(what_does_not_fit_is_refused) {
  const Weights start = net.state_dict();
  const Tensor two_labels = zeros({2}, DType::int64);
  BOOST_TEST(
      fails([&] { train(config, Dataset(ones({2, 5}), two_labels), start); }, {"[5]", "[4]"}));
  BOOST_TEST(fails([&] { train(config, Dataset(ones({2, 4}), ones({2})), start); },
                   {"labels are float32", "int64"}));
  BOOST_TEST(fails([&] { train(config, Dataset(ones({2, 4})), start); }, {"no labels"}));
  BOOST_TEST(fails([&] { train(config, Dataset(ones({2, 4}), two_labels + 3), start); },
                   {"out of range", "training_test.cpp"}));
  config.schedule.batch = 0;
  BOOST_TEST(fails([&] { config.check(); }, {"batch must be from 1"}));
  config.loss = trace([](const Tensor& x, const Tensor&) { return x; }, logits, labels);
  BOOST_TEST(fails([&] { config.gradient_report(); }, {"one floating number", "[batch, 3]"}));
}

BOOST_AUTO_TEST_CASE(evaluation_weighs_every_row_alike) {
  const Dataset data = rows(300);
  const Tensor output = net(flatten(data.features(), 1).to(DType::float32));
  const Tensor y = data.labels().value().to(DType::int64);
  const Evaluation result = evaluate(config.model, config.loss, data);
  BOOST_TEST(result.loss == cross_entropy(output, y).item(), boost::test_tools::tolerance(1e-5));
  BOOST_TEST(result.accuracy.value() == sum(eq(argmax(output, 1), y)).item() / 300);
  BOOST_TEST(near(predict(config.model, data.features()), output, 1e-6));
}

BOOST_AUTO_TEST_CASE(a_weighted_loss_is_that_of_the_whole_file_also_beyond_one_batch_of_the_loss) {
  // So many classes that the loss takes 512 rows at a time.
  constexpr std::int64_t classes = 20'000;
  const Tensor scores = parameter("scores", randn({classes}));
  const Plan model = trace([&](const Tensor& x) { return x + scores; }, Port{"x", {batch, 1}});
  const ClassLossOptions options{.weight = arange(classes).to(DType::float32) + 1};
  const Plan loss =
      trace([&](const Tensor& out, const Tensor& y) { return cross_entropy(out, y, options); },
            model.outputs()[0], labels);
  const Evaluation result = evaluate(model, loss, Dataset(zeros({600, 1}), arange(600)));
  const Tensor weights = slice(*options.weight, 0, 0, 600);
  const Tensor each = -slice(log_softmax(detach(scores), 0), 0, 0, 600);
  BOOST_TEST(result.loss == (sum(each * weights) / sum(weights)).item(),
             boost::test_tools::tolerance(1e-5));
  BOOST_TEST(result.loss_weight == 600 * 601 / 2);
}

BOOST_AUTO_TEST_CASE(a_batch_in_which_no_label_counts_adds_nothing) {
  config.optimizer = optim::SGDOptions{.lr = 0.1};
  const Tensor y = tensor<std::int64_t>({0, 0, 0, 0, 1, 2, 0, 1});
  const Dataset data(rand({8, 4}), y);
  for (const ClassLossOptions& options :
       {ClassLossOptions{.ignore_index = 0}, ClassLossOptions{tensor<float>({0, 1, 1})}}) {
    config.loss = trace(
        [&](const Tensor& out, const Tensor& own) { return cross_entropy(out, own, options); },
        logits, labels);
    const Update all = train(config, data, net.state_dict());
    const Update rest = train(config, data.select({4, 5, 6, 7}), net.state_dict());
    BOOST_TEST(near(all.weights, rest.weights));
    BOOST_TEST(all.loss == rest.loss);
    BOOST_TEST(all.loss_weight == 6);

    const Dataset ignored = data.select({0, 1});
    const Update none = train(config, ignored, net.state_dict());
    BOOST_TEST(near(none.weights, net.state_dict()));
    BOOST_TEST((none.loss == 0 && none.loss_weight == 0));
    const Evaluation empty = evaluate(config.model, config.loss, ignored);
    BOOST_TEST((std::isnan(empty.loss) && !empty.accuracy && empty.loss_weight == 0));

    const Evaluation result = evaluate(config.model, config.loss, data);
    const Evaluation counted = evaluate(config.model, config.loss, data.select({4, 5, 7}));
    BOOST_TEST(result.labels == 3);
    BOOST_TEST(result.accuracy.value() == counted.accuracy.value());
    BOOST_TEST(result.confusion == counted.confusion);
    BOOST_TEST(result.confusion[0] == (std::vector<std::int64_t>{0, 0, 0}));
  }
}

BOOST_AUTO_TEST_CASE(a_loss_that_is_no_mean_over_rows_is_that_of_all_of_them) {
  const Port one{"one", {batch}};
  const auto dice = [](const Tensor& out, const Tensor& y) {
    return 1 - 2 * sum(out * y) / (sum(out) + sum(y));
  };
  const Tensor x = arange(300).to(DType::float32) / 300;
  const Tensor y = gt(x, 0.7).to(DType::float32);
  const Evaluation result = evaluate(trace([](const Tensor& own) { return own * 1; }, one),
                                     trace(dice, one, Port{"y", {batch}}), Dataset(x, y));
  BOOST_TEST(result.loss == dice(x, y).item(), boost::test_tools::tolerance(1e-6));
}

BOOST_AUTO_TEST_CASE(each_of_several_labels_has_its_own_auc) {
  const Port three{"three", {batch, 3}};
  // The first label is ranked rightly, the second half so, and the third has one value.
  const Tensor scores = tensor<float>({1, -9, 0, 2, -8, 0, 3, -7, 0, 4, -6, 0}, {4, 3});
  const Tensor wanted = tensor<float>({0, 0, 0, 0, 1, 0, 1, 1, 0, 1, 0, 0}, {4, 3});
  const auto loss = [](const Tensor& out, const Tensor& y) {
    return binary_cross_entropy_with_logits(out, y);
  };
  const Evaluation result =
      evaluate(trace([](const Tensor& x) { return x * 1; }, three),
               trace(loss, three, Port{"y", three.shape}), Dataset(scores, wanted), Task::binary);
  BOOST_TEST_REQUIRE(result.label_aucs.size() == 3U);
  BOOST_TEST(result.label_aucs[0] == 1);
  BOOST_TEST(result.label_aucs[1] == 0.5);
  BOOST_TEST(std::isnan(result.label_aucs[2]));
  BOOST_TEST(result.auc.value() == 0.75);
}

BOOST_AUTO_TEST_CASE(a1_fedavg_weighs_by_rows_and_leaves_its_inputs) {
  BOOST_TEST(fedavg({update({1, 2}, 5), update({3, 6}, 5)}).at("w").values<float>() ==
             (Floats{2, 4}));
  const std::vector<Update> updates{update({1, 2}, 1), update({3, 6}, 3)};
  BOOST_TEST(fedavg(updates).at("w").values<float>() == (Floats{2.5, 5}));
  BOOST_TEST(updates[0].weights.at("w").values<float>() == (Floats{1, 2}));
  BOOST_TEST(updates[1].weights.at("w").values<float>() == (Floats{3, 6}));

  const auto counter = [](std::int64_t n) { return Update{{{"n", tensor<std::int64_t>({n})}}, 1}; };
  BOOST_TEST(fedavg({counter(4), counter(9), counter(2)}).at("n").item<std::int64_t>() == 9);
}

BOOST_AUTO_TEST_CASE(a5_fedavg_refuses_what_would_spoil_the_model) {
  const float infinity = std::numeric_limits<float>::infinity();
  BOOST_TEST(fails([] { fedavg({update({1}, 0), update({2}, 0)}); }, {"no rows"}));
  BOOST_TEST(fails([] { fedavg({update({1}, 1), update({2}, -1)}); }, {"-1 rows"}));
  BOOST_TEST(
      fails([] { fedavg({update({1}, 1), update({1, 2}, 1)}); }, {"update 1", "\"w\"", "[2]"}));
  for (const float bad : {infinity, std::numeric_limits<float>::quiet_NaN()}) {
    BOOST_TEST(
        fails([&] { fedavg({update({1}, 1), update({bad}, 1)}); }, {"\"w\"", "NaN or infinity"}));
  }
}

BOOST_AUTO_TEST_SUITE_END()
