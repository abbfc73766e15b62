// One backward pass over several nodes.

#include <csignal>
#include <future>
#include <weft/nn.hpp>

#include "actors/cluster/runtime.hpp"
#include "tests/actors/examples.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

/// Two linear layers over the input joined with the hidden state.
struct NameRnn : nn::Module {
  nn::Linear& to_hidden = add<nn::Linear>("to_hidden", 5 + 4, 4);
  nn::Linear& to_output = add<nn::Linear>("to_output", 5 + 4, 3);

  Tensor forward(const Tensor& letters) override {
    Tensor hidden = zeros({1, 4}, DType::float32, letters.place());
    Tensor output;
    for (std::int64_t i = 0; i < letters.size(0); ++i) {
      const Tensor joined = cat({slice(letters, 0, i, i + 1), hidden}, 1);
      hidden = to_hidden(joined);
      output = log_softmax(to_output(joined), 1);
    }
    return output;
  }
};

struct LstmCell : nn::Module {
  static constexpr std::int64_t width = 4;
  nn::Linear& gates = add<nn::Linear>("gates", 2 * width, 4 * width);

  void step(const Tensor& x, Tensor& hidden, Tensor& cell) {
    const Tensor all = gates(cat({x, hidden}, 1));
    const auto front_actor = [&](int i) { return slice(all, 1, i * width, (i + 1) * width); };
    cell = sigmoid(front_actor(1)) * cell + sigmoid(front_actor(0)) * tanh(front_actor(2));
    hidden = sigmoid(front_actor(3)) * tanh(cell);
  }
};

struct GreedyDecoder : nn::Module {
  nn::Embedding& embed = add<nn::Embedding>("embed", 6, LstmCell::width);
  LstmCell& lower = add<LstmCell>("lower");
  LstmCell& upper = add<LstmCell>("upper");
  nn::Linear& out = add<nn::Linear>("out", LstmCell::width, 6);
  Place chooser;

  Tensor forward(const Tensor& first) override {
    const Place here = first.place();
    std::vector<Tensor> state(4, zeros({2, LstmCell::width}, out.weight.dtype(), here));
    std::vector<Tensor> logits;
    Tensor word = first;
    for (int i = 0; i < 10; ++i) {
      lower.step(embed(word), state[0], state[1]);
      upper.step(state[0], state[2], state[3]);
      word = argmax(logits.emplace_back(out(state[2])).to(chooser), 1).to(here);
    }
    return softmax(cat(logits), 1);
  }
};

Weights gradients_of(const nn::Module& module) {
  Weights gradients;
  for (const Tensor& weight : module.parameters()) {
    if (const auto gradient = weight.grad()) gradients[weight.name()] = *gradient;
  }
  return gradients;
}

const Unreachable* find(const BackwardReport& report, std::string_view op) {
  const auto entry = std::ranges::find(report.unreachable, op, &Unreachable::op);
  return entry != report.unreachable.end() ? &*entry : nullptr;
}

/// Without waiting for the node's stream.
std::uint64_t tensors_now(const Node& node) {
  return node.state()->runtime->driver().describe(node).holdings.tensors;
}

