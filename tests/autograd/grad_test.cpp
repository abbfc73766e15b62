// weft::grad, retain_grad, and the ops whose derivative is zero.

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
using enum DType;

namespace {

using Tensors = std::vector<Tensor>;

/// sin(1.3 i + phase), rounded to float32.
Tensor wave(const Shape& shape, double phase) {
  return reshape(sin(arange(shape.numel()).to(float64) * 1.3 + phase), shape).to(float32);
}

/// A sample's function as one number, whose gradient depends on the result too.
struct Curvature {
  explicit Curvature(const Sample& its) : sample(its) {
    const SampleResult first = run(sample);
    for (std::size_t i = 0; i < sample.inputs.size(); ++i) {
      if (!first.gradients[i]) continue;
      varied.push_back(i);
      directions.push_back(
          round(wave(sample.inputs[i].shape(), double(i)) * 2).to(sample.inputs[i].dtype()));
    }
  }

  Tensor objective(const Tensors& inputs) const {
    manual_seed(1);
    const Tensor y = sample.function(inputs).to(float64);
    return sum(sin(y) * sample.upstream.to(y.place()));
  }

  /// The inputs, moved by `step` along the directions, with the varied ones as parameters.
  Tensors inputs_at(double step, const Place& place = {}) const {
    Tensors inputs;
    for (const Tensor& input : sample.inputs) inputs.push_back(input.to(place));
    for (std::size_t k = 0; k < varied.size(); ++k) {
      inputs[varied[k]] = parameter("x", inputs[varied[k]] + directions[k].to(place) * step);
    }
    return inputs;
  }

  Tensors chosen(const Tensors& inputs) const {
    Tensors part;
    for (const std::size_t i : varied) part.push_back(inputs[i]);
    return part;
  }

  /// What backward from `root` gives the varied inputs, at home.
  Tensors gradients(const Tensor& root, const Tensors& inputs) const {
    if (root.requires_grad()) root.backward({.parameters = Tensors()});
    Tensors found;
    for (const Tensor& x : chosen(inputs))
      found.push_back(x.grad().value_or(zeros_like(x)).to(Place()));
    return found;
  }

  Tensors first_derivative(double step) const {
    const Tensors inputs = inputs_at(step);
    return gradients(objective(inputs), inputs);
  }

  /// The derivative along the directions, by weft::grad.
  Tensor slope(const Tensors& inputs) const {
    const Tensors first = grad(objective(inputs), chosen(inputs));
    Tensor total = zeros({}, float64, inputs[0].place());
    for (std::size_t k = 0; k < first.size(); ++k) {
      total = total + sum(first[k] * directions[k].to(first[k].place())).to(float64);
    }
    return total;
  }

  /// The Hessian times the directions.
  Tensors second_derivative(const Place& place = {}) const {
    const Tensors inputs = inputs_at(0, place);
    return gradients(slope(inputs), inputs);
  }

  const Sample& sample;
  std::vector<std::size_t> varied;
  Tensors directions;
};

std::string differences(const Tensors& actual, const Tensors& expected, double tolerance) {
  std::string text;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    text += difference(actual.at(i), expected[i], tolerance);
  }
  return text;
}

