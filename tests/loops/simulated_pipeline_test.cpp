// Passes in flight on simulated nodes, with seeded delays, failing ops and deaths.

#include <deque>

#include "actors/core/actor_ids.hpp"
#include "runtime/autograd/backward.hpp"
#include "tests/actors/simulator.hpp"
#include "tests/loops/stages.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/metrics.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

/// Stages at seeded places, home among them, with a skip connection and a tied weight.
struct SimulatedPipeline {
  Simulator simulator;
  actors::Driver& driver = simulator.add_driver("home");
  std::vector<Place> nodes;
  std::deque<Stage> stages;
  std::vector<Tensor> parameters;

  explicit SimulatedPipeline(std::uint64_t seed) : simulator(seed) {
    Dice dice(seed);
    for (std::size_t i = 2 + dice.below(3); i > 0; --i) {
      const std::string name = "node" + std::to_string(i);
      simulator.add_node({.name = name});
      if (dice.one_in(4)) simulator.set_dialling(name, Simulator::Dialling::is_refused);
      nodes.push_back(simulator.reach("home", name));
    }
    manual_seed(seed);
    for (std::size_t i = 2 + dice.below(4); i > 0; --i) {
      Stage& stage = stages.emplace_back();
      stage.to(i > 1 && dice.one_in(5) ? Place() : dice.pick(nodes));
      for (const Tensor& parameter : stage.parameters()) parameters.push_back(parameter);
    }
  }

  Tensor loss(int number, bool broken) {
    manual_seed(static_cast<std::uint64_t>(number));
    const Tensor first = stages[0](batch_of(number));
    Tensor x = first;
    for (std::size_t i = 1; i < stages.size(); ++i) x = stages[i](x);
    const Tensor tied = stages[0].linear.weight.to(x.place());
    return loss_of(matmul(x + first.to(x.place()), tied), number, broken);
  }

  std::uint64_t tensors_on(const Place& node) {
    driver.sync(node);
    return driver.describe(node).holdings.tensors;
  }
};

struct PipelineCoverage {
  int overlapping = 0;
  int failed_beside_others = 0;
  int lost_in_flight = 0;
};

void run_pipeline(std::uint64_t seed, PipelineCoverage& coverage) {
  Dice dice(~seed);
  SimulatedPipeline tried(seed);
  const int count = 2 + static_cast<int>(dice.below(6));
  const std::size_t window = 1 + dice.below(5);
  const int broken = dice.one_in(3) ? static_cast<int>(dice.below(count)) : -1;
  const std::string victim = dice.one_in(3) ? dice.pick(tried.nodes).node() : "";
  const int dies_at = static_cast<int>(dice.below(count));

  std::deque<std::pair<int, detail::StartedBackward>> in_flight;
  std::vector<int> committed;
  const auto finish_oldest = [&] {
    const int number = in_flight.front().first;
    try {
      BOOST_TEST(in_flight.front().second.finish().ok());
      BOOST_TEST(number != broken);
      committed.push_back(number);
    } catch (const BackwardError& error) {
      const bool is_loss = !victim.empty() && mentions(error.what(), {victim + " was lost"});
      BOOST_TEST((is_loss || number == broken), error.what());
      ++(is_loss ? coverage.lost_in_flight : coverage.failed_beside_others);
    }
    in_flight.pop_front();
  };
  for (int number = 0; number < count; ++number) {
    if (number == dies_at && !victim.empty()) {
      tried.simulator.after(dice.duration(200ms), [&] { tried.simulator.kill(victim); });
    }
    try {
      in_flight.emplace_back(
          number, detail::start_backward({tried.loss(number, number == broken)}, {.strict = true}));
    } catch (const Error& error) {
      BOOST_TEST((!victim.empty() && mentions(error.what(), {victim + " was lost"})), error.what());
      break;
    }
    if (in_flight.size() > 1) ++coverage.overlapping;
    if (dice.one_in(3)) tried.simulator.pass(dice.duration(50ms));
    if (in_flight.size() == window) finish_oldest();
  }
  while (!in_flight.empty()) finish_oldest();
  tried.simulator.settle();
  tried.driver.drop_failures_of_lost_nodes();

  detail::UsageLog::current() = std::make_shared<detail::UsageLog>();
  SimulatedPipeline blocking(seed);
  for (const int number : committed) blocking.loss(number, false).backward();
  for (std::size_t i = 0; i < tried.parameters.size(); ++i) {
    if (tried.parameters[i].place().node() == victim) continue;
    BOOST_TEST(gradient(tried.parameters[i]) == gradient(blocking.parameters[i]));
  }
  for (std::size_t i = 0; i < tried.nodes.size(); ++i) {
    if (tried.nodes[i].node() == victim) continue;
    BOOST_TEST(tried.tensors_on(tried.nodes[i]) == blocking.tensors_on(blocking.nodes[i]));
  }
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(simulated_pipeline, FreshThread)

BOOST_AUTO_TEST_CASE(passes_in_flight_add_what_blocking_passes_add) {
  PipelineCoverage coverage;
  for (std::uint64_t seed = 1; seed <= 300; ++seed) {
    BOOST_TEST_CONTEXT("seed " << seed) {
      run_pipeline(seed, coverage);
    }
  }
  BOOST_TEST(coverage.overlapping > 300);
  BOOST_TEST(coverage.failed_beside_others > 20);
  BOOST_TEST(coverage.lost_in_flight > 20);
}

BOOST_AUTO_TEST_CASE(more_passes_than_a_stream_keeps_open_still_end) {
  SimulatedPipeline tried(1);
  std::vector<detail::StartedBackward> passes;
  passes.reserve(100);
  const Tensor w = parameter("w", ones({1}).to(tried.nodes[0]));
  const std::string second = tried.nodes[1].node();
  tried.driver.sync(tried.nodes[1]);
  tried.simulator.pause(second, actors::worker_of(cpu()));
  for (int i = 0; i < 100; ++i)
    passes.push_back(detail::start_backward({w.to(tried.nodes[1])}, {}));
  tried.simulator.pass(1s);
  tried.simulator.pause(second, actors::worker_of(cpu()), false);
  for (const detail::StartedBackward& pass : passes) pass.finish();
  BOOST_TEST(gradient(w) == Floats{100});
}

BOOST_AUTO_TEST_CASE(the_wait_for_a_slow_node_is_counted_under_its_name) {
  Simulator simulator(1);
  simulator.add_driver("home");
  for (const char* name : {"quick", "slow"}) simulator.add_node({.name = name});
  TwoStages model(simulator.reach("home", "quick"), simulator.reach("home", "slow"));
  simulator.pause("slow", actors::worker_of(cpu()));
  simulator.after(100s, [&] { simulator.pause("slow", actors::worker_of(cpu()), false); });
  loss_of(model(batch_of(0)), 0).backward();

  const std::string page = metrics::text();
  const double waited = metric(page, "weft_node_wait_seconds_total{peer=\"slow\"}");
  BOOST_TEST((waited > 95 && waited < 105), waited);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
