// The numbers and errors of ops, layers and optimisers. Expected numbers are PyTorch 2.13's, for
// the same calls, unless a comment says otherwise.

#include <algorithm>
#include <limits>
#include <weft/nn.hpp>
#include <weft/ops.hpp>
#include <weft/optim.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/samples.hpp"
#include "tests/support/tensors.hpp"

using namespace weft;
using namespace weft::test;
using enum DType;

namespace {

using Values = std::vector<double>;
using Longs = std::vector<std::int64_t>;
using X = const std::vector<Tensor>&;
using Verdict = boost::test_tools::predicate_result;

constexpr double undefined = std::numeric_limits<double>::quiet_NaN();
constexpr double inf = std::numeric_limits<double>::infinity();

Verdict verdict(const std::string& fault) {
  Verdict result(fault.empty());
  result.message() << fault;
  return result;
}

/// Whether `x` has these elements, to the seven digits that they are written with.
Verdict holds(const Tensor& x, const Values& values) {
  return verdict(difference(flatten(x).to(float64), tensor(values), 1e-6));
}

/// Whether `function` gives `value`, and its sum these gradients, in both floating types.
Verdict gives(Tensor (*function)(X), const std::vector<Values>& inputs, const Values& value,
              const std::vector<Values>& gradients) {
  for (const DType real : {float32, float64}) {
    Sample sample{.function = [&](X x) { return flatten(function(x)); },
                  .upstream = ones({value.size()}, real)};
    SampleResult expected{tensor(value).to(real)};
    for (const Values& input : inputs) sample.inputs.push_back(tensor(input).to(real));
    for (const Values& own : gradients) expected.gradients.emplace_back(tensor(own).to(real));
    const std::string fault = difference(run(sample), expected, 1e-6);
    if (!fault.empty()) return verdict(std::string(to_string(real)) + ", " + fault);
  }
  return true;
}

/// sin(1.7 i + phase), in float64.
Tensor wave(const Shape& shape, double phase = 0) {
  return reshape(sin(arange(shape.numel()).to(float64) * 1.7 + phase), shape);
}

/// Makes parameter i a wave of phase i + 1. Returns the names and shapes.
std::string fill_with_waves(nn::Module& module) {
  module.to(float64);
  const NoGrad no_grad;
  std::string layout;
  double phase = 0;
  for (Tensor& parameter : module.parameters()) {
    parameter.assign(wave(parameter.shape(), ++phase));
    layout += parameter.name() + to_string(parameter.shape()) + " ";
  }
  return layout;
}

/// One number for each parameter: its gradient's product with a wave.
Tensor gradient_digest(const nn::Module& module) {
  std::vector<Tensor> digest;
  for (const Tensor& parameter : module.parameters()) {
    digest.push_back(sum(parameter.grad().value() * wave(parameter.shape())));
  }
  return stack(digest);
}

/// Five steps on cos(w). `late` counts only in the second and fourth, and the last two are slower.
Tensor five_steps(const optim::Options& options, DType real) {
  const Tensor w = parameter("w", tensor<double>({1, -2, 0}).to(real));
  const Tensor late = parameter("late", full({1}, 0.5, real));
  optim::Optimizer optimizer({w, late}, options);
  for (int step = 0; step < 5; ++step) {
    optimizer.zero_grad();
    (step % 2 == 1 ? sum(cos(w)) + sum(late * late) : sum(cos(w))).backward();
    if (step == 3) optimizer.set_lr(optimizer.lr() / 2);
    optimizer.step();
  }
  return detach(cat({w, late}));
}

std::string here(int line) {
  return "values_test.cpp:" + std::to_string(line);
}

}  // namespace

// Checks that an expression throws an error with these words, and with this line.
#define REFUSED(expression, ...) \
  BOOST_TEST(fails([&] { expression; }, {__VA_ARGS__, here(__LINE__)}))

BOOST_FIXTURE_TEST_SUITE(values, FreshThread)

