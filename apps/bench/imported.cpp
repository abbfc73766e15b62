// AdamW steps of the models that peers/real_models.py imports from PyTorch and writes to a folder.

#include <array>
#include <numeric>
#include <stdexcept>
#include <weft/federation.hpp>
#include <weft/files.hpp>
#include <weft/ops.hpp>
#include <weft/row_source.hpp>
#include <weft/threads.hpp>

#include "bench.hpp"
#include "models.hpp"
#include "nodes.hpp"

namespace bench {
namespace {

using namespace weft;

struct Imported {
  Imported(const Options& options, const std::string& name) : folder(options.models / name) {
    if (options.models.empty() || !std::filesystem::exists(folder)) {
      throw std::runtime_error("there is no model at " + folder.string() +
                               "; run `apps/bench/peers/real_models.py FOLDER " + name +
                               "`, and give --models FOLDER");
    }
    for (const auto& file : std::filesystem::directory_iterator(folder / "features")) {
      features[file.path().stem()] = file.path();
    }
  }

  Dataset rows() const { return load_dataset(features, {{"labels", folder / "labels.npy"}}); }

  TrainingConfig config(std::int64_t batch_size) const {
    return {.model = Plan::load(folder / "model.plan"),
            .loss = Plan::load(folder / "loss.plan"),
            .optimizer = optim::AdamWOptions{.lr = 1e-4},
            .schedule = {.batch = batch_size, .shuffle = false},
            .dataset = "rows"};
  }

  std::filesystem::path folder;
  NamedFiles features;
};

/// The median of the steps after the first. A step lasts from one call for rows to the next.
double imported_step_microseconds(const std::string& name, int threads, const Options& options) {
  struct Enough {};
  const Imported model(options, name);
  const Dataset rows = model.rows();
  TrainingConfig config = model.config(rows.size());
  config.schedule.steps = 1'000'000;
  std::vector<double> calls;
  const auto make = [&](const std::vector<std::int64_t>& numbers,
                        std::optional<std::uint64_t> key) {
    if (key) calls.push_back(now_seconds(options));
    if (calls.size() > 4 && calls.back() - calls[1] > options.seconds) throw Enough();
    return numbers.empty() ? rows.select({}) : rows;
  };
  set_threads(threads);
  try {
    train(config, RowSource(rows.size(), make), config.model.weights());
  } catch (const Enough&) {
    std::adjacent_difference(calls.begin(), calls.end(), calls.begin());
  }
  set_threads(1);
  return 1e6 * median({calls.begin() + 2, calls.end()});
}

/// The mean step of one epoch over SST-2's batches, each padded to its longest row. It includes all
/// the work that is done once for a job or for a shape, since few of a job's shapes come twice.
double sst2_step_microseconds(int threads, const Options& options) {
  constexpr std::int64_t batch_size = 32;
  const Imported model(options, "sst2");
  const Dataset all = model.rows();
  const auto make = [&](const std::vector<std::int64_t>& numbers, std::optional<std::uint64_t>) {
    if (numbers.empty()) return all.select({});
    const Dataset rows = all.select(numbers);
    NamedTensors features = rows.named_features();
    const auto longest = amax(sum(features.at("attention_mask"), 1)).item<std::int64_t>();
    for (auto& [name, tensor] : features) tensor = slice(tensor, 1, 0, longest);
    return Dataset(features, rows.named_labels());
  };
  const RowSource source(all.size(), make, RowShapes::at_most);
  const TrainingConfig config = model.config(batch_size);
  const Weights weights = config.model.weights();
  set_threads(threads);
  const double seconds = median_of(
      options, [&] { return seconds_of(options, [&] { train(config, source, weights); }); });
  set_threads(1);
  return 1e6 * seconds * batch_size / static_cast<double>(all.size());
}

double lora_site_peak_mib(const Options& options) {
  const Imported model(options, "lora");
  std::string site = "[datasets.rows]\ntrust = ['home']\nlabels = '" +
                     (model.folder / "labels.npy").string() + "'\n";
  for (const auto& [name, file] : model.features) {
    site += "features." + name + " = '" + file.string() + "'\n";
  }
  NodeProcess process("site", site);
  Cluster cluster;
  cluster.connect(process.address());
  TrainingConfig config = model.config(model.rows().size());
  config.schedule.steps = 2;
  Federation federation(cluster.nodes(), config, {.lora_averaging = LoraAveraging::plain});
  for (int round = 0; round < 2; ++round) federation.round();
  return memory_mib(process.pid(), "VmHWM");
}

}  // namespace

std::vector<Benchmark> imported_benchmarks() {
  const std::vector<std::array<std::string, 2>> models{
      {"mobilenet_v2", "An AdamW step of MobileNetV2, on 16 images of 96 x 96"},
      {"gpt_256", "A GPT with 4 layers of 256 and 4,096 words, on 4 x 256 tokens"},
      {"gpt_1024", "That GPT on 2 x 1,024 tokens"},
      {"lora", "DistilBERT with LoRA, on 16 x 64 tokens"},
      {"sst2", "That DistilBERT on SST-2's padded batches of 32"},
      {"unet_2d", "A U-Net on 4 images of 128 x 128"},
      {"unet_3d", "A U-Net on 2 volumes of 32 x 32 x 32"}};
  std::vector<Benchmark> all;
  for (const auto& model : models) {
    const std::string& name = model[0];
    for (const int threads : {1, 2}) {
      const auto measure = [name, threads](const Options& options) {
        return name == "sst2" ? sst2_step_microseconds(threads, options)
                              : imported_step_microseconds(name, threads, options);
      };
      all.push_back({"step_" + name + (threads == 1 ? "_us" : "_2threads_us"),
                     threads == 1 ? model[1] : "The same on two threads", measure, "imported"});
    }
  }
  all.push_back({"lora_site_peak_mib", "The most memory that a site holds for that DistilBERT",
                 lora_site_peak_mib, "imported"});
  return all;
}

}  // namespace bench
