#include <weft/nn.hpp>
#include <weft/ops.hpp>
#include <weft/plan.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/tensors.hpp"

using namespace weft;
using namespace weft::test;

namespace {

using Names = std::vector<std::string>;

const Port pairs{"x", {batch, 2}};

Names names_in(const Weights& weights) {
  const auto names = std::views::keys(weights);
  return {names.begin(), names.end()};
}

/// Uses "embed.weight", which is also "head.weight", and neither "spare" nor "count".
Plan tied_plan() {
  const Tensor weight = parameter("embed.weight", reshape(tensor<float>({1, 2, 3, 4}), {2, 2}));
  const Weights state{{"embed.weight", weight},
                      {"head.weight", weight},
                      {"spare", parameter("spare", ones({3}))},
                      {"count", buffer("count", zeros({}, DType::int64))}};
  const auto forward = [&](const std::vector<Tensor>& x) {
    return std::vector{linear(x[0], weight)};
  };
  return trace(forward, {pairs}, state);
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(tied_weights, FreshThread)

BOOST_AUTO_TEST_CASE(a_state_joins_the_plan_used_or_not) {
  const Plan plan = tied_plan();
  BOOST_TEST(names_in(plan.weights()) == Names({"count", "embed.weight", "spare"}));
  BOOST_TEST(names_in(plan.state_dict()) ==
             Names({"count", "embed.weight", "head.weight", "spare"}));
  BOOST_TEST(names(plan.gradient_report()) == "spare");
}

BOOST_AUTO_TEST_CASE(tied_names_last_through_files_and_rewrites) {
  const Scratch scratch;
  tied_plan().freeze({"head"}).save(scratch / "tied.plan");
  const Plan plan = Plan::load(scratch / "tied.plan");
  BOOST_TEST(plan.frozen_weights() == Names({"count", "embed.weight"}));

  Weights weights = plan.weights();
  weights.erase("embed.weight");
  weights["head.weight"] = ones({2, 2});
  const Weights changed = plan.with_weights(weights).state_dict();
  BOOST_TEST(near(changed.at("embed.weight"), ones({2, 2})));
  BOOST_TEST(near(changed.at("head.weight"), ones({2, 2})));
  BOOST_TEST(near(plan.with_weights(changed, {"embed"}).weights(), plan.weights()));

  weights["embed.weight"] = ones({2, 2});
  BOOST_TEST(near(plan.with_weights(weights).state_dict(), changed));
  weights["embed.weight"] = zeros({2, 2});
  BOOST_TEST(fails([&] { plan.with_weights(weights); }, {"head.weight", "different values"}));
}

BOOST_AUTO_TEST_CASE(a_module_gives_its_tied_names) {
  struct Twice : nn::Module {
    std::shared_ptr<nn::Linear> layer = std::make_shared<nn::Linear>(2, 2);
    Twice() {
      add_module("first", layer);
      add_module("second", layer);
    }
    Tensor forward(const Tensor& x) override { return (*layer)((*layer)(x)); }
  } twice;
  const Plan plan = trace(twice, pairs);
  BOOST_TEST(plan.weights().size() == 2);
  BOOST_TEST(near(plan.state_dict(), twice.state_dict()));
}

BOOST_AUTO_TEST_CASE(a_wrong_state_is_refused) {
  const auto same = [](const std::vector<Tensor>& x) { return x; };
  BOOST_TEST(fails([&] { trace(same, {pairs}, Weights{{"w", ones({2})}}); },
                   {"\"w\" is neither a parameter nor a buffer"}));
  const Weights crossed{{"a", parameter("b", ones({2}))}, {"c", parameter("a", ones({2}))}};
  BOOST_TEST(fails([&] { trace(same, {pairs}, crossed); }, {"another weight has that name"}));
}

BOOST_AUTO_TEST_SUITE_END()
