// Each structural reason why a parameter does not learn, beside the correct programs that look like
// it. docs/gradient-checks.md has the rules.

#include <malloc.h>

#include <future>
#include <string>
#include <utility>
#include <vector>
#include <weft/weft.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/nodes.hpp"
#include "tests/support/tensors.hpp"

using namespace weft;
using namespace weft::test;

namespace {

const BackwardOptions strict{.strict = true};

/// "w: stale at move, line 7" for each missing parameter, with commas between.
std::string faults(const BackwardReport& report) {
  std::string text;
  for (const MissingGradient& one : report.missing) {
    BOOST_TEST(one.location.file == "mistakes_test.cpp");
    text += (text.empty() ? "" : ", ") + one.name + ": " + std::string(to_string(one.cause)) +
            " at " + one.op + ", line " + std::to_string(one.location.line);
  }
  return text;
}

/// What faults() gives for parameters that share one.
std::string fault(const std::vector<std::string>& parameters, const std::string& what, int line) {
  std::string text;
  for (const std::string& name : parameters) {
    text += (text.empty() ? "" : ", ") + name + ": " + what + ", line " + std::to_string(line);
  }
  return text;
}

/// The faults for which a strict pass is refused, or nothing if it goes through.
std::string refusal(const Tensor& loss) {
  try {
    loss.backward(strict);
  } catch (const BackwardError& error) {
    return faults(error.report());
  }
  return "";
}

struct TwoLayers : nn::Module {
  nn::Linear& first = add<nn::Linear>("first", 4, 4);
  nn::Linear& second = add<nn::Linear>("second", 4, 1);

  explicit TwoLayers(const Place& place) { to(place); }
  Tensor forward(const Tensor& x) override { return second(tanh(first(x))); }
};

Tensor rows_at(const Place& place) {
  return randn({3, 4}).to(place);
}

Tensor square_error(const Tensor& prediction) {
  return mean(pow(prediction - 1, 2));
}

struct Seeded : FreshThread {
  Seeded() { manual_seed(14); }
};

template <class T>
concept CanAssign = requires(T tensor) { std::forward<T>(tensor).assign(0); };
template <class T>
concept CanCopyInto = requires(T tensor, Tensor other) { std::forward<T>(tensor) = other; };
template <class T>
concept CanAdd = requires(T tensor) { std::forward<T>(tensor) += 1; };
template <class T>
concept CanSubtract = requires(T tensor) { std::forward<T>(tensor) -= 1; };
template <class T>
concept CanMultiply = requires(T tensor) { std::forward<T>(tensor) *= 1; };
template <class T>
concept CanDivide = requires(T tensor) { std::forward<T>(tensor) /= 1; };
template <class T>
constexpr int ways_to_write =
    CanAssign<T> + CanCopyInto<T> + CanAdd<T> + CanSubtract<T> + CanMultiply<T> + CanDivide<T>;

// A slice is a copy, so a write to a temporary one would be lost.
static_assert(ways_to_write<Tensor&> == 6);
static_assert(ways_to_write<decltype(select(Tensor(), 0, 0))> == 0);

}  // namespace

BOOST_FIXTURE_TEST_SUITE(older_values, Seeded)

WEFT_NODES_TEST(a_move_that_was_hoisted_out_of_the_loop_is_named) {
  const Node alice = nodes.start("alice");
  nn::Linear layer(4, 1, false);
  const int line = __LINE__ + 1;
  layer.weight = layer.weight.to(alice);
  optim::SGD sgd(layer.parameters(), {.lr = 0.1});
  const Tensor x = rows_at(alice);
  BOOST_TEST(refusal(square_error(layer(x))) == "");
  sgd.step();
  sgd.zero_grad();
  BOOST_TEST(refusal(square_error(layer(x))) == fault({"weight"}, "stale at move", line));
  BOOST_TEST(!layer.parameters()[0].grad());
}

