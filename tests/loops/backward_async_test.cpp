// backward_async on real nodes.

#include <csignal>
#include <deque>

#include "tests/loops/stages.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/metrics.hpp"
#include "tests/support/nodes.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using Future = std::future<BackwardReport>;

/// Three steps of six micro-batches. With `window` 0 each pass blocks. Futures that are still in
/// the window at the step get no get() before it.
Weights train(const Place& first, const Place& second, const Place& loss_place,
              std::size_t window) {
  manual_seed(3);
  TwoStages model(first, second);
  optim::Adam adam(model.parameters(), {.lr = 0.01});
  for (int step = 0; step < 3; ++step) {
    std::deque<Future> passes;
    adam.zero_grad();
    for (int i = 0; i < 6; ++i) {
      const Tensor loss = loss_of(model(batch_of(6 * step + i)).to(loss_place), i);
      if (window == 0) {
        loss.backward({.strict = true});
        continue;
      }
      passes.push_back(loss.backward_async({.strict = true, .check_values = step == 1}));
      if (passes.size() < window) continue;
      BOOST_TEST(passes.front().get().parameters.size() == 4U);
      passes.pop_front();
    }
    if (step == 2) optim::clip_grad_norm(model.parameters(), 0.1);
    adam.step();
    for (Future& pass : passes) BOOST_TEST(pass.get().ok());
  }
  return at_home(model.state_dict());
}

bool is_ready(const Future& pass, std::chrono::seconds limit) {
  return pass.wait_for(limit) == std::future_status::ready;
}

