// An AdamW step of a small GPT on `weft node` processes: on one, in a pipeline, and in replicas.

#include <deque>
#include <weft/weft.hpp>

#include "bench.hpp"
#include "nodes.hpp"

namespace bench {
namespace {

// As in peers/torch_parallel.py.
constexpr std::int64_t gpt_words = 256;
constexpr std::int64_t gpt_length = 128;
constexpr std::int64_t gpt_width = 256;
constexpr std::int64_t gpt_batch = 16;

weft::TrainingConfig gpt_config() {
  using namespace weft;
  nn::Sequential net;
  net.then<nn::Embedding>(gpt_words, gpt_width);
  for (int block = 0; block < 4; ++block) {
    net.then<nn::TransformerEncoderLayer>(
        gpt_width, 4,
        nn::TransformerOptions{.dim_feedforward = 4 * gpt_width,
                               .dropout = 0,
                               .activation = nn::TransformerOptions::Activation::gelu,
                               .batch_first = true,
                               .norm_first = true,
                               .causal = true});
  }
  net.then<nn::LayerNorm>(Shape{gpt_width}).then<nn::Linear>(gpt_width, gpt_words);
  const Port ids{"ids", {batch, gpt_length}, DType::int64};
  const Plan model = trace(net, ids);
  const auto loss = [](const Tensor& scores, const Tensor& next) {
    return cross_entropy(reshape(scores, {next.numel(), gpt_words}), flatten(next));
  };
  return {model, trace(loss, model.outputs()[0], {"next", ids.shape, DType::int64}),
          optim::AdamWOptions{}};
}

/// A trainer on node processes of its own.
struct GptOnNodes {
  explicit GptOnNodes(const weft::ParallelOptions& options) {
    std::vector<weft::Node> nodes;
    nodes.reserve(static_cast<std::size_t>(options.nodes()));
    for (std::int64_t rank = 0; rank < options.nodes(); ++rank) {
      nodes.push_back(
          cluster.connect(processes.emplace_back("n" + std::to_string(rank)).address()));
    }
    trainer.emplace(nodes, gpt_config(), options);
  }

  std::deque<NodeProcess> processes;
  weft::Cluster cluster;
  std::optional<weft::ParallelTrainer> trainer;
};

weft::Dataset random_tokens(std::int64_t rows) {
  const auto draw = [&] {
    return (weft::rand({rows, gpt_length}) * gpt_words).to(weft::DType::int64);
  };
  return weft::Dataset(draw(), draw());
}

// The optimiser's part of a step ends after step() has returned, and so counts towards the next.
Benchmark gpt_step(const char* key, const char* description, const weft::ParallelOptions& layout) {
  return {key, description,
          [layout](const Options& options) {
            GptOnNodes gpt(layout);
            const weft::Dataset rows = random_tokens(gpt_batch);
            gpt.trainer->step(rows);
            return 1e3 * median_seconds(options, [&] { gpt.trainer->step(rows); });
          },
          "parallel"};
}

Benchmark first_stage_memory(std::int64_t microbatches) {
  return {"gpt_stage_m" + std::to_string(microbatches) + "_mib",
          "The first of two stages' peak memory, with so many micro-batches of 2 rows",
          [microbatches](const Options& /*options*/) {
            GptOnNodes gpt({.stages = 2, .microbatches = microbatches});
            for (int step = 0; step < 2; ++step) gpt.trainer->step(random_tokens(2 * microbatches));
            return memory_mib(gpt.processes[0].pid(), "VmHWM");
          },
          "parallel"};
}

}  // namespace

std::vector<Benchmark> parallel_benchmarks() {
  return {gpt_step("gpt_step_ms", "A step of a small GPT on one node", {}),
          gpt_step("gpt_pipeline_2_ms", "The same in two stages and 8 micro-batches",
                   {.stages = 2, .microbatches = 8}),
          gpt_step("gpt_replicas_2_ms", "The same on two replicas", {.replicas = 2}),
          first_stage_memory(4), first_stage_memory(64)};
}

}  // namespace bench
