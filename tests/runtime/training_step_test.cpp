// What only training steps do: the internal ops and the passes before differentiation. Random
// programs are recorded both ways, and the compiled step is compared with the plain interpreter.

#include <numbers>
#include <random>
#include <weft/functional.hpp>
#include <weft/threads.hpp>

#include "runtime/compile/executable.hpp"
#include "runtime/ir/interpreter.hpp"
#include "runtime/ops/helpers.hpp"
#include "runtime/ops/internal_ops.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/transforms/differentiate.hpp"
#include "runtime/transforms/forward_passes.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {
namespace {

using namespace detail;
using Index = std::int64_t;

/// Records a random model, and the gradients of all its floating inputs.
class RandomStep {
 public:
  using Model = std::vector<Tensor> (*)(RandomStep&);

  RandomStep(Model model, int seed, bool is_training_step) : random_(seed) {
    const Untracked untracked;
    Recorder recorder;
    recorder_ = &recorder;
    recorder.is_training_step = is_training_step;
    const std::vector<Tensor> outputs = model(*this);
    const std::vector<Id> wanted = program().inputs;
    const Seed root{recorder.id_of(outputs[0]), recorder.id_of(input(outputs[0].shape()))};
    if (is_training_step) optimize_forward(program());
    for (const Tensor& output : outputs) program().outputs.push_back(recorder.id_of(output));
    for (const auto& gradient : differentiate(program(), {&root, 1}, wanted)) {
      if (gradient) program().outputs.push_back(*gradient);
    }
    recorded = compact(std::move(program()));
    recorder_ = nullptr;
  }

  Index between(Index low, Index high) { return low + Index(random_() % (high - low + 1)); }
  bool one_in(Index n) { return between(1, n) == 1; }