BOOST_AUTO_TEST_CASE(elements_are_rearranged) {
  const Tensor x = reshape(arange(6), {2, 3});
  BOOST_TEST(holds(transpose(x, 0, 1), {0, 3, 1, 4, 2, 5}));
  BOOST_TEST(holds(permute(reshape(arange(8), {2, 2, 2}), {2, 0, 1}), {0, 2, 4, 6, 1, 3, 5, 7}));
  BOOST_TEST(holds(slice(x, 1, -2, 9), {1, 2, 4, 5}));
  BOOST_TEST(holds(select(x, 0, -1), {3, 4, 5}));
  BOOST_TEST(holds(cat({x, slice(x, 1, 0, 1)}, 1), {0, 1, 2, 0, 3, 4, 5, 3}));
  BOOST_TEST(holds(stack({arange(2), arange(2) + 5}, 1), {0, 5, 1, 6}));
  BOOST_TEST(holds(broadcast_to(unsqueeze(arange(2), 1), {2, 2}), {0, 0, 1, 1}));
  BOOST_TEST(holds(gather(x, 1, tensor(Longs{2, 0, 1, 1}, {2, 2})), {2, 0, 4, 4}));
  BOOST_TEST(holds(index_select(x, 1, tensor(Longs{2, 0})), {2, 0, 5, 3}));
  BOOST_TEST(holds(embedding(tensor(Longs{1, 0}), x), {3, 4, 5, 0, 1, 2}));
}

BOOST_AUTO_TEST_CASE(cat_takes_more_parts_than_one_instruction_does) {
  const Tensor x = parameter("x", wave({600}));
  std::vector<Tensor> parts(600);
  for (int i = 0; i < 600; ++i) parts[i] = slice(x, 0, i, i + 1);
  const Tensor joined = cat(parts);
  joined.backward(wave({600}, 1));
  BOOST_TEST(difference(joined, x) == "");
  BOOST_TEST(difference(x.grad().value(), wave({600}, 1)) == "");
  BOOST_TEST(sum(cat(std::vector(70000, ones({1})))).item() == 70000);
}

BOOST_AUTO_TEST_CASE(elements_are_compared_and_reduced) {
  const Tensor x = tensor<double>({1, 2, 3, undefined});
  BOOST_TEST(holds(cat({eq(x, 2), ne(x, 2)}), {0, 1, 0, 0, 1, 0, 1, 1}));
  BOOST_TEST(holds(cat({lt(x, 2), le(x, 2)}), {1, 0, 0, 0, 1, 1, 0, 0}));
  BOOST_TEST(holds(cat({gt(x, 2), ge(x, 2)}), {0, 0, 1, 0, 0, 1, 1, 0}));
  const Tensor y = tensor<float>({1, 7, 7, 4, 2, 0}, {2, 3});
  BOOST_TEST(holds(cat({sum(y, 0), mean(y, 1), amax(y, 0)}), {5, 9, 7, 5, 2, 4, 7, 7}));
  BOOST_TEST(holds(argmax(y, 1), {1, 0}));
  BOOST_TEST(holds(argmax(tensor<double>({1, undefined, 3, undefined}), 0), {1}));
}

BOOST_AUTO_TEST_CASE(products_windows_and_losses) {
  BOOST_TEST(holds(
      matmul(wave({2, 1, 2, 3}), wave({2, 3, 1}, 1)),
      {0.666991, -1.327714, 1.009424, 0.6020351, -1.670684, 0.06475152, -0.5543127, -1.021071}));
  const Conv2dOptions options{.stride = {2, 1}, .padding = {1, 0}, .dilation = {1, 2}, .groups = 2};
  BOOST_TEST(holds(conv2d(wave({1, 2, 4, 3}), wave({2, 1, 2, 2}, 1), wave({2}, 2), options),
                   {0.9558474, 0.9810037, 1.179464, -1.82705, 0.7591662, -1.512247}));
  BOOST_TEST(holds(max_pool2d(wave({1, 1, 4, 5}), {3, 2}, {.stride = 2, .padding = {1, 0}}),
                   {0.9916648, 0.8591618, 0.8792731, 0.9997929}));
  BOOST_TEST(holds(softmax(wave({2, 2}), 0), {0.5635399, 0.8718571, 0.4364601, 0.1281429}));
  BOOST_TEST(holds(nll_loss(wave({2, 3}), tensor(Longs{2, 0})), {0.5906779}));
  BOOST_TEST(holds(mse_loss(wave({2, 3}), wave({2, 3}, 1)), {0.5136173}));
}

