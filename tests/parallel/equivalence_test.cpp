// A parallel step is the step of one node, or the trainer says that it is not.

#include <boost/test/unit_test.hpp>

#include "tests/parallel/models.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

using namespace weft;
using namespace weft::test;

namespace {

constexpr double rounding = 1e-10;
const ParallelOptions two_by_two{.stages = 2, .replicas = 2, .microbatches = 3};

/// Trains a round, whose last batch is short, and compares it and an evaluation with one node's.
void check_equals_one_node(const Problem& problem, const ParallelOptions& options = two_by_two) {
  const auto& [config, rows] = problem;
  const Update expected = train(config, rows, config.model.weights(), {7, 1});
  BOOST_TEST(!near(expected.weights, config.model.weights(), 1e-4));

  Cluster cluster;
  ParallelTrainer trainer(spawn_nodes(cluster, options.nodes()), config, options);
  BOOST_TEST(trainer.warnings() == std::vector<std::string>(), boost::test_tools::per_element());
  const Update update = trainer.train(rows, {7, 1});
  const Plan model = trainer.model();
  BOOST_TEST(near(model.weights(), expected.weights, rounding));
  BOOST_TEST(std::abs(update.loss - expected.loss) < rounding);
  BOOST_TEST(std::abs(update.loss_weight - expected.loss_weight) < rounding);
  BOOST_TEST(update.samples == expected.samples);

  const Evaluation at_home = evaluate(model, config.loss, rows);
  const Evaluation on_nodes = trainer.evaluate(rows);
  BOOST_TEST(std::abs(on_nodes.loss - at_home.loss) < rounding);
  BOOST_TEST((on_nodes.accuracy == at_home.accuracy));
  BOOST_TEST(on_nodes.rows == rows.size());
}

std::string warning_for(const Problem& problem, const ParallelOptions& options = two_by_two) {
  Cluster cluster;
  ParallelTrainer trainer(spawn_nodes(cluster, options.nodes()), problem.config, options);
  BOOST_TEST(std::isfinite(trainer.train(problem.rows).loss));
  return trainer.warnings().empty() ? "none" : trainer.warnings()[0];
}

Tensor row_losses(const Tensor& y, const Tensor& labels) {
  return cross_entropy(y, labels, ClassLossOptions{.reduction = Reduction::none});
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(equivalence, FreshThread)

BOOST_AUTO_TEST_CASE(a_gpt_with_tied_embeddings_dropout_and_a_clipped_norm) {
  const Problem problem = gpt_problem();
  for (const ParallelOptions& options :
       std::vector<ParallelOptions>{{},
                                    {.microbatches = 4},
                                    {.replicas = 3},
                                    {.cuts = {"2"}},
                                    {.stages = 4, .microbatches = 16},
                                    {.cuts = {"1", "2"}, .replicas = 2, .microbatches = 2}}) {
    BOOST_TEST_CONTEXT(options.nodes() << " nodes") {
      check_equals_one_node(problem, options);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_unet_whose_skip_connections_cross_several_stages) {
  check_equals_one_node(unet_problem());
  check_equals_one_node(unet_problem(), {.cuts = {"down2", "middle", "up2", "head"}});
}

BOOST_AUTO_TEST_CASE(weighted_masked_and_summed_losses) {
  const Tensor class_weights = exp(2 * arange(3).to(DType::float64) - 2);
  const std::vector<Loss> losses{
      [&](const Tensor& y, const Tensor& labels) {
        return cross_entropy(y, labels,
                             ClassLossOptions{.weight = class_weights, .label_smoothing = 0.1});
      },
      [](const Tensor& y, const Tensor& labels) { return sum(row_losses(y, labels)) * 0.1; },
      // Two means with different denominators, and a plain one.
      [](const Tensor& y, const Tensor& labels) {
        const auto mean_of_class = [&](int label) {
          const Tensor mask = eq(labels, label).to(DType::float64);
          return sum(row_losses(y, labels) * mask) / (sum(mask) + 1e-3);
        };
        return mean_of_class(0) + 3 * mean_of_class(2) + 0.01 * mean(y * y) + 5;
      },
      // Each row's weight depends on the whole batch's labels.
      [](const Tensor& y, const Tensor& labels) {
        const Tensor size = labels.to(DType::float64) + 1;
        return mean(row_losses(y, labels) * size / amax(size) * (size - mean(size) + 2));
      }};
  for (const Loss& loss : losses) {
    BOOST_TEST_CONTEXT("loss " << &loss - losses.data()) {
      check_equals_one_node(mlp_problem(loss));
    }
  }
}

BOOST_AUTO_TEST_CASE(a_penalty_on_the_weights_counts_once) {
  manual_seed(0);
  const Tensor a = random_parameter("a", {4, 6});
  const Tensor b = random_parameter("b", {3, 4});
  Problem problem = classes_problem([&](const Tensor& x) { return linear(tanh(linear(x, a)), b); },
                                    [&](const Tensor& y, const Tensor& labels) {
                                      return cross_entropy(y, labels) + 0.1 * sum(a * a);
                                    });
  problem.config.clipping = {.norm = 0.3, .value = 0.1};
  check_equals_one_node(problem);
}

BOOST_AUTO_TEST_CASE(random_numbers_follow_the_rows_when_time_comes_first) {
  manual_seed(0);
  const Tensor a = random_parameter("a", {4, 2});
  const Tensor b = random_parameter("b", {3, 12});
  const auto body = [&](const Tensor& x) {
    const Dim rows = x.size(0);
    const Tensor by_time = linear(transpose(reshape(x, {rows, 3, 2}), 0, 1), a);
    const Tensor merged = reshape(dropout(by_time, 0.3, true), {3 * rows, 4});
    const Tensor noisy = dropout(merged, 0.3, true) + randn(merged.shape(), DType::float64);
    return linear(reshape(transpose(reshape(noisy, {3, rows, 4}), 0, 1), {rows, 12}), b);
  };
  const Problem problem = classes_problem(body, {});
  const Update expected = train(problem.config, problem.rows, problem.config.model.weights());
  Cluster cluster;
  ParallelTrainer trainer(spawn_nodes(cluster, 4), problem.config, two_by_two);
  trainer.train(problem.rows);
  BOOST_TEST(near(trainer.model().weights(), expected.weights, rounding));
}

BOOST_AUTO_TEST_CASE(a_recurrent_layer_a_checkpoint_and_a_frozen_stage) {
  manual_seed(0);
  nn::Sequential net;
  const auto first = std::make_shared<nn::Linear>(6, 6);
  const auto lstm = std::make_shared<nn::LSTM>(2, 4, nn::RecurrentOptions{.batch_first = true});
  const auto head = std::make_shared<nn::Linear>(12, 3);
  for (const auto& layer : std::vector<std::shared_ptr<nn::Module>>{first, lstm, head})
    net.push_back(layer);
  net.to(DType::float64);
  Problem problem = classes_problem(
      [&](const Tensor& x) {
        const Tensor steps = (*lstm)(reshape((*first)(x), {x.size(0), 3, 2}));
        return checkpoint([&] { return (*head)(tanh(flatten(steps, 1))); });
      },
      {});
  check_equals_one_node(problem, {.stages = 3, .replicas = 2});
  problem.config.model = problem.config.model.freeze({"0"});
  check_equals_one_node(problem, {.stages = 3, .replicas = 2});
}

BOOST_AUTO_TEST_CASE(a_gradient_penalty_stays_in_one_stage) {
  manual_seed(0);
  const Tensor a = random_parameter("a", {5, 6});
  const Tensor b = random_parameter("b", {4, 5});
  const Tensor c = random_parameter("c", {3, 4});
  const Problem problem = classes_problem(
      [&](const Tensor& x) {
        const Tensor hidden = tanh(linear(x, a));
        const Tensor y = linear(tanh(linear(hidden, b)), c);
        const Tensor slope = grad(sum(y * y), hidden);
        return y * (1 + sum(slope * slope, 1, true));
      },
      {});
  check_equals_one_node(problem);
  Cluster cluster;
  BOOST_TEST(fails([&] { ParallelTrainer(spawn_nodes(cluster, 3), problem.config, {.stages = 3}); },
                   {"at most 2 stages"}));
}

BOOST_AUTO_TEST_CASE(batch_norm_is_announced_and_its_statistics_cover_the_batch) {
  manual_seed(0);
  nn::Sequential net;
  net.push_back(std::make_shared<nn::Linear>(6, 4));
  net.push_back(std::make_shared<nn::BatchNorm>(4));
  net.push_back(std::make_shared<nn::Linear>(4, 3));
  net.to(DType::float64);
  Problem problem = classes_problem([&](const Tensor& x) { return net(x); }, {});
  BOOST_TEST(
      mentions(warning_for(problem), {"differ", "batch_norm at equivalence_test.cpp", "1/6"}));
  BOOST_TEST(mentions(warnings().at(0), {"batch_norm"}));
  check_equals_one_node(problem, {.stages = 2, .microbatches = 1});

  problem.config.schedule = {.batch = 23};
  const Weights expected =
      train(problem.config, problem.rows, problem.config.model.weights()).weights;
  Cluster cluster;
  ParallelTrainer trainer(spawn_nodes(cluster, 4), problem.config, two_by_two);
  trainer.train(problem.rows);
  const Weights weights = trainer.model().weights();
  BOOST_TEST(near(weights.at("1.running_mean"), expected.at("1.running_mean"), rounding));

  // Three rows cannot be divided without a micro-batch of one row.
  problem.config.schedule = {.batch = 3, .steps = 4};
  Cluster other;
  ParallelTrainer few(spawn_nodes(other, 4), problem.config, two_by_two);
  few.train(problem.rows);
  BOOST_TEST(near(few.model().weights(),
                  train(problem.config, problem.rows, problem.config.model.weights()).weights,
                  rounding));

  problem.config.model = problem.config.model.freeze({"1"});
  check_equals_one_node(problem);
}

BOOST_AUTO_TEST_CASE(a_loss_that_couples_rows_is_announced) {
  const std::vector<std::pair<std::string, Loss>> losses{
      {"sqrt",
       [](const Tensor& y, const Tensor& labels) { return sqrt(cross_entropy(y, labels)); }},
      {"max", [](const Tensor& y, const Tensor& labels) { return amax(row_losses(y, labels)); }},
      {"div", [](const Tensor& y,
                 const Tensor& labels) { return sum(row_losses(y, labels)) / sum(exp(y)); }},
      {"sub", [](const Tensor& y,
                 const Tensor& labels) { return cross_entropy(y - mean(y, 0, true), labels); }},
      {"log_softmax",
       [](const Tensor& y, const Tensor& labels) {
         return cross_entropy(log_softmax(y, 0), labels);
       }},
      {"matmul", [](const Tensor& y, const Tensor& /*labels*/) {
         return cross_entropy(matmul(y, transpose(y, 0, 1)), arange(y.size(0)));
       }}};
  for (const auto& [op, loss] : losses) {
    BOOST_TEST(
        mentions(warning_for(mlp_problem(loss)), {"couples", op + " at equivalence_test.cpp"}));
    check_equals_one_node(mlp_problem(loss), {.stages = 2, .microbatches = 1});
  }
}

BOOST_AUTO_TEST_SUITE_END()