Tensor gradient_penalty(const Tensor& score, const Tensor& x) {
  const Tensor slope = flatten(grad(sum(score), x), 1);
  return mean(pow(sqrt(sum(slope * slope, 1)) - 1, 2));
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(higher_derivatives, FreshThread)

BOOST_AUTO_TEST_CASE(every_op_has_the_second_derivative_that_finite_differences_give) {
  std::size_t compared = 0;
  for (const Sample& sample : samples(float64)) {
    BOOST_TEST_INFO_SCOPE(sample.name);
    const Curvature curvature(sample);
    if (curvature.varied.empty()) continue;
    const Tensors inputs = curvature.inputs_at(0);
    BOOST_TEST(differences(grad(curvature.objective(inputs), curvature.chosen(inputs)),
                           curvature.first_derivative(0), 1e-12) == "");

    const bool is_coarse = sample.name.find("float32") != std::string::npos;
    const double step = is_coarse ? 0x1p-8 : 0x1p-22;
    Tensors expected = curvature.first_derivative(step);
    const Tensors below = curvature.first_derivative(-step);
    for (std::size_t k = 0; k < below.size(); ++k)
      expected[k] = (expected[k] - below[k]) / (2 * step);
    BOOST_TEST(differences(curvature.second_derivative(), expected, is_coarse ? 1e-3 : 1e-5) == "");
    ++compared;
  }
  BOOST_TEST(compared > 300U);
}

WEFT_NODES_TEST(every_op_has_the_same_second_derivative_on_a_node) {
  const Node bob = nodes.start("bob");
  std::set<std::string> seen;
  for (const Sample& sample : samples(float64)) {
    BOOST_TEST_INFO_SCOPE(sample.name);
    const Curvature curvature(sample);
    const std::string function = sample.name.substr(0, sample.name.find('('));
    if (curvature.varied.empty() || !seen.insert(function).second) continue;
    BOOST_TEST(differences(curvature.second_derivative(bob), curvature.second_derivative(), 0) ==
               "");
  }
  BOOST_TEST(bob.holdings().tensors == 0U);
}

BOOST_AUTO_TEST_CASE(every_op_has_the_same_second_derivative_in_a_plan) {
  std::set<std::string> seen;
  for (const Sample& sample : samples(float64)) {
    BOOST_TEST_INFO_SCOPE(sample.name);
    const Curvature curvature(sample);
    const std::string function = sample.name.substr(0, sample.name.find('('));
    if (curvature.varied.empty() || sample.trait == Sample::Trait::random) continue;
    if (!seen.insert(function).second) continue;
    std::vector<Port> ports;
    ports.reserve(sample.inputs.size());
    for (const Tensor& x : sample.inputs) ports.push_back({"x", x.shape(), x.dtype()});
    const Plan plan = trace([&](const Tensors& x) { return Tensors{curvature.slope(x)}; }, ports);
    const Tensors inputs = curvature.inputs_at(0);
    BOOST_TEST(differences(curvature.gradients(plan.run(inputs)[0], inputs),
                           curvature.second_derivative(), 1e-10) == "");
  }
}

BOOST_AUTO_TEST_CASE(a_derivative_can_be_taken_again_and_again) {
  const Tensor x = parameter("x", tensor<double>({2}));
  Tensor y = x * x * x * x;
  for (const double expected : {32, 48, 48, 24}) {
    y = grad(y, x);
    BOOST_TEST(y.item() == expected);
  }
  BOOST_TEST(!x.grad().has_value());
}

// The numbers are PyTorch 2.13's, in float64, for the same critic with torch.autograd.grad.
WEFT_NODES_TEST(a_critic_on_two_nodes_gets_pytorchs_gradients_for_a_gradient_penalty) {
  const std::vector<std::vector<double>> expected{
      {-3.4477866, -4.4379996, -1.9132833, -2.3367869, -8.1336235, -1.4839531, -7.8345977,
       0.21696181},
      {2.2412268, -8.0703562},
      {-0.61207907, -1.7254625, -0.14036637, -2.471993,   0.88363554, -1.1243007,
       0.70090019,  -1.3086982, -5.8561266,  -4.3953995,  -7.298647,  -1.8227987,
       -5.1484022,  1.2879433,  -4.6810373,  2.2832524,   6.4682057,  6.1208621,
       7.4390134,   4.2947916,  4.2647666,   -0.16364255, 3.9801371,  -0.97455414},
      {-1.1921617, -3.4252943, 4.617456},
      {0.38954836, 5.4423613, -3.6217879},
      {0}};
  const std::vector<Shape> shapes{{2, 1, 2, 2}, {2}, {3, 8}, {3}, {1, 3}, {1}};
  const Node alice = nodes.start("alice");
  const Node bob = nodes.start("bob");
  for (const DType type : {float32, float64}) {
    Tensors w;
    for (const Shape& shape : shapes) {
      const Tensor value =
          wave(shape, double(w.size() + 1)).to(type).to(w.size() < 2 ? alice : bob);
      w.push_back(parameter("w" + std::to_string(w.size()), value));
    }
    const auto critic = [&](const Tensor& x) {
      const Tensor maps = max_pool2d(leaky_relu(conv2d(x.to(alice), w[0], w[1]), 0.2), 2);
      const Tensor hidden = layer_norm(linear(flatten(maps, 1).to(bob), w[2], w[3]), {3});
      return linear(tanh(hidden), w[4], w[5]).to(Place());
    };
    const Tensor real = wave({4, 1, 5, 5}, 10).to(type);
    const Tensor fake = pow(wave({4, 1, 5, 5}, 20).to(type), 2);
    const Tensor share = abs(wave({4, 1, 1, 1}, 30).to(type));
    const Tensor mix = track_grad(share * real + (1 - share) * fake);
    const Tensor penalty = gradient_penalty(critic(mix), mix);
    const BackwardReport report =
        (mean(critic(fake)) - mean(critic(real)) + 10 * penalty).backward({.strict = true});

    BOOST_TEST(report.parameters.size() == w.size());
    BOOST_TEST(near(penalty, full({}, 0.43833291), 1e-5));
    for (std::size_t i = 0; i < w.size(); ++i) {
      BOOST_TEST(near(flatten(w[i].grad().value()), tensor(expected[i]), 1e-5));
    }
  }
  BOOST_TEST(alice.holdings().tensors + bob.holdings().tensors == 0U);
}

WEFT_NODES_TEST(a_gradient_penalty_trains_and_raises_no_alarm) {
  const Node bob = nodes.start("bob");
  manual_seed(3);
  nn::Linear critic(4, 1);
  critic.to(bob);
  optim::SGD sgd(critic.parameters(), {.lr = 0.2});
  const Tensor x = randn({3, 4}).to(bob);
  std::vector<double> penalties;
  for (int step = 0; step < 30; ++step) {
    const Tensor mix = parameter("mix", x);
    const Tensor penalty = gradient_penalty(tanh(critic(mix)), mix);
    sgd.zero_grad();
    penalty.backward({.strict = true});
    sgd.step();
    penalties.push_back(penalty.item());
  }
  BOOST_TEST(penalties.back() < penalties.front() / 10);
  BOOST_TEST(nodes.log().find("gradient") == std::string::npos, nodes.log());
}

BOOST_AUTO_TEST_CASE(the_report_names_what_a_gradient_does_not_depend_on) {
  const Tensor w = parameter("w", wave({3}, 0));
  const Tensor bias = parameter("bias", wave({3}, 1));
  const Tensor hidden = parameter("hidden", wave({3}, 2));
  const Tensor x = track_grad(wave({3}, 3));
  const BackwardReport report = sum(grad(sum(sin(x * w) * detach(hidden) + bias), x)).backward();
  BOOST_TEST_REQUIRE(names(report) == "bias hidden");
  BOOST_TEST(report.missing[0].cause == Cause::unused);
  BOOST_TEST(report.missing[1].cause == Cause::detached);
  BOOST_TEST(w.grad().has_value());
}

BOOST_AUTO_TEST_CASE(it_takes_several_outputs_and_inputs_and_starting_gradients) {
  const Tensor a = parameter("a", tensor<float>({1, 2}));
  const Tensor b = a * 3;
  const Tensor v = parameter("v", tensor<float>({1, 10}));
  Tensors found = grad({b * b, a + b}, {a, b, b}, {.gradients = {v, ones({2})}});
  BOOST_TEST(found[0].values<float>() == (Floats{22, 364}));
  BOOST_TEST(found[1].values<float>() == (Floats{7, 121}));
  BOOST_TEST(grad(sum(found[1]), v).values<float>() == (Floats{6, 12}));
  found[1] += 1;
  BOOST_TEST(found[2].values<float>() == (Floats{7, 121}));
  BOOST_TEST(!grad(sum(b * b), a, {.create_graph = false}).requires_grad());
}

WEFT_NODES_TEST(what_it_cannot_do_is_refused_by_name) {
  Tensor w = parameter("w", ones({2, 2}));
  const Tensor plain = ones({2, 2});
  BOOST_TEST(
      fails([&] { grad(sum(w * plain), plain); }, {"input 0", "track_grad", "grad_test.cpp"}));
  BOOST_TEST(fails([&] { grad(sum(sign(w)), w); }, {"no gradient flows", "input 0"}));
  BOOST_TEST(fails([&] { grad(w * w, w); }, {"[2, 2]", "starting gradient"}));
  BOOST_TEST(fails([&] { grad(w * w, w, {.gradients = {ones({2})}}); }, {"[2]", "[2, 2]"}));
  BOOST_TEST(fails([&] { grad(Tensors(), Tensors{w}); }, {"at least one"}));
  BOOST_TEST(fails([&] { track_grad(arange(2)); }, {"track_grad", "floating"}));

  const Tensor spent = sum(exp(w));
  spent.backward({.parameters = Tensors()});
  BOOST_TEST(fails([&] { grad(spent, w); }, {"grad:", "exp", "retain_graph"}));

  const Tensor old = sum(w * w);
  {
    const NoGrad no_grad;
    w += 1;
  }
  BOOST_TEST(fails([&] { grad(old, w); }, {"parameter w has changed", "mul"}));
  BOOST_TEST(near(grad(old, w, {.create_graph = false}), plain * 2));

  const Node bob = nodes.start("bob");
  nn::Linear layer(2, 2);
  RemoteModule remote(bob, trace(layer, {"x", {batch, 2}}));
  BOOST_TEST(fails([&] { grad(sum(remote(w.to(bob))), w); }, {"call at", "no second derivative"}));
}

BOOST_AUTO_TEST_CASE(a_second_pass_names_its_usual_cause) {
  const Tensor w = parameter("w", ones({2}));
  const Tensor hoisted = exp(w);
  sum(hoisted).backward();
  BOOST_TEST(fails([&] { sum(hoisted).backward(); },
                   {"exp at grad_test.cpp", "from a parameter outside the loop", "retain_graph"}));
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(retained_gradients, FreshThread)

WEFT_NODES_TEST(an_activation_keeps_its_gradient_where_it_is) {
  const Node bob = nodes.start("bob");
  {
    const Tensor w = parameter("w", tensor<float>({1, 2}));
    Tensor hidden = (w * 2).to(bob) + 1;
    const Tensor other = hidden * hidden;
    const Tensors halves = split(other, 1, 0);
    const Tensor loss = sum(halves[1]).to(Place());
    for (const Tensor& x : {hidden, halves[0], loss}) x.retain_grad();
    BOOST_TEST(!hidden.grad().has_value());

    loss.backward({.retain_graph = true});
    BOOST_TEST(gradient(hidden) == (Floats{0, 10}));
    BOOST_TEST(hidden.grad().value().place() == Place(bob));
    BOOST_TEST(gradient(loss) == Floats{1});
    BOOST_TEST(!other.grad().has_value());
    BOOST_TEST(!halves[0].grad().has_value());

    loss.backward({.retain_graph = true});
    BOOST_TEST(gradient(hidden) == (Floats{0, 20}));
    hidden.zero_grad();
    loss.backward();
    BOOST_TEST(gradient(hidden) == (Floats{0, 10}));
    BOOST_TEST(gradient(w) == (Floats{0, 60}));
  }
  BOOST_TEST(bob.holdings().tensors == 0U);
  BOOST_TEST(fails([] { ones({1}).retain_grad(); }, {"retain_grad", "track_grad"}));
}

BOOST_AUTO_TEST_CASE(a_pass_that_fails_changes_none) {
  const Tensor hidden = parameter("w", ones({2})) * 2;
  hidden.retain_grad();
  const Tensor loss = sum(sqrt(hidden - 2));
  const CheckFinite check;
  BOOST_CHECK_THROW(loss.backward(), BackwardError);
  BOOST_TEST(!hidden.grad().has_value());
}

BOOST_AUTO_TEST_CASE(a_tracked_input_gets_its_gradient_without_any_parameter) {
  const Tensor x = track_grad(tensor<float>({1, 2}));
  sum(x * x).backward({.strict = true});
  BOOST_TEST(gradient(x) == (Floats{2, 4}));
}

BOOST_AUTO_TEST_CASE(a_penalty_on_one_is_reported) {
  const Tensor w = parameter("w", wave({3}, 0));
  const Tensor x = track_grad(wave({3}, 1));
  sum(tanh(x * w)).backward();
  const Tensor slope = x.grad().value();
  const BackwardReport report = (sum(w * w) + sum(slope * slope)).backward();
  BOOST_TEST_REQUIRE(names(report) == "w");
  BOOST_TEST(report.missing[0].cause == Cause::left_graph);
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(zero_derivatives, FreshThread)

WEFT_NODES_TEST(they_are_cuts_and_a_straight_through_estimator_is_none) {
  using Function = Tensor (*)(const Tensor&, Caller);
  const Function positive = [](const Tensor& x, Caller) { return gt(x, 0).to(float32); };
  const std::vector<std::pair<std::string, Function>> cuts{{"sign", sign},   {"floor", floor},
                                                           {"ceil", ceil},   {"round", round},
                                                           {"trunc", trunc}, {"less", positive}};
  const Node bob = nodes.start("bob");
  for (const auto& [name, cut] : cuts) {
    const Tensor w = parameter("w", tensor<float>({-1.25, 2.5}).to(bob));
    const Tensor scale = parameter("scale", tensor<float>({3, 4}).to(bob));
    const BackwardReport report = sum(cut(w, Caller()) * scale).backward();
    BOOST_TEST_REQUIRE(names(report) == "w");
    BOOST_TEST(report.missing[0].cause == Cause::not_differentiable);
    BOOST_TEST(report.missing[0].op == name);

    const Tensor estimate = w + detach(cut(w, Caller()) - w);
    sum(estimate * scale).backward({.strict = true});
    BOOST_TEST(near(estimate, cut(w, Caller())));
    BOOST_TEST(gradient(w) == (Floats{3, 4}));
  }
}

BOOST_AUTO_TEST_SUITE_END()