BOOST_AUTO_TEST_CASE(kinks_and_poles) {
  const double n = undefined;
  BOOST_TEST(gives([](X x) { return relu(x[0]); }, {{-1, 0, 2, n}}, {0, 0, 2, n}, {{0, 0, 1, 1}}));
  BOOST_TEST(gives([](X x) { return abs(x[0]); }, {{-1, 0, 2}}, {1, 0, 2}, {{-1, 0, 1}}));
  BOOST_TEST(gives([](X x) { return sign(x[0]); }, {{-3, 0, 2, n}}, {-1, 0, 1, 0}, {}));
  BOOST_TEST(gives([](X x) { return sqrt(x[0]); }, {{0, 4, -1}}, {0, 2, n}, {{inf, 0.25, n}}));
  BOOST_TEST(
      gives([](X x) { return log(x[0]); }, {{0, 2, -1}}, {-inf, 0.6931472, n}, {{inf, 0.5, -1}}));
  BOOST_TEST(gives([](X x) { return x[0] / x[1]; }, {{1, 0, -1, 3}, {0, 0, 0, inf}},
                   {inf, n, -inf, 0}, {{inf, inf, inf, 0}, {-inf, n, inf, 0}}));
  BOOST_TEST(gives([](X x) { return pow(x[0], x[1]); },
                   {{0, 0, 0, -2, 2, -2}, {0, 2, -1, 3, 0, 0.5}}, {1, 0, inf, -8, 1, n},
                   {{0, 0, -inf, 12, 0, n}, {0, 0, -inf, n, 0.6931472, n}}));
  BOOST_TEST(gives([](X x) { return where(gt(x[0], 0), x[0], 0); }, {{n, -inf, 2}}, {0, 0, 2},
                   {{0, 0, 1}}));
}

BOOST_AUTO_TEST_CASE(ties_and_nan) {
  const double n = undefined;
  const std::vector<Values> pairs{{1, 2, 3, n, 1}, {2, 2, 2, 1, n}};
  BOOST_TEST(gives([](X x) { return maximum(x[0], x[1]); }, pairs, {2, 2, 3, n, n},
                   {{0, 0.5, 1, 1, 1}, {1, 0.5, 0, 1, 1}}));
  BOOST_TEST(gives([](X x) { return minimum(x[0], x[1]); }, pairs, {1, 2, 2, n, n},
                   {{1, 0.5, 0, 1, 1}, {0, 0.5, 1, 1, 1}}));
  const auto greatest = [](X x) { return amax(x[0]); };
  BOOST_TEST(gives(greatest, {{1, 3, 3, 2}}, {3}, {{0, 0.5, 0.5, 0}}));
  BOOST_TEST(gives(greatest, {{1, n, 3}}, {n}, {{n, n, n}}));
  BOOST_TEST(gives([](X x) { return max_pool2d(reshape(x[0], {1, 1, 2, 4}), 2); },
                   {{1, 1, 0, n, 1, 1, 5, 2}}, {1, n}, {{1, 0, 0, 1, 0, 0, 0, 0}}));
  BOOST_TEST(gives([](X x) { return max_pool2d(reshape(x[0], {1, 1, 1, 2}), 2, {.padding = 1}); },
                   {{-inf, -3}}, {-inf, -3}, {{1, 1}}));
}

