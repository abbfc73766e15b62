#include <fstream>
#include <random>
#include <sstream>
#include <weft/interceptor.hpp>
#include <weft/nn.hpp>
#include <weft/ops.hpp>
#include <weft/plan.hpp>

#include "runtime/plan/codec.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/tensors.hpp"

using namespace weft;
using namespace weft::test;

namespace {

const Port pairs{"x", {batch, 2}};

struct Net : nn::Module {
  nn::Conv2d& conv = add<nn::Conv2d>("conv", 1, 2, 3);
  nn::Linear& out = add<nn::Linear>("out", 8, 3);
  Tensor scale = tensor<float>({1, 2, 3});

  Tensor forward(const Tensor& x) override {
    const Tensor hidden = reshape(max_pool2d(relu(conv(x)), 2), {x.size(0), -1});
    return out(dropout(hidden, 0.5, is_training())) * scale / x.size(0);
  }
};

const Port images{"images", {batch, 1, 6, 6}};

std::string text_of(const Plan& plan) {
  std::ostringstream text;
  text << plan;
  return text.str();
}

std::string here(int line) {
  return "plan_test.cpp:" + std::to_string(line);
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(plans, FreshThread)

BOOST_AUTO_TEST_CASE(a_saved_plan_gives_the_modules_numbers_at_any_batch_size) {
  const Scratch scratch;
  Net net;
  trace(net, images).save(scratch / "net.plan");
  const Plan plan = Plan::load(scratch / "net.plan");
  net.eval();
  for (const int rows : {1, 5}) {
    const Tensor x = randn({rows, 1, 6, 6});
    BOOST_TEST(near(plan(x), net(x)));
  }
  // The module cannot take no rows, since the -1 of its reshape is then ambiguous, as in PyTorch.
  BOOST_TEST(plan(zeros({0, 1, 6, 6})).shape() == (Shape{0, 3}));
  BOOST_TEST(near(plan.weights(), net.state_dict()));
  BOOST_TEST(plan.outputs()[0].shape == (Shape{batch, 3}));
  BOOST_TEST(mentions(text_of(plan), {"conv.weight", "float32[batch, 2, 4, 4]", "= conv2d(images",
                                      "uniform(key", "in conv", "evaluation:"}));
  const auto misfit = [&] { plan(ones({2, 1, 6, 7})); };
  const int line = __LINE__ - 1;
  BOOST_TEST(fails(
      misfit, {"\"images\" takes float32[batch, 1, 6, 6], not float32[2, 1, 6, 7]", here(line)}));
}

BOOST_AUTO_TEST_CASE(p4_reading_a_value_while_tracing_is_an_error_at_that_line) {
  const auto branches = [](const Tensor& x) { return sum(x).item() > 0 ? x : -x; };
  BOOST_TEST(fails([&] { trace(branches, pairs); }, {"cannot be read", here(__LINE__ - 1)}));

  const Tensor w = parameter("w", ones({}));
  const auto peeks = [&](const Tensor& x) { return x * w.item(); };
  BOOST_TEST(fails([&] { trace(peeks, pairs); }, {"cannot be read", here(__LINE__ - 1)}));

  const auto counts = [](const Tensor& x) { return x.size(0) > 1 ? x : -x; };
  BOOST_TEST(fails([&] { trace(counts, pairs); }, {"batch has no value", here(__LINE__ - 1)}));
  BOOST_TEST((ones({2}) * w).values<float>() == (Floats{1, 1}));
}

BOOST_AUTO_TEST_CASE(recurrent_layers_keep_their_names_and_their_steps_are_limited) {
  const Port sequences{"x", {16384, batch, 1}};
  nn::LSTM two(1, 3, {.num_layers = 2});
  std::ostringstream text;
  text << trace(two, sequences);
  BOOST_TEST(mentions(text.str(),
                      {"float32[16384, batch, 3], float32[batch, 3], float32[batch, 3] = lstm("}));
  nn::GRU three(1, 3, {.num_layers = 3});
  BOOST_TEST(fails([&] { trace(three, sequences); }, {"49152 steps", "limit is 32768"}));
}

BOOST_AUTO_TEST_CASE(tracing_refuses_what_a_plan_would_freeze) {
  const Tensor w = parameter("w", ones({}));
  const Tensor doubled = w * 2;
  BOOST_TEST(fails([&] { trace([&](const Tensor& x) { return x * doubled; }, pairs); },
                   {"before the tracing"}));
  Tensor calls = zeros({});
  BOOST_TEST(fails([&] { trace([&](const Tensor& x) { return x * (calls += 1); }, pairs); },
                   {"only buffers"}));
  BOOST_TEST(calls.item() == 0);
  nn::Linear a(2, 2);
  nn::Linear b(2, 2);
  BOOST_TEST(fails([&] { trace([&](const Tensor& x) { return b(a(x)); }, pairs); },
                   {"two of the plan's weights are named \"weight\""}));
  Tensor leaked;
  trace([&](const Tensor& x) { return leaked = sum(x); }, pairs);
  BOOST_TEST(fails([&] { relu(leaked); }, {"after the tracing"}));
}

BOOST_AUTO_TEST_CASE(the_fingerprint_ignores_lines_and_weights_and_nothing_else) {
  const auto with = [](float weight, float constant, double factor) {
    const Tensor w = parameter("w", tensor<float>({weight}));
    const Tensor c = tensor<float>({constant});
    return trace([&](const Tensor& x) { return (x * w + c) * factor; }, pairs).fingerprint();
  };
  const Tensor w = parameter("w", tensor<float>({7}));
  const Tensor c = tensor<float>({2});
  BOOST_TEST(trace([&](const Tensor& x) { return (x * w + c) * 3.0; }, pairs).fingerprint() ==
             with(1, 2, 3));
  BOOST_TEST(with(1, 2, 3) != with(1, 2.5, 3));
  BOOST_TEST(with(1, 2, 3) != with(1, 2, 3.5));
}

BOOST_AUTO_TEST_CASE(a_plan_runs_inside_a_trace_and_under_interceptors) {
  const Plan inner = trace([](const Tensor& x) { return sum(x, 0) / x.size(0); }, pairs);
  Plan outer;
  {
    const Interceptor swap([](Call call) {
      if (call.op == Op::add) call.op = Op::sub;
      return dispatch(call);
    });
    outer = trace([&](const Tensor& x) { return inner(cat({x, x + 1})); }, pairs);
  }
  BOOST_TEST(outer(tensor<float>({1, 2, 3, 4}, {2, 2})).values<float>() == (Floats{1.5, 2.5}));
}

BOOST_AUTO_TEST_CASE(the_gradient_report_of_a_plan_names_each_cause) {
  struct Broken : nn::Module {
    nn::Linear& live = add<nn::Linear>("live", 2, 2, false);
    nn::Linear& cut = add<nn::Linear>("cut", 2, 2, false);
    nn::Linear& quiet = add<nn::Linear>("quiet", 2, 2, false);
    nn::Linear& dead = add<nn::Linear>("dead", 2, 2, false);
    nn::Linear& idle = add<nn::Linear>("idle", 2, 2, false);
    int line = 0;

    Tensor forward(const Tensor& x) override {
      dead(x);
      const Tensor chosen = (line = __LINE__, argmax(cut(x), 1, true));
      const Tensor guide = (NoGrad(), quiet(x));
      return live(x) * chosen * guide;
    }
  } net;
  const BackwardReport report = trace(net, pairs).gradient_report();
  BOOST_REQUIRE(names(report) == "cut.weight dead.weight idle.weight quiet.weight");
  BOOST_TEST(report.missing[0].cause == Cause::not_differentiable);
  BOOST_TEST(report.missing[0].location.line == net.line);
  BOOST_TEST(report.missing[1].op == "linear");
  BOOST_TEST(report.missing[1].cause == Cause::unused);
  BOOST_TEST(report.missing[2].op == "");
  BOOST_TEST(report.missing[3].cause == Cause::detached);

  const Tensor w = parameter("w", ones({}));
  BOOST_TEST((w * w).backward().unreachable.empty(), "tracing leaves nothing to answer for");
}

BOOST_AUTO_TEST_CASE(a_damaged_file_is_refused) {
  const Scratch scratch;
  Net net;
  trace(net, images).save(scratch / "good.plan");
  std::ostringstream contents;
  contents << std::ifstream(scratch / "good.plan", std::ios::binary).rdbuf();
  const std::string good = contents.str();
  const auto load = [&](const std::string& bytes) {
    std::ofstream(scratch / "bad.plan", std::ios::binary) << bytes;
    Plan::load(scratch / "bad.plan");
  };
  for (std::size_t size = 0; size < good.size(); size += 97) {
    BOOST_TEST(fails([&] { load(good.substr(0, size)); }, {"bad.plan", "truncated"}));
  }
  for (std::size_t at = 0; at < good.size(); at += 53) {
    std::string bytes = good;
    bytes[at] ^= 0x10;
    BOOST_TEST(fails([&] { load(bytes); }, {"bad.plan"}));
  }
  std::string newer = good;
  newer[8] = 4;
  BOOST_TEST(fails([&] { load(newer); }, {"format 4", "reads format 3 and older"}));
  BOOST_TEST(fails([&] { load(good + "x"); }, {"damaged"}));
  BOOST_TEST(fails([&] { Plan::load(scratch / "none.plan"); }, {"none.plan", "No such file"}));
}

// A peer needs no checksum, so its lies go straight to the decoder.
BOOST_AUTO_TEST_CASE(a_mutated_plan_is_refused_or_runs) {
  Net net;
  detail::Builder builder;
  std::vector<detail::Array> arrays;
  builder.Finish(detail::encode(builder, trace(net, images), arrays, detail::Values::all));
  const Tensor x = randn({2, 1, 6, 6});
  std::mt19937 random(1);
  int ran = 0;
  int refused = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::vector<std::uint8_t> bytes(builder.GetBufferPointer(),
                                    builder.GetBufferPointer() + builder.GetSize());
    bytes[random() % bytes.size()] = random() % 12;
    if (!flatbuffers::Verifier(bytes.data(), bytes.size()).VerifyBuffer<schema::Plan>()) continue;
    try {
      const Plan plan = detail::decode(*flatbuffers::GetRoot<schema::Plan>(bytes.data()), arrays);
      text_of(plan);
      plan.gradient_report();
      plan(x);
      ++ran;
    } catch (const Error&) {
      ++refused;
    }
  }
  BOOST_TEST(ran > 100);
  BOOST_TEST(refused > 100);
}

BOOST_AUTO_TEST_SUITE_END()
