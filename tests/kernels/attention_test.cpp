// Attention and its gradients, against the formulas in long double.

#include "kernels/philox.hpp"
#include "tests/kernels/support.hpp"

namespace weft::kernels::test {
namespace {

constexpr DType single = DType::float32;

/// Random inputs, and what the kernels must give for them.
struct AttentionCase {
  AttentionCase(Random& random, Index queries, Index keys) {
    const Index group = random.between(1, 2);
    in = {.batch = random.between(1, 2),
          .heads = group * random.between(1, 2),
          .group = group,
          .queries = queries,
          .keys = keys,
          .width =
              std::array<Index, 4>{1, 5, 16, queries * keys < 500 ? 150 : 8}[random.between(0, 3)],
          .value_width = random.coin() ? 16 : random.between(1, queries * keys < 500 ? 140 : 9),
          .scale = 0.375F,
          .causal = random.coin()};
    const Index rows = in.batch * in.heads * queries;
    const Index key_rows = in.batch * in.heads / group * keys;
    query = random.reals(single, rows * in.width, 2);
    key = random.reals(single, key_rows * in.width, 1);
    value = random.reals(single, key_rows * in.value_width, 1);
    out_grad = random.reals(single, rows * in.value_width, 1);
    if (random.coin()) choose_mask(random);
    if (random.coin()) {
      in.dropout = 0.25F;
      in.kept_scale = 1 / 0.75F;
      in.stream = 7;
      in.is_window = random.coin();
      random_key = {123456789, 3, Number(in.batch), 9, 1};
    }
    out.resize(out_grad.size());
    query_grad.resize(query.size());
    key_grad.resize(key.size());
    value_grad.resize(value.size());
    for (Index row = 0; row < rows; ++row) add_row(row);
  }

  /// A mask that is broadcast along some axes, and that hides none, some or most of the keys.
  void choose_mask(Random& random) {
    const std::array sizes{in.batch, in.heads, in.queries, in.keys};
    Index count = 1;
    for (int axis = 3; axis >= 0; --axis) {
      if (random.between(0, axis) == 0) continue;
      in.mask.strides[axis] = count;
      count *= sizes[axis];
    }
    mask = random.reals(single, count, 3);
    const Index visible = random.between(0, in.keys);
    const bool scattered = random.coin();
    // The formulas below need a key that the lowest float32 does not hide.
    const bool is_finite = !scattered && visible > 0 && in.mask.strides[3] == 1 && random.coin();
    const Number hidden = is_finite ? std::numeric_limits<float>::lowest() : -inf;
    for (Index i = 0; i < count; ++i) {
      if (scattered ? random.coin() : i % in.keys >= visible) mask[i] = hidden;
    }
  }

  Number keep_factor(Index row, Index k) const {
    if (in.dropout == 0) return 1;
    const Index before = in.is_window ? 3 * in.heads * in.queries * in.keys : 0;
    const float number = uniform_float(123456789, in.stream, before + (row * in.keys) + k);
    return number < in.dropout ? 0 : in.kept_scale;
  }

  Numbers probabilities(Index row, Index first_key) const {
    const Index head = row / in.queries;
    const Extents& strides = in.mask.strides;
    Numbers scores(in.keys);
    for (Index k = 0; k < in.keys; ++k) {
      for (Index j = 0; j < in.width; ++j) {
        scores[k] += in.scale * query[(row * in.width) + j] * key[((first_key + k) * in.width) + j];
      }
      if (!mask.empty()) {
        scores[k] += mask[(head / in.heads * strides[0]) + (head % in.heads * strides[1]) +
                          (row % in.queries * strides[2]) + (k * strides[3])];
      }
      if (in.causal && k > row % in.queries) scores[k] = -inf;
    }
    Number total = 0;
    for (Number& score : scores) total += score = std::exp(score);
    for (Number& score : scores) score = total == 0 ? 0 : score / total;
    return scores;
  }

