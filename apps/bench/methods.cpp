// What faulty sites and compression cost in accuracy: the small CNN over ten sites in this process.

#include <iostream>
#include <weft/federation.hpp>
#include <weft/files.hpp>
#include <weft/ops.hpp>

#include "bench.hpp"
#include "fashion.hpp"

namespace bench {
namespace {

using namespace weft;

constexpr int sites = 10;

/// Sends a multiple of each change. Only the site knows which.
struct Scaling : Compressor {
  explicit Scaling(double by) : factor(by) {}

  std::string name() const override { return "scaling"; }
  std::size_t parts() const override { return 1; }
  std::vector<Tensor> compress(const Tensor& change) const override { return {change * factor}; }
  Tensor expand(const std::vector<Tensor>& sent, std::int64_t /*count*/) const override {
    return sent.at(0);
  }

  double factor;
};

double accuracy_with(int faulty, const FederationOptions& options) {
  const Dataset all = load_dataset(fashion_images("train"), fashion_labels("train"));
  Cluster cluster;
  for (int i = 0; i < sites; ++i) {
    cluster.spawn({.name = "site-" + std::to_string(i),
                   .datasets = {{"rows", {all.select(Shard{i, sites}.rows(all.size()))}}},
                   .compressors = {std::make_shared<Scaling>(i < faulty ? -5 : 1)}});
  }
  TrainingConfig config = fashion_job(small_cnn);
  config.schedule.epochs = 2;
  Federation federation(cluster.nodes(), config, options);
  try {
    for (int round = 0; round < 20; ++round) federation.round();
  } catch (const RoundError& error) {
    // The faulty sites can spoil the model so far that no site can train it. That is the result.
    if (faulty == 0) throw;
    std::cerr << error.what() << '\n';
  }
  return fashion_accuracy(federation.model(), config.loss);
}

template <class Made, int... Settings>
double with_faulty_sites(const Options& /*options*/) {
  return accuracy_with(2, {.strategy = std::make_shared<Made>(Settings...),
                           .compressor = std::make_shared<Scaling>(1)});
}

}  // namespace

std::vector<Benchmark> method_benchmarks() {
  const std::string group = "methods";
  return {
      {"clean_accuracy", "FedAvg over ten sites, after 20 rounds",
       [](const Options&) { return accuracy_with(0, {}); }, group},
      {"int8_accuracy", "The same with 8-bit updates",
       [](const Options&) {
         return accuracy_with(0, {.compressor = std::make_shared<Int8Compressor>()});
       },
       group},
      {"faulty_fedavg_accuracy", "Two of the sites send -5 times their change",
       with_faulty_sites<FedAvg>, group},
      {"faulty_median_accuracy", "The same under the median", with_faulty_sites<Median>, group},
      {"faulty_trimmed_mean_accuracy", "Under the trimmed mean", with_faulty_sites<TrimmedMean>,
       group},
      {"faulty_multi_krum_accuracy", "Under Multi-Krum", with_faulty_sites<MultiKrum, 2>, group},
  };
}

}  // namespace bench