WEFT_NODES_TEST(a_hoisted_transpose_is_logged_once_and_one_in_the_loop_is_no_fault) {
  const Node alice = nodes.start("alice");
  for (const bool is_hoisted : {false, true}) {
    const Tensor w = parameter("w", rows_at(alice));
    optim::SGD sgd({w}, {.lr = 0.1});
    const int line = __LINE__ + 1;
    const Tensor hoisted = transpose(w, 0, 1);
    for (int step = 0; step < 4; ++step) {
      sgd.zero_grad();
      const Tensor y = matmul(rows_at(alice), is_hoisted ? hoisted : transpose(w, 0, 1));
      const BackwardReport report = square_error(y).backward();
      BOOST_TEST(report.ok() == (!is_hoisted || step == 0));
      if (!report.ok()) BOOST_TEST(report.missing[0].location.line == line);
      sgd.step();
    }
    const std::string log = nodes.log();
    BOOST_TEST((log.find("older value") != std::string::npos) == is_hoisted, log);
    BOOST_TEST(log.find("older value") == log.rfind("older value"), log);
  }
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(gradients_that_nothing_takes, Seeded)

WEFT_NODES_TEST(a_member_that_was_never_registered_is_named_though_its_gradient_is_printed) {
  struct Net : nn::Module {
    nn::Linear& a = add<nn::Linear>("a", 4, 4);
    nn::Linear b{4, 1};
    int line = __LINE__ + 1;
    Tensor forward(const Tensor& x) override { return b(tanh(a(x))); }
  } net;
  const Node alice = nodes.start("alice");
  net.to(alice);
  net.b.to(alice);
  optim::SGD sgd(net.parameters(), {.lr = 0.1});
  BOOST_TEST(refusal(sum(net(rows_at(alice)))) == "");
  sgd.step();
  sgd.zero_grad();
  BOOST_TEST(gradient(*net.b.bias) == Floats{3});
  const BackwardReport report = sum(net(rows_at(alice))).backward();
  BOOST_TEST_REQUIRE(names(report) == "bias weight");
  for (const MissingGradient& one : report.missing) {
    BOOST_TEST(one.cause == Cause::not_optimized);
    BOOST_TEST(one.location.line == net.line);
  }
  BOOST_TEST(mentions(nodes.log(), {"no optimiser", "add<>"}));
}

WEFT_NODES_TEST(a_layer_that_the_list_left_out_is_named_unless_the_program_updates_it) {
  const Node alice = nodes.start("alice");
  for (const bool by_hand : {false, true}) {
    TwoLayers net(alice);
    optim::SGD sgd(net.first.parameters(), {.lr = 0.1});
    for (int step = 0; step < 3; ++step) {
      const BackwardReport report = square_error(net(rows_at(alice))).backward();
      BOOST_TEST(names(report) == (by_hand || step == 0 ? "" : "second.bias second.weight"));
      sgd.step();
      sgd.zero_grad();
      if (!by_hand) continue;
      const NoGrad no_grad;
      for (Tensor& w : net.second.parameters()) w -= 0.1 * w.grad().value();
      net.second.zero_grad();
    }
  }
}

WEFT_NODES_TEST(a_forgotten_zero_grad_stops_the_second_step) {
  const Node alice = nodes.start("alice");
  TwoLayers net(alice);
  optim::Adam adam(net.parameters());
  square_error(net(rows_at(alice))).backward(strict);
  adam.step();
  const Weights before = net.state_dict();
  square_error(net(rows_at(alice))).backward(strict);
  const std::string line = "mistakes_test.cpp:" + std::to_string(__LINE__ + 1);
  BOOST_TEST(fails([&] { adam.step(); }, {line, "4 parameters", "an earlier step", "zero_grad"}));
  BOOST_TEST(near(net.state_dict(), before));

  square_error(net(rows_at(alice))).backward();
  adam.step();
  BOOST_TEST(!near(net.state_dict(), before));
  BOOST_TEST(mentions(nodes.log(), {"zero_grad"}));
}

WEFT_NODES_TEST(accumulation_and_clearing_in_place_are_no_faults) {
  const Node alice = nodes.start("alice");
  TwoLayers net(alice);
  optim::SGD sgd(net.parameters(), {.lr = 0.1});
  for (int step = 0; step < 4; ++step) {
    for (int part = 0; part < 3; ++part) square_error(net(rows_at(alice))).backward(strict);
    optim::clip_grad_norm(net.parameters(), 1);
    sgd.step();
    if (step % 2 == 0) sgd.zero_grad();
    for (const Tensor& w : net.parameters()) {
      if (auto its = w.grad()) its->assign(0);
    }
  }
  BOOST_TEST(nodes.log().find("parameter") == std::string::npos, nodes.log());
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(values_of_gradients, Seeded)

WEFT_NODES_TEST(sign_is_a_cut_and_an_option_lists_zeros_and_nans) {
  const Node alice = nodes.start("alice");
  const Tensor w = parameter("w", rows_at(alice));
  BOOST_TEST(refusal(sum(sign(w))) == fault({"w"}, "not_differentiable at sign", __LINE__));

  const Tensor dead = parameter("dead", -ones({4}).to(alice));
  const Tensor zero = parameter("zero", zeros({4}).to(alice));
  const auto loss = [&] { return sum(w) + sum(relu(dead)) + sqrt(sum(zero * zero)); };
  const int line = __LINE__ - 1;
  BOOST_TEST(fails([&] { loss().backward({.strict = true, .check_values = true}); },
                   {"dead (alice)", "zero everywhere", "zero (alice)", "NaN"}));
  BOOST_TEST(!w.grad());
  BOOST_TEST(faults(loss().backward({.check_values = true})) ==
             fault({"dead"}, "all_zero at relu", line) + ", " +
                 fault({"zero"}, "not_finite at mul", line));
  BOOST_TEST(loss().backward().ok());
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(values_that_leave_the_graph, Seeded)

WEFT_NODES_TEST(a_number_from_another_thread_is_blamed_on_the_line_that_read_it) {
  const Node alice = nodes.start("alice");
  const Tensor a = parameter("a", rows_at(alice));
  const Tensor b = parameter("b", rows_at(alice));
  const auto elsewhere = [](auto work) { return std::async(std::launch::async, work).get(); };

  const Tensor computed = elsewhere([&] { return sum(tanh(a)); });
  BOOST_TEST(refusal(sum(b) + computed.item()) == fault({"a"}, "left_graph at item()", __LINE__));

  const double read = elsewhere([&] { return sum(sin(a)).item(); });
  BOOST_TEST(refusal(sum(b) + 0.1 * read) == fault({"a"}, "left_graph at item()", __LINE__ - 1));

  const Floats values = elsewhere([&] { return tanh(a).values<float>(); });
  BOOST_TEST(refusal(sum(b * tensor<float>(values, {3, 4}).to(alice))) ==
             fault({"a"}, "left_graph at values()", __LINE__ - 2));
}

WEFT_NODES_TEST(a_term_that_trains_nothing_is_named_though_the_loss_reaches_its_parameter) {
  const Node alice = nodes.start("alice");
  const Tensor w = parameter("w", rows_at(alice));
  const double penalty = sum(w * w).item();
  BOOST_TEST(refusal(square_error(w) + 0.01 * penalty) ==
             fault({"w"}, "left_graph at item()", __LINE__ - 2));
  BOOST_TEST(refusal(square_error(w) + 0.01 * detach(sum(w * w * w)).item()) == "");
}

WEFT_NODES_TEST(a_penalty_on_grad_is_refused_and_an_adversarial_example_is_not) {
  const Node alice = nodes.start("alice");
  TwoLayers critic(alice);
  const Tensor x = rows_at(alice);
  const Tensor mix = parameter("mix", x);
  sum(critic(mix)).backward();
  const int line = __LINE__ + 1;
  const Tensor slope = mix.grad().value();
  critic.zero_grad();
  const Tensor penalty = square_error(sqrt(sum(slope * slope, 1)));
  BOOST_TEST(mentions(refusal(mean(critic(x)) + 10 * penalty),
                      {fault({"first.weight"}, "left_graph at grad()", line)}));
  BOOST_TEST(refusal(mean(critic(x + 0.1 * sign(slope)))) == "");
  BOOST_TEST(refusal(mean(critic(x + 0.1 * slope))) == "");
}

WEFT_NODES_TEST(printing_a_loss_and_validating_are_no_faults) {
  const Node alice = nodes.start("alice");
  TwoLayers net(alice);
  optim::SGD sgd(net.parameters(), {.lr = 0.1});
  double average = 1;
  for (int step = 0; step < 5; ++step) {
    const Tensor prediction = net(rows_at(alice));
    const Tensor loss = square_error(prediction);
    average = 0.9 * average + 0.1 * loss.item();
    BOOST_TEST(prediction.values<float>().size() == 3U);
    sgd.zero_grad();
    BOOST_TEST(refusal(loss / average) == "");
    sgd.step();
    const NoGrad no_grad;
    BOOST_TEST(square_error(net(rows_at(alice))).item() > 0);
  }
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(several_losses, Seeded)

WEFT_NODES_TEST(a_live_loss_excuses_its_parameters_until_it_is_dropped) {
  const Node alice = nodes.start("alice");
  const Tensor a = parameter("a", rows_at(alice));
  const Tensor b = parameter("b", rows_at(nodes.start("bob")));
  for (const bool gets_its_pass : {true, false}) {
    const int line = __LINE__ + 2;
    const Tensor first = sum(tanh(a));
    Tensor second = sum(tanh(b));
    const BackwardReport report = first.backward(strict);
    BOOST_TEST_REQUIRE(report.pending.size() == 1U);
    BOOST_TEST(report.pending[0].name == "b");
    if (gets_its_pass) second.backward(strict);
    second = Tensor();
    BOOST_TEST(refusal(sum(tanh(a))) ==
               (gets_its_pass ? "" : fault({"b"}, "unused at tanh", line)));
  }
}

WEFT_NODES_TEST(a_detach_in_one_micro_batch_is_named_in_either_order) {
  const Node alice = nodes.start("alice");
  for (const bool whole_first : {true, false}) {
    TwoLayers net(alice);
    const Tensor whole = sum(net.second(net.first(rows_at(alice))));
    const int line = __LINE__ + 1;
    const Tensor cut = sum(net.second(detach(net.first(rows_at(alice)))));
    if (whole_first) whole.backward(strict);
    BOOST_TEST(refusal(cut) == fault({"first.bias", "first.weight"}, "detached at detach", line));
  }
}

WEFT_NODES_TEST(a_gan_needs_no_option) {
  const Node alice = nodes.start("alice");
  nn::Linear generator(4, 4);
  TwoLayers discriminator(alice);
  optim::Adam for_generator(generator.parameters());
  optim::Adam for_discriminator(discriminator.parameters());
  for (int step = 0; step < 3; ++step) {
    const Tensor fake = generator(rows_at({})).to(alice);
    for_discriminator.zero_grad();
    square_error(discriminator(rows_at(alice))).backward(strict);
    square_error(-discriminator(detach(fake))).backward(strict);
    for_discriminator.step();
    for_generator.zero_grad();
    square_error(discriminator(fake)).backward(strict);
    for_generator.step();
  }
  BOOST_TEST(nodes.log().find("parameter") == std::string::npos, nodes.log());
}

BOOST_AUTO_TEST_CASE(a_detach_in_the_generators_loss_is_blamed_and_not_the_discriminators) {
  nn::Linear generator(4, 4);
  TwoLayers discriminator({});
  optim::Adam for_generator(generator.parameters());
  const optim::Adam for_discriminator(discriminator.parameters());
  for (int step = 0; step < 2; ++step) {
    const Tensor fake = generator(rows_at({}));
    const std::string found = refusal(sum(discriminator(detach(fake))));
    const int line = __LINE__ + 3;
    BOOST_TEST(found == (step == 0 ? "" : fault({"bias", "weight"}, "detached at detach", line)));
    if (step == 1) break;
    sum(discriminator(detach(fake))).backward(strict);
    for_generator.step();
  }
}

BOOST_AUTO_TEST_CASE(a_critic_with_fakes_of_its_own_is_told_to_name_its_parameters) {
  nn::Linear generator(4, 4);
  TwoLayers critic({});
  const optim::Adam for_generator(generator.parameters());
  const auto train_critic = [&](const BackwardOptions& options) {
    const Tensor fake = detach(generator(rows_at({})));
    sum(critic(fake)).backward(options);
  };
  BOOST_TEST(fails([&] { train_critic(strict); }, {"Remove the detach, or freeze"}));
  const optim::Adam for_critic(critic.parameters());
  BOOST_TEST(fails([&] { train_critic(strict); }, {"as in a GAN", ".parameters ="}));
  BOOST_CHECK_NO_THROW(train_critic({.strict = true, .parameters = critic.parameters()}));
}

BOOST_AUTO_TEST_CASE(a_layer_that_is_made_in_forward_is_named_and_logged_once) {
  struct Net : nn::Module {
    nn::Linear& kept = add<nn::Linear>("kept", 4, 4);
    int line = __LINE__ + 1;
    Tensor forward(const Tensor& x) override { return nn::Linear(4, 1, false)(kept(x)); }
  } net;
  optim::SGD sgd(net.parameters(), {.lr = 0.1});
  for (int step = 0; step < 4; ++step) {
    sgd.zero_grad();
    const std::string found = faults(sum(net(rows_at({}))).backward());
    BOOST_TEST(found == (step == 0 ? "" : fault({"weight"}, "not_optimized at linear", net.line)));
    sgd.step();
  }
  BOOST_TEST(warnings().size() == 1U);
}

WEFT_NODES_TEST(a_recurrent_state_may_be_carried_on_with_detach) {
  const Node alice = nodes.start("alice");
  TwoLayers net(alice);
  optim::SGD sgd(net.parameters(), {.lr = 0.1});
  Tensor state = rows_at(alice);
  for (int window = 0; window < 4; ++window) {
    state = detach(state);
    for (int time = 0; time < 3; ++time) state = tanh(net.first(state + rows_at(alice)));
    sgd.zero_grad();
    BOOST_TEST(refusal(square_error(net.second(state))) == "");
    sgd.step();
  }
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(bookkeeping, Seeded)

WEFT_NODES_TEST(the_weights_of_a_plan_that_is_called_are_listed_as_frozen) {
  const Node alice = nodes.start("alice");
  nn::Linear body(4, 4);
  const Plan plan = trace(body, {"x", {batch, 4}});
  for (const Place& place : {Place(), Place(alice)}) {
    TwoLayers head(place);
    const BackwardReport report = sum(head(plan(rows_at(place)))).backward(strict);
    BOOST_TEST_REQUIRE(report.frozen.size() == 2U);
    BOOST_TEST(report.frozen[0].name == "bias");
    BOOST_TEST(report.frozen[1].node == place.node());
    BOOST_TEST(mentions(to_string(report), {"2 more are frozen"}));
  }
}

BOOST_AUTO_TEST_CASE(forward_passes_with_no_backward_use_no_more_memory) {
  TwoLayers net({});
  Tensor state = rows_at({});
  const auto bytes_after = [&](int passes) {
    for (int i = 0; i < passes; ++i) {
      const Tensor hidden = tanh(net.first(state + 0.37));
      state = detach(hidden) + sign(hidden) * (0.1 * sum(net.second(hidden)).item());
    }
    return mallinfo2().uordblks;
  };
  const std::size_t before = bytes_after(1'000);
  constexpr int passes = 10'000;
  BOOST_TEST(bytes_after(passes) < before + passes);  // Under a byte each.
}

BOOST_AUTO_TEST_SUITE_END()
