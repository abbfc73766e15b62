#include "tests/parallel/models.hpp"

namespace weft::test {
namespace {

constexpr DType real = DType::float64;

Tensor random_classes(const Shape& shape, std::int64_t classes) {
  return (rand(shape) * classes).to(DType::int64);
}

Plan trace_loss(const Plan& model, const Port& labels, const Loss& loss) {
  return trace(loss, model.outputs()[0], labels);
}

struct UNet : nn::Module {
  nn::Conv2d& down1 = add<nn::Conv2d>("down1", 1, 3, 3, Conv2dOptions{.padding = 1});
  nn::Conv2d& down2 = add<nn::Conv2d>("down2", 3, 4, 3, Conv2dOptions{.padding = 1});
  nn::GroupNorm& norm = add<nn::GroupNorm>("norm", 2, 4);
  nn::Conv2d& middle = add<nn::Conv2d>("middle", 4, 4, 3, Conv2dOptions{.padding = 1});
  nn::Conv2d& up2 = add<nn::Conv2d>("up2", 8, 4, 3, Conv2dOptions{.padding = 1});
  nn::ConvTranspose2d& up1 =
      add<nn::ConvTranspose2d>("up1", 4, 3, 2, ConvTranspose2dOptions{.stride = 2});
  nn::Conv2d& head = add<nn::Conv2d>("head", 6, 2, 1);

  Tensor forward(const Tensor& x) override {
    const Tensor first = relu(down1(x));
    const Tensor second = relu(norm(down2(max_pool2d(first, 2))));
    const Tensor deep = dropout(relu(middle(second)), 0.2, is_training());
    return head(cat({first, up1(relu(up2(cat({second, deep}, 1))))}, 1));
  }
};

}  // namespace

Tensor random_parameter(const std::string& name, const Shape& shape) {
  return parameter(name, randn(shape, real) * 0.4);
}

Problem gpt_problem() {
  manual_seed(1);
  constexpr std::int64_t words = 11;
  nn::Sequential net;
  const auto embedding = std::make_shared<nn::Embedding>(words, 8);
  net.push_back(embedding);
  for (int block = 0; block < 2; ++block) {
    net.push_back(std::make_shared<nn::TransformerEncoderLayer>(
        8, 2,
        nn::TransformerOptions{
            .dim_feedforward = 12, .dropout = 0.1, .batch_first = true, .causal = true}));
  }
  net.push_back(std::make_shared<nn::LayerNorm>(Shape{8}));
  net.to(real);
  const Port ids{"ids", {batch, free_length("sequence")}, DType::int64};
  const Plan model = trace([&](const Tensor& x) { return linear(net(x), embedding->weight); }, ids);
  const Plan loss = trace_loss(
      model, {"next", ids.shape, DType::int64}, [](const Tensor& scores, const Tensor& next) {
        return cross_entropy(reshape(scores, {next.numel(), words}), flatten(next),
                             ClassLossOptions{.ignore_index = 0});
      });
  return {{.model = model,
           .loss = loss,
           .optimizer = optim::AdamWOptions{.lr = 0.01, .eps = 1e-4},
           .schedule = {.batch = 10},
           .clipping = {.norm = 0.5},
           .lr_schedule = {.warmup = 1, .warmup_start = 0.5}},
          Dataset(random_classes({21, 5}, words), random_classes({21, 5}, words))};
}

Problem unet_problem() {
  manual_seed(2);
  UNet net;
  net.to(real);
  const Plan model = trace(net, {"image", {batch, 1, 4, 4}, real});
  const Plan loss =
      trace_loss(model, {"mask", {batch, 4, 4}, DType::int64},
                 [](const Tensor& y, const Tensor& mask) { return cross_entropy(y, mask); });
  return {{model, loss, optim::SGDOptions{.lr = 0.1, .momentum = 0.9}, {.batch = 6}},
          Dataset(randn({13, 1, 4, 4}, real), random_classes({13, 4, 4}, 2))};
}

Problem classes_problem(const std::function<Tensor(const Tensor&)>& body, const Loss& loss) {
  const Plan model = trace(body, {"x", {batch, 6}, real});
  const Loss usual = [](const Tensor& y, const Tensor& labels) { return cross_entropy(y, labels); };
  manual_seed(3);
  return {{model,
           trace_loss(model, {"labels", {batch}, DType::int64}, loss ? loss : usual),
           optim::SGDOptions{.lr = 0.05, .momentum = 0.5},
           {.batch = 11}},
          Dataset(randn({23, 6}, real), random_classes({23}, 3))};
}

Problem mlp_problem(const Loss& loss) {
  manual_seed(4);
  nn::Sequential net;
  net.push_back(std::make_shared<nn::Linear>(6, 7));
  net.push_back(std::make_shared<nn::Tanh>());
  net.push_back(std::make_shared<nn::Linear>(7, 5));
  net.push_back(std::make_shared<nn::Tanh>());
  net.push_back(std::make_shared<nn::Linear>(5, 3));
  net.to(real);
  return classes_problem([&](const Tensor& x) { return net(x); }, loss);
}

std::vector<Node> spawn_nodes(Cluster& cluster, std::int64_t count) {
  std::vector<Node> nodes;
  nodes.reserve(static_cast<std::size_t>(count));
  for (std::int64_t i = 0; i < count; ++i) nodes.push_back(cluster.spawn("n" + std::to_string(i)));
  return nodes;
}

}  // namespace weft::test
