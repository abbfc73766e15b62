// U-shaped split learning on Fashion-MNIST. The first and last layers run at a site, and the middle
// layer in this process. The site releases only activations, so the images cannot leave it.

#include "example.hpp"

using namespace weft;

namespace {

struct Front : nn::Module {
  nn::Conv2d& conv = add<nn::Conv2d>("conv", 1, 8, 5, Conv2dOptions{.stride = 2});

  Tensor forward(const Tensor& images) override {
    return flatten(relu(conv(unsqueeze(example::pixels_of(images), 1))), 1);
  }
};

Plan plan_of(Front front) {
  return trace(front, {"images", {batch, 28, 28}, DType::uint8});
}

/// The data owner's side, and the only code that opens a file. split.toml gives `weft node` the
/// same settings.
SiteConfig clinic(const example::Arguments& arguments) {
  SiteConfig site{.name = "clinic"};
  for (const auto& [name, part] : {std::pair("train", "train"), std::pair("test", "t10k")}) {
    PublishedDataset rows{example::load_fashion(arguments.folder, part),
                          arguments.local ? Release::anything : Release::activations};
    rows.approved = {proposal(plan_of(Front())).fingerprint};
    site.datasets.emplace(name, rows);
  }
  return site;
}

struct Net : nn::Module {
  Net(const Node& site, bool local)
      : front(local ? add<Front>("front")
                    : static_cast<Module&>(add<RemoteModule>("front", site, plan_of(Front())))) {}

  Module& front;
  nn::Linear& middle = add<nn::Linear>("middle", 8 * 12 * 12, 128);
  nn::Linear& back = add<nn::Linear>("back", 128, 10);

  Tensor forward(const Tensor& images) override {
    return back(relu(middle(front(images).to(middle.weight.place()))).to(back.weight.place()));
  }
};

void train(const example::Arguments& arguments) {
  Cluster cluster;
  const Node site = arguments.sites.empty() ? cluster.spawn(clinic(arguments))
                                            : cluster.connect(arguments.sites[0]);
  const Place there = arguments.local ? cluster.home() : site;
  DataLoader batches(site.dataset("train").to(there));  // Only --local moves the rows.
  DataLoader test(site.dataset("test").to(there), {.batch = 1000, .shuffle = false});
  const auto criterion = arguments.local ? example::Criterion() : example::Criterion::at(site, 10);

  manual_seed(0);
  Net net(site, arguments.local);
  net.back.to(there);
  optim::Adam optimizer(net.parameters());
  for (int epoch = 1; epoch <= arguments.epochs; ++epoch) {
    for (const Dataset& batch : batches) {
      optimizer.zero_grad();
      criterion.loss(net(batch.features()), example::labels_of(batch)).backward();
      optimizer.step();
    }
    const NoGrad no_grad;
    example::Score score;
    for (const Dataset& batch : test) {
      score.add(net(batch.features()), example::labels_of(batch), criterion);
    }
    score.print(epoch);
  }
}

}  // namespace

int main(int argc, char** argv) {
  return example::run(argc, argv, {.folder = example::fashion_folder, .epochs = 3}, 1, train);
}
