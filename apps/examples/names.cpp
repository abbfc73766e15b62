// A character RNN that classifies words. The model moves between two sites to train on their data.
// FOLDER has a file CLASS.txt for each class, in UTF-8 with one word a line.

#include <set>

#include "example.hpp"

using namespace weft;

namespace {

constexpr std::int64_t length = 12;    // A word is its last 12 bytes, after zeros if it is shorter.
constexpr std::int64_t letters = 256;  // So every byte is a letter.
constexpr std::int64_t width = 64;

struct Rnn : nn::Module {
  explicit Rnn(std::int64_t classes)
      : to_hidden(add<nn::Linear>("to_hidden", letters + width, width)),
        to_output(add<nn::Linear>("to_output", letters + width, classes)) {}

  Tensor forward(const Tensor& words) override {
    const Tensor alphabet = arange(letters, words.place());
    Tensor hidden = zeros({words.size(0), width}, DType::float32, words.place());
    for (std::int64_t i = 0;; ++i) {
      const Tensor letter = eq(slice(words, 1, i, i + 1), alphabet).to(DType::float32);
      const Tensor joined = cat({letter, hidden}, 1);
      if (i == length - 1) return log_softmax(to_output(joined), 1);
      hidden = tanh(to_hidden(joined));
    }
  }

  nn::Linear& to_hidden;
  nn::Linear& to_output;
};

Dataset load_words(const std::filesystem::path& folder) {
  std::set<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const auto extension = entry.path().extension();
    if (extension == ".txt" || extension == ".TXT") files.insert(entry.path());
  }
  std::vector<std::uint8_t> bytes;
  std::vector<std::int64_t> labels;
  for (std::int64_t label = 0; const auto& file : files) {
    const std::vector<std::string> lines = load_lines(file);
    // Drop duplicates, so that a word repeated in a list cannot be in both the training and the
    // test rows.
    for (const std::string& word : std::set(lines.begin(), lines.end())) {
      if (word.empty()) continue;
      const std::string padded = std::string(length, '\0') + word;
      bytes.insert(bytes.end(), padded.end() - length, padded.end());
      labels.push_back(label);
    }
    ++label;
  }
  if (labels.size() < 5) throw Error(folder.string() + " needs .txt files with at least 5 words");
  return Dataset(tensor(bytes, {labels.size(), length}), tensor(labels));
}

void train(const example::Arguments& arguments) {
  Cluster cluster;
  const auto site = [&](std::size_t index, const std::string& name) -> Place {
    if (arguments.local) return cluster.home();
    return arguments.sites.empty() ? cluster.spawn(name) : cluster.connect(arguments.sites[index]);
  };

  const Dataset words = load_words(arguments.folder);
  std::vector<std::int64_t> seen;
  std::vector<std::int64_t> unseen;
  for (std::int64_t row = 0; row < words.size(); ++row)
    (row % 5 > 0 ? seen : unseen).push_back(row);
  DataLoader batches(federate(words.select(seen), {site(0, "alice"), site(1, "bob")}));
  const Dataset test = words.select(unseen);

  manual_seed(0);
  Rnn rnn(amax(*words.labels()).item<std::int64_t>() + 1);
  optim::Adam optimizer(rnn.parameters(), {.lr = 0.003});
  for (int epoch = 1; epoch <= arguments.epochs; ++epoch) {
    for (const Dataset& batch : batches) {
      rnn.to(batch.place());  // The optimiser's state moves with the model.
      optimizer.zero_grad();
      nll_loss(rnn(batch.features()), *batch.labels()).backward({.strict = true});
      optimizer.step();
    }
    const NoGrad no_grad;
    example::Score score;
    score.add(rnn.to(cluster.home())(test.features()), *test.labels());
    score.print(epoch);
  }
}

}  // namespace

int main(int argc, char** argv) {
  return example::run(argc, argv, {.epochs = 8}, 2, train);
}
