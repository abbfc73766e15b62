// The norms and their gradients, against the formulas in long double.

#include "tests/kernels/support.hpp"

namespace weft::kernels::test {
namespace {

/// Random inputs, and what the kernels must give for them.
struct NormCase {
  NormCase(Random& random, const Normalization& shape, Number offset = 0) : norm(shape) {
    const Index count = norm.batch * norm.groups * norm.channels * norm.inner;
    x = random.reals(DType::float32, count, 2);
    for (Number& value : x) value = as(DType::float32, value + offset);
    weight = random.reals(DType::float32, norm.groups * norm.channels, 2);
    bias = random.reals(DType::float32, norm.groups * norm.channels, 1);
    y_grad = random.reals(DType::float32, count, 1);
    y.resize(count);
    x_grad.resize(count);
    weight_grad.resize(weight.size());
    bias_grad.resize(weight.size());

    std::vector<std::vector<Index>> sharing(norm.groups * (norm.across_batch ? 1 : norm.batch));
    for (Index i = 0; i < count; ++i) {
      sharing[i / (norm.channels * norm.inner) % sharing.size()].push_back(i);
    }
    for (const std::vector<Index>& elements : sharing) add_group(elements);
  }

  /// The activation's value and derivative.
  std::pair<Number, Number> activate(Number z) const {
    const auto [low, high, slope] = norm.activation;
    if (z >= high) return {high, 0};
    if (z <= low) return {slope == 0 ? low : slope * z, slope};
    return {z, 1};
  }

  void add_group(const std::vector<Index>& elements) {
    const auto n = static_cast<Number>(elements.size());
    Number& centre = mean.emplace_back();
    Number& spread = variance.emplace_back();
    for (const Index i : elements) centre += norm.centred ? x[i] / n : 0;
    for (const Index i : elements) spread += (x[i] - centre) * (x[i] - centre) / n;
    const Number scale = 1 / std::sqrt(spread + norm.eps);
    Number shift = 0;
    Number slope = 0;
    for (const Index i : elements) {
      const Index channel = i / norm.inner % std::ssize(weight);
      const Number standard = (x[i] - centre) * scale;
      const Number z = (standard * weight[channel]) + bias[channel];
      // At a corner of the activation, rounding decides the derivative.
      if (std::abs(z - norm.activation.low) < 1e-3 || std::abs(z - norm.activation.high) < 1e-3) {
        y_grad[i] = 0;
      }
      y[i] = activate(z).first;
      const Number gradient = y_grad[i] * activate(z).second;
      weight_grad[channel] += gradient * standard;
      bias_grad[channel] += gradient;
      x_grad[i] = gradient * weight[channel];
      shift += norm.centred ? x_grad[i] / n : 0;
      slope += x_grad[i] * standard / n;
    }
    for (const Index i : elements) {
      x_grad[i] = (x_grad[i] - shift - ((x[i] - centre) * scale * slope)) * scale;
    }
  }

  void check(bool in_place, Number tolerance = 2e-5) const {
    const auto floats = [](const Buffer& buffer) { return static_cast<float*>(buffer.data()); };
    const auto of = [](const Numbers& values) { return Buffer(DType::float32, values); };
    const auto like = [](const Numbers& all) { return Buffer(DType::float32, std::ssize(all)); };
    const std::array inputs{of(x), of(weight), of(bias), of(y_grad)};
    Normalization work = norm;
    work.x = floats(inputs[0]);
    work.weight = floats(inputs[1]);
    work.bias = floats(inputs[2]);
    const std::array outputs{like(y), like(mean), like(variance)};
    launch(Normalize{work, floats(outputs[0]), floats(outputs[1]), floats(outputs[2])});
    BOOST_TEST(holds(outputs[0], y, tolerance, tolerance));
    BOOST_TEST(holds(outputs[1], mean, 1e-6, 1e-6));
    BOOST_TEST(holds(outputs[2], variance, 1e-5, 1e-6));

    const std::array gradients{in_place ? inputs[3] : like(x), like(weight), like(bias)};
    launch(NormalizeGrad{work, floats(outputs[1]), floats(outputs[2]), floats(inputs[3]),
                         floats(gradients[0]), floats(gradients[1]), floats(gradients[2])});
    BOOST_TEST(holds(gradients[0], x_grad, tolerance, tolerance));
    BOOST_TEST(holds(gradients[1], weight_grad, tolerance, 5 * tolerance));
    BOOST_TEST(holds(gradients[2], bias_grad, tolerance, 5 * tolerance));
  }

  Normalization norm;
  Numbers x, weight, bias, y_grad;
  Numbers y, mean, variance, x_grad, weight_grad, bias_grad;
};

BOOST_FIXTURE_TEST_SUITE(normalize, Random)

BOOST_AUTO_TEST_CASE(every_kind_of_norm_matches_the_formulas) {
  const std::array<Activation, 4> activations{
      {{}, {.low = 0}, {.low = -0.5F, .high = 1}, {.low = 0, .slope = 0.125F}}};
  for (int i = 0; i < 160; ++i) {
    BOOST_TEST_INFO_SCOPE("case " << i);
    const Index length = between(1, i % 5 == 0 ? 1300 : 40);
    const Index batch = between(1, length < 40 && coin() ? 80 : 3);
    const Index groups = between(1, 3);
    const Index few = between(1, 3);
    Normalization norm =
        std::array<Normalization, 4>{{{batch, groups, 1, length, true, true},
                                      {batch, groups, length, 1, false, true},
                                      {batch, 1, length, 1, false, false},
                                      {batch, groups, few, length, false, true}}}[i % 4];
    norm.eps = 0.01F;
    norm.activation = activations[between(0, 3)];
    NormCase(*this, norm).check(coin());
  }
}

BOOST_AUTO_TEST_CASE(a_large_mean_does_not_spoil_the_variance) {
  NormCase(*this, {4, 2, 1, 3000, true, true, 1e-5F}, 1000).check(false, 2e-3);
}

// A GPU shares each such sum among several blocks.
BOOST_AUTO_TEST_CASE(few_and_long_sums_match_the_formulas) {
  for (const Normalization& norm : {Normalization{3, 2, 1, 6001, true, true, 0.01F, {.low = 0}},
                                    {700, 33, 1, 1, true, true, 0.01F},
                                    {700, 1, 33, 1, false, true, 0.01F},
                                    {1, 2, 3, 6001, false, true, 0.01F}}) {
    NormCase(*this, norm).check(true);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace weft::kernels::test
