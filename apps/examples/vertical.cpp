// Vertical learning on Fashion-MNIST. One site has the left halves of some images and their labels.
// Another has the right halves of an overlapping set of images, in another order. They train on the
// images that both have, and release only activations.

#include "example.hpp"

using namespace weft;

namespace {

struct Half : nn::Module {
  nn::Linear& layer = add<nn::Linear>("layer", 28 * 14, 128);

  Tensor forward(const Tensor& images) override {
    return relu(layer(flatten(example::pixels_of(images), 1)));
  }
};

Plan plan_of(Half half) {
  return trace(half, {"images", {batch, 28, 14}, DType::uint8});
}

/// A data owner's side, and the only code that opens a file or knows the join key. Each site has
/// four fifths of the images, shuffled by its own seed.
SiteConfig owner(const example::Arguments& arguments, bool is_left) {
  SiteConfig site{.name = is_left ? "left" : "right", .join_key = "a secret of the two sites"};
  for (const auto& [name, part] : {std::pair("train", "train"), std::pair("test", "t10k")}) {
    const Dataset all = example::load_fashion(arguments.folder, part);
    DataLoader draw(Dataset(arange(all.size())), {all.size() * 4 / 5, true, is_left ? 1U : 2U});
    const auto numbers = (*draw.begin()).features().values<std::int64_t>();
    const Dataset rows = all.select(numbers);
    PublishedDataset half{is_left ? Dataset(slice(rows.features(), 2, 0, 14), rows.labels())
                                  : Dataset(slice(rows.features(), 2, 14, 28)),
                          arguments.local ? Release::anything : Release::activations};
    half.approved = {proposal(plan_of(Half())).fingerprint};
    for (const std::int64_t number : numbers) half.ids.push_back(name + std::to_string(number));
    site.datasets.emplace(name, half);
  }
  return site;
}

struct Net : nn::Module {
  Net(const Node& left_site, const Node& right_site, bool is_local)
      : local(is_local), left(half("left", left_site)), right(half("right", right_site)) {}

  bool local;
  Module& left;
  Module& right;
  nn::Linear& top = add<nn::Linear>("top", 2 * 128, 10);

  Module& half(const std::string& name, const Node& site) {
    if (local) return add<Half>(name);
    return add<RemoteModule>(name, site, plan_of(Half()));
  }

  /// Returns the scores, which are in this process, and the labels, which are with the left halves.
  /// Only --local moves the image halves.
  std::pair<Tensor, Tensor> classify(const std::vector<Dataset>& halves) {
    const Place here = top.weight.place();
    const Dataset a = local ? halves[0].to(here) : halves[0];
    const Dataset b = local ? halves[1].to(here) : halves[1];
    const Tensor from_left = left(a.features());
    const Tensor from_right = right(b.features());
    return {top(cat({from_left.to(here), from_right.to(here)}, 1)), example::labels_of(a)};
  }
};

void train(const example::Arguments& arguments) {
  Cluster cluster;
  const auto site = [&](std::size_t index) {
    return arguments.sites.empty() ? cluster.spawn(owner(arguments, index == 0))
                                   : cluster.connect(arguments.sites[index]);
  };
  const Node left = site(0);
  const Node right = site(1);
  JoinedLoader batches = join({{left, "train"}, {right, "train"}});
  JoinedLoader test = join({{left, "test"}, {right, "test"}}, {.batch = 1000, .shuffle = false});
  std::cout << "the sites share " << batches.rows() << " and " << test.rows() << " ids\n";
  const auto criterion = arguments.local ? example::Criterion() : example::Criterion::at(left, 10);

  manual_seed(0);
  Net net(left, right, arguments.local);
  optim::Adam optimizer(net.parameters());
  for (int epoch = 1; epoch <= arguments.epochs; ++epoch) {
    for (const std::vector<Dataset>& halves : batches) {
      const auto [scores, labels] = net.classify(halves);
      optimizer.zero_grad();
      criterion.loss(scores, labels).backward();
      optimizer.step();
    }
    const NoGrad no_grad;
    example::Score score;
    for (const std::vector<Dataset>& halves : test) {
      const auto [scores, labels] = net.classify(halves);
      score.add(scores, labels, criterion);
    }
    score.print(epoch);
  }
}

}  // namespace

int main(int argc, char** argv) {
  return example::run(argc, argv, {.folder = example::fashion_folder, .epochs = 5}, 2, train);
}
