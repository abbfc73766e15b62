// Losses and metrics over batches and sites, and what a site withholds of them.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <weft/functional.hpp>
#include <weft/weft.hpp>

#include "runtime/train/metrics.hpp"
#include "tests/actors/examples.hpp"
#include "tests/actors/wire.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

using Numbers = std::vector<std::int64_t>;
using Loss = std::function<Tensor(const Tensor&, const Tensor&)>;
constexpr std::int64_t row_count = 300;

struct Problem {
  std::string name;
  Task task;
  Shape output;  ///< With the batch.
  Tensor labels;
  Loss loss;
  double scale = 1;  ///< From the loss of all the rows as one batch to the one that is reported.
};

Tensor classes(const Shape& shape, int count) {
  return (rand(shape) * count).to(DType::int64);
}

Loss classifier(const ClassLossOptions& options) {
  return [=](const Tensor& out, const Tensor& y) {
    return cross_entropy(reshape(out, {y.numel(), out.size(-1)}), flatten(y), options);
  };
}

std::vector<Problem> problems() {
  const Tensor weights = tensor<float>({1, 0, 10});
  const Tensor gaps = where(lt(rand({row_count, 2}), 0.6), -1, rand({row_count, 2}));
  const auto masked = [](const Tensor& out, const Tensor& y) {
    const Tensor known = ge(y, 0).to(DType::float32);
    return sum(abs(out - y) * known) / clamp(sum(known), 1, {}) * 2;
  };
  const auto binary = [](const Tensor& out, const Tensor& y) {
    return binary_cross_entropy_with_logits(out, y, tensor<float>({1, 4, 9}));
  };
  const auto summed = [](const Tensor& out, const Tensor& y) { return sum(abs(out - y)); };
  const Tensor several =
      lt(rand({row_count, 3}), tensor<float>({0.5, 0.2, 0.1})).to(DType::float32);
  return {{"plain", Task::classes, {batch, 2}, classes({row_count}, 2), classifier({})},
          {"weighted", Task::classes, {batch, 3}, classes({row_count}, 3), classifier({weights})},
          {"tiny weights",
           Task::classes,
           {batch, 3},
           classes({row_count}, 3),
           classifier({weights * 1e-6})},
          {"padded",
           Task::classes,
           {batch, 2, 3},
           classes({row_count, 2}, 3),
           classifier({.ignore_index = 2})},
          {"several labels", Task::binary, {batch, 3}, several, binary},
          {"masked", Task::regression, {batch, 2}, gaps, masked},
          {"summed", Task::regression, {batch, 2}, gaps, summed, 1.0 / row_count}};
}

/// Its model stays as it is, so that each round's loss is that of one model.
TrainingConfig config_of(const Problem& problem) {
  const Tensor w = parameter("w", randn({problem.output.at(1).numel(), 4}));
  const Plan model = trace([&](const Tensor& x) { return reshape(linear(x, w), problem.output); },
                           Port{"x", {batch, 4}});
  Shape labels = problem.labels.shape();
  labels[0] = batch;
  return {.model = model,
          .loss = trace(problem.loss, model.outputs()[0], {"y", labels, problem.labels.dtype()}),
          .optimizer = optim::SGDOptions{.lr = 0},
          .dataset = "rows"};
}

