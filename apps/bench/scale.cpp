// Rounds of one step, with many sites or a large model. Each has a size and ten times that size.

#include <malloc.h>
#include <unistd.h>

#include <csignal>
#include <deque>
#include <filesystem>
#include <fstream>
#include <weft/federation.hpp>
#include <weft/files.hpp>
#include <weft/nn.hpp>
#include <weft/ops.hpp>

#include "bench.hpp"
#include "models.hpp"
#include "nodes.hpp"

namespace bench {
namespace {

using namespace weft;

constexpr std::int64_t layer_width = 100;

Dataset some_rows() {
  return Dataset(randn({8, layer_width}), random_integers({8}, classes));
}

/// Two layers, with about so many parameters.
TrainingConfig job_of(std::int64_t parameters) {
  const std::int64_t hidden = parameters / (layer_width + 1 + classes);
  nn::Sequential net;
  net.then<nn::Linear>(layer_width, hidden).then<nn::ReLU>().then<nn::Linear>(hidden, classes);
  return {
      .model = trace(net, {"x", {batch, layer_width}}), .loss = class_loss(), .dataset = "rows"};
}

double round_ms(const Cluster& cluster, std::int64_t parameters, const Options& options) {
  Federation federation(cluster.nodes(), job_of(parameters),
                        {.quorum = std::ssize(cluster.nodes())});
  return 1e3 * median_seconds(options, [&] { federation.round(); });
}

SiteConfig site(int index, const std::string& listen = "") {
  return {.name = "site-" + std::to_string(index),
          .listen = listen,
          .datasets = {{"rows", {some_rows()}}},
          .trust = {"home"}};
}

template <int Sites>
double in_process_ms(const Options& options) {
  Cluster cluster;
  for (int i = 0; i < Sites; ++i) cluster.spawn(site(i));
  return round_ms(cluster, 10'000, options);
}

/// The sites are in this process too, but in a cluster of their own, and each has its connection.
template <int Sites>
double over_sockets_ms(const Options& options) {
  Cluster servers;
  Cluster cluster;
  for (int i = 0; i < Sites; ++i) cluster.connect(servers.serve(site(i, "127.0.0.1:0")).address());
  return round_ms(cluster, 10'000, options);
}

/// `weft node` processes that all have the same rows.
struct Sites {
  explicit Sites(int count) {
    const std::string stem =
        std::filesystem::temp_directory_path() / ("weft-bench-" + std::to_string(getpid()));
    const Dataset rows = some_rows();
    save_npy(stem + "-x.npy", rows.features());
    save_npy(stem + "-y.npy", rows.labels().value());
    const std::string config = "[datasets.rows]\ntrust = ['home']\nfeatures = '" + stem +
                               "-x.npy'\nlabels = '" + stem + "-y.npy'";
    for (int i = 0; i < count; ++i) processes.emplace_back("site-" + std::to_string(i), config);
    for (NodeProcess& process : processes) cluster.connect(process.address());
    for (const char* file : {"-x.npy", "-y.npy"}) std::filesystem::remove(stem + file);
  }

  std::deque<NodeProcess> processes;
  Cluster cluster;
};

template <std::int64_t Parameters>
double large_model_ms(const Options& options) {
  return round_ms(Sites(2).cluster, Parameters, options);
}

/// What a round adds to this process's memory at its peak, over the model's size. The first site
/// is stopped until all the others have trained.
template <int Count>
double coordinator_models(const Options& /*options*/) {
  constexpr std::int64_t parameters = 10'000'000;
  const Sites sites(Count);
  Federation federation(sites.cluster.nodes(), job_of(parameters), {.quorum = Count});
  malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << "5";  // Makes the peak the present size.
  const double before = memory_mib(getpid(), "VmRSS");

  kill(sites.processes[0].pid(), SIGSTOP);
  std::future<RoundResult> round = federation.start_round();
  while (federation.progress() < (Count - 1.1) / Count &&
         round.wait_for(std::chrono::milliseconds(10)) != std::future_status::ready) {
  }
  kill(sites.processes[0].pid(), SIGCONT);
  round.get();
  return (memory_mib(getpid(), "VmHWM") - before) * (1 << 20) / (parameters * sizeof(float));
}

}  // namespace

std::vector<Benchmark> scale_benchmarks() {
  const std::string group = "scale";
  return {
      {"round_100_sockets_ms", "A round of 100 sites over sockets", over_sockets_ms<100>, group},
      {"round_1k_sockets_ms", "Of 1,000", over_sockets_ms<1'000>, group},
      {"round_1k_in_process_ms", "Of 1,000 in this process", in_process_ms<1'000>, group},
      {"round_10k_in_process_ms", "Of 10,000", in_process_ms<10'000>, group},
      {"round_10m_parameters_ms", "Of two site processes, with 10 million parameters",
       large_model_ms<10'000'000>, group},
      {"round_100m_parameters_ms", "With 100 million", large_model_ms<100'000'000>, group},
      {"coordinator_5_sites_models", "The memory that a round takes, if its first site is last",
       coordinator_models<5>, group},
      {"coordinator_50_sites_models", "With 50 sites", coordinator_models<50>, group},
  };
}

}  // namespace bench
