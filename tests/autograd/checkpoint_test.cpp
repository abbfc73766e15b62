#include <cstdint>
#include <set>
#include <string>
#include <vector>
#include <weft/weft.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/nodes.hpp"
#include "tests/support/samples.hpp"
#include "tests/support/tensors.hpp"

using namespace weft;
using namespace weft::test;

namespace {

using Tensors = std::vector<Tensor>;

/// Two halves with dropout and a batch norm, which may be in different places.
struct Block : nn::Module {
  nn::Linear& first = add<nn::Linear>("first", 4, 6);
  nn::BatchNorm1d& norm = add<nn::BatchNorm1d>("norm", 6);
  nn::Linear& second = add<nn::Linear>("second", 6, 4);

  Tensor forward(const Tensor& x) override {
    const Tensor hidden = dropout(gelu(norm(first(x))), 0.3).to(second.weight.place());
    const Tensor gated = hidden * gt(hidden, 0.1) + detach(tanh(hidden));
    return x + dropout(second(gated), 0.3).to(x.place());
  }
};

/// The gradients and the state after a pass through two calls of a block.
Weights outcome(const Place& front, const Place& back, bool checkpointed, bool with_penalty) {
  manual_seed(4);
  Block block;
  block.to(front).train();
  block.second.to(back);
  const auto call = [&](const Tensor& x) { return checkpointed ? checkpoint(block, x) : block(x); };
  const Tensor x = track_grad(randn({5, 4}).to(front));
  Tensor loss = sum(sin(call(call(x))));
  if (with_penalty) loss = loss + sum(pow(grad(loss, x), 2));
  loss.backward({.strict = true});
  Weights all = block.state_dict();
  for (const Tensor& w : block.parameters()) all["gradient of " + w.name()] = w.grad().value();
  all["gradient of x"] = x.grad().value();
  all["next random number"] = rand({});
  return all;
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(checkpointing, FreshThread)

WEFT_NODES_TEST(a_block_with_dropout_and_batch_norm_gives_the_plain_gradients) {
  const Node alice = nodes.start("alice");
  const Node bob = nodes.start("bob");
  for (const bool with_penalty : {false, true}) {
    const Weights plain = outcome({}, {}, false, with_penalty);
    BOOST_TEST(plain.at("norm.num_batches_tracked").item() == 2);
    BOOST_TEST(near(outcome({}, {}, true, with_penalty), plain, 1e-5));
    BOOST_TEST(near(outcome(alice, alice, true, with_penalty), plain, 1e-5));
    BOOST_TEST(near(outcome(alice, bob, true, with_penalty), plain, 1e-5));
  }
  BOOST_TEST(alice.holdings().tensors + bob.holdings().tensors == 0U);
}

BOOST_AUTO_TEST_CASE(every_op_gives_the_same_bits_in_a_block) {
  for (const Sample& sample : samples(DType::float32)) {
    BOOST_TEST_INFO_SCOPE(sample.name);
    Sample inside = sample;
    inside.function = [&](const Tensors& x) {
      return checkpoint([&] { return sample.function(x); });
    };
    BOOST_TEST(difference(run(inside), run(sample)) == "");
  }
}

WEFT_NODES_TEST(a_block_keeps_none_of_its_activations) {
  constexpr std::uint64_t activation = 1000 * sizeof(float);
  const Node bob = nodes.start("bob");
  const Tensor w = parameter("w", ones({1000}).to(bob));
  const auto deep = [](Tensor x) {
    for (int i = 0; i < 10; ++i) x = dropout(tanh(x), 0.1);
    return sum(x);
  };
  const auto activations_held = [&] { return bob.holdings().bytes / activation - 1; };
  Tensor loss = deep(w);
  BOOST_TEST(activations_held() >= 20U);
  loss = checkpoint(deep, w);
  BOOST_TEST(activations_held() == 0U);
  loss = checkpoint([&] { return checkpoint(deep, w * 2) + deep(w); });
  BOOST_TEST(activations_held() == 0U);
  loss.backward({.retain_graph = true});
  BOOST_TEST(activations_held() == 1U);  // The gradient.

  const Tensor once = w.grad().value().to(Place());
  loss.backward();
  BOOST_TEST(near(w.grad().value(), once * 2));
  BOOST_TEST(fails([&] { loss.backward(); }, {"retain_graph"}));
}

WEFT_NODES_TEST(blocks_let_a_pass_fit_a_quota_that_it_would_exceed) {
  const Node bob = nodes.start(SiteConfig{.name = "bob", .limits = {.driver_bytes = 4'000'000}});
  const Tensor w = parameter("w", ones({25'000}).to(bob));  // The quota has room for 40 of these.
  const auto block = [](Tensor x) {
    for (int i = 0; i < 8; ++i) x = tanh(x);
    return x;
  };
  const auto pass = [&](bool checkpointed) {
    Tensor x = w;
    for (int i = 0; i < 8; ++i) x = checkpointed ? checkpoint(block, x) : block(x);
    sum(x).backward();
  };
  BOOST_CHECK_NO_THROW(pass(true));
  BOOST_TEST(fails([&] { pass(false); }, {"quota"}));
}

BOOST_AUTO_TEST_CASE(it_computes_again_from_the_values_that_forward_saw) {
  const Tensor w = parameter("w", tensor<float>({1, 2}));
  Tensor scale = tensor<float>({3, 4});
  const Tensors results = checkpoint([&] {
    Tensor y = w * scale;
    y *= y;
    return Tensors{y, y * w, argmax(y, 0)};
  });
  scale += 100;
  results[0].retain_grad();
  sum(results[1]).backward();
  BOOST_TEST(gradient(w) == (Floats{27, 192}));
  BOOST_TEST(gradient(results[0]) == (Floats{1, 2}));
}

BOOST_AUTO_TEST_CASE(the_report_sees_into_a_block) {
  const Tensor used = parameter("used", ones({2}));
  const Tensor cut = parameter("cut", ones({2}));
  const Tensor spare = parameter("spare", ones({2}));
  const int line = __LINE__ + 1;
  const auto hidden = [&] { return detach(exp(cut)); };
  const auto function = [&](const Tensor& x) {
    return checkpoint([&] { return Tensors{tanh(x * used) * hidden(), x * spare}; })[0];
  };
  for (const BackwardReport& report :
       {sum(function(ones({2}))).backward(), trace(function, {"x", {2}}).gradient_report()}) {
    BOOST_TEST_REQUIRE(names(report) == "cut spare");
    BOOST_TEST(report.missing[0].cause == Cause::detached);
    BOOST_TEST(report.missing[0].location.line == line);
    BOOST_TEST(report.missing[1].cause == Cause::unused);
  }
}

BOOST_AUTO_TEST_CASE(a_block_that_throws_is_closed) {
  const Tensor w = parameter("w", ones({2}));
  BOOST_TEST(fails([&] { checkpoint([&] { return exp(w) + ones({3}); }); }, {"[3]"}));
  const Tensor loss = sum(w + w);
  loss.backward();
  BOOST_CHECK_NO_THROW(loss.backward());  // In a block it would be spent.
}

BOOST_AUTO_TEST_SUITE_END()
