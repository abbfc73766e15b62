#include "actors/parallel/stage_weights.hpp"

#include <fmt/core.h>

#include "runtime/base/text.hpp"
#include "runtime/ir/deferred_array.hpp"
#include "runtime/ir/interpreter.hpp"
#include "runtime/parallel/stage_state.hpp"
#include "runtime/plan/plan_data.hpp"

namespace weft::actors {
namespace {

using namespace detail;

/// With `by_file`, a mapped tensor is given as its place in its file.
std::vector<StateTensor> stage_tensors(const ParallelPlan& plan, std::size_t stage,
                                       const WeightParts& saved, bool by_file) {
  const auto& weights = plan.config().model.data().weights;
  std::vector<StateTensor> tensors;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (!plan.layout().holds(stage, i)) continue;
    const std::vector<Array> parts =
        saved.contains(i) ? saved.at(i) : std::vector{weights[i].value};
    if (saved.contains(i) && parts.size() != part_count(plan.config(), plan.layout(), i)) {
      throw Error(fmt::format("the checkpoint has not trained \"{}\" as this config does",
                              printable(weights[i].name)));
    }
    for (std::size_t part = 0; part < parts.size(); ++part) {
      if (!parts[part].memory) throw Error("the model came without the values of its weights");
      StateTensor& tensor = tensors.emplace_back(StateTensor{i, part, parts[part]});
      if (const Subprogram initializer = initializer_of(parts[part])) {
        tensor.source = initializer;
      } else if (const auto slice = by_file ? slice_of(parts[part].bytes()) : std::nullopt) {
        tensor.source = *slice;
      }
    }
  }
  return tensors;
}

/// By rank: the weights that it saves. A stage's replicas take about equal shares.
std::map<std::size_t, std::vector<std::size_t>> weights_to_save(const ParallelPlan& plan) {
  const StageLayout& layout = plan.layout();
  const PlanData& model = plan.config().model.data();
  const std::vector<bool> frozen = model.frozen();
  std::map<std::size_t, std::vector<std::size_t>> by_rank;
  std::vector<std::vector<std::size_t>> bytes(layout.stages(),
                                              std::vector<std::size_t>(layout.replicas));
  for (std::size_t i = 0; i < frozen.size(); ++i) {
    if (frozen[i]) continue;
    const std::size_t stage = layout.holders[i][0];
    const auto least = std::ranges::min_element(bytes[stage]);
    *least += model.weights[i].value.spec.bytes();
    by_rank[layout.rank_of(static_cast<std::size_t>(least - bytes[stage].begin()), stage)]
        .push_back(i);
  }
  return by_rank;
}

WeightParts fetch_from(StageGroup& group, const ParallelPlan& plan, std::size_t rank,
                       const std::vector<std::size_t>& weights, bool with_optimizer) {
  WeightParts parts;
  double bytes = 0;
  for (const std::size_t weight : weights) {
    const Spec& spec = plan.config().model.data().weights[weight].value.spec;
    parts[weight].resize(with_optimizer ? part_count(plan.config(), plan.layout(), weight) : 1,
                         {spec});
    bytes += static_cast<double>(parts[weight].size() * spec.bytes());
  }
  group.allow(bytes);
  const std::vector<Array> tensors =
      group.ask({{rank, SaveStage{group.next_request(), weights, with_optimizer}}})
          .at(rank)
          .message.tensors;
  auto next = tensors.begin();
  for (auto& [weight, own] : parts) {
    for (Array& part : own) {
      if (next == tensors.end()) throw Error(group.nodes()[rank].name + " sent too few weights");
      part = expect({*next++}, part.spec).value();
    }
  }
  return parts;
}

}  // namespace

void load_stages(StageGroup& group, const ParallelPlan& plan, const WeightParts& saved) {
  const StageLayout& layout = plan.layout();
  StageGroup::Requests requests;
  for (std::size_t stage = 0; stage < layout.stages(); ++stage) {
    const LoadStage request{group.next_request(), stage_tensors(plan, stage, saved, true)};
    for (std::size_t replica = 0; replica < layout.replicas; ++replica) {
      requests[layout.rank_of(replica, stage)] = request;
    }
  }
  const auto replies = group.ask(std::exchange(requests, {}));
  for (const auto& [rank, reply] : replies) {
    if (!reply.message.lacks_file) continue;
    requests[rank] =
        LoadStage{group.next_request(), stage_tensors(plan, layout.stage_of(rank), saved, false)};
  }
  group.ask(requests);
}

std::size_t save_stages(StageGroup& group, const ParallelPlan& plan,
                        const std::filesystem::path& folder, const std::string& id) {
  const auto by_rank = weights_to_save(plan);
  std::map<std::size_t, std::filesystem::path> files;
  StageGroup::Requests requests;
  for (const auto& [rank, weights] : by_rank) {
    files[rank] = part_file(folder, id, requests.size());
    requests[rank] = SaveStage{group.next_request(), weights, true, files[rank]};
  }
  for (const auto& [rank, reply] : group.ask(requests)) {
    // A node's folder of that name may be on a disk of its own.
    if (!reply.message.lacks_file && exists(files[rank])) continue;
    save_checkpoint_part(files[rank], plan.config(),
                         fetch_from(group, plan, rank, by_rank.at(rank), true));
  }
  return files.size();
}

WeightParts fetch_weights(StageGroup& group, const ParallelPlan& plan) {
  WeightParts all;
  for (const auto& [rank, weights] : weights_to_save(plan)) {
    all.merge(fetch_from(group, plan, rank, weights, false));
  }
  return all;
}

}  // namespace weft::actors
