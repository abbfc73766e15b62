#include "actors/parallel/parallel_plan.hpp"

#include <fmt/format.h>

#include <map>
#include <ranges>
#include <tuple>

#include "runtime/base/range_checks.hpp"
#include "runtime/base/text.hpp"
#include "runtime/parallel/array_views.hpp"
#include "runtime/parallel/stage_cuts.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/train/step_runner.hpp"

namespace weft::actors {
namespace {

using namespace detail;

std::size_t checked_option(std::int64_t value, std::int64_t least, std::size_t most,
                           std::string_view name) {
  const bool fits = value >= least && std::cmp_less_equal(value, most);
  return static_cast<std::size_t>(
      required(value, fits, name, fmt::format("from {} to {}", least, most)));
}

std::string describe_couplings(std::vector<std::string> ops, std::size_t parts) {
  constexpr std::size_t most = 3;
  const std::size_t more = ops.size() - std::min(ops.size(), most);
  ops.resize(ops.size() - more);
  const bool has_batch_norm = ops[0].starts_with("batch_norm");
  return printable(fmt::format(
      "a step {} differ from the same step on one node, since the model or the loss couples the "
      "rows of a batch: {}{}. {} only the rows of one micro-batch, which is 1/{} of the batch{}",
      has_batch_norm ? "will" : "may", fmt::join(ops, "; "),
      more > 0 ? fmt::format("; and {} more", more) : "",
      ops.size() == 1 ? "That op sees" : "Those ops see", parts,
      has_batch_norm ? ". A frozen batch norm, a group norm or a layer norm would be exact" : ""));
}

/// Makes constants of a loss's own buffers and frozen weights, such as PyTorch's class weights.
TrainingConfig with_loss_constants(TrainingConfig config) {
  const auto is_own = [&](const PlanData::Weight& weight) {
    return weight.role == Leaf::Role::buffer || !config.model.data().find(weight.name);
  };
  if (std::ranges::any_of(config.loss.data().weights, is_own)) {
    config.loss = with_frozen_as_constants(config.loss);
  }
  return config;
}

/// A batch's tensors as the values of a joined program's ports, and its free lengths.
struct BoundBatch {
  BoundBatch(const Feed::Batch& batch, const Program& program) {
    for (const auto* tensors : {&batch.inputs, &batch.labels}) {
      for (const Tensor& tensor : *tensors) {
        const Array& value = ports.emplace_back(fetch(tensor));
        bind_lengths(program.specs[program.inputs[ports.size() - 1]].shape, value.spec.shape,
                     lengths);
      }
    }
    rows = ports[0].spec.shape[0];
  }

  /// What a stage reads of some rows.
  StageBatch share(const StagedProgram::Stage& stage, const JoinedInputs& inputs,
                   std::int64_t first, std::int64_t count) const {
    StageBatch own{.first_row = first, .batch_rows = rows, .lengths = lengths};
    own.lengths.erase(batch_name);
    for (const std::size_t position : stage.inputs) {
      if (count == 0 || !inputs.is_fed(position)) continue;
      own.tensors.push_back(position < inputs.ports
                                ? view_of_rows(ports[position], first, count)
                                : statistics[position - inputs.first_statistic()]);
    }
    return own;
  }