BOOST_AUTO_TEST_CASE(large_logits_and_empty_means) {
  const double n = undefined;
  BOOST_TEST(gives([](X x) { return sigmoid(x[0]); }, {{-1000, 0, 1000, -inf}}, {0, 0.5, 1, 0},
                   {{0, 0.25, 0, 0}}));
  BOOST_TEST(gives([](X x) { return tanh(x[0]); }, {{-1000, 0, inf}}, {-1, 0, 1}, {{0, 1, 0}}));
  BOOST_TEST(gives([](X x) { return exp(x[0]); }, {{-inf, 0, 1000}}, {0, 1, inf}, {{0, 1, inf}}));
  const auto normalised = [](X x) { return log_softmax(x[0], 0); };
  BOOST_TEST(gives(normalised, {{1e4, 0, -1e4, -inf}}, {0, -1e4, -2e4, -inf}, {{-3, 1, 1, 1}}));
  BOOST_TEST(gives(normalised, {{-inf, -inf}}, {n, n}, {{n, n}}));
  BOOST_TEST(gives(normalised, {{inf, 0}}, {n, n}, {{n, n}}));
  BOOST_TEST(gives([](X x) { return softmax(x[0], 0) * arange(3); }, {{1e4, 1e4, -inf}},
                   {0, 0.5, 0}, {{-0.25, 0.25, 0}}));
  BOOST_TEST(gives([](X x) { return cross_entropy(reshape(x[0], {2, 3}), 1 - arange(2)); },
                   {{1e4, -1e4, 0, 2, -inf, 2}}, {10000.35}, {{0.5, -0.5, 0, -0.25, 0, 0.25}}));
  BOOST_TEST(gives([](X x) { return cross_entropy(reshape(x[0], {0, 3}), arange(0)); }, {Values()},
                   {n}, {Values()}));
  BOOST_TEST(gives([](X x) { return mean(x[0]); }, {Values()}, {n}, {Values()}));
}

BOOST_AUTO_TEST_CASE(types_are_promoted) {
  // A row is a vector's type. The columns: a vector of each type, a tensor without axes of each,
  // and true, 2 and 2.5.
  const std::vector types{boolean, uint8, int64, float32, float64};
  const std::vector<std::string> table{"buifd buifd bif", "uuifd uuufd uuf", "iiifd iiifd iif",
                                       "ffffd fffff fff", "ddddd ddddd ddd"};
  for (std::size_t row = 0; row < types.size(); ++row) {
    const Tensor x = ones({1}, types[row]);
    std::string found;
    const auto multiply = [&](const Operand& other) {
      const DType type = (x * other).dtype();
      BOOST_TEST(((other * x).dtype() == type));
      found += "buifd"[std::ranges::find(types, type) - types.begin()];
    };
    for (const Shape& shape : {Shape{1}, Shape{}}) {
      for (const DType type : types) multiply(ones(shape, type));
      found += " ";
    }
    for (const Operand& number : {Operand(true), Operand(2), Operand(2.5)}) multiply(number);
    BOOST_TEST(found == table[row]);
  }
}

BOOST_AUTO_TEST_CASE(integers_wrap_and_stay_exact) {
  const Tensor bytes = tensor<std::uint8_t>({200, 3});
  BOOST_TEST(holds(cat({bytes + 300, -bytes, pow(bytes, 2)}), {244, 47, 56, 253, 64, 9}));
  BOOST_TEST(holds(bytes / 2, {100, 1.5}));
  BOOST_TEST(sum(ones({300}, uint8)).item() == 300);
  BOOST_TEST(pow(full({}, 3, int64), 39).item<std::int64_t>() == 4052555153018976267);
  // PyTorch would wrap the number first, and say the opposite of 200.
  BOOST_TEST(holds(cat({lt(bytes, 300), eq(bytes, -56)}), {1, 1, 0, 0}));
}

