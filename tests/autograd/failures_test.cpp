// An update that fails on a node leaves the old values, as it does at home, and its error is thrown
// once.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>
#include <weft/weft.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/nodes.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/tensors.hpp"

using namespace weft;
using namespace weft::test;

namespace {

/// Two floats, from an op that fails for a bad index.
Tensor failing_values(const Place& node) {
  return index_select(ones({2}, DType::float32, node), 0, tensor<std::int64_t>({0, 9}).to(node));
}

Node start_small(Nodes& nodes, const std::string& name, std::uint64_t bytes) {
  return nodes.start(SiteConfig{.name = name, .limits = {.driver_bytes = bytes}});
}

/// Takes that many bytes of the node's quota while it lives.
Tensor filler(const Node& node, std::int64_t bytes) {
  return zeros({bytes}, DType::uint8, node);
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(failed_updates, FreshThread)

WEFT_NODES_TEST(a_bad_batch_is_skipped_as_at_home_wherever_the_loop_waits) {
  const Scratch scratch;
  const auto train = [&](const Place& place, bool reads_the_loss) {
    manual_seed(1);
    nn::Sequential net;
    net.then<nn::Embedding>(10, 4).then<nn::BatchNorm>(4).then<nn::Linear>(4, 1);
    net.to(place);
    optim::Adam adam(net.parameters(), {.lr = 0.05});
    int errors = 0;
    for (int i = 0; i < 8; ++i) {
      try {
        adam.zero_grad();
        const Tensor ids = tensor<std::int64_t>({1, i, i % 4 == 1 ? 99 : 9}).to(place);
        const Tensor loss = mean(pow(net(ids) - 1, 2));
        if (reads_the_loss) loss.item();
        loss.backward({.strict = true});
        adam.step();
      } catch (const Error& error) {
        BOOST_TEST(mentions(error.what(), {"99", "failures_test.cpp"}));
        ++errors;
      }
    }
    BOOST_TEST(errors == 2);
    save_weights(scratch / "net.safetensors", net.state_dict());
    Weights outcome = load_weights(scratch / "net.safetensors");
    const NoGrad no_grad;
    net.eval();
    outcome["evaluated"] = net(arange(3, place)).to(Place());
    return outcome;
  };
  const Node alice = nodes.start("alice");
  const Weights at_home = train({}, false);
  BOOST_TEST(at_home.at("1.num_batches_tracked").item() == 6);
  for (const bool reads_the_loss : {false, true}) {
    BOOST_TEST(near(train(alice, reads_the_loss), at_home));
    BOOST_CHECK_NO_THROW(nodes.cluster().sync());
  }
}

WEFT_NODES_TEST(an_op_in_place_leaves_the_old_value) {
  const Node alice = nodes.start("alice");
  Tensor x = tensor<float>({1, 2}).to(alice);
  x += failing_values(alice);
  x *= 3;
  BOOST_TEST(fails([&] { x.values<float>(); }, {"gather", "on alice", "failures_test.cpp"}));
  BOOST_TEST(x.values<float>() == (Floats{3, 6}));
  BOOST_CHECK_NO_THROW(nodes.cluster().sync());

  // The failure may come from another node.
  x.assign(failing_values(nodes.start("bob")).to(alice));
  BOOST_TEST(fails([&] { nodes.cluster().sync(); }, {"gather", "on bob"}));
  BOOST_CHECK_NO_THROW(nodes.cluster().sync());
  BOOST_TEST(x.values<float>() == (Floats{3, 6}));
}

WEFT_NODES_TEST(a_step_that_runs_out_of_memory_leaves_the_weights) {
  const Node alice = start_small(nodes, "alice", 140'000);
  nn::Linear layer(100, 100);
  const Weights before = layer.state_dict();
  layer.to(alice);
  {
    optim::Adam adam(layer.parameters());
    sum(layer(ones({1, 100}, DType::float32, alice))).backward();
    adam.step();
    BOOST_TEST(fails([&] { alice.sync(); }, {"quota", "changed nothing on alice"}));
    adam.zero_grad();
  }
  BOOST_TEST(near(layer.state_dict(), before));
  BOOST_TEST(alice.holdings().tensors == 2U);
}

WEFT_NODES_TEST(a_node_steps_all_or_none_and_the_error_says_which_nodes_stepped) {
  const Node alice = nodes.start("alice");
  const Node bob = start_small(nodes, "bob", 1'000'000);
  const auto make = [](const Place& place) {
    return std::vector{parameter("small", ones({2}, DType::float32, place)),
                       parameter("large", ones({10'000}, DType::float32, place))};
  };
  const auto pass = [](const std::vector<Tensor>& parameters, double scale) {
    Tensor loss = zeros({});
    for (const Tensor& w : parameters) loss = loss + sum(w * w * scale).to(Place());
    loss.backward({.strict = true});
  };
  for (const int failing_step : {0, 2}) {
    const std::vector<Tensor> on_alice = make(alice);
    const std::vector<Tensor> on_bob = make(bob);
    const std::vector<Tensor> all{on_alice[0], on_alice[1], on_bob[0], on_bob[1]};
    optim::Adam adam(all, {.lr = 0.1});
    for (int step = 0; step < 5; ++step) {
      adam.zero_grad();
      pass(all, step + 1);
      const Tensor in_the_way = filler(bob, step == failing_step ? 790'000 : 0);
      adam.step();
      if (step != failing_step) continue;
      BOOST_TEST(fails([&] { nodes.cluster().sync(); },
                       {"quota", "changed nothing on bob, and alice stepped"}));
      BOOST_CHECK_NO_THROW(nodes.cluster().sync());
    }

    // Adam's moments and its count of steps go with the weights.
    for (const bool skips : {false, true}) {
      const std::vector<Tensor> expected = make({});
      optim::Adam plain(expected, {.lr = 0.1});
      for (int step = 0; step < 5; ++step) {
        plain.zero_grad();
        pass(expected, step + 1);
        if (!skips || step != failing_step) plain.step();
      }
      const NoGrad no_grad;
      for (const int i : {0, 1}) BOOST_TEST(near((skips ? on_bob : on_alice)[i], expected[i]));
    }
  }
}

WEFT_NODES_TEST(a_module_that_does_not_fit_a_node_stays_where_it_was) {
  const Node alice = start_small(nodes, "alice", 60'000);
  nn::Sequential net;
  net.then<nn::Linear>(100, 100).then<nn::Linear>(100, 100);
  const Weights before = net.state_dict();
  BOOST_TEST(fails([&] { net.to(alice); }, {"stays as it was", "quota"}));
  for (const Tensor& w : net.parameters()) BOOST_TEST(w.place().is_home());
  BOOST_TEST(near(net.state_dict(), before));
  BOOST_CHECK_NO_THROW(nodes.cluster().sync());
  BOOST_TEST(alice.holdings().tensors == 0U);
}

WEFT_NODES_TEST(weights_that_do_not_fit_a_node_are_not_loaded_in_part) {
  const Node alice = start_small(nodes, "alice", 60'000);
  nn::Linear layer(100, 100);
  const Weights before = layer.state_dict();
  layer.to(alice);
  BOOST_TEST(fails(
      [&] {
        layer.load_state_dict(nn::Linear(100, 100).state_dict());
        alice.sync();
      },
      {"quota"}));
  BOOST_TEST(near(layer.state_dict(), before));
}

WEFT_NODES_TEST(a_pass_with_no_room_for_its_sums_leaves_the_gradients) {
  const Node alice = start_small(nodes, "alice", 1'000'000);
  const Tensor small = parameter("small", ones({2}, DType::float32, alice));
  const Tensor large = parameter("large", ones({25'000}, DType::float32, alice));
  const auto pass = [&] {
    (sum(small) + sum(large)).backward();
    alice.sync();
  };
  pass();
  {
    const Tensor in_the_way = filler(alice, 650'000);
    BOOST_TEST(fails(pass, {"quota"}));
  }
  BOOST_TEST(near(small.grad().value(), ones({2})));
  BOOST_TEST(near(large.grad().value(), ones({25'000})));
  pass();
  BOOST_TEST(near(large.grad().value(), full({25'000}, 2)));
}

WEFT_NODES_TEST(asking_for_a_gpu_that_is_not_there_harms_nothing) {
  const Node alice = nodes.start("alice");
  BOOST_TEST(fails([&] { alice.cuda(63); }, {"alice has no cuda:63"}));
  for (int i = 0; i < 2; ++i) {
    BOOST_TEST(sum(ones({2}, DType::float32, alice)).item() == 2);
    BOOST_CHECK_NO_THROW(alice.sync());
    BOOST_CHECK_NO_THROW(nodes.cluster().sync());
  }
}

BOOST_AUTO_TEST_SUITE_END()
