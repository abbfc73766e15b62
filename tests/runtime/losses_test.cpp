// The focal, Dice and Cox losses. The expected values and gradients were computed in float64 with
// torchvision's sigmoid_focal_loss, MONAI's losses, and PyTorch's autograd of Cox's formula.

#include <cmath>
#include <functional>
#include <weft/losses.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

using Numbers = std::vector<double>;
using LossOf = std::function<Tensor(const Tensor&)>;

Tensor logits(const Shape& shape) {
  Numbers values{0.5, -1.2, 2.0, 0.3, -0.7, 1.1, -2.5, 0.9, 0.0, 1.6, -0.4, -1.8};
  values.resize(static_cast<std::size_t>(std::int64_t{shape.numel()}));
  return tensor(values, shape).to(DType::float32);
}

/// Checks the loss and its gradient.
void check_loss(const LossOf& loss, const Tensor& at, double value, const Numbers& slopes) {
  const Tensor x = parameter("x", at);
  const Tensor result = loss(x);
  result.backward();
  BOOST_TEST(std::abs(result.item() - value) < 2e-6 * std::max(1.0, value), result.item());
  BOOST_TEST(near(x.grad().value(), tensor(slopes, at.shape()), 1e-6));
}

const Tensor& survival_times() {
  static const Tensor times = tensor<float>({5, 3, 5, 8, 3, 5, 1, 5});
  return times;
}

LossOf cox(const std::vector<float>& events, CoxTies ties = CoxTies::efron) {
  return [=](const Tensor& x) { return cox_loss(x, survival_times(), tensor(events), ties); };
}

const std::vector<float> some_events{1, 1, 0, 0, 1, 1, 0, 1};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(losses, FreshThread)

BOOST_AUTO_TEST_CASE(the_sigmoid_focal_loss_is_torchvisions) {
  const Tensor labels = tensor<float>({1, 0, 0, 1, 1, 0.3F}, {3, 2});
  check_loss([&](const Tensor& x) { return sigmoid_focal_loss(x, labels); }, logits({3, 2}),
             0.450911574, {-0.0229895, 0.005680932, 0.1794523, -0.03206807, -0.104199, 0.04287675});
  check_loss([&](const Tensor& x) { return sigmoid_focal_loss(x, labels, {0.5, 0.25}); },
             logits({3, 2}), 0.412038237,
             {-0.01344319, 0.0200052, 0.118201, -0.015895, -0.02899188, 0.03999483});

  const Tensor weight = tensor<float>({3, 0.5});
  BOOST_TEST(near(sigmoid_focal_loss(logits({3, 2}), labels, {.gamma = 0, .weight = weight}),
                  binary_cross_entropy_with_logits(logits({3, 2}), labels, weight), 1e-6));
  BOOST_TEST(
      near(sigmoid_focal_loss(logits({3}), tensor<float>({1, 0, -100}), {.ignore_index = -100}),
           sigmoid_focal_loss(logits({2}), tensor<float>({1, 0})), 1e-6));
}

// MONAI also divides by the number of classes, so these are three times its values.
BOOST_AUTO_TEST_CASE(the_focal_loss_of_classes_is_monais) {
  const Tensor labels = tensor<std::int64_t>({2, 0});
  check_loss([&](const Tensor& x) { return focal_loss(x, labels); }, logits({2, 3}), 0.338228732,
             {0.01067837, 0.001950761, -0.01262913, -0.3733674, 0.05296256, 0.3204048});
  check_loss([&](const Tensor& x) { return focal_loss(x, labels, {1.5, 0.75}); }, logits({2, 3}),
             0.106409878,
             {0.0147243, 0.002689886, -0.01741419, -0.0962334, 0.01365081, 0.08258259});

  const Tensor weight = tensor<float>({3, 1, 0.5});
  const Tensor some = tensor<std::int64_t>({2, -1, 0, 1});
  BOOST_TEST(near(focal_loss(logits({4, 3}), some, {0, {}, weight, -1}),
                  cross_entropy(logits({4, 3}), some, {weight, -1}), 1e-6));
}

BOOST_AUTO_TEST_CASE(a_focal_loss_is_finite_at_sure_predictions) {
  const Tensor sure = tensor<float>({200, -200, 200, -200}, {2, 2});
  const Tensor labels = tensor<float>({1, 0, 0, 1}, {2, 2});
  check_loss([&](const Tensor& x) { return sigmoid_focal_loss(x, labels, {0.5}); }, sure, 100,
             {0, 0, 0.25, -0.25});
  check_loss([](const Tensor& x) { return focal_loss(x, tensor<std::int64_t>({0, 1}), {0.5}); },
             sure, 200, {0, 0, 0.5, -0.5});
}