BOOST_AUTO_TEST_CASE(random_numbers_have_their_distributions) {
  const Shape many{40000};
  manual_seed(7);
  const Tensor uniform = rand(many);
  BOOST_TEST(difference(rand(many), uniform) != "");
  manual_seed(7);
  BOOST_TEST(difference(rand(many), uniform) == "");
  BOOST_TEST(sum(lt(uniform, 0) + ge(uniform, 1)).item() == 0);
  BOOST_TEST(std::abs(mean(uniform).item() - 0.5) < 0.01);

  const Tensor normal = randn(many);
  BOOST_TEST(std::abs(mean(normal).item()) < 0.02);
  BOOST_TEST(std::abs(mean(normal * normal).item() - 1) < 0.03);

  nn::Dropout layer(0.75);
  const Tensor dropped = layer(ones(many));
  BOOST_TEST(sum(eq(dropped, 0) + eq(dropped, 4)).item() == 40000);
  BOOST_TEST(std::abs(mean(dropped).item() - 1) < 0.04);
  BOOST_TEST(holds(dropout(ones({2}), 1), {0, 0}));
  layer.eval();
  BOOST_TEST(holds(layer(ones({2})), {1, 1}));
}

BOOST_AUTO_TEST_CASE(an_error_names_the_shapes_and_the_callers_line) {
  const Tensor x = ones({2, 3});
  const Tensor y = ones({4, 5});
  const Tensor images = ones({1, 2, 3, 3});
  const Tensor labels = arange(2);
  REFUSED(x + y, "add", "[2, 3] and [4, 5] cannot be broadcast");
  REFUSED(gt(x, y), "[2, 3]", "[4, 5]");
  REFUSED(pow(x, y), "pow", "[2, 3] and [4, 5]");
  REFUSED(where(x, x, 0), "where", "must be bool", "float32[2, 3]");
  REFUSED(matmul(x, y), "matmul: [2, 3] and [4, 5] disagree on the inner dimension");
  REFUSED(matmul(ones({2, 1, 3}), ones({4, 3, 1})), "[2, 1, 3] and [4, 3, 1]", "leading axes");
  REFUSED(matmul(ones({3}), ones({3}, float64)), "matmul", "float32[3] and float64[3]");
  REFUSED(matmul(labels, labels), "matmul", "floating", "int64");
  REFUSED(linear(x, y), "linear", "[2, 3]", "[4, 5]");
  REFUSED(linear(x, x, ones({3})), "linear", "bias [3]", "[2, 3]");
  REFUSED(reshape(x, {4}), "reshape", "[2, 3] and [4]");
  REFUSED(reshape(x, {-1, 4}), "reshape", "[2, 3]", "[-1, 4]");
  REFUSED(reshape(x, {-2, -3}), "reshape", "negative");
  REFUSED(reshape(x, {-1, 1LL << 40, 1LL << 40}), "reshape", "no length in place of -1");
  REFUSED(broadcast_to(x, {3}), "[2, 3] cannot be broadcast to [3]");
  REFUSED(permute(x, {0, 0}), "permute", "[0, 0]", "[2, 3]");
  REFUSED(transpose(x, 0, 2), "transpose", "axis 2", "[2, 3]");
  REFUSED(unsqueeze(ones({1, 1, 1, 1, 1, 1, 1, 1}), 0), "unsqueeze", "as many axes");
  REFUSED(select(x, 1, 3), "select", "index 3", "[2, 3]");
  REFUSED(cat({x, y}), "cat", "[2, 3] and [4, 5]");
  REFUSED(cat({}), "cat", "at least one");
  REFUSED(stack({x, y}), "stack", "[2, 3] and [4, 5]");
  REFUSED(gather(x, 1, labels), "gather", "[2]", "[2, 3]");
  REFUSED(index_select(x, 0, labels - 1), "index -1 is out of range");
  REFUSED(embedding(labels + 1, x), "index 2 is out of range");
  REFUSED(sum(x, -3), "sum", "axis -3", "[2, 3]");
  REFUSED(mean(labels), "mean", "floating", "int64");
  REFUSED(amax(ones({2, 0})), "[2, 0] has no element");
  REFUSED(softmax(x, 2), "softmax", "axis 2", "[2, 3]");
  REFUSED(conv2d(images, ones({4, 3, 1, 1})), "conv2d", "[1, 2, 3, 3]", "[4, 3, 1, 1]");
  REFUSED(conv2d(images, images, {}, {.stride = 0}), "conv2d", "stride", "[0, 0]");
  REFUSED(max_pool2d(images, 4), "max_pool2d", "window of 4", "[1, 2, 3, 3]");
  REFUSED(max_pool2d(x, 2), "max_pool2d", "[batch, channels, height, width]", "[2, 3]");
  REFUSED(cross_entropy(y, labels), "cross_entropy", "[4, 5]", "[2]");
  REFUSED(cross_entropy(x, labels + 2), "label", "index 3 is out of range");
  REFUSED(mse_loss(x, ones({3})), "mse_loss", "[2, 3]", "[3]");
  REFUSED(dropout(x, 1.5), "dropout", "1.5");
  REFUSED(-eq(x, 1), "neg", "bool");
  REFUSED(pow(labels, -1), "pow", "not negative");
  REFUSED(full({}, 256, uint8), "full", "does not fit in uint8");
  REFUSED(maximum(ones({1}, uint8), -1), "maximum", "does not fit in uint8");
  REFUSED(randn({2}, int64), "randn", "floating");
  REFUSED(zeros({-1}), "[-1]", "negative");
  REFUSED(zeros({1LL << 40, 1LL << 40}), "too large");
}

