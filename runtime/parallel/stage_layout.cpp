#include "runtime/parallel/stage_layout.hpp"

#include <fmt/core.h>

#include <map>
#include <numeric>
#include <ranges>
#include <tuple>

#include "runtime/parallel/stage_batch.hpp"
#include "runtime/parallel/stage_cuts.hpp"
#include "runtime/transforms/differentiate.hpp"
#include "runtime/transforms/recompute.hpp"

namespace weft::detail {
namespace {

/// By instruction: its stage, if it is pinned.
using StageNumbers = std::vector<std::optional<std::size_t>>;

/// For each value, whether the loss's gradient passes through it on the way to a parameter.
std::vector<bool> values_with_gradient(const Program& program, const JoinedInputs& inputs,
                                       const PlanData& model) {
  const std::vector<bool> carries = values_from_parameters(program, inputs, model);
  std::vector<bool> reached(program.specs.size());
  reached[program.outputs[0]] = carries[program.outputs[0]];
  for (const Instruction& step : std::views::reverse(program.instructions)) {
    if (std::ranges::none_of(step.outputs, [&](Id id) { return reached[id]; })) continue;
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      if (carries[step.inputs[i]] && passes_gradient(step.op, i)) reached[step.inputs[i]] = true;
    }
  }
  return reached;
}

/// Gives each stage its pinned instructions and its outputs, and all that those need.
/// `has_gradient` is empty for a program without backward.
StagedProgram divide_program(Program program, const StageNumbers& stage_of,
                             const std::vector<std::size_t>& output_stages, std::size_t stages,
                             const std::vector<bool>& has_gradient) {
  const Writers writers = writers_of(program);
  // For each pair of stages, the values that cross, and whether a gradient comes back.
  std::map<std::pair<std::size_t, std::size_t>, std::map<Id, bool>> crossing;
  StagedProgram staged{{}, std::vector<StagedProgram::Stage>(stages)};
  for (std::size_t stage = 0; stage < stages; ++stage) {
    StagedProgram::Stage& own = staged.stages[stage];
    std::vector<bool> needed(program.specs.size());
    const auto need = [&](Id id, bool passes) {
      const std::optional<std::size_t> from = writers[id] ? stage_of[*writers[id]] : std::nullopt;
      if (!from || *from == stage) {
        needed[id] = true;
      } else {
        crossing[{*from, stage}][id] |= passes && !has_gradient.empty() && has_gradient[id];
      }
    };
    for (std::size_t i = 0; i < program.outputs.size(); ++i) {
      if (output_stages[i] != stage) continue;
      own.outputs.push_back(i);
      need(program.outputs[i], i == 0);
    }
    for (std::size_t i = program.instructions.size(); i-- > 0;) {
      const Instruction& step = program.instructions[i];
      const bool is_read = std::ranges::any_of(step.outputs, [&](Id id) { return needed[id]; });
      if (stage_of[i] != stage && !is_read) continue;
      own.instructions.push_back(i);
      const bool is_reached =
          !has_gradient.empty() &&
          std::ranges::any_of(step.outputs, [&](Id id) { return has_gradient[id]; });
      for (std::size_t k = 0; k < step.inputs.size(); ++k) {
        need(step.inputs[k], is_reached && passes_gradient(step.op, k));
      }
    }
    std::ranges::reverse(own.instructions);
    for (std::size_t i = 0; i < program.inputs.size(); ++i) {
      if (needed[program.inputs[i]]) own.inputs.push_back(i);
    }
  }
  for (const auto& [ends, values] : crossing) {
    StageEdge& entry = staged.edges.emplace_back(StageEdge{ends.first, ends.second});
    for (const auto& [id, comes_back] : values) {
      entry.values.push_back(id);
      if (comes_back) entry.gradients.push_back(id);
    }
  }
  staged.program = std::move(program);
  return staged;
}

StageNumbers stages_between_cuts(const Placement& placement, std::span<const std::size_t> cuts) {
  StageNumbers stage_of(placement.is_pinned.size());
  for (std::size_t i = 0; i < stage_of.size(); ++i) {
    if (placement.is_pinned[i]) stage_of[i] = std::ranges::upper_bound(cuts, i) - cuts.begin();
  }
  return stage_of;
}

/// The evaluation program has other instructions than the one that was cut. So it moves on to the
/// next stage that holds the weight that it reads.
StageNumbers stages_by_weights(const Placement& placement,
                               const std::vector<std::vector<std::size_t>>& holders) {
  StageNumbers stage_of(placement.is_pinned.size());
  std::size_t stage = 0;
  for (std::size_t i = 0; i < stage_of.size(); ++i) {
    if (const std::optional<std::size_t> weight = placement.weight[i];
        weight && !placement.is_joined[i]) {
      const auto next = std::ranges::lower_bound(holders[*weight], stage);
      if (next != holders[*weight].end()) stage = *next;
    }
    if (placement.is_pinned[i]) stage_of[i] = stage;
  }
  return stage_of;
}

void add_holders(const StagedProgram& staged, StageLayout& layout) {
  for (std::size_t stage = 0; stage < staged.stages.size(); ++stage) {
    for (const std::size_t input : staged.stages[stage].inputs) {
      if (!layout.inputs.is_weight(input)) continue;
      std::vector<std::size_t>& holders = layout.holders[input - layout.inputs.first_weight()];
      const auto place = std::ranges::lower_bound(holders, stage);
      if (place == holders.end() || *place != stage) holders.insert(place, stage);
    }
  }
}

/// The trained weights, in the order in which backward completes their gradients.
std::vector<std::size_t> in_gradient_order(const StageLayout& layout) {
  const Program& program = layout.training.program;
  std::vector<std::size_t> first_read(program.specs.size());
  for (std::size_t i = program.instructions.size(); i-- > 0;) {
    for (const Id id : program.instructions[i].inputs) first_read[id] = i;
  }
  std::vector<std::size_t> weights;
  for (std::size_t i = 0; i < layout.is_trained.size(); ++i) {
    if (layout.is_trained[i]) weights.push_back(i);
  }
  std::ranges::stable_sort(weights, std::greater(), [&](std::size_t weight) {
    return first_read[program.inputs[layout.inputs.first_weight() + weight]];
  });
  return weights;
}

std::vector<Bucket> fill_buckets(const StageLayout& layout, const PlanData& model) {
  // Several buckets let all but the last be summed while backward still runs.
  constexpr std::int64_t buckets_of_a_stage = 6;
  constexpr std::int64_t least_count = 1 << 16;
  constexpr std::int64_t most_count = 1 << 24;
  constexpr std::int64_t alignment = 16;
  std::vector<std::size_t> weights = in_gradient_order(layout);
  std::vector<std::int64_t> stage_counts(layout.stages());
  for (const std::size_t weight : weights) {
    stage_counts[layout.holders[weight][0]] += model.weights[weight].value.spec.count();
  }
  weights.insert(weights.begin(), layout.buffers.begin(), layout.buffers.end());

  std::vector<Bucket> buckets;
  std::map<std::tuple<std::vector<std::size_t>, DType, bool>, std::size_t> filling;
  for (const std::size_t weight : weights) {
    const Spec& spec = model.weights[weight].value.spec;
    const std::vector<std::size_t>& stages = layout.holders[weight];
    const bool is_buffer = !layout.is_trained[weight];
    const DType dtype = is_buffer ? DType::float64 : spec.dtype;
    const std::int64_t full =
        layout.replicas == 1
            ? std::numeric_limits<std::int64_t>::max()
            : std::clamp(stage_counts[stages[0]] / buckets_of_a_stage, least_count, most_count);
    const auto [open, is_new] = filling.try_emplace({stages, dtype, is_buffer});
    if (is_new || buckets[open->second].count >= full) {
      open->second = buckets.size();
      buckets.push_back({stages, dtype, is_buffer});
    }
    Bucket& bucket = buckets[open->second];
    bucket.entries.push_back({weight, bucket.count});
    bucket.count += (spec.count() + alignment - 1) / alignment * alignment;
  }
  return buckets;
}

}  // namespace

