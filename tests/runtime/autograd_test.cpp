// Autograd at home. The cases that involve nodes are in tests/actors.

#include <thread>
#include <weft/autograd.hpp>
#include <weft/interceptor.hpp>
#include <weft/nn.hpp>
#include <weft/ops.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

using namespace weft;
using namespace weft::test;

BOOST_FIXTURE_TEST_SUITE(autograd, FreshThread)

BOOST_AUTO_TEST_CASE(gradients_sum_over_paths_and_broadcasts) {
  const Tensor w = parameter("w", tensor<float>({1, 2}));
  const Tensor x = tensor<float>({1, 2, 3, 4, 5, 6}, {3, 2});
  BOOST_TEST(sum(w * x + w * w).backward().ok());
  BOOST_TEST(gradient(w) == (Floats{9 + 6, 12 + 12}));
}

BOOST_AUTO_TEST_CASE(several_roots_with_their_own_gradients) {
  const Tensor w = parameter("w", tensor<float>({1, 2}));
  const Tensor square = w * w;
  backward({square, sum(square), w},
           {.gradients = {tensor<float>({1, 10}), full({}, 100), tensor<double>({0.5, 0.25})}});
  BOOST_TEST(gradient(w) == (Floats{202.5, 440.25}));
  BOOST_TEST(fails([&] { (w * 2).backward(); }, {"[2]", "needs a starting gradient"}));
  BOOST_TEST(fails([&] { sum(ones({2})).backward({.parameters = std::vector<Tensor>()}); },
                   {"no trainable parameter"}));
}

BOOST_AUTO_TEST_CASE(a_second_pass_needs_retain_graph) {
  const Tensor w = parameter("w", tensor<float>({3}));
  const Tensor loss = sum(w * w);
  loss.backward({.retain_graph = true});
  loss.backward();
  BOOST_TEST(fails([&] { loss.backward(); }, {"mul", "retain_graph"}));
  BOOST_TEST(gradient(w) == Floats{12});
}

BOOST_AUTO_TEST_CASE(g8_a_chain_of_200000_ops_fits_the_stack) {
  const Tensor w = parameter("w", tensor<float>({1}));
  const auto chain = [&] {
    Tensor x = w;
    for (int i = 0; i < 200'000; ++i) x = -x;
    return x;
  };
  BOOST_TEST(detach(chain()).item() == 1);
  chain().backward();
  BOOST_TEST(gradient(w) == Floats{1});
}

BOOST_AUTO_TEST_CASE(in_place_ops_keep_identity_and_history) {
  Tensor w = parameter("w", tensor<float>({2}));
  BOOST_TEST(fails([&] { w += 1; }, {"w", "NoGrad"}));
  Tensor total = zeros({1});
  const Tensor alias = total;
  total.assign(w);
  total *= total;
  BOOST_TEST(alias.item() == 4);
  alias.backward();
  BOOST_TEST(gradient(w) == Floats{4});

  Tensor counter = tensor<std::int64_t>({1, 2});
  BOOST_TEST(fails([&] { counter /= 2; }, {"int64", "float32", "in place"}));
  BOOST_TEST(fails([&] { counter += ones({2, 2}, DType::int64); }, {"[2, 2]", "[2]"}));
}

BOOST_AUTO_TEST_CASE(a_parameter_that_changes_between_two_uses_gets_both_gradients) {
  Tensor w = parameter("w", tensor<float>({2}));
  const Tensor before = w * w;
  {
    const NoGrad no_grad;
    w.assign(5);
  }
  (before + w * w).backward();
  BOOST_TEST(gradient(w) == Floats{4 + 10});
}

BOOST_AUTO_TEST_CASE(strict_throws_the_report_and_changes_nothing) {
  const Tensor w = parameter("w", tensor<float>({1}));
  const Tensor v = parameter("v", tensor<float>({1}));
  try {
    (w * detach(v)).backward({.strict = true});
    BOOST_FAIL("nothing was thrown");
  } catch (const BackwardError& error) {
    BOOST_TEST(names(error.report()) == "v");
    BOOST_TEST(mentions(error.what(), {"v (home)", "detach"}));
  }
  BOOST_TEST(!w.grad());
}

BOOST_AUTO_TEST_CASE(a_missing_parameter_is_logged_once_for_each_cause) {
  const Tensor w = parameter("w", tensor<float>({1}));
  const Tensor v = parameter("v", tensor<float>({1}));
  for (int i = 0; i < 3; ++i) (w * detach(v)).backward();
  for (int i = 0; i < 3; ++i) (w * gt(v, 0)).backward();
  BOOST_REQUIRE(warnings().size() == 2);
  BOOST_TEST(mentions(warnings()[1], {"no gradient reaches 1 parameter: v (home)", "less"}));
}

BOOST_AUTO_TEST_CASE(frozen_parameters_are_information) {
  nn::Sequential net;
  net.then<nn::Linear>(2, 2).then<nn::Linear>(2, 1);
  for (Tensor& frozen : net[0].parameters()) frozen.set_requires_grad(false);
  const BackwardReport report = sum(net(ones({1, 2}))).backward();
  BOOST_TEST(report.ok());
  BOOST_TEST(report.frozen.size() == 2);
  BOOST_TEST(!net.parameters()[0].grad());
}

BOOST_AUTO_TEST_CASE(a_cut_inside_a_module_has_its_line_and_path) {
  struct Gate : nn::Module {
    nn::Linear& score = add<nn::Linear>("score", 2, 2);
    int line = 0;
    Tensor forward(const Tensor& x) override { return (line = __LINE__, x * gt(score(x), 0)); }
  };
  nn::Sequential net;
  net.then<nn::Linear>(2, 2).then<Gate>();
  const BackwardReport report = sum(net(ones({1, 2}))).backward();
  BOOST_REQUIRE(names(report) == "1.score.bias 1.score.weight");
  BOOST_TEST(report.missing[0].location ==
             (Source{"autograd_test.cpp", static_cast<Gate&>(net[1]).line, "1"}));
}

BOOST_AUTO_TEST_CASE(the_report_as_text_json_and_picture) {
  const Tensor w = parameter("w", tensor<float>({1}));
  const Tensor odd = parameter("a \"b\"\n", tensor<float>({5, 6}));
  const std::string line = std::to_string(__LINE__ + 1);
  const Tensor choice = argmax(odd * 2, 0);
  const BackwardReport report = (w * w).backward();
  const std::string at = "autograd_test.cpp:" + line;
  const std::string fault =
      "backward reached 1 of 2 parameters, over 1 node\n  argmax on home, " + at +
      ", has no useful derivative, so no gradient reaches 1 parameter:\n"
      "    a \"b\"\\x0a (home)\n"
      "    Use a smooth op, or a straight-through estimator: x + detach(f(x) - x).\n";
  const auto note = [&](const std::string& op) {
    return "  note: did not reach " + op + " on home, " + at + " (no derivative leads back)\n";
  };
  BOOST_TEST(to_string(report) == fault);
  BOOST_TEST(to_string(report, {.notes = true}) == fault + note("mul") + note("argmax"));
  BOOST_TEST(mentions(to_json(report),
                      {R"("ok":false)", R"("name":"a \"b\"\n","node":"home")",
                       R"("cause":"not_differentiable","op":"argmax")", "\"line\":" + line}));
  BOOST_TEST(mentions(to_dot(report), {"subgraph \"cluster_home\"", R"(label="a \"b\"\\x0a\nno)",
                                       "v0 -> v2;", "v1 -> v3 [style=dashed", "v3 -> v4 [style"}));
}