BOOST_AUTO_TEST_CASE(so_does_an_error_in_a_composed_function) {
  const Tensor x = ones({2, 3});
  const Tensor signals = ones({1, 2, 3});
  REFUSED(gelu(arange(2)), "gelu", "int64");
  REFUSED(clamp(x, {}, {}), "clamp", "bound");
  REFUSED(split_with_sizes(x, {1, 1}, 1), "split", "[1, 1] do not add up", "[2, 3]");
  REFUSED(split_with_sizes(x, {4, -1}, 1), "split", "negative");
  REFUSED(pad(x, {3, 0}, {PadOptions::Mode::reflect}), "pad", "axis 1 of [2, 3]");
  REFUSED(pad(x, {-2, -2}), "pad", "by -2 and -2");
  REFUSED(sum(x, {1, -1}, false), "sum", "[1, -1] names an axis twice");
  REFUSED(conv1d(x, signals), "conv1d", "[batch, channels, length]", "[2, 3]");
  REFUSED(avg_pool1d(signals, 4), "avg_pool1d", "window of 4", "length of 3");
  REFUSED(adaptive_max_pool1d(signals, 0), "adaptive_max_pool1d", "from 1");
  REFUSED(batch_norm(x, ones({2}), ones({2})), "batch_norm", "float32[3]", "float32[2]");
  REFUSED(layer_norm(x, {2}), "layer_norm", "[2, 3] must end in [2]");
  REFUSED(group_norm(x, 2), "group_norm", "3 channels", "2 groups");
  REFUSED(gru(signals, {ones({3, 2}), ones({3, 1})}), "gru", "weight_ih must be [3, 3]");
  REFUSED(nn::LSTM(3, 1).run(signals, {x}), "the state must be [1, 2, 1]");
  REFUSED(scaled_dot_product_attention(x, x, x, {x}), "the mask float32[2, 3]", "[2, 2]");
  REFUSED(nn::MultiheadAttention(4, 2)(signals), "[time, batch, 4]", "[1, 2, 3]");
  REFUSED(cross_entropy(x, arange(2), {ones({2})}), "cross_entropy", "must be float32[3]");
  REFUSED(cross_entropy(x, arange(2) + 2, {.ignore_index = 2}), "3", "out of range");
  REFUSED(huber_loss(x, signals), "huber_loss", "differ in shape");
}

