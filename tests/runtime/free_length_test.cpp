// Named free lengths: their algebra, and plans that have them.

#include "runtime/tensor/free_length.hpp"

#include <boost/test/unit_test.hpp>
#include <functional>
#include <random>
#include <weft/weft.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

const Dim sequence = free_length("sequence");
const Dim height = free_length("height");
const Dim width = free_length("width");

/// A random expression, and its value at a height and a width.
struct Expression {
  Dim length;
  std::function<std::int64_t(std::int64_t, std::int64_t)> value;
};

Expression random_expression(std::mt19937& random, int depth) {
  const std::int64_t number = 1 + static_cast<std::int64_t>(random() % 5);
  if (depth == 0) {
    if (number == 1) return {height, [](auto h, auto) { return h; }};
    if (number == 2) return {width, [](auto, auto w) { return w; }};
    return {height + number, [=](auto h, auto) { return h + number; }};
  }
  const Expression a = random_expression(random, depth - 1);
  const Expression b = random_expression(random, 0);
  switch (random() % 4) {
    case 0:
      return {a.length + b.length, [=](auto h, auto w) { return a.value(h, w) + b.value(h, w); }};
    case 1:
      return {a.length * 2 - number, [=](auto h, auto w) { return a.value(h, w) * 2 - number; }};
    case 2:
      return {a.length * b.length, [=](auto h, auto w) { return a.value(h, w) * b.value(h, w); }};
    default: return {a.length / number, [=](auto h, auto w) { return a.value(h, w) / number; }};
  }
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(free_lengths, FreshThread)

BOOST_AUTO_TEST_CASE(an_expression_has_the_value_that_integers_would_give) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    const Expression expression = random_expression(random, 1 + trial % 4);
    BOOST_TEST_INFO_SCOPE(to_string(expression.length));
    // Large enough that no dividend is negative.
    for (const std::int64_t h : {200, 201, 317}) {
      const std::int64_t w = 200 + static_cast<std::int64_t>(random() % 50);
      const Dim value = detail::substitute(expression.length, {{"height", h}, {"width", w}});
      BOOST_TEST(std::int64_t{value} == expression.value(h, w));
    }
  }
}

BOOST_AUTO_TEST_CASE(equal_expressions_are_equal) {
  BOOST_TEST((sequence + 1) * (sequence - 1) == sequence * sequence - 1);
  BOOST_TEST(height / 2 / 2 == height / 4);
  BOOST_TEST((height + 2 - 3) / 2 + 1 == (height - 1) / 2 + 1);
  BOOST_TEST(batch * sequence * 6 / sequence == 6 * batch);
  BOOST_TEST((sequence - sequence).is_fixed());
  BOOST_TEST(height != width);
  BOOST_TEST(to_string(Shape{batch, sequence - 1}) == "[batch, sequence - 1]");
}

BOOST_AUTO_TEST_CASE(what_has_no_value_is_refused) {
  BOOST_TEST(fails([] { free_length("2d"); }, {"starts with no digit"}));
  BOOST_TEST(fails([] { return std::int64_t{sequence}; }, {"sequence"}));
  BOOST_TEST(fails([] { return height / width; }, {"height", "width"}));
  BOOST_TEST(fails([] { zeros({sequence}); }, {"only while a plan is traced"}));
  const auto untold = [](const Tensor& x) { return x + sum(ones({width})); };
  BOOST_TEST(fails([&] { trace(untold, {"x", {batch}}); }, {"no input determines", "width"}));
}

BOOST_AUTO_TEST_CASE(a_saved_plan_runs_at_any_size_as_its_module_does) {
  manual_seed(0);
  nn::Sequential images;
  images.then<nn::Conv2d>(2, 3, 3, Conv2dOptions{.stride = 2, .padding = 1}).then<nn::ReLU>();
  images.then<nn::MaxPool2d>(2).then<nn::Lambda>(
      [](const Tensor& x) { return mean(flatten(x, 2), 2); });
  nn::Sequential text;
  text.then<nn::GRU>(4, 4, nn::RecurrentOptions{.batch_first = true});
  text.then<nn::TransformerEncoderLayer>(
      4, 2, nn::TransformerOptions{.dim_feedforward = 8, .batch_first = true});
  text.then<nn::Lambda>(
      [](const Tensor& x) { return slice(x, 1, 1, x.size(1)) - slice(x, 1, 0, -1); });

  const Scratch scratch;
  const auto check = [&](nn::Sequential& module, const Shape& free,
                         const std::vector<Shape>& shapes) {
    const Plan traced = trace(module, {"x", free});
    traced.save(scratch / "model.plan");
    const Plan plan = Plan::load(scratch / "model.plan");
    BOOST_TEST(plan.fingerprint() == traced.fingerprint());
    BOOST_TEST(plan.inputs()[0].shape == free);
    module.eval();
    const NoGrad no_grad;
    for (const Shape& shape : shapes) {
      const Tensor x = randn(shape);
      BOOST_TEST(near(plan(x), module(x)));
      BOOST_TEST(near(predict(plan, x), module(x)));
    }
  };
  check(images, {batch, 2, height, width}, {{1, 2, 4, 4}, {5, 2, 9, 14}, {3, 2, 32, 7}});
  check(text, {batch, sequence, 4}, {{1, 2, 4}, {3, 9, 4}, {2, 40, 4}});
}

BOOST_AUTO_TEST_CASE(volumes_and_resizing_take_free_lengths) {
  const Tensor weight = randn({2, 2, 2, 3, 2});
  const auto function = [&](const Tensor& x) {
    Tensor y = conv_transpose3d(conv3d(x, weight, {}, {2, 1}), weight, {}, {.stride = 2});
    y = avg_pool3d(y, 3, {2, 1, true, true});
    y = interpolate(y, {{}, {1.5}, InterpolateOptions::Mode::linear});
    return cumsum(sort(max_pool3d(y, 2, {.ceil_mode = true}), 2).values, 3);
  };
  const Plan plan = trace(function, {"x", {batch, 2, sequence, height, width}});
  for (const Shape& shape : {Shape{1, 2, 2, 3, 4}, Shape{3, 2, 7, 6, 9}}) {
    const Tensor x = randn(shape);
    BOOST_TEST(near(plan(x), function(x)));
  }
}

BOOST_AUTO_TEST_CASE(axes_of_one_name_must_agree) {
  const auto product = [](const Tensor& a, const Tensor& b) { return a * b; };
  const Plan plan = trace(product, {"a", {batch, sequence}}, {"b", {batch, sequence}});
  BOOST_TEST(plan.run({ones({2, 5}), ones({2, 5})})[0].shape() == (Shape{2, 5}));
  BOOST_TEST(fails([&] { plan.run({ones({2, 5}), ones({2, 1})}); }, {"\"b\"", "[2, 5]", "[2, 1]"}));
}

BOOST_AUTO_TEST_CASE(a_length_too_short_for_the_model_is_an_error_at_its_line) {
  const Plan plan =
      trace([](const Tensor& x) { return narrow(x, 1, 0, 4); }, {"x", {batch, sequence}});
  BOOST_TEST(plan(ones({1, 4})).shape() == (Shape{1, 4}));
  BOOST_TEST(fails([&] { plan(ones({1, 3})); }, {"narrow", "free_length_test.cpp"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
