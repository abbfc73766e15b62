#include <weft/nn.hpp>
#include <weft/ops.hpp>
#include <weft/plan_module.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

using namespace weft;
using namespace weft::test;

BOOST_FIXTURE_TEST_SUITE(plan_module, FreshThread)

BOOST_AUTO_TEST_CASE(it_trains_as_the_module_that_it_was_traced_from) {
  nn::Sequential net;
  net.push_back(std::make_shared<nn::Linear>(3, 2));
  net.push_back(std::make_shared<nn::BatchNorm1d>(2));
  nn::PlanModule copy(trace(net, {"x", {batch, 3}}));
  const Tensor x = randn({5, 3});
  sum(exp(net(x))).backward();
  BOOST_TEST(sum(exp(copy(x))).backward().ok());

  std::map<std::string, Tensor> gradients;
  for (const Tensor& weight : copy.parameters()) gradients[weight.name()] = weight.grad().value();
  for (const Tensor& weight : net.parameters()) {
    BOOST_TEST(near(gradients.at(weight.name()), weight.grad().value(), 1e-5));
  }
  net.eval();
  copy.eval();
  BOOST_TEST(near(copy(x), net(x), 1e-6));
  BOOST_TEST(near(copy.plan()(x), net(x), 1e-6));
}

BOOST_AUTO_TEST_CASE(names_that_no_module_can_have_are_refused) {
  const auto module_with = [](const std::string& first, const std::string& second) {
    const Tensor a = parameter(first, ones({1}));
    const Tensor b = parameter(second, ones({1}));
    const nn::PlanModule made(trace([&](const Tensor& x) { return x * a * b; }, {"x", {batch}}));
  };
  BOOST_TEST(fails([&] { module_with("a", "a.b"); }, {"already has a part named \"a\""}));
  BOOST_TEST(fails([&] { module_with("a", std::string(101, '.')); }, {"over 100 dots"}));
}

BOOST_AUTO_TEST_SUITE_END()
