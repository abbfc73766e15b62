// Remote tensors and backward passes in the simulator.

#include <fmt/core.h>

#include <cstdlib>
#include <set>
#include <sstream>
#include <weft/nn.hpp>
#include <weft/ops.hpp>
#include <weft/optim.hpp>

#include "actors/core/actor_ids.hpp"
#include "actors/node/remote_ops/tensor_exchange.hpp"
#include "tests/actors/simulator.hpp"
#include "tests/autograd/oracle/trial.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

using namespace actors;
using namespace std::chrono_literals;

constexpr std::uint64_t usual_seeds = 2'000;

/// WEFT_SEEDS is one seed, or FIRST-LAST.
std::pair<std::uint64_t, std::uint64_t> seed_range() {
  const char* text = std::getenv("WEFT_SEEDS");
  if (text == nullptr) return {1, usual_seeds};
  std::istringstream in(text);
  std::uint64_t first = 0;
  in >> first;
  std::uint64_t last = first;
  if (!in.eof() && in.get() == '-') in >> last;
  if (in.fail() || !in.eof() || last < first) {
    throw Error(fmt::format("WEFT_SEEDS must be a seed or FIRST-LAST, not \"{}\"", text));
  }
  return {first, last};
}

struct TwoNodes {
  explicit TwoNodes(std::uint64_t seed = 0) : simulator(seed) {}

  Place start(const std::string& name) {
    simulator.add_node({.name = name});
    return simulator.reach("home", name);
  }

  Simulator simulator;
  Driver& driver = simulator.add_driver("home");
  Place alice = start("alice");
  Place bob = start("bob");
};

