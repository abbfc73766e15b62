// Saving a loop's state, and restoring it after a node's death.

#include "tests/loops/stages.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/nodes.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

/// The loss is on the first node, and clipping crosses both, so a death leaves errors on either.
void take_step(
    TwoStages& model, optim::Optimizer& optimizer, int step,
    const std::function<void()>& before_update = [] {}) {
  optimizer.zero_grad();
  std::vector<std::future<BackwardReport>> passes;
  for (const int i : {2 * step, 2 * step + 1}) {
    const Tensor logits = model(batch_of(i)).to(model.lower.linear.weight.place());
    passes.push_back(loss_of(logits, i).backward_async({.strict = true}));
  }
  for (auto& pass : passes) pass.get();
  before_update();
  optim::clip_grad_norm(model.parameters(), 0.5);
  optimizer.step();
  optimizer.set_lr(optimizer.lr() * 0.9);
}

constexpr int steps = 6;

Weights unbroken_run(const optim::Options& options) {
  manual_seed(5);
  TwoStages model({}, {});
  optim::Optimizer optimizer(model.parameters(), options);
  for (int step = 0; step < steps; ++step) take_step(model, optimizer, step);
  return model.state_dict();
}

Weights through_a_file(const Weights& weights) {
  const Scratch scratch;
  save_weights(scratch / "state.safetensors", weights);
  return load_weights(scratch / "state.safetensors");
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(recovery, FreshThread)

WEFT_NODES_TEST(a_restored_run_ends_with_the_bits_of_an_unbroken_one) {
  const optim::AdamOptions options{.lr = 0.05};
  const Weights expected = unbroken_run(options);
  const Node alice = nodes.start("alice");
  for (const int way : {0, 1, 2, 3}) {
    BOOST_TEST_CONTEXT("way " << way) {
      const bool moves_first = way % 2 == 0;
      const bool dies_before_update = way < 2;
      const Node bob = nodes.start("bob" + std::to_string(way));
      manual_seed(5);
      TwoStages model(alice, bob);
      const Tensor handle = model.upper.linear.weight;
      optim::Adam adam(model.parameters(), options);
      for (int step = 0; step < 2; ++step) take_step(model, adam, step);
      const Weights weights = through_a_file(model.state_dict());
      const Weights lower = through_a_file(model.lower.state_dict());
      const Weights upper = through_a_file(model.upper.state_dict());
      const Weights moments = through_a_file(adam.state_dict());
      const Weights random = through_a_file({{"rng", get_rng_state()}});

      take_step(model, adam, 2);
      const auto go_on = [&] {
        if (!dies_before_update) nodes.kill(bob);
        take_step(model, adam, 3, [&] { nodes.kill(bob); });
        take_step(model, adam, 4);
      };
      BOOST_TEST(fails(go_on, {"bob", "was lost"}));

      const Node carol = nodes.start("carol" + std::to_string(way));
      if (moves_first) {
        model.upper.to(carol);
        model.load_state_dict(weights);
        adam.load_state_dict(moments);
      } else {
        adam.load_state_dict(moments);
        model.lower.load_state_dict(lower);
        model.upper.load_state_dict(upper, carol);
      }
      set_rng_state(random.at("rng"));
      BOOST_TEST((handle.place() == Place(carol)));
      BOOST_TEST(!handle.grad());
      for (int step = 2; step < steps; ++step) take_step(model, adam, step);
      BOOST_TEST(near(model.state_dict(), expected));
    }
  }
}

BOOST_AUTO_TEST_CASE(what_was_not_restored_says_so) {
  Nodes nodes(Where::in_process);
  const Node alice = nodes.start("alice");
  const Node bob = nodes.start("bob");
  TwoStages model(alice, bob);
  optim::Adam adam(model.parameters());
  take_step(model, adam, 0);
  const Weights on_nodes = model.state_dict();
  const Weights saved = at_home(on_nodes);
  const Weights moments = adam.state_dict();
  nodes.kill(bob);
  BOOST_TEST(fails([&] { bob.sync(); }, {"bob was lost"}));

  BOOST_TEST(fails([&] { model.load_state_dict(saved); }, {"bob was lost", "new place"}));
  BOOST_TEST(fails([&] { model.load_state_dict(on_nodes, alice); }, {"bob", "save it to a file"}));
  BOOST_TEST(fails([&] { adam.load_state_dict(moments); }, {"bob", "save it to a file"}));
  BOOST_TEST(fails([&] { model.load_state_dict({}, alice); }, {"they lack"}));
  BOOST_TEST(fails([&] { model.upper.to(bob); }, {"bob was lost"}));

  model.upper.to(alice);
  BOOST_TEST(mentions(nodes.log(), {"2 of the module's tensors", "load_state_dict"}));
  BOOST_TEST(fails([&] { model.upper.linear(batch_of(0).to(alice)); }, {"bob", "was lost"}));
  model.load_state_dict(saved);
  BOOST_TEST(fails([&] { take_step(model, adam, 1); },
                   {"state for upper.linear.weight", "bob", "load_state_dict"}));
}

BOOST_AUTO_TEST_CASE(loading_at_a_place_moves_a_living_module_with_its_gradients) {
  Cluster cluster;
  const Node bob = cluster.spawn("bob");
  Stage stage;
  stage.to(cluster.spawn("alice"));
  sum(stage(batch_of(0))).backward();
  const Weights gradients = gradients_of(stage.parameters());
  const Weights other = Stage().state_dict();
  stage.load_state_dict(other, bob);
  BOOST_TEST(near(stage.state_dict(), other));
  BOOST_TEST((stage.linear.weight.grad()->place() == Place(bob)));
  BOOST_TEST(near(gradients_of(stage.parameters()), gradients));
}

BOOST_AUTO_TEST_CASE(every_optimiser_continues_from_its_state) {
  Cluster cluster;
  const Node alice = cluster.spawn("alice");
  using Pair = std::pair<optim::Options, optim::Options>;
  for (const auto& [options, defaults] :
       {Pair{optim::SGDOptions{.lr = 0.1}, optim::SGDOptions{.momentum = 0.5}},
        Pair{optim::SGDOptions{0.1, 0.9, 0.01, true}, optim::SGDOptions{}},
        Pair{optim::AdamOptions{0.1, 0.8, 0.9, 1e-3, 0.1}, optim::AdamOptions{}},
        Pair{optim::AdamWOptions{.lr = 0.1}, optim::AdamWOptions{}}}) {
    for (const int saved_at : {0, 3}) {
      manual_seed(5);
      TwoStages first(alice, {});
      optim::Optimizer saving(first.parameters(), options);
      for (int step = 0; step < saved_at; ++step) take_step(first, saving, step);
      const Weights weights = first.state_dict();
      const Weights state = saving.state_dict();
      const Tensor random = get_rng_state();
      take_step(first, saving, saved_at);  // This must not change what was saved.

      TwoStages second({}, alice);
      optim::Optimizer loading(second.parameters(), defaults);
      take_step(second, loading, 0);
      second.load_state_dict(weights);
      loading.load_state_dict(saved_at == 0 ? through_a_file(state) : state);
      set_rng_state(random);
      for (int step = saved_at; step < steps; ++step) take_step(second, loading, step);
      BOOST_TEST(near(second.state_dict(), unbroken_run(options)));
    }
  }
}

BOOST_AUTO_TEST_CASE(parameters_of_one_name_keep_their_own_moments_and_counts) {
  const auto make = [] {
    return std::vector{parameter("w", ones({2})), parameter("w", ones({2})),
                       parameter("w#2", ones({2}))};
  };
  const std::vector<Tensor> all = make();
  optim::Adam adam(all, {.beta1 = 0.5});
  sum(all[0] * 2 + all[1] * 8).backward();
  adam.step();
  adam.zero_grad();
  sum(all[0] * 2).backward();
  adam.step();

  optim::Adam other(make());
  other.load_state_dict(through_a_file(adam.state_dict()));
  const Weights state = other.state_dict();
  BOOST_TEST(near(state, adam.state_dict()));
  BOOST_TEST(state.at("state.w.step").item() == 2);
  BOOST_TEST(state.at("state.w.exp_avg").values<float>() == Floats({1.5, 1.5}));
  BOOST_TEST(state.at("state.w#2.step").item() == 1);
  BOOST_TEST(state.at("state.w#2.exp_avg").values<float>() == Floats({4, 4}));
  BOOST_TEST(state.at("state.w#2#2.step").item() == 0);
}

BOOST_AUTO_TEST_CASE(a_state_that_does_not_fit_changes_nothing) {
  const Tensor w = parameter("w", ones({2}));
  optim::Adam adam({w}, {.lr = 0.5});
  sum(w * w).backward();
  adam.step();
  const Weights state = adam.state_dict();
  const auto refuses = [&](const std::string& key, const Tensor& value, std::string_view cause) {
    Weights changed = state;
    changed["Adam.lr"] = full({}, 0.25, DType::float64);
    changed[key] = value;
    if (!value.defined()) changed.erase(key);
    return fails([&] { adam.load_state_dict(changed); }, {cause, "recovery_test.cpp"});
  };
  BOOST_TEST(refuses("version", {}, "not an optimiser's state_dict()"));
  BOOST_TEST(refuses("version", full({}, 2), "version 2"));
  BOOST_TEST(refuses("Adam.beta2", full({}, 1), "beta2"));
  BOOST_TEST(refuses("Adam.eps", ones({2}), "one number"));
  BOOST_TEST(refuses("state.w.exp_avg", {}, "lacks \"state.w.exp_avg\""));
  BOOST_TEST(refuses("state.w.exp_avg", ones({3}), "[3]"));
  BOOST_TEST(refuses("state.w.exp_avg", ones({2}, DType::int64), "int64"));
  BOOST_TEST(refuses("state.w.exp_avg", zeros({0}), "is empty"));
  BOOST_TEST(refuses("state.w.step", full({}, -1), "not a count of steps"));
  BOOST_TEST(refuses("state.v.step", full({}, 1), "has no \"state.v.step\""));
  BOOST_TEST(fails([&] { adam.load_state_dict(optim::AdamW({w}).state_dict()); },
                   {"state of AdamW", "is Adam"}));
  BOOST_TEST(near(adam.state_dict(), state));
}

BOOST_AUTO_TEST_CASE(the_random_state_is_checked) {
  manual_seed(~std::uint64_t{0});
  rand({1});
  const Tensor state = get_rng_state();
  const Tensor next = rand({4});
  manual_seed(1);
  set_rng_state(state);
  BOOST_TEST(fails([] { set_rng_state(ones({3})); }, {"get_rng_state", "float32"}));
  BOOST_TEST(fails([] { set_rng_state(tensor<std::int64_t>({2, 0, 0})); }, {"version 2"}));
  BOOST_TEST(fails([] { set_rng_state(tensor<std::int64_t>({1, 0, -1})); }, {"-1 draws"}));
  BOOST_TEST(near(rand({4}), next));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
