// ParallelTrainer on real nodes: its checkpoints, failures, traffic, memory and trace.

#include <boost/test/unit_test.hpp>
#include <nlohmann/json.hpp>
#include <weft/metrics.hpp>

#include "tests/parallel/models.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/metrics.hpp"
#include "tests/support/nodes.hpp"
#include "tests/support/tensors.hpp"

using namespace weft;
using namespace weft::test;

namespace {

namespace fs = std::filesystem;

Weights after_two_rounds(const Problem& problem, const ParallelOptions& options) {
  Cluster cluster;
  ParallelTrainer trainer(spawn_nodes(cluster, options.nodes()), problem.config, options);
  for (const std::int64_t round : {1, 2}) trainer.train(problem.rows, {0, round});
  return trainer.model().weights();
}

/// Two wide layers in float32, of 1 MiB each, whose batch of 64 rows is small beside them.
Problem wide_problem() {
  manual_seed(0);
  nn::Sequential net;
  net.push_back(std::make_shared<nn::Linear>(2, 512));
  for (int layer = 0; layer < 2; ++layer) {
    net.push_back(std::make_shared<nn::Tanh>());
    net.push_back(std::make_shared<nn::Linear>(512, 512));
  }
  const Plan model = trace(net, {"x", {batch, 2}});
  const Plan loss =
      trace([](const Tensor& y, const Tensor& labels) { return cross_entropy(y, labels); },
            model.outputs()[0], {"labels", {batch}, DType::int64});
  return {{model, loss, optim::AdamOptions{}},
          Dataset(randn({1024, 2}), zeros({1024}, DType::int64))};
}

double relayed_so_far() {
  const std::string page = metrics::text();
  const std::string name = "weft_relayed_bytes_total";
  return page.find(name) == std::string::npos ? 0 : metric(page, name);
}

/// Nodes that a driver reaches over links.
struct LinkedNodes {
  LinkedNodes(std::int64_t count, const std::function<void(SiteConfig&)>& adjust) {
    for (std::int64_t i = 0; i < count; ++i) {
      SiteConfig config{"n" + std::to_string(i), "127.0.0.1:0"};
      adjust(config);
      nodes.push_back(driver.connect(servers.serve(config).address()));
    }
  }

