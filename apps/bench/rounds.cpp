// The demo's job, over four `weft node` processes. peers/flower_fedavg.py is Flower's side.

#include <algorithm>
#include <deque>
#include <weft/federation.hpp>

#include "bench.hpp"
#include "fashion.hpp"
#include "nodes.hpp"

namespace bench {
namespace {

using namespace weft;

class Demo {
 public:
  explicit Demo(std::optional<std::int64_t> steps = {}) : config_(fashion_job(lenet)) {
    constexpr int count = 4;
    config_.schedule.steps = steps;
    for (int i = 0; i < count; ++i) {
      const std::string index = std::to_string(i);
      processes_.emplace_back("site-" + index, "[datasets.rows]\ntrust = ['home']\nfeatures = '" +
                                                   fashion_images("train") + "'\nlabels = '" +
                                                   fashion_labels("train") +
                                                   "'\nshard = { index = " + index +
                                                   ", count = " + std::to_string(count) + " }");
    }
    for (NodeProcess& process : processes_) cluster_.connect(process.address());
    federation_.emplace(cluster_.nodes(), config_);
  }

  void round() { federation_->round(); }
  double accuracy() const { return fashion_accuracy(federation_->model(), config_.loss); }
  double peak_mib() const {
    double most = 0;
    for (const NodeProcess& site : processes_)
      most = std::max(most, memory_mib(site.pid(), "VmHWM"));
    return most;
  }

 private:
  TrainingConfig config_;
  std::deque<NodeProcess> processes_;
  Cluster cluster_;
  std::optional<Federation> federation_;
};

double round_ms(std::optional<std::int64_t> steps, const Options& options) {
  Demo demo(steps);
  return 1e3 * median_seconds(options, [&] { demo.round(); });
}

double client_peak_mib(const Options& /*options*/) {
  Demo demo;
  for (int round = 0; round < 2; ++round) demo.round();
  return demo.peak_mib();
}

double accuracy(const Options& /*options*/) {
  Demo demo;
  for (int round = 0; round < 5; ++round) demo.round();
  return demo.accuracy();
}

}  // namespace

std::vector<Benchmark> round_benchmarks() {
  return {
      {"round_ms", "A round of the demo: LeNet, 4 site processes, one epoch",
       [](const Options& options) { return round_ms({}, options); }},
      {"short_round_ms", "The same with one step a round",
       [](const Options& options) { return round_ms(1, options); }},
      {"client_peak_mib", "The most memory that one of those sites holds", client_peak_mib},
      {"accuracy", "On the test rows, after five rounds", accuracy},
  };
}

}  // namespace bench
