#include "fashion.hpp"

#include <weft/files.hpp>
#include <weft/nn.hpp>
#include <weft/ops.hpp>

namespace bench {

using namespace weft;

std::string fashion_images(const std::string& part) {
  return "/usr/share/datasets/fashion-mnist/" + part + "-images-idx3-ubyte.gz";
}

std::string fashion_labels(const std::string& part) {
  return "/usr/share/datasets/fashion-mnist/" + part + "-labels-idx1-ubyte.gz";
}

TrainingConfig fashion_job(Model (*make)()) {
  manual_seed(0);
  nn::Sequential net;
  net.then<nn::Lambda>([](const Tensor& pixels) { return (pixels - 72.9) / 90.0; });
  net.push_back(make());
  return {.model = trace(net, {"x", {batch, 1, 28, 28}}),
          .loss = class_loss(),
          .optimizer = optim::SGDOptions{.lr = 0.01, .momentum = 0.9},
          .dataset = "rows"};
}

double fashion_accuracy(const Plan& model, const Plan& loss) {
  const Dataset rows = load_dataset(fashion_images("t10k"), fashion_labels("t10k"));
  return evaluate(model, loss, rows).accuracy.value();
}

}  // namespace bench