/// The rows in a new order, in from two to four parts, of which the first is small.
std::vector<Dataset> cut(const Dataset& rows, std::mt19937_64& random, std::int64_t first) {
  Numbers order(row_count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  Numbers ends{0, first};
  for (auto more = random() % 3; more > 0; --more)
    ends.push_back(ends.back() + 30 + static_cast<int>(random() % 90));
  ends.push_back(row_count);
  std::vector<Dataset> parts;
  for (std::size_t i = 1; i < ends.size(); ++i) {
    parts.push_back(rows.select({order.begin() + ends[i - 1], order.begin() + ends[i]}));
  }
  return parts;
}

void check_close(std::optional<double> found, std::optional<double> wanted) {
  BOOST_TEST_REQUIRE(found.has_value() == wanted.has_value());
  if (wanted) BOOST_TEST(*found == *wanted, boost::test_tools::tolerance(1e-5));
}

void check_pooled(const Evaluation& found, const Evaluation& wanted) {
  check_close(found.loss, wanted.loss);
  check_close(found.loss_weight, wanted.loss_weight);
  check_close(found.accuracy, wanted.accuracy);
  check_close(found.rmse, wanted.rmse);
  check_close(found.mae, wanted.mae);
  BOOST_TEST(found.rows == wanted.rows);
  BOOST_TEST(found.labels == wanted.labels);
  BOOST_TEST(found.confusion == wanted.confusion);
}

/// Two classes. The model gives the second where the feature is above 0, and label 2 is ignored.
TrainingConfig sign_job() {
  const Tensor w = parameter("w", tensor<float>({-1, 1}));
  const Plan model = trace([&](const Tensor& x) { return x * w; }, Port{"x", {batch, 1}});
  return {.model = model,
          .loss = trace(classifier({.ignore_index = 2}), model.outputs()[0],
                        {"y", {batch}, DType::int64}),
          .optimizer = optim::SGDOptions{.lr = 0.1},
          .dataset = "rows"};
}

/// Rows whose confusion matrix under that job has these cells, and then those that it ignores.
Dataset with_cells(const Numbers& counts) {
  Floats features;
  Numbers labels;
  for (std::size_t cell = 0; cell < counts.size(); ++cell) {
    for (std::int64_t i = 1; i <= counts[cell]; ++i) {
      features.push_back(static_cast<float>(cell % 2 == 0 ? -i : i));
      labels.push_back(static_cast<std::int64_t>(cell / 2));
    }
  }
  return Dataset(tensor(features), tensor(labels));
}

/// What a site with the default terms answers a driver in another process.
actors::Outcome answer_of(const Dataset& rows, const actors::Install& job,
                          const std::filesystem::path& state_dir, std::optional<Task> task = {}) {
  Cluster cluster;
  Wire wire = Wire::drive(cluster
                              .serve({.name = "north",
                                      .listen = "127.0.0.1:0",
                                      .datasets = {{"rows", {rows}}},
                                      .state_dir = state_dir,
                                      .trust = {"mock"}})
                              .address());
  wire.send(job);
  wire.expect<actors::Installed>();
  wire.send(actors::Run{1, {}, arrays_of(job.config.model.weights()), task});
  const actors::Message reply = wire.next_message();
  if (const auto* refusal = std::get_if<actors::Refusal>(&reply)) throw Error(refusal->reason);
  actors::Fetch fetch{1};
  if (job.method.secure_aggregation) fetch = {1, detail::SumPhase::advertise, 2};
  wire.send(fetch);
  return wire.expect<actors::Outcome>();
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(evaluation, FreshThread)

BOOST_AUTO_TEST_CASE(no_metric_depends_on_the_order_the_batch_size_or_the_cut) {
  manual_seed(13);
  std::mt19937_64 random(13);
  for (const Problem& problem : problems()) {
    BOOST_TEST_INFO_SCOPE(problem.name);
    TrainingConfig config = config_of(problem);
    const Dataset rows(randn({row_count, 4}), problem.labels);
    const Evaluation whole = evaluate(config.model, config.loss, rows, problem.task);
    check_close(whole.loss,
                problem.loss(config.model(rows.features()), problem.labels).item() * problem.scale);

    for (int trial = 0; trial < 4; ++trial) {
      config.schedule.batch = 1 + static_cast<int>(random() % 40);
      check_close(train(config, rows, config.model.weights(), {random()}).loss, whole.loss);
      std::map<std::string, Evaluation> sites;
      for (const Dataset& part : cut(rows, random, 1)) {
        sites[std::to_string(sites.size())] =
            evaluate(config.model, config.loss, part, problem.task);
      }
      const Evaluation pooled = combine(sites);
      check_pooled(pooled, whole);
      check_close(pooled.auc, whole.auc);
      BOOST_TEST(pooled.label_aucs.size() == whole.label_aucs.size());
      BOOST_TEST(pooled.mean_site_auc.has_value() == whole.auc.has_value());
    }
    const Dataset reversed(index_select(rows.features(), 0, row_count - 1 - arange(row_count)),
                           index_select(problem.labels, 0, row_count - 1 - arange(row_count)));
    const Evaluation other = evaluate(config.model, config.loss, reversed, problem.task);
    check_pooled(other, whole);
    check_close(other.auc, whole.auc);
  }
}

BOOST_AUTO_TEST_CASE(a_federations_metrics_are_those_of_one_site_with_all_the_rows) {
  manual_seed(14);
  std::mt19937_64 random(14);
  for (const Problem& problem : problems()) {
    BOOST_TEST_INFO_SCOPE(problem.name);
    TrainingConfig config = config_of(problem);
    const Dataset rows(randn({row_count, 4}), problem.labels);
    const auto run = [&](const std::vector<Dataset>& parts, bool is_secure) {
      Cluster cluster;
      for (const Dataset& part : parts) {
        cluster.spawn(
            {.name = std::to_string(cluster.nodes().size()), .datasets = {{"rows", {part}}}});
      }
      config.schedule.batch = 1 + static_cast<int>(random() % 40);
      FederationOptions options{.holdout = {0.4}};
      if (is_secure) options.secure_aggregation.emplace();
      Federation federation(cluster.nodes(), config, options);
      const double loss = federation.round().train_loss.value();
      return std::pair(loss, federation.start_evaluation(problem.task).get().all);
    };
    auto [loss, held] = run({rows}, false);
    BOOST_TEST(held.auc.has_value() == (held.confusion.size() == 2));
    BOOST_TEST(!held.mean_site_auc);
    for (const bool is_secure : {false, true}) {
      const auto [own_loss, own_held] = run(cut(rows, random, 20), is_secure);
      if (is_secure) held.confusion.clear();
      check_close(own_loss, loss);
      check_pooled(own_held, held);
      BOOST_TEST(own_held.mean_site_label_aucs.size() == held.label_aucs.size());
    }
  }
}

BOOST_AUTO_TEST_CASE(a_mean_of_sites_aucs_leaves_out_a_site_that_has_none) {
  const Evaluation all = combine(
      {{"a", {.rows = 1, .label_aucs = {1, NAN}}}, {"b", {.rows = 3, .label_aucs = {0.5, 0.25}}}});
  BOOST_TEST(all.mean_site_label_aucs == (std::vector{0.625, 0.25}));
  BOOST_TEST(all.mean_site_auc.value() == 0.4375);
}

BOOST_AUTO_TEST_CASE(no_metric_is_of_fewer_rows_or_groups_than_the_minimum) {
  const TrainingConfig job = sign_job();
  const auto told = [&](const Numbers& cells, const Numbers& groups = {}) {
    return detail::evaluate_at_least({5, groups}, job.model, job.loss, with_cells(cells),
                                     Task::classes);
  };
  BOOST_TEST(told({5, 0, 0, 5}).confusion == (detail::Confusion{{5, 0}, {0, 5}}));
  BOOST_TEST(told({5, 4, 0, 5}).confusion.empty());
  BOOST_TEST(told({5, 0, 1, 4}).auc.has_value());
  BOOST_TEST(!told({20, 0, 0, 4}).auc);
  BOOST_TEST(told({20, 0, 0, 4}).accuracy.value() == 1);
  BOOST_TEST(fails([&] { told({2, 0, 0, 2, 30}); }, {"fewer rows", "min_rows of 5"}));

  const Evaluation visits = told({5, 0, 0, 5}, {1, 2, 3, 4, 5, 6, 6, 7, 8, 9});
  BOOST_TEST((visits.confusion.empty() && !visits.auc && visits.accuracy));
  BOOST_TEST(fails([&] { told({3, 0, 0, 3}, {1, 1, 2, 3, 4, 4}); }, {"fewer groups"}));
}

BOOST_AUTO_TEST_CASE(a_real_site_withholds_by_default_what_few_rows_are_behind) {
  const Scratch scratch;
  actors::Install job{sign_job()};
  const auto update = [&](const Numbers& cells) {
    return answer_of(with_cells(cells), job, scratch / "state");
  };
  BOOST_TEST(update({3, 0, 0, 2}).loss_weight == 5);
  job.config.schedule.epochs = 3;
  for (const actors::Outcome& few : {update({2, 0, 0, 2}), update({2, 0, 0, 2, 30})}) {
    BOOST_TEST((few.loss == 0 && few.loss_weight == 0));
    BOOST_TEST(!same_bits(few.weights, arrays_of(job.config.model.weights())));
  }
  job.config.schedule = {.batch = 2, .steps = 2};
  BOOST_TEST(update({20, 0, 0, 20}).loss_weight == 0);

  job.holdout.fraction = 0.5;
  const auto evaluation = [&](const Numbers& cells) {
    return answer_of(with_cells(cells), job, scratch / "state", Task::classes).evaluation.value();
  };
  BOOST_TEST(evaluation({40, 0, 0, 40}).confusion.size() == 2U);
  BOOST_TEST(evaluation({40, 0, 0, 40}).auc.value() == 1);
  BOOST_TEST(!evaluation({40, 0, 0, 4}).auc);
  BOOST_TEST(fails([&] { evaluation({2, 0, 0, 2, 40}); }, {"min_rows of 5"}));
}

BOOST_AUTO_TEST_CASE(a_sites_digest_follows_its_rows_and_cannot_be_worked_out_from_them) {
  const Scratch scratch;
  const Dataset rows = with_cells({30, 0, 0, 30});
  actors::Install job{sign_job()};
  job.holdout.fraction = 0.5;
  const std::string digest = answer_of(rows, job, scratch / "a").data_digest;
  BOOST_TEST(digest.size() == 8U);
  BOOST_TEST(answer_of(rows, job, scratch / "a", Task::classes).data_digest == digest);
  BOOST_TEST(answer_of(with_cells({30, 0, 0, 31}), job, scratch / "a").data_digest != digest);
  BOOST_TEST(answer_of(rows, job, scratch / "b").data_digest != digest);
  job.method.secure_aggregation.emplace();
  BOOST_TEST(answer_of(rows, job, scratch / "a").data_digest == digest);
  job = {.config = sign_job(), .method = {.privacy = Privacy{.noise = 1}}};
  BOOST_TEST(answer_of(rows, job, scratch / "a").data_digest == "");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