template <class Action>
BackwardError backward_error(const Action& action) {
  try {
    action();
  } catch (const BackwardError& error) {
    return error;
  }
  throw std::runtime_error("backward did not fail");
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(passes, FreshThread)

WEFT_NODES_TEST(the_report_names_the_parameter_the_op_and_the_line) {
  const Node alice = nodes.start("alice");
  const Node bob = nodes.start("bob");
  const Tensor w = parameter("w", tensor<float>({1, 2, 3, 4}, {2, 2}).to(alice) / 10);
  const Tensor spare = parameter("spare", tensor<float>({5, 6}, {2}));

  const Tensor hidden = tanh(matmul(w, w) + w * w).to(bob);
  const int line = __LINE__ + 1;
  const Tensor choice = argmax(spare.to(bob), 0);
  const Tensor loss = sum(hidden - detach(hidden) * 0.5).to(nodes.cluster().home());
  const BackwardReport report = loss.backward();

  BOOST_TEST(
      to_string(report).starts_with("backward reached 1 of 2 parameters, over 3 nodes\n"
                                    "  argmax on bob, backward_test.cpp:" +
                                    std::to_string(line)));
  BOOST_TEST(mentions(to_dot(report), {"cluster_alice", "cluster_bob", "cluster_home"}));
  const Tensor local = parameter("local", w.to(Place()));
  sum(tanh(matmul(local, local) + local * local)).backward({.parameters = {{local}}});
  BOOST_TEST(w.grad()->place() == alice);
  BOOST_TEST(near(*w.grad(), *local.grad(), 1e-6));
}

WEFT_NODES_TEST(g1_an_unused_remote_result_is_reported_and_does_not_hang) {
  const Node bob = nodes.start("bob");
  for (const bool keeps_handle : {true, false}) {
    const Tensor a = parameter("a", tensor<float>({1, 2}));
    const Tensor b = parameter("b", tensor<float>({3, 4}));
    Tensor ignored = a.to(bob) + b.to(bob);
    if (!keeps_handle) ignored = Tensor();
    const BackwardReport report = sum(a * b).backward();
    BOOST_TEST(report.ok());
    BOOST_TEST(gradient(a) == (Floats{3, 4}));
    BOOST_TEST(gradient(b) == (Floats{1, 2}));
    const Unreachable* add = find(report, "add");
    BOOST_REQUIRE(add != nullptr);
    BOOST_TEST(add->node == "bob");
    BOOST_TEST(add->cause == Cause::unused);
  }
}

WEFT_NODES_TEST(g2_an_unrolled_rnn_gets_all_its_gradients) {
  const Node bob = nodes.start("bob");
  for (const int length : {6, 1}) {
    NameRnn local;
    NameRnn remote;
    remote.load_state_dict(local.state_dict());
    remote.to(bob);
    const Tensor letters = randn({length, 5});
    const Tensor label = tensor<std::int64_t>({2});
    nll_loss(local(letters), label).backward();
    const BackwardReport report = nll_loss(remote(letters.to(bob)), label.to(bob)).backward();
    BOOST_TEST(gradients_of(remote).size() == (length == 1 ? 2U : 4U));
    BOOST_TEST(near(gradients_of(remote), gradients_of(local)));
    BOOST_TEST(names(report) == (length == 1 ? "to_hidden.bias to_hidden.weight" : ""));
  }
}

WEFT_NODES_TEST(g3_a_greedy_decoder_gets_every_gradient) {
  const Node alice = nodes.start("alice");
  const Node bob = nodes.start("bob");
  manual_seed(3);
  GreedyDecoder local;
  local.to(DType::float64);
  const Tensor first = tensor<std::int64_t>({1, 4});
  const Tensor seed = randn({20, 6}, DType::float64);
  local(first).backward(seed);

  // The local gradient is right: it gives the slope along a random direction.
  const Weights start = local.state_dict();
  Weights direction;
  double slope = 0;
  for (const auto& [name, value] : gradients_of(local)) {
    direction[name] = randn(value.shape(), DType::float64);
    slope += sum(direction[name] * value).item();
  }
  const auto loss_at = [&](double distance) {
    const NoGrad no_grad;
    Weights moved;
    for (const auto& [name, value] : start) moved[name] = value + direction.at(name) * distance;
    GreedyDecoder model;
    model.to(DType::float64).load_state_dict(moved);
    return sum(model(first) * seed).item();
  };
  BOOST_TEST((loss_at(1e-6) - loss_at(-1e-6)) / 2e-6 == slope, boost::test_tools::tolerance(1e-6));

  for (const Node& chooser : {alice, bob}) {
    GreedyDecoder remote;
    remote.to(DType::float64).load_state_dict(start);
    remote.to(alice);
    remote.chooser = chooser;
    const BackwardReport report = remote(first.to(alice)).backward(seed);
    BOOST_TEST(report.ok());
    BOOST_TEST(near(gradients_of(remote), gradients_of(local), 1e-12));
    const Unreachable* choice = find(report, "argmax");
    BOOST_REQUIRE(choice != nullptr);
    BOOST_TEST(choice->node == chooser.name());
    BOOST_TEST(choice->count == 10U);
  }
  BOOST_TEST(nodes.log().find("no gradient") == std::string::npos);
}

WEFT_NODES_TEST(g4_one_backward_crosses_there_and_back) {
  const Node alice = nodes.start("alice");
  const Node bob = nodes.start("bob");
  const Tensor a = parameter("a", tensor<float>({1, 2, 3, 4}).to(alice));
  sum(pow(pow(a, 2).to(bob), 3).to(alice)).backward();
  BOOST_TEST(gradient(a) == (Floats{6, 192, 1458, 6144}));
}

WEFT_NODES_TEST(g5_roots_need_not_be_scalars_or_in_one_place) {
  const Node alice = nodes.start("alice");
  const Node bob = nodes.start("bob");
  const Tensor w = parameter("w", tensor<float>({1, 2}));
  const Tensor square = w.to(alice) * w.to(alice);
  BOOST_TEST(fails([&] { square.backward(ones({3}, DType::float32, alice)); }, {"[3]", "[2]"}));
  square.backward({.gradients = {tensor<float>({1, 10}).to(alice)}, .retain_graph = true});
  BOOST_TEST(gradient(w) == (Floats{2, 40}));
  backward({square, sum(square.to(bob)), w},
           {.gradients = {tensor<float>({1, 10}).to(bob), full({}, 100), ones({2})}});
  BOOST_TEST(gradient(w) == (Floats{205, 481}));
  BOOST_TEST(fails([&] { sum(square).backward(); }, {"mul", "retain_graph"}));
}

WEFT_NODES_TEST(g6_each_kind_of_cut_is_named) {
  const Node alice = nodes.start("alice");
  const Node bob = nodes.start("bob");
  const Tensor live = parameter("live", tensor<float>({1, 2}).to(bob));
  const auto check = [&](const std::function<Tensor(const Tensor&)>& cut, std::string_view op,
                         Cause cause, int line = __builtin_LINE()) {
    const Tensor w = parameter("w", tensor<float>({3, 4}).to(alice));
    const BackwardReport report = sum(live * cut((w * 2).to(bob))).backward();
    BOOST_REQUIRE_EQUAL(names(report), "w");
    const MissingGradient& lost = report.missing[0];
    BOOST_TEST(lost.node == "alice");
    BOOST_TEST(lost.cause == cause);
    BOOST_TEST(lost.op == op);
    BOOST_TEST(lost.op_node == "bob");
    BOOST_TEST(lost.location == (Source{"backward_test.cpp", line}));
    BOOST_TEST(!w.grad());
  };
  check([](const Tensor& x) { return argmax(x, 0); }, "argmax", Cause::not_differentiable);
  check([](const Tensor& x) { return lt(x, 7); }, "less", Cause::not_differentiable);
  check([](const Tensor& x) { return x.to(DType::int64); }, "cast", Cause::not_differentiable);
  check([](const Tensor& x) { return detach(x); }, "detach", Cause::detached);
  check([](const Tensor& x) { return NoGrad(), x + 1; }, "add", Cause::detached);
}

WEFT_NODES_TEST(g7_an_unused_head_keeps_every_bit) {
  const Node bob = nodes.start("bob");
  // Were the idle steps to touch the head or its momentum, the last step would differ.
  const auto train = [&](int idle_steps) {
    const Tensor body = parameter("body", tensor<float>({1, 2}).to(bob));
    const Tensor head = parameter("head", tensor<float>({3, 4}).to(bob));
    optim::SGD sgd({body, head}, {.lr = 0.1, .momentum = 0.9, .weight_decay = 0.1});
    const auto step = [&](const Tensor& loss) {
      sgd.zero_grad();
      BackwardReport report = loss.backward();
      sgd.step();
      return report;
    };
    step(sum(body * body + head * head));
    const Floats before = head.values<float>();
    for (int i = 0; i < idle_steps; ++i) {
      head* body;
      BOOST_TEST(names(step(sum(body * body))) == "head");
      BOOST_TEST(head.values<float>() == before);
    }
    step(sum(body * body + head * head));
    return head.values<float>();
  };
  BOOST_TEST(train(3) == train(0));
  BOOST_TEST(
      mentions(nodes.log(), {"no gradient reaches 1 parameter: head (bob)", "leaves it as it is"}));
}

WEFT_NODES_TEST(g8_a_chain_of_200000_remote_ops_fits_the_stack) {
  const Node bob = nodes.start("bob");
  const Tensor w = parameter("w", tensor<float>({1}).to(bob));
  const auto chain = [&] {
    Tensor x = w;
    for (int i = 0; i < 200'000; ++i) x = -x;
    return x;
  };
  BOOST_TEST(detach(chain()).item() == 1);
  chain().backward();
  BOOST_TEST(gradient(w) == Floats{1});
  BOOST_TEST(bob.holdings().tensors == 2U);
}

WEFT_NODES_TEST(g9_changing_a_kept_value_in_place_changes_no_gradient) {
  const Node bob = nodes.start("bob");
  Tensor w = parameter("w", tensor<float>({0, 2}).to(bob));
  Tensor x = tensor<float>({3, 5}).to(bob);
  Tensor y = w * x;
  const Tensor loss = sum(y * y + w * w);
  x += 100;
  y *= 0;
  {
    const NoGrad no_grad;
    w.assign(7);
  }
  loss.backward();
  BOOST_TEST(gradient(w) == (Floats{0, 104}));
}

WEFT_NODES_TEST(g10_a_handle_to_a_gradient_shows_later_sums) {
  const Node bob = nodes.start("bob");
  const Tensor w = parameter("w", tensor<float>({1, 2}).to(bob));
  const auto pass = [&] { sum((w * w).to(Place())).backward(); };
  pass();
  const Tensor handle = *w.grad();
  pass();
  pass();
  BOOST_TEST(handle.place() == bob);
  BOOST_TEST(handle.values<float>() == (Floats{6, 12}));
}

WEFT_NODES_TEST(g11_two_threads_add_to_shared_gradients) {
  const Node alice = nodes.start("alice");
  const Node bob = nodes.start("bob");
  const Tensor u = parameter("u", tensor<float>({2}).to(alice));
  const Tensor v = parameter("v", tensor<float>({3}).to(bob));
  // They cross the nodes in opposite orders, and through home.
  const auto passes = [](const Tensor& first, const Tensor& second, int weight) {
    int whole = 0;
    for (int i = 0; i < 50; ++i) {
      const Tensor product = (first * weight).to(Place()).to(second.place()) * second;
      whole += sum(product.to(first.place())).backward().ok() ? 1 : 0;
    }
    return whole;
  };
  auto other = std::async(std::launch::async, passes, v, u, 10);
  BOOST_TEST(passes(u, v, 1) == 50);
  BOOST_TEST(other.get() == 50);
  BOOST_TEST(gradient(u) == Floats{50 * 11 * 3});
  BOOST_TEST(gradient(v) == Floats{50 * 11 * 2});
}

WEFT_NODES_TEST(g12_ordinary_loops_raise_no_false_alarm_and_miss_none) {
  const Node alice = nodes.start("alice");
  const Node bob = nodes.start("bob");
  nn::Linear generator(2, 3);
  nn::Linear critic(3, 1);
  nn::RNNCell rnn(2, 3);
  generator.to(alice);
  critic.to(bob);
  rnn.to(bob);
  const auto noise = [](const Node& node) { return randn({4, 2}, DType::float32, node); };
  const auto fake = [&] { return generator(noise(alice)).to(bob); };
  const auto descend = [](nn::Module& module) {
    const NoGrad no_grad;
    for (Tensor& weight : module.parameters()) weight -= *weight.grad() * 0.01;
    module.zero_grad();
  };
  Tensor hidden = zeros({4, 3}, DType::float32, bob);

  const auto round = [&] {
    // A GAN.
    BOOST_TEST(mean(critic(detach(fake()))).backward({.parameters = critic.parameters()}).ok());
    descend(critic);
    BOOST_TEST(mean(-critic(fake())).backward({.parameters = generator.parameters()}).ok());
    descend(generator);
    // Validation, and then truncated backpropagation through time.
    {
      const NoGrad no_grad;
      mean(critic(fake())).item();
    }
    for (int i = 0; i < 3; ++i) hidden = rnn(noise(bob), hidden);
    BOOST_TEST(names(mean(hidden).backward()) == "");
    descend(rnn);
    hidden = detach(hidden);
    // Forward on another thread, whole and then cut.
    const auto whole = [&] { return mean(critic(fake())); };
    const auto cut = [&] { return mean(critic(detach(fake()))); };
    BOOST_TEST(names(std::async(std::launch::async, whole).get().backward()) == "");
    const BackwardReport report = std::async(std::launch::async, cut).get().backward();
    BOOST_TEST(names(report) == "bias weight");
    BOOST_TEST(report.missing.at(0).node == "alice");
  };
  round();
  const std::pair held(alice.holdings(), bob.holdings());
  for (int i = 0; i < 20; ++i) round();
  BOOST_TEST((std::pair(alice.holdings(), bob.holdings()) == held));
}

WEFT_NODES_TEST(g13_a_death_in_backward_changes_no_gradient) {
  nodes.options.threads = 4;
  const Node alice = nodes.start("alice");
  const Node bob = nodes.start("bob", published(8));
  const Node carol = nodes.start("carol");
  const Tensor behind = parameter("behind", tensor<float>({1}).to(alice));
  const Tensor there = parameter("there", tensor<float>({2}).to(bob));
  const Tensor beside = parameter("beside", tensor<float>({3}).to(carol));
  const Tensor here = parameter("here", tensor<float>({4}));
  const auto forward = [&] {
    return sum(((behind * 2).to(bob) * there).to(Place()) + (beside * 3).to(Place()) * here);
  };
  forward().backward();
  const Tensor loss = forward();

  // With its worker busy, bob cannot finish its share, while carol stages its own.
  Federation busy({bob}, endless_job());
  nodes.cluster().sync();
  const std::uint64_t carol_held = carol.holdings().tensors;
  busy.start_round();
  BOOST_REQUIRE(eventually([&] { return busy.progress() > 0; }));
  auto pass =
      std::async(std::launch::async, [&] { return backward_error([&] { loss.backward(); }); });
  BOOST_REQUIRE(eventually([&] { return tensors_now(carol) > carol_held; }));
  nodes.kill(bob);

  const BackwardError error = pass.get();
  BOOST_TEST(mentions(error.what(), {"bob was lost", "behind (alice)", "there (bob)"}));
  BOOST_TEST(names(error.report()) == "behind there");
  BOOST_TEST(error.report().missing[0].cause == Cause::node_lost);
  BOOST_TEST(gradient(behind) == Floats{4});
  BOOST_TEST(gradient(beside) == Floats{12});
  BOOST_TEST(gradient(here) == Floats{9});
  BOOST_TEST(carol.holdings().tensors == carol_held);
  // The survivors go on.
  sum((behind * 2).to(carol) * beside).backward();
  BOOST_TEST(gradient(behind) == Floats{10});
}

WEFT_NODES_TEST(a_node_that_is_lost_before_backward_gives_the_same_report) {
  const Node bob = nodes.start("bob");
  const Tensor w = parameter("w", tensor<float>({1}));
  const Tensor loss = sum(w.to(bob) * 2);
  nodes.kill(bob);
  BOOST_TEST(fails([&] { bob.sync(); }, {"bob was lost"}));
  const BackwardError error = backward_error([&] { loss.backward(); });
  BOOST_TEST(mentions(error.what(), {"bob was lost", "w (home)"}));
  BOOST_TEST(!w.grad());
}

BOOST_AUTO_TEST_CASE(g13_a_node_that_stops_fails_the_pass_by_its_silence) {
  Nodes nodes(Where::processes);
  nodes.options.heartbeat_timeout = 3s;
  const Node alice = nodes.start("alice");
  const Node bob = nodes.start("bob");
  const Tensor w = parameter("w", tensor<float>({1}).to(alice));
  const Tensor loss = sum(w.to(bob) * 2).to(Place());
  nodes.process("bob").signal(SIGSTOP);
  BOOST_TEST(
      mentions(backward_error([&] { loss.backward(); }).what(), {"bob was lost", "w (alice)"}));
  BOOST_TEST(!w.grad());
  BOOST_TEST(w.item() == 1);
}

WEFT_NODES_TEST(the_first_value_that_is_not_finite_is_named) {
  const Node alice = nodes.start("alice");
  const Node bob = nodes.start("bob");
  const Tensor w = parameter("w", tensor<float>({0, 4}).to(alice));
  const CheckFinite check;
  const std::string here = "backward_test.cpp:" + std::to_string(__LINE__ + 1);
  const Tensor nan = sum(log(w.to(bob) - 1).to(alice) * 2);
  BOOST_TEST(fails([&] { nan.item(); }, {"log: produced NaN", "on bob", here}));

  const std::string there = "backward_test.cpp:" + std::to_string(__LINE__ + 1);
  const Tensor steep = sum(sqrt((w * 2).to(bob)));
  BOOST_TEST(fails([&] { steep.backward(); }, {"backward of sqrt", "infinity", "on bob", there}));
  BOOST_TEST(!w.grad());
  nodes.cluster().sync();
}

WEFT_NODES_TEST(a_failure_in_forward_aborts_the_pass) {
  const Node bob = nodes.start("bob");
  nn::Linear layer(2, 3);
  layer.to(bob);
  const Tensor x = ones({1, 2}, DType::float32, bob);
  const Tensor loss = cross_entropy(layer(x), tensor<std::int64_t>({7}).to(bob));
  BOOST_TEST(mentions(backward_error([&] { loss.backward(); }).what(), {"7", "on bob"}));
  BOOST_TEST(gradients_of(layer).empty());
  BOOST_TEST(cross_entropy(layer(x), tensor<std::int64_t>({1}).to(bob)).backward().ok());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