  void add_row(Index row) {
    const Index first_key = row / in.queries / in.group * in.keys;
    const Numbers p = probabilities(row, first_key);
    Numbers p_grad(in.keys);
    Number mean = 0;
    for (Index k = 0; k < in.keys; ++k) {
      const Number factor = keep_factor(row, k);
      for (Index j = 0; j < in.value_width; ++j) {
        const Index own = (row * in.value_width) + j;
        const Index other = ((first_key + k) * in.value_width) + j;
        out[own] += p[k] * factor * value[other];
        value_grad[other] += p[k] * factor * out_grad[own];
        p_grad[k] += factor * out_grad[own] * value[other];
      }
      mean += p[k] * p_grad[k];
    }
    for (Index k = 0; k < in.keys; ++k) {
      const Number score_grad = p[k] * (p_grad[k] - mean) * in.scale;
      for (Index j = 0; j < in.width; ++j) {
        const Index own = (row * in.width) + j;
        const Index other = ((first_key + k) * in.width) + j;
        query_grad[own] += score_grad * key[other];
        key_grad[other] += score_grad * query[own];
      }
    }
  }

  void check() const {
    const auto floats = [](const Buffer& buffer) { return static_cast<float*>(buffer.data()); };
    const auto like = [](const Numbers& values) { return Buffer(single, std::ssize(values)); };
    const Buffer q(single, query);
    const Buffer k(single, key);
    const Buffer v(single, value);
    const Buffer bias(single, mask);
    const Buffer secret(DType::int64, random_key);
    AttentionInputs inputs = in;
    inputs.query = floats(q);
    inputs.key = floats(k);
    inputs.value = floats(v);
    if (!mask.empty()) inputs.mask.data = bias.data();
    if (in.dropout > 0) inputs.random_key = secret.integers();

    const Buffer y = like(out);
    const Buffer statistics(single, 2 * in.batch * in.heads * in.queries);
    launch(Attention{inputs, floats(y), floats(statistics)});
    BOOST_TEST(holds(y, out, 1e-5, 3e-6));
    statistics.read();

    const Buffer y_grad(single, out_grad);
    const std::array gradients{like(query), like(key), like(value)};
    launch(AttentionGrad{inputs, floats(y), floats(statistics), floats(y_grad),
                         floats(gradients[0]), floats(gradients[1]), floats(gradients[2])});
    BOOST_TEST(holds(gradients[0], query_grad, 1e-5, 2e-5));
    BOOST_TEST(holds(gradients[1], key_grad, 1e-5, 2e-5));
    BOOST_TEST(holds(gradients[2], value_grad, 1e-5, 2e-5));
  }

  AttentionInputs in{};
  Numbers query, key, value, mask, random_key, out_grad;
  Numbers out, query_grad, key_grad, value_grad;
};

BOOST_FIXTURE_TEST_SUITE(attention, Random)

BOOST_AUTO_TEST_CASE(short_sequences_match_the_formulas) {
  for (int i = 0; i < 60; ++i) {
    BOOST_TEST_INFO_SCOPE("case " << i);
    const Index queries = between(1, 20);
    AttentionCase(*this, queries, coin() ? queries : between(1, 20)).check();
  }
}

BOOST_AUTO_TEST_CASE(sequences_of_several_tiles_match_the_formulas) {
  for (int i = 0; i < 20; ++i) {
    BOOST_TEST_INFO_SCOPE("case " << i);
    const Index queries = between(60, 140);
    AttentionCase(*this, queries, between(90, 210)).check();
  }
}

BOOST_AUTO_TEST_CASE(a_row_of_hugely_negative_scores_attends_to_all_keys_alike) {
  const Buffer ones(single, Numbers{1, 1});
  const Buffer value(single, Numbers{2, 4});
  const Buffer mask(single, Numbers{std::numeric_limits<float>::lowest()});
  const std::array outputs{Buffer(single, 1), Buffer(single, 2), Buffer(single, 1),
                           Buffer(single, 2), Buffer(single, 2)};
  const auto floats = [](const Buffer& buffer) { return static_cast<float*>(buffer.data()); };
  const AttentionInputs inputs{
      1, 1, 1, 1, 2, 1, 1, 1, false, floats(ones), floats(ones), floats(value), {mask.data()}};
  launch(Attention{inputs, floats(outputs[0]), floats(outputs[1])});
  launch(AttentionGrad{inputs, floats(outputs[0]), floats(outputs[1]), floats(ones),
                       floats(outputs[2]), floats(outputs[3]), floats(outputs[4])});
  BOOST_TEST(holds(outputs[0], {3}));
  BOOST_TEST(holds(outputs[4], {0.5, 0.5}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace weft::kernels::test