double seconds_on_page(const std::string& series) {
  const std::string page = metrics::text();
  return page.find('\n' + series) != std::string::npos ? metric(page, series) : 0;
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(asynchronous_backward, FreshThread)

WEFT_NODES_TEST(training_has_the_bits_of_blocking_passes) {
  const Place alice = nodes.start("alice");
  const Place bob = nodes.start("bob");
  const Place home;
  const Weights expected = train(home, home, home, 0);
  for (const auto& [first, second, loss] : std::vector<std::array<Place, 3>>{{alice, bob, bob},
                                                                             {alice, bob, home},
                                                                             {alice, bob, alice},
                                                                             {home, bob, bob},
                                                                             {alice, home, bob},
                                                                             {home, home, home}}) {
    for (const std::size_t window : {2, 100}) {
      BOOST_TEST(near(train(first, second, loss, window), expected));
    }
  }
  BOOST_TEST(nodes.log().find("gradient") == std::string::npos, nodes.log());
}

BOOST_AUTO_TEST_CASE(the_first_stage_runs_ahead_of_a_stopped_second_stage) {
  Nodes nodes(Where::processes);
  const Node alice = nodes.start("alice");
  const Node bob = nodes.start("bob");
  TwoStages model(alice, bob);
  loss_of(model(batch_of(0)), 0).backward();
  model.zero_grad();

  nodes.process("bob").signal(SIGSTOP);
  Future first = loss_of(model(batch_of(1)), 1).backward_async();
  const Tensor hidden = model.lower(batch_of(2));
  BOOST_TEST(hidden.values<float>().size() == 18U);
  Future second = loss_of(model.upper(hidden), 2).backward_async();
  BOOST_TEST(!is_ready(first, 0s));
  nodes.process("bob").signal(SIGCONT);

  BOOST_TEST(is_ready(second, patience));
  BOOST_TEST(first.get().ok());
  BOOST_TEST(second.get().ok());
}

WEFT_NODES_TEST(whatever_uses_a_gradient_waits_for_its_passes) {
  const Node alice = nodes.start("alice");
  const Node bob = nodes.start("bob");
  Tensor w = parameter("w", tensor<float>({1, 2}).to(alice));
  const auto loss = [&] { return sum((w * 3).to(bob)); };
  std::vector<Future> passes;

  passes.push_back(loss().backward_async());
  BOOST_TEST(gradient(w) == Floats({3, 3}));
  passes.push_back(loss().backward_async());
  w.zero_grad();
  BOOST_TEST(!w.grad());

  loss().backward_async();  // Dropped.
  passes.push_back(loss().backward_async());
  loss().backward();
  BOOST_TEST(gradient(w) == Floats({9, 9}));
  {
    const Tensor held = *w.grad();
    passes.push_back(loss().backward_async());
    BOOST_TEST(held.values<float>() == Floats({12, 12}));
  }

  const Tensor activation = (w * w).to(bob);
  activation.retain_grad();
  passes.push_back(activation.backward_async(tensor<float>({1, 5})));
  BOOST_TEST(gradient(activation) == Floats({1, 5}));

  w.zero_grad();
  passes.push_back(sum((w * w).to(bob)).backward_async({.strict = true}));
  {
    const NoGrad no_grad;
    w *= 10;
  }
  BOOST_TEST(gradient(w) == Floats({2, 4}));
  for (Future& pass : passes) BOOST_TEST(pass.get().ok());
}

WEFT_NODES_TEST(a_pass_that_fails_leaves_the_others_alone) {
  TwoStages model(nodes.start("alice"), nodes.start("bob"));
  model.eval();
  for (const int i : {0, 2}) loss_of(model(batch_of(i)), i).backward();
  const Weights expected = gradients_of(model.parameters());
  model.zero_grad();

  std::vector<Future> passes;
  passes.reserve(3);
  for (int i = 0; i < 3; ++i) {
    passes.push_back(loss_of(model(batch_of(i)), i, i == 1).backward_async());
  }
  BOOST_TEST(passes[2].get().ok());
  BOOST_TEST(fails([&] { passes[1].get(); }, {"changed no gradient", "bob"}));
  BOOST_TEST(passes[0].get().ok());
  BOOST_TEST(near(gradients_of(model.parameters()), expected));
  optim::SGD(model.parameters()).step();  // The program knows of the failure.
}

WEFT_NODES_TEST(a_failure_that_nobody_read_stops_the_step) {
  TwoStages model(nodes.start("alice"), nodes.start("bob"));
  optim::SGD sgd(model.parameters(), {.lr = 1});
  const Weights before = at_home(model.state_dict());
  const auto run = [&] {
    for (int i = 0; i < 2; ++i) loss_of(model(batch_of(i)), i, i == 0).backward_async();
  };

  run();
  BOOST_TEST(mentions(nodes.log(), {"backward at backward_async_test.cpp", "changed no gradient"}));
  BOOST_TEST(fails([&] { sgd.step(); }, {"the step at", "lack a pass of backward_async", "bob"}));
  run();
  BOOST_TEST(fails([&] { optim::clip_grad_norm(model.parameters(), 1); }, {"clipping at"}));
  BOOST_TEST(near(model.state_dict(), before));

  run();
  sgd.zero_grad();
  loss_of(model(batch_of(0)), 0).backward_async();
  sgd.step();
  BOOST_TEST(!near(model.state_dict(), before));
}

WEFT_NODES_TEST(each_pass_has_its_own_report) {
  TwoStages model(nodes.start("alice"), nodes.start("bob"));
  const auto cut = [&] { return loss_of(model.upper(detach(model.lower(batch_of(1)))), 1); };
  const Tensor first = loss_of(model(batch_of(0)), 0);
  const Tensor ahead = loss_of(model(batch_of(2)), 2);
  Future whole = first.backward_async({.strict = true});
  Future partial = cut().backward_async();
  Future refused = cut().backward_async({.strict = true});
  Future last = ahead.backward_async({.strict = true});

  BOOST_TEST(last.get().ok());
  BOOST_TEST(fails([&] { refused.get(); }, {"strict", "detach"}));
  BOOST_TEST(names(partial.get()) == "lower.linear.bias lower.linear.weight");
  BOOST_TEST(whole.get().ok());
  BOOST_TEST(fails([&] { (void)first.backward_async(); }, {"retain_graph"}));
  BOOST_TEST(fails([&] { (void)model(batch_of(0)).backward_async(); }, {"starting gradient"}));
}

WEFT_NODES_TEST(a_lost_node_fails_the_future) {
  const Node alice = nodes.start("alice");
  const Node bob = nodes.start("bob");
  TwoStages model(alice, bob);
  const std::vector losses{loss_of(model(batch_of(0)), 0), loss_of(model(batch_of(1)), 1)};
  bob.sync();
  const bool dies_in_flight = nodes.where() == Where::processes;
  dies_in_flight ? nodes.process("bob").signal(SIGSTOP) : nodes.kill(bob);
  std::array passes{losses[0].backward_async(), losses[1].backward_async()};
  if (dies_in_flight) nodes.kill(bob);

  for (Future& pass : passes) {
    BOOST_CHECK_EXCEPTION(pass.get(), BackwardError, [](const BackwardError& error) {
      return mentions(error.what(), {"bob was lost"}) && error.report().missing.size() == 4;
    });
  }
  BOOST_TEST(!model.lower.linear.weight.grad());
}

BOOST_AUTO_TEST_CASE(a_future_may_outlive_its_cluster) {
  Nodes nodes(Where::processes);
  const Node bob = nodes.start("bob");
  const Tensor w = parameter("w", ones({2}).to(bob));
  nodes.process("bob").signal(SIGSTOP);
  Future pass = sum(w * w).backward_async();
  nodes.destroy_cluster();
  BOOST_TEST(fails([&] { pass.get(); }, {"bob was lost"}));
}

BOOST_AUTO_TEST_CASE(a_node_counts_its_work_by_phase) {
  const auto busy = [](const std::string& phase) {
    return seconds_on_page("weft_node_busy_seconds_total{phase=\"" + phase + "\"}");
  };
  Cluster cluster;
  const Node alice = cluster.spawn("alice");
  const Tensor w = parameter("w", ones({4}).to(alice));
  optim::SGD sgd({w});
  std::array before{busy("forward"), busy("backward"), busy("optimizer")};
  const auto grown = [&] {
    alice.sync();
    const std::array now{busy("forward"), busy("backward"), busy("optimizer")};
    std::string phases;
    for (std::size_t i = 0; i < now.size(); ++i) phases += now[i] > before[i] ? "fbo"[i] : '-';
    before = now;
    return phases;
  };

  const Tensor loss = sum(w * w);
  BOOST_TEST(grown() == "f--");
  loss.backward();
  BOOST_TEST(grown().substr(1) == "b-");
  for (const bool is_first : {true, false}) {
    sgd.step();
    const std::string phases = grown();
    BOOST_TEST((is_first || phases == "--o"), phases);
  }
}

BOOST_AUTO_TEST_CASE(work_on_private_rows_is_not_timed) {
  Cluster cluster;
  const Node site = cluster.spawn(SiteConfig{
      .name = "site",
      .datasets = {{"rows", {.rows = Dataset(ones({4, 2})), .release = Release::activations}}}});
  const Dataset rows = site.dataset("rows");
  site.sync();
  const double before = seconds_on_page("weft_node_busy_seconds_total");
  const Tensor converted = rows.features().to(DType::float64);
  site.sync();
  BOOST_TEST(seconds_on_page("weft_node_busy_seconds_total") == before);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