BOOST_AUTO_TEST_CASE(an_interceptor_replaces_add_by_subtract_within_its_scope) {
  const Tensor w = parameter("w", tensor<float>({5}));
  const Tensor x = tensor<float>({3});
  std::vector<Op> seen;
  const Interceptor watcher([&](const Call& call) {
    seen.push_back(call.op);
    return dispatch(call);
  });
  {
    const Interceptor swap([](Call call) {
      if (call.op == Op::add) call.op = Op::sub;
      return dispatch(call);
    });
    const Tensor difference = x + w;
    BOOST_TEST(difference.item() == -2);
    difference.backward();
    BOOST_TEST(gradient(w) == Floats{-1});
    double elsewhere = 0;
    std::thread([&] { elsewhere = (x + x).item(); }).join();
    BOOST_TEST(elsewhere == 6);
  }
  BOOST_TEST((x + x).item() == 6);
  BOOST_TEST((seen == std::vector{Op::sub, Op::add}));

  const Interceptor silent([](const Call&) { return std::vector<Tensor>(); });
  BOOST_TEST(fails([&] { relu(x); }, {"interceptor gave 0 outputs for relu"}));
}

BOOST_AUTO_TEST_CASE(state_dicts_load_whole_or_not_at_all) {
  nn::Linear layer(2, 1);
  const Weights before = layer.state_dict();
  BOOST_TEST(fails([&] { layer.load_state_dict({{"weight", ones({1, 2})}, {"bias", ones({2})}}); },
                   {"\"bias\" is float32[2]", "float32[1]"}));
  BOOST_TEST(fails([&] { layer.load_state_dict({{"weight", ones({1, 2})}, {"b", ones({1})}}); },
                   {"lack \"bias\"", "has no \"b\""}));
  BOOST_TEST(layer.weight.values<float>() == before.at("weight").values<float>());
  layer.load_state_dict({{"weight", ones({1, 2}, DType::float64)}, {"bias", ones({1})}});
  BOOST_TEST(layer(tensor<float>({2, 3}, {1, 2})).item() == 6);
  BOOST_TEST(before.at("bias").item() != 1);
}

BOOST_AUTO_TEST_CASE(bad_tensors_are_refused) {
  BOOST_TEST(fails([] { tensor<float>({1, 2, 3}, {2, 2}); }, {"3 values", "[2, 2]"}));
  BOOST_TEST(fails([] { zeros({-1}); }, {"negative"}));
  BOOST_TEST(fails([] { zeros({1LL << 40, 1LL << 40}); }, {"too large"}));
  BOOST_TEST(fails([] { zeros({batch}); }, {"only while a plan is traced"}));
  BOOST_TEST(fails([] { relu(Tensor()); }, {"undefined", "autograd_test.cpp"}));
  BOOST_TEST(fails([] { ones({2}).item(); }, {"float32[2]", "one element"}));
  BOOST_TEST(fails([] { parameter("p", arange(2)); }, {"floating"}));
}

BOOST_AUTO_TEST_SUITE_END()