StageLayout::StageLayout(const TrainingConfig& config, const JoinedPrograms& joined,
                         Program microbatch, std::span<const std::size_t> cuts,
                         std::size_t replica_count)
    : inputs(joined.inputs),
      buffers(joined.buffers),
      replicas(replica_count),
      holders(inputs.weights) {
  const std::size_t last = cuts.size();
  if (replicas == 0 || replicas > max_parallel_nodes / (last + 1)) {
    throw Error(fmt::format("stages times replicas must be from 1 to {}", max_parallel_nodes));
  }
  const Placement placement = find_placement(microbatch, inputs);
  const auto is_wrong = [&](std::size_t cut) {
    return cut >= microbatch.instructions.size() || placement.is_joined[cut];
  };
  if (std::ranges::adjacent_find(cuts, std::greater_equal()) != cuts.end() ||
      std::ranges::any_of(cuts, is_wrong)) {
    throw Error("the cuts between the stages do not fit the model");
  }

  const PlanData& model = config.model.data();
  const std::vector<bool> has_gradient = values_with_gradient(microbatch, inputs, model);
  for (std::size_t i = 0; i < inputs.weights; ++i) {
    is_trained.push_back(has_gradient[microbatch.inputs[inputs.first_weight() + i]]);
  }
  const StageNumbers stage_of = stages_between_cuts(placement, cuts);
  const Writers writers = writers_of(microbatch);
  std::vector<std::size_t> output_stages(JoinedPrograms::loss_outputs, last);
  for (const Id id : std::span(microbatch.outputs).subspan(output_stages.size())) {
    output_stages.push_back(writers[id] ? stage_of[*writers[id]].value_or(0) : 0);
  }
  training = divide_program(std::move(microbatch), stage_of, output_stages, last + 1, has_gradient);
  add_holders(training, *this);

  evaluation = divide_program(joined.evaluation,
                              stages_by_weights(find_placement(joined.evaluation, inputs), holders),
                              std::vector(joined.evaluation.outputs.size(), last), last + 1, {});
  add_holders(evaluation, *this);
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const std::size_t stage = output_stages[JoinedPrograms::loss_outputs + i];
    std::vector<std::size_t>& own = holders[buffers[i]];
    if (!holds(stage, buffers[i])) own.insert(std::ranges::lower_bound(own, stage), stage);
  }
  for (std::vector<std::size_t>& own : holders) {
    if (own.empty()) own.push_back(0);
  }
  buckets = fill_buckets(*this, model);
}

