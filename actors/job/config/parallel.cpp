#include "actors/job/config/parallel.hpp"

#include <fmt/format.h>

#include "actors/job/config/federation.hpp"
#include "runtime/parallel/stage_batch.hpp"

namespace weft::job {

ParallelJob read_parallel(const Setting& top, JobConfig& job) {
  for (const char* other : {"federation", "simulate", "privacy"}) {
    if (const auto table = top.find(other)) table->fail("cannot go with [parallel]");
  }
  const Setting keys = top["parallel"].with_keys(
      {"rounds", "stages", "replicas", "microbatches", "nodes", "patience", "checkpoint_seconds",
       "features", "labels", "table", "text", "images", "masks"});
  constexpr auto most_nodes = static_cast<std::int64_t>(detail::max_parallel_nodes);
  job.federation.rounds = keys["rounds"].integer(1, max_count);
  ParallelJob parallel;
  ParallelOptions& options = parallel.options;
  options.seed = job.seed;
  if (const auto stages = keys.find("stages"); stages && stages->is_list()) {
    for (const Setting& module : stages->list()) options.cuts.push_back(module.text());
  } else if (stages) {
    options.stages = stages->integer(1, most_nodes);
  }
  if (const auto replicas = keys.find("replicas"))
    options.replicas = replicas->integer(1, most_nodes);
  if (options.nodes() > most_nodes) {
    keys.fail(fmt::format("needs {} nodes, and the limit is {}", options.nodes(), most_nodes));
  }
  if (const auto count = keys.find("microbatches")) {
    options.microbatches = count->integer(1, static_cast<std::int64_t>(detail::max_microbatches));
  }
  if (const auto nodes = keys.find("nodes")) read_addresses(*nodes, job);
  if (const auto patience = keys.find("patience")) job.patience = read_seconds(*patience, 0);
  if (const auto seconds = keys.find("checkpoint_seconds")) {
    parallel.checkpoint_interval = read_seconds(*seconds, 0);
  }
  return parallel;
}

}  // namespace weft::job