/// The messages on all links in one training step, of a model that changes nodes `moves` times and
/// has `depth` layers in each stretch.
std::size_t messages_in_a_step(int moves, int depth) {
  TwoNodes world;
  std::deque<nn::Linear> layers;
  std::vector<Tensor> weights;
  for (int i = 0; i < (moves + 1) * depth; ++i) {
    nn::Linear& layer = layers.emplace_back(2, 2);
    layer.to(i / depth % 2 == 0 ? world.alice : world.bob);
    weights.insert(weights.end(), {layer.weight, *layer.bias});
  }
  optim::SGD sgd(weights, {.lr = 0.1, .momentum = 0.9});
  const auto step = [&] {
    const std::size_t before = world.simulator.tally().messages;
    Tensor x = ones({3, 2});
    for (nn::Linear& layer : layers) x = tanh(layer(x.to(layer.weight.place())));
    sgd.zero_grad();
    BOOST_TEST(mean(x).backward().parameters.size() == weights.size());
    sgd.step();
    x = {};
    world.simulator.pass(10s);
    return world.simulator.tally().messages - before;
  };
  step();  // The nodes are introduced.
  return step();
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(simulation, FreshThread)

BOOST_AUTO_TEST_CASE(random_graphs_on_failing_nodes) {
  const auto [first, last] = seed_range();
  Coverage coverage;
  int failures = 0;
  for (std::uint64_t seed = first; seed <= last && failures < 5; ++seed) {
    BOOST_TEST_CHECKPOINT("WEFT_SEEDS=" << seed);  // For a crash.
    if (const std::string fault = run_trial(seed, coverage); !fault.empty()) {
      BOOST_ERROR("WEFT_SEEDS=" << seed << ": " << fault << "\nA shorter program that fails:\n"
                                << shrink_trial(seed));
      ++failures;
    }
  }
  for (const auto& [event, count] : coverage) BOOST_TEST_MESSAGE(event << ": " << count);
  if (failures > 0 || last - first + 1 < usual_seeds) return;
  for (const char* event : {"alarm at a step: a pass added to an applied gradient",
                            "alarm at a step: applied twice",
                            "alarm: a gradient in the loss",
                            "alarm: a number as a term",
                            "alarm: all_zero",
                            "alarm: behind a cut on another thread",
                            "alarm: behind a cut, though another call was reached",
                            "alarm: not_optimized",
                            "alarm: pending, and its last call was dropped",
                            "alarm: pending, skipped by a step and called again",
                            "alarm: stale after a change in place",
                            "alarm: stale after a step",
                            "broken link between nodes",
                            "broken link to the driver",
                            "death",
                            "direct transfer",
                            "failure in place: a parameter kept its value",
                            "frozen",
                            "gradient compared",
                            "message lost",
                            "missing: detached at add",
                            "missing: detached at detach",
                            "missing: left_graph at item()",
                            "missing: node_lost",
                            "missing: not_differentiable at argmax",
                            "missing: not_differentiable at cast",
                            "missing: not_differentiable at less",
                            "missing: not_differentiable at sign",
                            "missing: unused",
                            "parameter changed in place",
                            "parameter compared",
                            "pass aborted: a derivative failed",
                            "pass aborted: a link broke",
                            "pass aborted: a node was lost in its midst",
                            "pass aborted: an op failed",
                            "pass committed after a loss",
                            "pass committed over 3 places or more",
                            "pass committed over a graph that was crossed before",
                            "pass refused: no trainable parameter",
                            "pass refused: retain_graph",
                            "pass refused: strict",
                            "relay: did not meet in time",
                            "relay: no direct transfers",
                            "relay: was refused",
                            "result changed in place",
                            "silence at a step: accumulated",
                            "silence at a step: cleared in place",
                            "silence: a GAN's generator",
                            "silence: a carried state",
                            "silence: a gradient as a constant",
                            "silence: a live result",
                            "silence: a value only printed",
                            "silence: its gradient was read",
                            "silence: only under NoGrad, or only printed",
                            "silence: reached beside detach",
                            "step failed: a bad index",
                            "step failed: no memory",
                            "step failed: other nodes stepped",
                            "step refused: strict",
                            "unreached: detached",
                            "unreached: node_lost",
                            "unreached: not_differentiable",
                            "unreached: several on a line",
                            "unreached: unused"}) {
    BOOST_TEST(coverage[event] > 0U, "no seed had: " << event);
  }
}

BOOST_AUTO_TEST_CASE(a_seed_repeats_its_run) {
  Coverage once;
  Coverage again;
  for (Coverage* coverage : {&once, &again}) {
    for (std::uint64_t seed = 1; seed <= 50; ++seed) run_trial(seed, *coverage);
  }
  BOOST_TEST((once == again));
}

BOOST_AUTO_TEST_CASE(messages_grow_with_moves_and_not_with_ops) {
  // A move costs one message for the value and one for its gradient.
  const std::size_t least = messages_in_a_step(1, 1);
  BOOST_TEST(least == 10U);
  for (const int moves : {1, 2, 5}) {
    for (const int depth : {1, 4}) {
      BOOST_TEST(messages_in_a_step(moves, depth) == least + 2 * (moves - 1));
    }
  }
  // Only a batch that is full adds one. Forward and the optimiser take under 40 steps a layer.
  const std::size_t deep = messages_in_a_step(1, 64);
  BOOST_TEST(deep > least);
  BOOST_TEST(deep <= least + 2 * 64 * 40 / Dispatcher::batch_weight);
}

// In some of these a gradient is in flight from a node that has staged already.
BOOST_AUTO_TEST_CASE(a_death_at_any_moment_gives_all_gradients_or_a_report) {
  std::set<bool> committed;
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    TwoNodes world(seed);
    const Tensor behind = parameter("behind", ones({}).to(world.alice));
    const Tensor there = parameter("there", ones({}).to(world.bob));
    const Tensor loss = behind.to(world.bob) * there;
    loss.backward({.retain_graph = true});
    world.simulator.after(Dice(seed).below(10'000) * 1us, [&] { world.simulator.kill("bob"); });
    try {
      loss.backward();
      BOOST_TEST(gradient(behind) == Floats{2});
      committed.insert(true);
    } catch (const BackwardError& error) {
      BOOST_TEST(mentions(error.what(), {": bob was lost", "behind (alice)", "there (bob)"}));
      BOOST_TEST(gradient(behind) == Floats{1});
      committed.insert(false);
    }
  }
  BOOST_TEST(committed.size() == 2U);
}

BOOST_AUTO_TEST_CASE(a_death_while_a_gradient_follows_its_parameter_gives_a_report) {
  int late = 0;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    TwoNodes world(seed);
    nn::Linear layer(1, 1);
    layer.to(world.bob);
    const Tensor loss = layer(ones({1, 1}).to(world.bob));
    layer.to(Place());
    world.simulator.after(Dice(seed).below(20'000) * 1us, [&] { world.simulator.kill("bob"); });
    try {
      loss.backward();
      BOOST_TEST(gradient(layer.weight) == Floats{1});
    } catch (const BackwardError& error) {
      BOOST_TEST(mentions(error.what(), {"bob was lost", "bias, weight (home)"}));
      BOOST_TEST((!layer.weight.grad() && !layer.bias->grad()));
      if (mentions(error.what(), {"cannot move"})) ++late;
    }
  }
  BOOST_TEST(late > 0);
}

BOOST_AUTO_TEST_CASE(a_lost_parameter_that_is_its_own_root_is_reported) {
  TwoNodes world;
  const Tensor w = parameter("w", ones({}).to(world.bob));
  world.simulator.kill("bob");
  BOOST_TEST(
      fails([&] { w.backward(); }, {"bob was lost, so no gradient reaches 1 parameter: w (bob)"}));
}

BOOST_AUTO_TEST_CASE(a_broken_link_blames_no_node_and_is_made_again) {
  TwoNodes world;
  const Tensor w = parameter("w", ones({}).to(world.alice));
  const Tensor loss = w.to(world.bob) * 3;
  world.simulator.pass(1s);
  world.simulator.cut("alice", "bob");
  BOOST_TEST(fails([&] { loss.backward(); }, {"alice's link to bob was lost"}));
  world.simulator.settle();
  const std::size_t direct = world.simulator.tally().with_tensors_between_nodes;
  BOOST_TEST(loss.backward().ok());
  BOOST_TEST(gradient(w) == Floats{3});
  BOOST_TEST(world.simulator.tally().with_tensors_between_nodes == direct + 1);
}

BOOST_AUTO_TEST_CASE(a_poisoned_root_fails_the_pass_though_no_derivative_reads_it) {
  TwoNodes world;
  const Tensor w = parameter("w", ones({1}).to(world.alice));
  const Tensor index = tensor<std::int64_t>({9}).to(world.alice);
  const Tensor loss = w + index_select(detach(w), 0, index);
  loss.to(world.bob);  // From now on the failure is bob's to report.
  BOOST_TEST(fails([&] { loss.backward(); }, {"changed no gradient", "gather", "on alice"}));
  BOOST_TEST(!w.grad());
}

BOOST_AUTO_TEST_CASE(a_driver_that_floods_a_node_with_transfers_harms_no_other) {
  for (const bool last_comes_over_the_link : {true, false}) {
    TwoNodes world;
    Simulator& simulator = world.simulator;
    Dispatcher& greedy = simulator.add_driver("greedy").dispatcher();
    const Place its_alice = simulator.reach("greedy", "alice");
    const Place its_bob = simulator.reach("greedy", "bob");
    const auto flood = [&](std::size_t count) {
      auto lock = greedy.lock();
      while (count-- > 0) greedy.push(lock, its_bob, Send{0, detail::next_id(), within_node});
    };
    const Tensor x = ones({}).to(its_alice);
    x.to(its_bob).item();
    flood(TensorExchange::max_waiting - (last_comes_over_the_link ? 0 : 1));
    simulator.settle();

    // This one is yet to cross the same link.
    simulator.pause("alice", worker_of(cpu()));
    const Tensor mine = (ones({}).to(world.alice) * 5).to(world.bob);
    const Tensor theirs = x.to(its_bob);
    if (!last_comes_over_the_link) flood(2);
    BOOST_TEST(fails([&] { theirs.item(); }, {"transfers wait to be received"}));
    simulator.pause("alice", worker_of(cpu()), false);
    BOOST_TEST(mine.item() == 5);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