  Cluster servers;
  Cluster driver;
  std::vector<Node> nodes;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(trainer, FreshThread)

WEFT_NODES_TEST(a_lost_node_is_replaced_and_the_run_ends_with_the_same_bits) {
  const Problem problem = gpt_problem();
  const ParallelOptions options{.stages = 2, .replicas = 2, .microbatches = 2};
  std::vector<Node> group;
  for (const char* name : {"a", "b", "c", "d"}) group.push_back(nodes.start(name));
  ParallelTrainer trainer(group, problem.config, options);
  const Scratch folder;
  trainer.train(problem.rows, {0, 1});
  try {
    trainer.train(problem.rows, {0, 2}, [&](const ParallelStep&, std::int64_t done, std::int64_t) {
      if (done == 1) trainer.save(folder.path());
      if (done == 2) nodes.kill(group[1]);
    });
    BOOST_FAIL("the loss was not noticed");
  } catch (const NodeLostError& error) {
    BOOST_TEST(mentions(error.what(), {"b was lost"}));
    BOOST_TEST(error.report().missing.size() == trainer.report().parameters.size());
    BOOST_TEST(error.report().missing.at(0).cause == Cause::node_lost);
    BOOST_TEST(error.report().missing.at(0).op_node == "b");
  }
  BOOST_CHECK_THROW(trainer.step(problem.rows), NodeLostError);
  BOOST_CHECK_THROW(trainer.recover(group), NodeLostError);
  group[1] = nodes.start("spare");
  trainer.recover(group);
  BOOST_TEST(trainer.steps() == 4);
  trainer.train(problem.rows, {0, 2});
  BOOST_TEST(near(trainer.model().weights(), after_two_rounds(problem, options)));
}

BOOST_AUTO_TEST_CASE(a_checkpoint_resumes_on_other_stages_and_replicas) {
  const Problem problem = gpt_problem();
  const Scratch folder;
  Cluster cluster;
  const std::vector<Node> nodes = spawn_nodes(cluster, 4);
  ParallelTrainer first(nodes, problem.config, {.stages = 2, .replicas = 2});
  first.save(folder.path());
  first.train(problem.rows, {0, 1});
  first.save(folder.path());
  BOOST_TEST(std::ranges::distance(fs::directory_iterator(folder.path())) == 5);
  BOOST_TEST(near(first.saved_model().weights(), first.model().weights()));

  ParallelTrainer second({nodes[3], nodes[0], nodes[1]}, problem.config,
                         {.stages = 3, .resume = folder.path()});
  second.train(problem.rows, {0, 2});
  BOOST_TEST(near(second.model().weights(), after_two_rounds(problem, {}), 1e-10));

  const auto resume = [&](const TrainingConfig& config) {
    ParallelTrainer({nodes[0]}, config, {.resume = folder.path()});
  };
  TrainingConfig with_sgd = problem.config;
  with_sgd.optimizer = optim::SGDOptions{};
  BOOST_TEST(fails([&] { resume(with_sgd); }, {"another optimiser"}));
  BOOST_TEST(fails([&] { resume(mlp_problem().config); }, {"another model"}));
  for (const fs::directory_entry& entry : fs::directory_iterator(folder.path())) {
    if (entry.path().string().ends_with("-2")) fs::resize_file(entry, entry.file_size() - 1);
  }
  BOOST_TEST(fails([&] { resume(problem.config); }, {"cannot resume", "part-", "truncated"}));
}

BOOST_AUTO_TEST_CASE(a_step_that_fails_changes_nothing) {
  const Problem problem = mlp_problem();
  const ParallelOptions options{.stages = 3, .replicas = 2};
  Cluster cluster;
  ParallelTrainer trainer(spawn_nodes(cluster, 6), problem.config, options);
  const Dataset bad(problem.rows.features(), *problem.rows.labels() + eq(arange(23), 20) * 9);
  trainer.train(problem.rows, {0, 1});
  BOOST_TEST(fails([&] { trainer.step(bad); }, {"n5: ", "label", "models.cpp"}));
  BOOST_TEST(fails([&] { trainer.step(Dataset(ones({3, 5}), zeros({3}, DType::int64))); },
                   {"[5]", "[6]"}));
  trainer.train(problem.rows, {0, 2});
  BOOST_TEST(near(trainer.model().weights(), after_two_rounds(problem, options)));
}

BOOST_AUTO_TEST_CASE(batches_may_differ_in_their_rows_and_lengths) {
  Problem problem = gpt_problem();
  Cluster cluster;
  const std::vector<Node> nodes = spawn_nodes(cluster, 4);
  ParallelTrainer many(nodes, problem.config, {.stages = 2, .replicas = 2});
  ParallelTrainer one({nodes[0]}, problem.config);
  for (const auto& [rows, length] : {std::pair(7, 5), {1, 3}, {21, 1}, {7, 5}}) {
    const Dataset part = problem.rows.transform([&, rows = rows, length = length](const Tensor& x) {
      return slice(slice(x, 0, 0, rows), 1, 0, length);
    });
    const ParallelStep expected = one.step(part);
    const ParallelStep step = many.step(part);
    BOOST_TEST(std::abs(step.loss - expected.loss) < 1e-10);
    BOOST_TEST(std::abs(step.gradient_norm.value() - expected.gradient_norm.value()) < 1e-10);
  }
  BOOST_TEST(near(many.model().weights(), one.model().weights(), 1e-10));
}

BOOST_AUTO_TEST_CASE(an_unused_parameter_is_refused_or_reported_and_never_stepped) {
  manual_seed(0);
  const Tensor a = random_parameter("a", {4, 6});
  const Tensor b = random_parameter("b", {3, 4});
  const Tensor cut = random_parameter("cut", {3, 4});
  Problem problem = classes_problem(
      [&](const Tensor& x) {
        const Tensor hidden = linear(x, a);
        const Tensor y = linear(hidden, b);
        return y + detach(linear(hidden, cut));
      },
      {});
  problem.config.optimizer = optim::AdamWOptions{.weight_decay = 0.5};
  Cluster cluster;
  const std::vector<Node> nodes = spawn_nodes(cluster, 4);
  const ParallelOptions options{.stages = 2, .replicas = 2};
  BOOST_TEST(fails([&] { ParallelTrainer(nodes, problem.config, options); }, {"cut", "detach"}));

  problem.config.allow_missing_gradients = true;
  ParallelTrainer trainer(nodes, problem.config, options);
  trainer.train(problem.rows);
  BOOST_TEST(names(trainer.report()) == "cut");
  BOOST_TEST(near(trainer.model().weights().at("cut"), cut));
  BOOST_TEST(mentions(metrics::text(),
                      {R"(weft_gradient_missing{parameter="cut",node="n1",cause="detached"} 1)"}));
}

BOOST_AUTO_TEST_CASE(bad_options_are_refused_by_name) {
  const Problem problem = mlp_problem();
  Cluster cluster;
  const std::vector<Node> nodes = spawn_nodes(cluster, 2);
  const auto refuses = [&](const ParallelOptions& options,
                           std::initializer_list<std::string_view> parts) {
    return fails([&] { ParallelTrainer(nodes, problem.config, options); }, parts);
  };
  BOOST_TEST(refuses({.stages = 3}, {"need 3 nodes, not 2"}));
  BOOST_TEST(refuses({.stages = 4}, {"at most 3 stages"}));
  BOOST_TEST(refuses({.replicas = 0}, {"replicas must be from 1"}));
  BOOST_TEST(refuses({.stages = 2, .microbatches = 5000}, {"microbatches", "4096"}));
  BOOST_TEST(refuses({.cuts = {"head"}}, {"\"head\"", R"("0", "2", "4")"}));
  BOOST_TEST(refuses({.cuts = {"0"}}, {"first stage would be empty"}));
  BOOST_TEST(refuses({.cuts = {"4", "2"}}, {"does not run after \"4\""}));
  BOOST_TEST(fails([&] { ParallelTrainer({nodes[0], nodes[0]}, problem.config, {.stages = 2}); },
                   {"n0 is given twice"}));
  const Node small = cluster.spawn({.name = "small", .limits = {.driver_bytes = 1 << 20}});
  BOOST_TEST(fails([&] { ParallelTrainer({small}, wide_problem().config); }, {"small", "quota"}));
}

BOOST_AUTO_TEST_CASE(no_weight_or_activation_passes_through_the_driver) {
  Problem problem = wide_problem();
  const Scratch folder;
  problem.config.model.save(folder / "model.plan");
  problem.config.model = Plan::map(folder / "model.plan");
  const auto run = [&](bool shares_files, bool direct) {
    LinkedNodes linked(4, [&](SiteConfig& config) {
      config.shares_files = shares_files;
      config.direct = direct;
    });
    ParallelTrainer trainer(linked.nodes, problem.config, {.stages = 2, .replicas = 2});
    trainer.step(problem.rows);
    trainer.save(folder / "checkpoint");
    trainer.recover(linked.nodes);
    trainer.step(problem.rows);
    trainer.evaluate(problem.rows);
    const Traffic traffic = linked.driver.traffic();
    return std::pair(traffic.sent + traffic.received, trainer.model().weights());
  };
  const auto [bytes, weights] = run(true, true);
  BOOST_TEST(bytes < 400'000U);
  // Without shared files or direct links it still works, through the driver.
  const double relayed = relayed_so_far();
  const auto [relayed_bytes, same] = run(false, false);
  BOOST_TEST(relayed_bytes > 20'000'000U);
  BOOST_TEST(relayed_so_far() > relayed + 10'000'000);
  BOOST_TEST(near(same, weights));
}

BOOST_AUTO_TEST_CASE(a_mapped_file_that_is_replaced_or_changed_gives_no_wrong_weights) {
  Problem problem = wide_problem();
  const Scratch folder;
  const Plan original = problem.config.model;
  original.save(folder / "model.plan");
  problem.config.model = Plan::map(folder / "model.plan");
  Weights doubled = original.weights();
  for (auto& [name, value] : doubled) value = value * 2;
  original.with_weights(doubled).save(folder / "model.plan");
  Cluster cluster;
  const Node node = cluster.spawn({.name = "n", .shares_files = true});
  BOOST_TEST(near(ParallelTrainer({node}, problem.config).model().weights(), original.weights()));

  problem.config.model = Plan::map(folder / "model.plan");
  fs::resize_file(folder / "model.plan", 10);
  BOOST_TEST(fails([&] { ParallelTrainer({node}, problem.config); }, {"model.plan was changed"}));
}

BOOST_AUTO_TEST_CASE(a_stage_keeps_no_more_activations_for_more_microbatches) {
  const Problem problem = wide_problem();
  const auto reserved = [&](std::int64_t microbatches) {
    Cluster cluster;
    ParallelTrainer trainer(spawn_nodes(cluster, 2), problem.config,
                            {.stages = 2, .microbatches = microbatches});
    trainer.step(
        problem.rows.transform([&](const Tensor& x) { return slice(x, 0, 0, 16 * microbatches); }));
    return metric(metrics::text(), "weft_quota_used_bytes");
  };
  BOOST_TEST(reserved(1) < reserved(4));
  BOOST_TEST(reserved(64) == reserved(4));
}

BOOST_AUTO_TEST_CASE(the_trace_and_the_metrics_show_each_node_by_microbatch) {
  const Problem problem = mlp_problem();
  const Scratch folder;
  {
    Cluster cluster;
    ParallelTrainer trainer(spawn_nodes(cluster, 2), problem.config,
                            {.stages = 2, .microbatches = 3, .trace = folder / "trace.json"});
    for (int step = 0; step < 2; ++step) trainer.step(problem.rows);
  }
  std::map<int, std::string> processes;
  std::multiset<std::string> spans;
  for (const auto& event : nlohmann::json::parse(folder.read("trace.json"))) {
    if (event["name"] == "process_name") processes[event["pid"]] = event["args"]["name"];
    if (event["ph"] == "X")
      spans.insert(processes.at(event["pid"]) + ": " + std::string(event["name"]));
  }
  for (const char* span : {"n0: forward 0", "n0: forward 2", "n1: forward 1", "n1: backward 2"}) {
    BOOST_TEST(spans.count(span) == 2U, span);
  }
  for (const char* span :
       {"coordinator: step 2", "n0: backward 2", "n1: weight gradients 0", "n1: optimizer"}) {
    BOOST_TEST(spans.contains(span), span);
  }
  const std::string page = metrics::text();
  for (const std::string phase : {"forward", "backward", "optimizer"}) {
    BOOST_TEST(metric(page, "weft_node_busy_seconds_total{phase=\"" + phase) > 0);
  }
}

BOOST_AUTO_TEST_SUITE_END()