  std::vector<Array> ports;
  std::vector<Array> statistics;
  Lengths lengths;
  std::int64_t rows = 0;
};

}  // namespace

ParallelPlan::ParallelPlan(const TrainingConfig& config, const ParallelOptions& options)
    : config_(with_loss_constants(config)) {
  const std::size_t stages = checked_option(options.stages, 1, max_parallel_nodes, "stages");
  const std::size_t replicas = checked_option(options.replicas, 1, max_parallel_nodes, "replicas");
  microbatches_ = checked_option(options.microbatches, 0, max_microbatches, "microbatches");
  if (!options.cuts.empty() && stages != 1 && stages != options.cuts.size() + 1) {
    throw Error(fmt::format("{} cuts make {} stages, not {}", options.cuts.size(),
                            options.cuts.size() + 1, stages));
  }
  config_.check();
  const PlanData& model = config_.model.data();
  const JoinedPrograms joined = join_model_and_loss(config_);
  auto [program, statistics, couplings] = for_microbatches(joined.training, joined.inputs);
  cuts_ = options.cuts.empty() ? balanced_cuts(program, joined.inputs, model, stages)
                               : cuts_at_modules(program, joined.inputs, model, options.cuts);
  layout_.emplace(config_, joined, std::move(program), cuts_, replicas);
  statistics_ = std::move(statistics);
  if (microbatches_ == 0) {
    microbatches_ = cuts_.empty() ? 1 : std::min(4 * layout().stages(), max_microbatches);
  }
  if (!couplings.empty() && replicas * microbatches_ > 1) {
    warnings_.push_back(describe_couplings(couplings, replicas * microbatches_));
  }
}

std::vector<ParallelStage> ParallelPlan::describe(const std::vector<std::string>& nodes) const {
  const PlanData& model = config_.model.data();
  const Program& program = layout().training.program;
  const Placement placement = find_placement(program, layout().inputs);
  std::vector<ParallelStage> stages(layout().stages());
  for (std::size_t stage = 0; stage < stages.size(); ++stage) {
    std::string& name = stages[stage].begins_at;
    for (const std::size_t i : layout().training.stages[stage].instructions) {
      if (!name.empty() || !placement.is_pinned[i]) continue;
      name = program.instructions[i].source->module;
      if (name.empty() && placement.weight[i]) name = model.weights[*placement.weight[i]].name;
    }
    for (std::size_t i = 0; i < model.weights.size(); ++i) {
      if (layout().holds(stage, i)) stages[stage].weights.push_back(model.weights[i].name);
    }
  }
  for (std::size_t rank = 0; rank < nodes.size(); ++rank) {
    stages[layout().stage_of(rank)].nodes.push_back(nodes[rank]);
  }
  return stages;
}

BackwardReport ParallelPlan::report(const std::vector<std::string>& nodes) const {
  // A line that runs in several stages is shown at the first.
  std::map<std::tuple<std::string, int, std::string>, std::size_t> stage_of_line;
  const StagedProgram& training = layout().training;
  for (std::size_t stage = 0; stage < training.stages.size(); ++stage) {
    for (const std::size_t i : training.stages[stage].instructions) {
      const Source& source = *training.program.instructions[i].source;
      stage_of_line.try_emplace({source.file, source.line, source.module}, stage);
    }
  }
  const auto node_of_line = [&](const Source& source) {
    return nodes[stage_of_line[{source.file, source.line, source.module}]];
  };
  const auto node_of_weight = [&](const std::string& name) {
    const std::optional<std::size_t> weight = config_.model.data().find(name);
    return nodes[weight ? layout().holders[*weight][0] : 0];
  };

  BackwardReport report = config_.gradient_report();
  for (auto* list : {&report.parameters, &report.frozen, &report.pending}) {
    for (auto& parameter : *list) parameter.node = node_of_weight(parameter.name);
  }
  for (MissingGradient& missing : report.missing) {
    missing.node = node_of_weight(missing.name);
    if (!missing.op_node.empty()) missing.op_node = node_of_line(missing.location);
  }
  for (auto& function : report.functions) function.node = node_of_line(function.location);
  for (auto& function : report.unreachable) function.node = node_of_line(function.location);
  report.nodes = nodes;
  std::ranges::sort(report.nodes);
  return report;
}

std::vector<StageBatch> ParallelPlan::divide(const Feed::Batch& batch, std::int64_t key) const {
  BoundBatch bound(batch, layout().training.program);
  std::vector<Tensor> inputs(layout().inputs.first_constant());
  for (std::size_t i = 0; i < bound.ports.size(); ++i) inputs[i] = wrap(bound.ports[i]);
  for (const Plan* plan : {&config_.model, &config_.loss}) {
    for (const Array& constant : plan->data().constants) inputs.push_back(wrap(constant));
  }
  inputs.push_back(wrap(scalar_array(key)));
  for (const Tensor& value : replay(statistics_, std::move(inputs), bound.lengths)) {
    bound.statistics.push_back(fetch(value));
  }

  std::vector<StageBatch> shares;
  std::int64_t first = 0;
  // On one row, batch norm would stop normalising by the batch, and a pairwise loss has no pair.
  const std::int64_t least_rows = warnings_.empty() ? 1 : 2;
  const auto divide_into = [&](std::int64_t rows, std::size_t most_parts) {
    const auto parts = static_cast<std::size_t>(std::max<std::int64_t>(rows / least_rows, 1));
    return divide_rows(rows, std::min(parts, most_parts));
  };
  std::vector<std::int64_t> replica_rows = divide_into(bound.rows, layout().replicas);
  replica_rows.resize(layout().replicas);
  for (const std::int64_t rows : replica_rows) {
    for (const StagedProgram::Stage& stage : layout().training.stages) {
      StageBatch& own = shares.emplace_back(bound.share(stage, layout().inputs, first, rows));
      own.key = key;
      own.microbatches = divide_into(rows, microbatches_);
      std::erase(own.microbatches, 0);
    }
    first += rows;
  }
  return shares;
}

std::vector<StageBatch> ParallelPlan::divide_for_evaluation(const Feed::Batch& batch,
                                                            std::int64_t key,
                                                            std::int64_t rows_at_once) const {
  const BoundBatch bound(batch, layout().evaluation.program);
  std::vector<StageBatch> shares;
  for (const StagedProgram::Stage& stage : layout().evaluation.stages) {
    StageBatch& own = shares.emplace_back(bound.share(stage, layout().inputs, 0, bound.rows));
    own.key = key;
    for (std::int64_t first = 0; first < bound.rows; first += rows_at_once) {
      own.microbatches.push_back(std::min(rows_at_once, bound.rows - first));
    }
  }
  return shares;
}

double ParallelPlan::most_message_bytes(const StageBatch& batch) const {
  Lengths lengths = batch.lengths;
  lengths[batch_name] = batch.microbatches.empty() ? 0 : batch.microbatches[0];
  double bytes = 0;
  for (const StagedProgram* staged : {&layout().training, &layout().evaluation}) {
    for (const StageEdge& edge : staged->edges) {
      for (const Id id : edge.values) {
        const Spec& spec = staged->program.specs[id];
        bytes += static_cast<double>(Spec{spec.dtype, substitute(spec.shape, lengths)}.bytes());
      }
    }
  }
  for (const Bucket& bucket : layout().buckets) {
    bytes += static_cast<double>(Spec{bucket.dtype, {bucket.count}}.bytes());
  }
  return bytes;
}

}  // namespace weft::actors