BOOST_AUTO_TEST_CASE(a_cnn_matches_pytorch) {
  nn::Sequential net;
  net.then<nn::Conv2d>(2, 4, Size2d(3, 2), Conv2dOptions{.padding = 1, .groups = 2});
  net.then<nn::ReLU>().then<nn::MaxPool2d>(2).then<nn::Flatten>().then<nn::Linear>(16, 3);
  net.then<nn::Tanh>().then<nn::Linear>(3, 2, false).then<nn::Sigmoid>();
  BOOST_TEST(fill_with_waves(net) ==
             "0.weight[4, 1, 3, 2] 0.bias[4] 4.weight[3, 16] 4.bias[3] 6.weight[2, 3] ");
  const Tensor output = net(wave({2, 2, 4, 4}));
  BOOST_TEST(cross_entropy(output, tensor(Longs{1, 0})).backward().ok());
  BOOST_TEST(holds(output, {0.769105, 0.8524109, 0.7468963, 0.8622125}));
  BOOST_TEST(holds(gradient_digest(net),
                   {-0.02598166, -0.01145192, 0.0009879382, 0.009344583, 0.01283054}));
  REFUSED(net(wave({2, 2, 6, 6})), "linear", "[2, 36]", "[3, 16]", "in 4");
}

BOOST_AUTO_TEST_CASE(an_rnn_matches_pytorch) {
  struct : nn::Module {
    nn::Embedding& embed = add<nn::Embedding>("embed", 4, 3);
    nn::RNNCell& cell = add<nn::RNNCell>("cell", 3, 2);
  } net;
  BOOST_TEST(fill_with_waves(net) ==
             "embed.weight[4, 3] cell.weight_ih[2, 3] cell.weight_hh[2, 2] cell.bias_ih[2] "
             "cell.bias_hh[2] ");
  const Tensor tokens = tensor(Longs{0, 3, 3, 2, 0, 1}, {2, 3});
  Tensor hidden = net.cell(net.embed(select(tokens, 1, 0)));
  for (const int step : {1, 2}) hidden = net.cell(net.embed(select(tokens, 1, step)), hidden);
  BOOST_TEST(sum(hidden).backward().ok());
  BOOST_TEST(holds(hidden, {-0.9540343, -0.9843448, -0.992972, 0.7191429}));
  BOOST_TEST(
      holds(gradient_digest(net), {-0.2989883, -0.08943059, 0.04696795, 0.8559971, 0.8559971}));
  REFUSED(net.cell(wave({4, 3}), hidden), "RNNCell", "[4, 2]", "[2, 2]");
}

BOOST_AUTO_TEST_CASE(layers_start_from_pytorchs_distributions) {
  manual_seed(3);
  const auto spans = [](const Tensor& x, double bound) {
    return std::ranges::all_of(std::vector{amax(x).item(), amax(-x).item()},
                               [&](double end) { return end > 0.9 * bound && end <= bound; });
  };
  const nn::Linear dense(16, 200);
  const nn::Conv2d conv(4, 200, {2, 4}, {.groups = 2});
  const nn::RNNCell cell(3, 256);
  for (const Tensor& x : dense.parameters()) BOOST_TEST(spans(x, 0.25));
  for (const Tensor& x : conv.parameters()) BOOST_TEST(spans(x, 0.25));
  for (const Tensor& x : cell.parameters()) BOOST_TEST(spans(x, 0.0625));
  for (const Tensor& x : nn::GRU(8, 256).parameters()) BOOST_TEST(spans(x, 0.0625));
  const nn::MultiheadAttention attention(96, 2);
  BOOST_TEST(spans(attention.in_proj_weight, 0.125));
  BOOST_TEST(near(attention.out_proj.bias.value(), zeros({96})));
  BOOST_TEST(std::abs(mean(pow(nn::Embedding(200, 200).weight, 2)).item() - 1) < 0.03);
}