  Tensor input(const Shape& shape, float limit = 1) {
    const Array& array = inputs.emplace_back(Array::allocate({DType::float32, shape}));
    std::generate_n(array.data<float>(), array.spec.count(),
                    [&] { return float(between(-99'999, 99'999)) / 99'999 * limit; });
    return recorder_->input(array.spec);
  }

  std::vector<Array> run_compiled() const {
    std::vector<const Array*> pointers;
    pointers.reserve(inputs.size());
    for (const Array& array : inputs) pointers.push_back(&array);
    return compile(recorded, kernels::cpu_backend()).run(pointers);
  }

  Index count(Op op) const {
    return std::ranges::count(recorded.instructions, op, &Instruction::op);
  }

  /// The number of elements in the results of all its linear layers.
  Index linear_elements() const {
    Index elements = 0;
    for (const Instruction& step : recorded.instructions) {
      if (step.op == Op::linear) elements += recorded.specs[step.outputs[0]].count();
    }
    return elements;
  }

  Program recorded;
  std::vector<Array> inputs;

 private:
  Program& program() { return recorder_->program; }

  std::mt19937_64 random_;
  Recorder* recorder_;
};

/// Checks so many seeds, and returns for how many of them `is_changed(plain, training)` holds.
int check_steps(RandomStep::Model model, int seeds, const auto& is_changed) {
  int changed = 0;
  for (int seed = 0; seed < seeds; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    const RandomStep plain(model, seed, false);
    const RandomStep training(model, seed, true);
    const std::vector<Array> expected =
        interpret(InterpretedProgram(plain.recorded), kernels::cpu_backend(), plain.inputs);
    const std::vector<Array> actual = training.run_compiled();
    set_threads(3);
    const std::vector<Array> threaded = training.run_compiled();
    set_threads(1);
    BOOST_TEST_REQUIRE(actual.size() == expected.size());
    for (std::size_t i = 0; i < actual.size(); ++i) {
      const double size = std::max(amax(abs(wrap(expected[i]))).item(), 1.0);
      BOOST_TEST(near(wrap(actual[i]), wrap(expected[i]), 3e-5 * size));
      BOOST_TEST(std::ranges::equal(actual[i].bytes(), threaded[i].bytes()));
    }
    changed += is_changed(plain, training) ? 1 : 0;
  }
  return changed;
}

auto has(Op op) {
  return [op](const RandomStep& plain, const RandomStep& training) {
    return plain.count(op) == 0 && training.count(op) > 0;
  };
}

std::vector<Tensor> random_attention(RandomStep& r) {
  const Index longest = r.one_in(6) ? 150 : 12;
  const Index group = r.between(1, 2);
  const Shape scores{r.between(1, 3), group * r.between(1, 3), r.between(1, longest),
                     r.between(1, longest)};
  const Index rank = group > 1 ? r.between(3, 4) : r.between(2, 4);
  const Index width = r.between(1, 20);
  const auto operand = [&](Index heads, Index rows, Index columns) {
    const Shape whole{r.one_in(5) ? Dim(1) : scores[0], heads, rows, columns};
    return r.input(part_of(whole, 4 - rank, 4));
  };
  std::vector<Tensor> inputs{operand(scores[1], scores[2], width),
                             operand(Index(scores[1]) / group, scores[3], width),
                             operand(Index(scores[1]) / group, scores[3], r.between(1, 20))};
  const bool masked = !r.one_in(3);
  if (masked) {
    Shape shape = part_of(scores, 4 - r.between(0, std::min<Index>(rank, 3)), 4);
    for (std::size_t i = 0; i < shape.rank(); ++i) shape[i] = r.one_in(3) ? Dim(1) : shape[i];
    const Tensor mask = r.input(shape, 2);
    inputs.push_back(r.one_in(2) ? mask : gt(mask, 0));
  }
  const double dropout = r.one_in(2) ? 0.3 : 0;
  if (dropout > 0) inputs.push_back(full({}, r.between(0, 999), DType::int64));
  return {apply(Op::attention, inputs,
                {0.4, r.between(0, 1), Index{masked}, group, dropout, Index{5}})};
}

/// Attention as a model might write it out, or something like it.
std::vector<Tensor> random_written_attention(RandomStep& r) {
  const Index queries = r.between(1, 20);
  const Index keys = r.between(1, 20);
  const Index width = r.between(1, 9);
  const Shape stack = r.one_in(2) ? Shape{r.between(1, 3)} : Shape{2, r.between(1, 3)};
  const auto operand = [&](Index rows, Index columns) {
    return r.input(spliced({rows, columns}, 0, 0, stack));
  };
  const Tensor query = operand(queries, width);
  const Tensor key = r.one_in(4) ? operand(width, keys) : transpose(operand(keys, width), -2, -1);
  Tensor scores = matmul(query, key);
  const Tensor visible = le(arange(keys), unsqueeze(arange(queries), 1));
  for (Index kind = 0; kind < 8; ++kind) {
    if (!r.one_in(kind < 6 ? 3 : 12)) continue;
    if (kind == 0) scores = 0.5 * scores;
    if (kind == 1) scores = scores / 3;
    if (kind == 2) scores = scores + r.input({queries, keys});
    if (kind == 3) scores = where(visible, scores, -std::numeric_limits<double>::infinity());
    if (kind == 4) scores = where(eq(visible, 0), -std::numeric_limits<double>::infinity(), scores);
    if (kind == 5) scores = r.input({keys}) + scores;
    if (kind == 6) scores = where(visible, -1e9, scores);
    if (kind == 7) scores = scores * 2;
  }
  const Tensor weights = softmax(scores, -1);
  const Tensor dropped = r.one_in(2) ? drop(weights, 0.3, zeros({}, DType::int64), 4) : weights;
  const Tensor out = matmul(dropped, operand(keys, r.between(1, 9)));
  return {r.one_in(10) ? out + sum(weights) : out};
}

std::vector<Tensor> random_norm(RandomStep& r) {
  const Index groups = r.between(1, 3);
  const Shape shape{r.between(2, 5), groups * r.between(1, 4), r.between(1, 4), r.between(4, 70)};
  const Tensor x = r.input(shape, 2) + 1;
  const Index kind = r.between(0, 3);
  const Shape own = kind < 2 ? Shape{shape[1]} : part_of(shape, r.between(2, 3), 4);
  const Tensor weight = r.input(own, 3);
  const Tensor bias = r.input(own);
  std::vector<Tensor> outputs;
  if (kind == 0) {
    outputs = dispatch(
        {Op::batch_norm, {x, weight, bias, r.input(own), r.input(own)}, {Index{1}, 0.1, 1e-3}});
  } else {
    outputs = {kind == 1   ? group_norm(x, groups, weight, bias, 1e-3)
               : kind == 2 ? layer_norm(x, own, weight, bias, 1e-3)
                           : rms_norm(x, own, weight, 1e-3)};
  }
  return outputs;
}

/// One activation after a norm, whose own result is sometimes needed too.
std::vector<Tensor> random_activated_norm(RandomStep& r) {
  const Shape shape{r.between(2, 4), r.between(1, 4), r.between(4, 40)};
  const Tensor x = r.input(shape);
  const Tensor weight = r.input({shape[1]}, 6);
  const Tensor y = instance_norm(x, weight, r.input({shape[1]}));
  const Index kind = r.between(0, 5);
  const Tensor z = kind == 0   ? relu(y)
                   : kind == 1 ? relu6(y)
                   : kind == 2 ? hardtanh(y, -1, 0.5)
                   : kind == 3 ? leaky_relu(y, 0.2)
                   : kind == 4 ? leaky_relu(y, -0.5)
                               : where(gt(y, 1), y, y * 0.5);
  if (r.one_in(8)) return {z + y};
  return r.one_in(8) ? std::vector{z, y} : std::vector{z};
}

/// GELU as several libraries write it, or with a constant that makes it another function.
std::vector<Tensor> random_gelu(RandomStep& r) {
  const Tensor x = r.input({r.between(1, 5), r.between(1, 300)}, 8);
  const double scale = std::sqrt(2 / std::numbers::pi) * (r.one_in(4) ? 1.001 : 1);
  switch (r.between(0, 5)) {
    case 0: return {gelu(x)};
    case 1: return {gelu(gelu(x, Gelu::tanh))};
    case 2: return {0.5 * x * (1 + tanh(scale * (x + 0.044715 * pow(x, 3.0))))};
    case 3: return {x * 0.5 * (1 + erf(x / std::numbers::sqrt2))};
    case 4: return {x * 0.5 * (1 + erf(r.input(x.shape()) / std::numbers::sqrt2))};
    default: return {0.5 * (x + x * tanh(x * scale * (1 + 0.044715 * x * x)))};
  }
}

/// Layers on tokens, some of which mix them, and then a slice.
std::vector<Tensor> random_sliced_layers(RandomStep& r) {
  const Index width = r.between(3, 20);
  const Shape shape{r.between(2, 4), r.between(2, 9), width};
  std::vector<Tensor> made{r.input(shape)};
  for (Index left = r.between(1, 8); left > 0; --left) {
    const Tensor x = made.back();
    const Tensor other = made[r.between(0, std::ssize(made) - 1)];
    const Tensor matrix = r.input({width, width}, 0.4F);
    const Tensor vector = r.input({width});
    switch (r.between(0, 9)) {
      case 0: made.push_back(x + other); break;
      case 1: made.push_back(layer_norm(x, {width}, vector, vector, 0.1)); break;
      case 2: made.push_back(drop(gelu(x), 0.2, zeros({}, DType::int64), left) * vector); break;
      case 3: made.push_back(matmul(x, matrix)); break;
      case 4: made.push_back(x - mean(x, r.between(0, 2), true)); break;
      case 5: made.push_back(x + r.input({shape[1], width})); break;
      case 6: made.push_back(reshape(tanh(reshape(x, {width, -1})), shape)); break;
      default: made.push_back(linear(x, matrix, vector));
    }
  }
  const Index axis = r.between(0, r.one_in(4) ? 2 : 1);
  const Index start = r.between(0, Index(shape[axis]) - 1);
  const Tensor kept = slice(made.back(), axis, start, start + r.between(1, r.one_in(3) ? 2 : 1));
  return {r.one_in(6) ? kept + sum(made[r.between(0, std::ssize(made) - 1)]) : kept};
}

BOOST_AUTO_TEST_SUITE(training_step)

BOOST_AUTO_TEST_CASE(fused_attention_keeps_values_and_gradients) {
  BOOST_TEST(check_steps(random_attention, 150, has(internal_op::attention_grad)) > 130);
}

BOOST_AUTO_TEST_CASE(attention_that_is_written_out_is_fused_and_keeps_its_values) {
  BOOST_TEST(check_steps(random_written_attention, 200, has(internal_op::attention_grad)) > 130);
}

BOOST_AUTO_TEST_CASE(fused_norms_keep_values_gradients_and_statistics) {
  BOOST_TEST(check_steps(random_norm, 100, has(internal_op::normalize_grad)) == 100);
}

BOOST_AUTO_TEST_CASE(fused_activations_keep_values_and_gradients) {
  const int fused = check_steps(random_activated_norm, 100, [](auto& /*plain*/, auto& training) {
    return training.count(Op::relu) + training.count(Op::where) == 0;
  });
  BOOST_TEST(fused > 45);
}

BOOST_AUTO_TEST_CASE(a_fused_gelu_keeps_values_and_gradients) {
  const int fused = check_steps(random_gelu, 60, [](auto& /*plain*/, auto& training) {
    return training.count(Op::erf) + training.count(Op::tanh) == 0;
  });
  BOOST_TEST(fused > 35);
}

BOOST_AUTO_TEST_CASE(computing_only_sliced_rows_keeps_values_and_gradients) {
  const int narrowed = check_steps(random_sliced_layers, 300, [](auto& plain, auto& training) {
    return training.linear_elements() < plain.linear_elements();
  });
  BOOST_TEST(narrowed > 60);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace weft::test
