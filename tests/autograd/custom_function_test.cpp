#include <vector>
#include <weft/weft.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/nodes.hpp"
#include "tests/support/tensors.hpp"

using namespace weft;
using namespace weft::test;

namespace {

using T = const Tensor&;
using Tensors = std::vector<Tensor>;
using Ts = const Tensors&;

Tensor same(T x) {
  return x;
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(custom_functions, FreshThread)

WEFT_NODES_TEST(the_derivative_runs_where_the_inputs_are) {
  const CustomFunction binarize([](T x) { return sign(x); },
                                [](T x, T, T g) { return where(le(abs(x), 1), g, 0); });
  const CustomFunction reversal(same, [](T, T, T g) { return -g; });
  const Node alice = nodes.start("alice");
  const Node bob = nodes.start("bob");
  {
    const Tensor w = parameter("w", tensor<float>({-0.5, 0.25, 3}).to(alice));
    const Tensor y = reversal(binarize(w).to(bob)) * tensor<float>({2, 3, 4}).to(bob);
    const BackwardReport report = sum(y).backward({.strict = true});
    BOOST_TEST(y.values<float>() == (Floats{-2, 3, 4}));
    BOOST_TEST(gradient(w) == (Floats{-2, -3, 0}));
    BOOST_TEST(report.unreachable.empty());
  }
  BOOST_TEST(alice.holdings().tensors + bob.holdings().tensors == 0U);
}

BOOST_AUTO_TEST_CASE(it_may_have_several_inputs_and_outputs) {
  const CustomFunction pick(
      [](Ts x) { return Tensors{x[0] * x[1], index_select(x[0], 0, x[2]), argmax(x[0], 0)}; },
      [](Ts x, Ts, Ts g) { return Tensors{g[0] * x[1] + sum(g[1]), g[0] * x[0], {}}; });
  const Tensor a = parameter("a", tensor<float>({1, 2}));
  const Tensor b = parameter("b", tensor<float>({3, 4}));
  const Tensors y = pick.run({a, b, arange(1)});
  BOOST_TEST(!y[2].requires_grad());
  sum(y[0]).backward({.retain_graph = true, .strict = true});
  BOOST_TEST(gradient(a) == (Floats{3, 4}));
  sum(y[1]).backward();
  BOOST_TEST(gradient(a) == (Floats{4, 5}));
  BOOST_TEST(gradient(b) == (Floats{1, 2}));
}

BOOST_AUTO_TEST_CASE(what_gets_no_gradient_from_it_is_reported) {
  const Tensor a = parameter("a", ones({2}));
  const Tensor omitted = parameter("omitted", ones({2}));
  const Tensor captured = parameter("captured", ones({2}));
  const CustomFunction product([&](Ts x) { return Tensors{x[0] * x[1] * captured}; },
                               [&](Ts x, Ts, Ts g) { return Tensors{g[0] * x[1] * captured, {}}; });
  const auto function = [&](T x) { return product.run({x * a, omitted})[0]; };
  for (const BackwardReport& report :
       {sum(function(ones({2}))).backward(), trace(function, {"x", {2}}).gradient_report()}) {
    BOOST_TEST_REQUIRE(names(report) == "captured omitted");
    for (const MissingGradient& missing : report.missing) {
      BOOST_TEST(missing.cause == Cause::detached);
      BOOST_TEST(missing.location.file == "custom_function_test.cpp");
    }
  }
}

BOOST_AUTO_TEST_CASE(backward_is_recorded_only_if_a_gradient_can_flow) {
  int calls = 0;
  const CustomFunction counted(same, [&](T, T, T g) { return ++calls, g; });
  const Tensor w = parameter("w", ones({1}));
  counted(ones({1}));
  {
    const NoGrad no_grad;
    BOOST_TEST(!counted(w).requires_grad());
  }
  BOOST_TEST(calls == 0);
  counted(w).backward();
  BOOST_TEST(calls == 1);
}

WEFT_NODES_TEST(its_derivative_may_call_it) {
  const CustomFunction triple([](T x) { return x * 3; },
                              [&triple](T, T, T g) { return triple(g); });
  const Tensor x = parameter("x", tensor<float>({2}).to(nodes.start("bob")));
  const Tensor first = grad(pow(triple(x), 4), x);
  BOOST_TEST(first.item() == 81 * 4 * 8);
  first.backward({.retain_graph = true});
  BOOST_TEST(gradient(x) == Floats{81 * 12 * 4});
  const Tensor third = grad(grad(first, x), x);
  BOOST_TEST(third.item() == 81 * 24 * 2);

  // Each of these has a call that lies one level deeper.
  Tensor deep = triple(x);
  for (int order = 0; order < 3; ++order) deep = grad(deep * deep, x);
  BOOST_TEST(fails([&] { grad(deep, x); }, {"custom_function", "too deep"}));
  BOOST_TEST(fails([&] { deep.backward(); }, {"custom_function", "so high an order"}));
}

BOOST_AUTO_TEST_CASE(a_captured_tensor_allows_only_a_first_derivative) {
  Tensor saved;
  const CustomFunction sine(
      [&](T x) {
        saved = cos(x);
        return sin(x);
      },
      [&](T, T, T g) { return g * saved; });
  const Tensor x = parameter("x", tensor<float>({0.5, 1}));
  const Tensor expected = cos(detach(x));
  BOOST_TEST(near(grad(sum(sine(x)), x, {.create_graph = false}), expected));
  const auto refused = {std::string_view("custom_function at custom_function_test.cpp"),
                        std::string_view("no second derivative"), std::string_view("captured")};
  BOOST_TEST(fails([&] { grad(sum(sine(x)), x); }, refused));

  const auto slope = [&](bool create_graph) {
    return trace([&](T in) { return grad(sum(sine(in)), in, {.create_graph = create_graph}); },
                 {"x", {batch}});
  };
  BOOST_TEST(near(slope(false)(detach(x)), expected));
  BOOST_TEST(fails([&] { slope(true); }, refused));
}

BOOST_AUTO_TEST_CASE(mistakes_are_named_at_the_call) {
  const Tensor w = parameter("w", ones({2}));
  const auto call = [&](Tensor (*backward)(T, T, T)) {
    return [&w, backward] { CustomFunction(same, backward)(w); };
  };
  BOOST_TEST(fails(call([](T, T, T g) { return sum(g); }),
                   {"float32[] for input 0", "float32[2]", "custom_function_test.cpp"}));
  BOOST_TEST(fails(call([](T, T, T g) { return g * sum(g).item(); }), {"cannot be read"}));
  BOOST_TEST(fails(call([](T, T, T g) { return dropout(g, 0.5); }), {"random numbers"}));
  BOOST_TEST(fails(call([](T x, T, T) { return grad(sum(x * x), x); }), {"cannot use grad"}));
  const CustomFunction mute([](Ts x) { return x; }, [](Ts, Ts, Ts) { return Tensors(); });
  BOOST_TEST(fails([&] { mute(w); }, {"0 gradients for 1 inputs"}));
  const CustomFunction empty([](Ts) { return Tensors(); }, [](Ts, Ts, Ts g) { return g; });
  BOOST_TEST(fails([&] { empty(w); }, {"at least one tensor"}));
  BOOST_TEST(fails([] { CustomFunction(CustomFunction::Forward(), {}); }, {"needs both"}));
  BOOST_CHECK_NO_THROW(sum(w * w).backward());
}

BOOST_AUTO_TEST_SUITE_END()