BOOST_AUTO_TEST_CASE(the_dice_loss_is_monais) {
  const auto dice = [](const std::vector<std::int64_t>& mask, const DiceOptions& options) {
    return [=](const Tensor& x) { return dice_loss(x, tensor(mask, {2, 1, 2}), options); };
  };
  const Tensor scores = logits({2, 3, 1, 2});
  check_loss(dice({0, 2, 1, 1}, {}), scores, 0.700118512,
             {-0.03381047, 0.007359323, 0.02803772, 0.02207048, 0.005772748, -0.0294298,
              0.001714483, 0.01360707, -0.01571452, -0.0145215, 0.01400003, 0.000914429});
  check_loss(dice({0, 2, 1, 1}, {.include_background = false}), scores, 0.62004726,
             {-0.001008928, 0.007623042, -0.004519992, 0.03416474, 0.00552892, -0.04178778,
              0.002570915, 0.02040663, -0.02357129, -0.02177841, 0.02100038, 0.001371772});
  check_loss(dice({0, 255, 1, 1}, {.ignore_index = 255}), scores, 0.824245473,
             {-0.03465841, 0, 0.03244601, 0, 0.002212394, 0, 0.001714483, 0.01360707, -0.01571452,
              -0.0145215, 0.01400003, 0.000914429});
  check_loss(dice({9, 9, 9, 9}, {.ignore_index = 9}), scores, 0, Numbers(12));
  BOOST_TEST(fails([&] { dice({0, 3, 1, 1}, {})(scores).item(); }, {"3"}));

  const Tensor mask = tensor<float>({1, 0, 1, 1, 0, 0, 0, 0}, {2, 1, 2, 2});
  check_loss([&](const Tensor& x) { return dice_loss(x, mask); }, logits({2, 1, 2, 2}), 0.608655855,
             {-0.02694143, 0.01311265, -0.01203673, -0.02802533, 3.173901e-07, 2.682269e-07,
              1.00356e-07, 2.941813e-07});
}

BOOST_AUTO_TEST_CASE(the_cox_loss_handles_ties_and_censoring) {
  const Numbers efron{-0.1129001, -0.1945284,  0.515576, 0.09418724,
                      -0.1909789, -0.04129364, 0,        -0.07006222};
  check_loss(cox(some_events), logits({8}), 2.55456058, efron);
  check_loss(
      cox(some_events, CoxTies::breslow), logits({8}), 2.6628994,
      {-0.09798251, -0.1927637, 0.4572107, 0.08352485, -0.1880694, -0.01411202, 0, -0.04780779});
  check_loss(cox(std::vector<float>(8)), logits({8}), 0, Numbers(8));
  // exp(1000) overflows, and only the differences between risks matter.
  check_loss(cox(some_events), logits({8}).to(DType::float64) + 1000, 2.55456058, efron);
  check_loss([](const Tensor& x) { return cox_loss(x, tensor<float>({1, 2, 3}), ones({3})); },
             tensor<float>({300, -300, -300}), std::log(2.0) / 3, {0, -1.0 / 6, 1.0 / 6});
}

BOOST_AUTO_TEST_CASE(an_evaluation_has_the_cox_loss_of_all_its_rows) {
  constexpr std::int64_t rows = 100'000;  // A matrix of them would take 40 GB.
  const Port risks{"risks", {batch}};
  const Plan model = trace([](const Tensor& x) { return x * 1; }, risks);
  const Plan loss =
      trace([](const Tensor& x,
               const Tensor& y) { return cox_loss(x, select(y, 1, 0), select(y, 1, 1)); },
            risks, Port{"labels", {batch, 2}});
  // With equal risks, an event adds the logarithm of the rows that are still at risk.
  std::vector<float> labels;
  double expected = 0;
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t time = row * 7919 % rows;
    labels.insert(labels.end(), {static_cast<float>(time), time % 4 == 0 ? 1.0F : 0.0F});
    if (time % 4 == 0) expected += std::log(static_cast<double>(rows - time));
  }
  const Evaluation result =
      evaluate(model, loss, Dataset(zeros({rows}), tensor(labels, {rows, 2})), Task::other);
  BOOST_TEST(result.loss_weight == 25'000);
  BOOST_TEST(std::abs(result.loss - expected / 25'000) < 1e-4, result.loss);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace weft::test