bool StageLayout::holds(std::size_t stage, std::size_t weight) const {
  return std::ranges::binary_search(holders[weight], stage);
}

std::vector<std::size_t> StageLayout::ring(const Bucket& bucket) const {
  std::vector<std::size_t> ranks;
  for (std::size_t replica = 0; replica < replicas; ++replica) {
    for (const std::size_t stage : bucket.stages) ranks.push_back(rank_of(replica, stage));
  }
  return ranks;
}

std::set<std::size_t> StageLayout::peers(std::size_t rank) const {
  std::set<std::size_t> ranks;
  for (const StagedProgram* staged : {&training, &evaluation}) {
    for (const StageEdge& crossing : staged->edges) {
      if (crossing.from == stage_of(rank)) ranks.insert(rank_of(replica_of(rank), crossing.to));
      if (crossing.to == stage_of(rank)) ranks.insert(rank_of(replica_of(rank), crossing.from));
    }
  }
  for (const Bucket& bucket : buckets) {
    if (!std::ranges::binary_search(bucket.stages, stage_of(rank))) continue;
    const std::vector<std::size_t> members = ring(bucket);
    const auto own = static_cast<std::size_t>(std::ranges::find(members, rank) - members.begin());
    ranks.insert(members[(own + 1) % members.size()]);
    ranks.insert(members[(own + members.size() - 1) % members.size()]);
  }
  ranks.erase(rank);
  return ranks;
}

std::vector<std::int64_t> divide_rows(std::int64_t count, std::size_t parts) {
  const auto divisor = static_cast<std::int64_t>(parts);
  std::vector<std::int64_t> shares(parts, count / divisor);
  for (std::int64_t i = 0; i < count % divisor; ++i) ++shares[static_cast<std::size_t>(i)];
  return shares;
}

}  // namespace weft::detail