BOOST_AUTO_TEST_CASE(layers_refuse_bad_sizes) {
  BOOST_TEST(fails([] { nn::Linear(0, 2); }, {"Linear: in", "0"}));
  BOOST_TEST(fails([] { nn::Conv2d(3, 4, 1, {.groups = 2}); }, {"3 and 4 channels", "2 groups"}));
  BOOST_TEST(fails([] { nn::Embedding(4, -1); }, {"Embedding: width", "-1"}));
  BOOST_TEST(fails([] { nn::Dropout{undefined}; }, {"Dropout: p", "nan"}));
  BOOST_TEST(fails([] { nn::MultiheadAttention(6, 4); }, {"6 cannot be split into 4 heads"}));
  BOOST_TEST(fails([] { nn::LSTM(1, 1, {.num_layers = 0}); }, {"num_layers", "0"}));
  BOOST_TEST(fails([] { nn::Sequential()[0]; }, {"index 0", "0 modules"}));
}

BOOST_AUTO_TEST_CASE(optimisers_match_pytorch) {
  using optim::AdamOptions;
  using optim::SGDOptions;
  const std::vector<std::pair<optim::Options, Values>> runs{
      {SGDOptions{.lr = 0.1}, {1.360727, -2.335776, 0, 0.36}},
      {SGDOptions{.lr = 0.1, .momentum = 0.9}, {1.842749, -2.766811, 0, 0.315}},
      {SGDOptions{.lr = 0.1, .momentum = 0.9, .weight_decay = 0.05, .nesterov = true},
       {2.061799, -2.814653, 0, 0.2042901}},
      {AdamOptions{.lr = 0.1}, {1.400909, -2.397897, 0, 0.3505937}},
      {AdamOptions{.lr = 0.1, .beta1 = 0.5, .beta2 = 0.8, .eps = 0.01, .weight_decay = 0.05},
       {1.39894, -2.386581, 0, 0.3530205}},
  };
  for (const auto& [options, expected] : runs) {
    for (const DType real : {float32, float64}) {
      const Tensor result = five_steps(options, real);
      BOOST_TEST((result.dtype() == real));
      BOOST_TEST(holds(result, expected));
    }
  }
}

BOOST_AUTO_TEST_CASE(an_optimiser_warns_once_of_a_parameter_without_a_gradient) {
  const Tensor idle = parameter("idle", ones({1}));
  Tensor frozen = parameter("frozen", ones({1}));
  frozen.set_requires_grad(false);
  optim::SGD sgd({idle, frozen}, {.weight_decay = 1});
  for (int step = 0; step < 2; ++step) sgd.step();
  BOOST_TEST_REQUIRE(warnings().size() == 1);
  BOOST_TEST(mentions(warnings()[0], {"idle", "no gradient", here(__LINE__ - 2)}));
  BOOST_TEST(holds(cat({idle, frozen}), {1, 1}));
}

BOOST_AUTO_TEST_CASE(optimisers_refuse_bad_options) {
  const Tensor w = parameter("w", ones({1}));
  BOOST_TEST(fails([&] { optim::SGD({w}, {.lr = -1}); }, {"SGD: lr", "-1"}));
  BOOST_TEST(fails([&] { optim::SGD({w}, {.nesterov = true}); }, {"nesterov needs a momentum"}));
  BOOST_TEST(fails([&] { optim::Adam({w}, {.beta2 = 1}); }, {"Adam: beta2", "less than 1"}));
  BOOST_TEST(fails([&] { optim::Adam({w}).set_lr(undefined); }, {"Adam: lr", "nan"}));
  BOOST_TEST(fails([&] { optim::SGD({w, w}); }, {"w is given twice"}));
  BOOST_TEST(fails([&] { optim::SGD({w, ones({1})}); }, {"tensor 1", "not a parameter"}));
}

BOOST_AUTO_TEST_SUITE_END()
