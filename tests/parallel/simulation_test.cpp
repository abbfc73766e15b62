// The schedules and sums of parallel training under the simulator's delays, deaths and broken
// links.

#include <boost/test/unit_test.hpp>

#include "actors/parallel/parallel_run.hpp"
#include "runtime/parallel/pipeline_schedule.hpp"
#include "tests/actors/simulator.hpp"
#include "tests/parallel/models.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/tensors.hpp"

using namespace weft;
using namespace weft::test;
using namespace std::chrono_literals;

namespace {

/// A driver and its nodes in a simulator.
struct SimulatedRun {
  SimulatedRun(std::uint64_t seed, const TrainingConfig& config, const ParallelOptions& options)
      : simulator(seed),
        dispatcher(simulator.add_driver("driver").dispatcher()),
        run({simulator.router("driver"), simulator, dispatcher}, config, options) {
    while (std::ssize(nodes) < options.nodes()) nodes.push_back(add_node());
  }

  actors::Contact add_node() {
    const std::string name = "n" + std::to_string(started++);
    simulator.add_node({.name = name, .shares_files = true});
    return {simulator.connect("driver", name), name, "simulated"};
  }

  Simulator simulator;
  actors::Dispatcher& dispatcher;
  actors::ParallelRun run;
  std::vector<actors::Contact> nodes;
  int started = 0;
};

/// Trains a round with a checkpoint after each step, while `faults` nodes die or links break.
Weights train_with_faults(std::uint64_t seed, const Problem& problem,
                          const ParallelOptions& options, int faults, int& recoveries) {
  SimulatedRun own(seed, problem.config, options);
  Simulator& simulator = own.simulator;
  Dice dice(seed);
  std::set<std::string> dead;
  if (faults > 0 && dice.one_in(4)) simulator.set_dialling("n0", Simulator::Dialling::is_refused);
  const auto schedule_fault = [&] {
    if (faults-- <= 0) return;
    simulator.after(dice.duration(1s), [&] {
      const std::string name = dice.pick(own.nodes).name;
      if (dice.one_in(3) && simulator.cut(name, dice.pick(own.nodes).name)) return;
      if (dead.insert(name).second) simulator.kill(name);
    });
  };

  const Scratch folder;
  for (int attempt = 0;; ++attempt, ++recoveries) {
    for (actors::Contact& node : own.nodes) {
      if (dead.contains(node.name)) node = own.add_node();
    }
    try {
      if (attempt > 0) schedule_fault();
      own.run.install(own.nodes);
      schedule_fault();
      own.run.train(problem.rows, {}, [&](const ParallelStep&, std::int64_t, std::int64_t) {
        own.run.save(folder.path());
      });
      const Weights weights = own.run.model().weights();
      simulator.settle();
      return weights;
    } catch (const NodeLostError& error) {
      BOOST_REQUIRE_MESSAGE(attempt < 20, error.what());
    }
  }
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(simulation, FreshThread)

BOOST_AUTO_TEST_CASE(delays_deaths_and_broken_links_change_no_bit) {
  int recoveries = 0;
  const std::vector<std::pair<Problem, ParallelOptions>> runs{
      {gpt_problem(), {.stages = 2, .replicas = 2, .microbatches = 3}},
      {unet_problem(), {.stages = 4, .microbatches = 6}},
      {mlp_problem(), {.stages = 3, .replicas = 3}}};
  for (const auto& [problem, options] : runs) {
    const Weights unbroken = train_with_faults(0, problem, options, 0, recoveries);
    BOOST_TEST(near(unbroken,
                    train(problem.config, problem.rows, problem.config.model.weights()).weights,
                    1e-10));
    for (std::uint64_t seed = 1; seed <= 30; ++seed) {
      BOOST_TEST(
          near(train_with_faults(seed, problem, options, static_cast<int>(seed % 4), recoveries),
               unbroken),
          "seed " << seed << " with " << options.nodes() << " nodes");
    }
  }
  BOOST_TEST(recoveries > 50);
}

BOOST_AUTO_TEST_CASE(a_run_on_256_nodes_survives_deaths) {
  manual_seed(0);
  nn::Sequential net;
  for (int layer = 0; layer < 16; ++layer) {
    net.push_back(std::make_shared<nn::Linear>(6, layer < 15 ? 6 : 3));
  }
  net.to(DType::float64);
  Problem problem = classes_problem([&](const Tensor& x) { return net(x); }, {});
  problem.config.schedule = {.batch = 20};
  const ParallelOptions options{.stages = 16, .replicas = 16, .microbatches = 2};
  int recoveries = 0;
  const Weights unbroken = train_with_faults(0, problem, options, 0, recoveries);
  BOOST_TEST(near(unbroken,
                  train(problem.config, problem.rows, problem.config.model.weights()).weights,
                  1e-10));
  BOOST_TEST(near(train_with_faults(1, problem, options, 2, recoveries), unbroken));
  BOOST_TEST(recoveries > 0);
}

BOOST_AUTO_TEST_CASE(a_replica_sends_under_twice_its_gradients_however_many_there_are) {
  manual_seed(0);
  const Tensor a = random_parameter("a", {512, 6});
  const Tensor b = random_parameter("b", {3, 512});
  const Problem problem =
      classes_problem([&](const Tensor& x) { return linear(linear(x, a), b); }, {});
  constexpr std::size_t gradient_bytes = 9 * 512 * sizeof(double);
  for (const std::int64_t replicas : {2, 16, 256}) {
    SimulatedRun own(1, problem.config, {.replicas = replicas});
    own.run.install(own.nodes);
    own.run.step(problem.rows);
    const Simulator::Tally& tally = own.simulator.tally();
    BOOST_TEST(tally.with_tensors_to_drivers == 0U);
    for (const actors::Contact& node : own.nodes) {
      BOOST_TEST_REQUIRE(tally.tensor_bytes_from.at(node.name) >= gradient_bytes);
      BOOST_TEST_REQUIRE(tally.tensor_bytes_from.at(node.name) < 2 * gradient_bytes);
    }
  }
}

BOOST_AUTO_TEST_CASE(the_schedule_bounds_the_activations_and_idles_less_than_1f1b) {
  using detail::PipelineSchedule;
  using Kind = PipelineSchedule::Task::Kind;
  for (const std::size_t stages : {2, 4, 8}) {
    for (const std::size_t microbatches : {8, 16, 64}) {
      // Each task takes one tick, and its result can be used in the next.
      std::vector<PipelineSchedule> schedules;
      schedules.reserve(stages);
      for (std::size_t i = 0; i < stages; ++i) schedules.emplace_back(i, stages, microbatches, 1);
      std::vector<std::map<Kind, std::size_t>> done(stages);
      std::size_t ticks = 0;
      for (; !std::ranges::all_of(schedules, &PipelineSchedule::is_done); ++ticks) {
        auto before = done;
        for (std::size_t i = 0; i < stages; ++i) {
          const auto task = schedules[i].take(
              i == 0 || before[i - 1][Kind::forward] > done[i][Kind::forward],
              i + 1 == stages || before[i + 1][Kind::backward] > done[i][Kind::backward]);
          if (task) BOOST_TEST_REQUIRE(task->microbatch == done[i][task->kind]++);
          BOOST_TEST_REQUIRE(done[i][Kind::forward] - done[i][Kind::weight_gradients] <=
                             stages + 1);
        }
        BOOST_TEST_REQUIRE(ticks < 3 * (microbatches + stages - 1));
      }
      BOOST_TEST(ticks <= (3 * microbatches) + (2 * (stages - 1)));
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()
