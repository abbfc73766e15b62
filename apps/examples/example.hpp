#pragma once

// What the examples share: their command line, their scores, and the names of Fashion-MNIST's
// files.

#include <charconv>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <iostream>
#include <memory>
#include <string>
#include <vector>
#include <weft/weft.hpp>

namespace example {

struct Arguments {
  std::filesystem::path folder;
  int epochs = 1;
  bool local = false;  ///< Train the same model on the same batches, in one place.
  std::vector<std::string>
      sites;  ///< Addresses of `weft node` processes, in place of spawned nodes.
};

/// Parses the command line, with `arguments` as the defaults, for an example with `sites` sites.
/// Then calls `train`, and returns the exit status.
inline int run(int argc, char** argv, Arguments arguments, std::size_t sites,
               void (*train)(const Arguments&)) {
  bool valid = true;
  for (int i = 1; i < argc && valid; ++i) {
    const std::string_view word = argv[i];
    if (word == "--local") {
      arguments.local = true;
    } else if (word == "--site" && i + 1 < argc) {
      arguments.sites.emplace_back(argv[++i]);
    } else if (word == "--epochs" && i + 1 < argc) {
      const std::string_view count = argv[++i];
      const auto [end, error] = std::from_chars(count.begin(), count.end(), arguments.epochs);
      valid = error == std::errc() && end == count.end() && arguments.epochs > 0;
    } else {
      arguments.folder = word;
      valid = !word.starts_with('-');
    }
  }
  if (!arguments.sites.empty()) valid &= arguments.sites.size() == sites && !arguments.local;
  if (!valid || arguments.folder.empty()) {
    std::cerr << "usage: " << argv[0] << " FOLDER [--epochs N] [--local |";
    for (std::size_t i = 0; i < sites; ++i) std::cerr << " --site HOST:PORT";
    std::cerr << "]\n";
    return 2;
  }
  try {
    train(arguments);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << argv[0] << ": " << error.what() << '\n';
    return 1;
  }
}

inline weft::Tensor mean_loss(const weft::Tensor& scores, const weft::Tensor& labels) {
  return cross_entropy(scores, labels);
}

inline weft::Tensor count_right(const weft::Tensor& scores, const weft::Tensor& labels) {
  return sum(eq(argmax(scores, 1), labels));
}

/// Computes the loss and the number of correct predictions, at the place that has the labels.
struct Criterion {
  using Function = std::function<weft::Tensor(const weft::Tensor&, const weft::Tensor&)>;

  Function loss = mean_loss;
  Function right = count_right;

  /// Runs both functions at a site that does not release its labels, where they must be sent as
  /// plans. They are standard functions, so the owner need not approve them.
  static Criterion at(const weft::Node& site, std::int64_t classes) {
    const auto brought = [&](const Function& function) -> Function {
      const auto plan = std::make_shared<weft::RemoteModule>(
          site, weft::trace(function, {"scores", {weft::batch, classes}},
                            {"labels", {weft::batch}, weft::DType::int64}));
      return [plan](const auto& scores, const auto& labels) { return (*plan)(scores, labels); };
    };
    return {brought(mean_loss), brought(count_right)};
  }
};

/// Accumulates the mean loss and the accuracy over batches. Only two numbers per batch are sent to
/// this process.
class Score {
 public:
  void add(const weft::Tensor& scores, const weft::Tensor& labels,
           const Criterion& criterion = {}) {
    const auto rows = static_cast<double>(static_cast<std::int64_t>(labels.size(0)));
    loss_ += criterion.loss(scores, labels).item() * rows;
    right_ += criterion.right(scores, labels).item();
    rows_ += rows;
  }

  void print(int epoch) const {
    std::printf("epoch %d: test loss %.6f, accuracy %.4f\n", epoch, loss_ / rows_, right_ / rows_);
    std::fflush(stdout);
  }

 private:
  double loss_ = 0;
  double right_ = 0;
  double rows_ = 0;
};

/// Where Debian's package dataset-fashion-mnist puts its files.
inline constexpr const char* fashion_folder = "/usr/share/datasets/fashion-mnist";

/// `part` is "train" or "t10k".
inline weft::Dataset load_fashion(const std::filesystem::path& folder, const std::string& part) {
  return weft::load_dataset(folder / (part + "-images-idx3-ubyte.gz"),
                            folder / (part + "-labels-idx1-ubyte.gz"));
}

inline weft::Tensor pixels_of(const weft::Tensor& images) {
  return (images.to(weft::DType::float32) - 72.9) / 90.0;
}

inline weft::Tensor labels_of(const weft::Dataset& batch) {
  return batch.labels().value().to(weft::DType::int64);
}

}  // namespace example
