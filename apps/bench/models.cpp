#include "models.hpp"

#include <weft/functional.hpp>
#include <weft/nn.hpp>
#include <weft/ops.hpp>

namespace bench {
namespace {

using namespace weft;
using namespace weft::nn;

constexpr std::int64_t width = 128;

/// Two 5 x 5 convolutions, each with a ReLU and a max pool, and then the start of a classifier.
std::shared_ptr<Sequential> two_convolutions(std::int64_t first, std::int64_t second) {
  auto net = std::make_shared<Sequential>();
  net->then<Conv2d>(1, first, 5).then<ReLU>().then<MaxPool2d>(2);
  net->then<Conv2d>(first, second, 5).then<ReLU>().then<MaxPool2d>(2).then<Flatten>();
  return net;
}

Sequential& add_convolution(Sequential& net, std::int64_t in, std::int64_t out, std::int64_t kernel,
                            std::int64_t stride) {
  const Conv2dOptions options{.stride = stride, .padding = kernel / 2};
  return net.then<Conv2d>(in, out, kernel, options, false).then<BatchNorm2d>(out);
}

struct ResidualBlock : Module {
  ResidualBlock(std::int64_t in, std::int64_t out) {
    const std::int64_t stride = out / in;
    add_convolution(body, in, out, 3, stride).then<ReLU>();
    add_convolution(body, out, out, 3, 1);
    if (stride != 1) add_convolution(shortcut, in, out, 1, stride);
  }

  Tensor forward(const Tensor& x) override { return relu(body(x) + shortcut(x)); }

  Sequential& body = add<Sequential>("body");
  Sequential& shortcut = add<Sequential>("shortcut");
};

/// What follows the stem of ResNet-18.
void add_residual_layers(Sequential& net, std::int64_t outputs) {
  std::int64_t channels = 64;
  for (const std::int64_t out : {64, 64, 128, 128, 256, 256, 512, 512}) {
    net.then<ResidualBlock>(channels, out);
    channels = out;
  }
  net.then<AdaptiveAvgPool2d>(1).then<Flatten>().then<Linear>(channels, outputs);
}

}  // namespace

Model lenet() {
  auto net = two_convolutions(20, 50);
  net->then<Linear>(800, 500).then<ReLU>().then<Linear>(500, classes);
  return net;
}

Model small_cnn() {
  auto net = two_convolutions(6, 16);
  net->then<Linear>(256, 120).then<ReLU>().then<Linear>(120, 84).then<ReLU>();
  net->then<Linear>(84, classes);
  return net;
}

Model mlp() {
  auto net = std::make_shared<Sequential>();
  net->then<Flatten>().then<Linear>(784, 200).then<ReLU>().then<Linear>(200, 200).then<ReLU>();
  net->then<Linear>(200, classes);
  return net;
}

Model resnet18() {
  auto net = std::make_shared<Sequential>();
  add_residual_layers(add_convolution(*net, 3, 64, 3, 1).then<ReLU>(), classes);
  return net;
}

Model imagenet_resnet18() {
  auto net = std::make_shared<Sequential>();
  add_convolution(*net, 3, 64, 7, 2).then<ReLU>();
  add_residual_layers(net->then<MaxPool2d>(3, Pool2dOptions{.stride = 2, .padding = 1}), 1000);
  return net;
}

Model lstm() {
  auto net = std::make_shared<Sequential>();
  net->then<Embedding>(vocabulary, width);
  net->then<LSTM>(width, 2 * width, RecurrentOptions{.batch_first = true});
  net->then<Lambda>([](const Tensor& x) { return select(x, 1, -1); });
  net->then<Linear>(2 * width, classes);
  return net;
}

Model transformer() {
  auto net = std::make_shared<Sequential>();
  net->then<Embedding>(vocabulary, width);
  const TransformerOptions options{.dim_feedforward = 4 * width, .dropout = 0, .batch_first = true};
  for (int i = 0; i < 2; ++i) net->then<TransformerEncoderLayer>(width, 4, options);
  net->then<Lambda>([](const Tensor& x) { return mean(x, 1); }).then<Linear>(width, classes);
  return net;
}

Plan class_loss() {
  const auto loss = [](const Tensor& output, const Tensor& y) { return cross_entropy(output, y); };
  return trace(loss, {"output", {batch, classes}}, {"y", {batch}, DType::int64});
}

Tensor random_integers(const Shape& shape, std::int64_t stop) {
  return (rand(shape) * stop).to(DType::int64);
}

}  // namespace bench
