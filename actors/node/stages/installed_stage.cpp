#include "actors/node/stages/installed_stage.hpp"

#include <algorithm>
#include <utility>
#include <weft/ops.hpp>

#include "runtime/ir/interpreter.hpp"
#include "runtime/parallel/parallel_checkpoint.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"

namespace weft::actors {
namespace {

using namespace detail;

StageLayout checked_layout(const InstallStage& request) {
  request.config.check();
  const JoinedPrograms joined = join_model_and_loss(request.config);
  StageLayout layout(request.config, joined,
                     for_microbatches(joined.training, joined.inputs).program, request.cuts,
                     request.replicas);
  if (request.rank >= layout.nodes()) throw Error("the node's rank is out of range");
  if (!std::ranges::equal(layout.peers(request.rank), request.peers, {}, {}, &StagePeer::rank)) {
    throw Error("the driver has laid the stages out otherwise; it may be another version of Weft");
  }
  return layout;
}

}  // namespace

InstalledStage::InstalledStage(const InstallStage& request, Device device, ReserveMemory reserve)
    : config_(request.config),
      layout_(checked_layout(request)),
      rank_(request.rank),
      backend_(kernels::open_backend(device)),
      reserve_(std::move(reserve)),
      state_(config_, layout_, stage(), *backend_, reserve_),
      runner_(config_, layout_, stage(), state_, *backend_, reserve_) {}

Array InstalledStage::initialized(const Program& initializer, const Spec& spec) {
  if (std::ranges::any_of(initializer.specs, [&](const Spec& own) {
        return !own.shape.is_fixed() || own.count() > spec.count();
      })) {
    throw Error("an initializer has a value that is larger than its weight");
  }
  constexpr double temporary_copies = 4;
  const auto reservation =
      reserve_(temporary_copies * static_cast<double>(spec.bytes()), "making a weight");
  const Untracked untracked;
  return fetch(replay(initializer, {}, {})[0]);
}

StageReply InstalledStage::load(const LoadStage& request, bool shares_files) {
  for (const auto& [weight, part, source] : request.tensors) {
    const Array& own = state_.tensor(weight, part);
    Array given;
    if (const auto* slice = std::get_if<FileSlice>(&source)) {
      if (!shares_files) return {.lacks_file = true};
      given = Array::allocate(own.spec);
      if (!read_slice(*slice, given.bytes())) return {.lacks_file = true};
      normalize_bools(given);
    } else if (const auto* initializer = std::get_if<Subprogram>(&source)) {
      given = initialized(**initializer, own.spec);
    } else {
      given = std::get<Array>(source);
    }
    std::byte* next = own.memory.get();
    read_in_blocks(expect({given}, own.spec).value().bytes(),
                   [&](std::span<const std::byte> block) {
                     if (!block.empty()) backend_->upload(next, block.data(), block.size());
                     next += block.size();
                   });
  }
  backend_->synchronize();
  return {};
}

StageReply InstalledStage::save(const SaveStage& request, bool shares_files) {
  const std::filesystem::path file = request.file;
  if (std::error_code ignored;
      !file.empty() && !(shares_files && is_directory(file.parent_path(), ignored))) {
    return {.lacks_file = true};
  }
  StageReply reply;
  WeightParts weights;
  for (const std::size_t weight : request.weights) {
    state_.tensor(weight);  // Throws unless the stage holds it.
    const auto [entry, is_new] = weights.try_emplace(weight);
    if (!is_new) throw Error("a weight is asked for twice");
    const std::size_t parts = request.with_optimizer ? part_count(config_, layout_, weight) : 1;
    for (std::size_t part = 0; part < parts; ++part) {
      const Array& own = state_.tensor(weight, part);
      if (!file.empty()) {
        entry->second.push_back(download(own, *backend_));
        continue;
      }
      // A copy, since the next step overwrites the stage's own.
      const Array& copy = reply.tensors.emplace_back(Array::allocate(own.spec));
      backend_->download(copy.data(), own.data(), own.spec.bytes());
    }
  }
  if (!file.empty()) save_checkpoint_part(file, config_, weights);
  return reply;
}

void InstalledStage::add_to_evaluation(Task task, std::int64_t rows) {
  const Untracked untracked;
  PlanData loss = config_.loss.data();
  std::vector<Array> results = runner_.take_results();
  std::vector<Spec> specs;
  std::vector<Tensor> values;
  for (const Array& result : std::span(results).first(loss.input_names.size())) {
    specs.push_back(result.spec);
    values.push_back(wrap(result));
  }
  const std::size_t outputs = config_.model.data().output_count();
  const Feed::Batch batch{{zeros({rows})},
                          {values.begin() + static_cast<std::ptrdiff_t>(outputs), values.end()},
                          {.loss = lengths_of(loss, specs)}};
  values.resize(outputs);
  if (!evaluator_) {
    for (std::size_t i = 0; i < loss.weights.size(); ++i) {
      loss.weights[i].value = results[specs.size() + i];
    }
    evaluator_.emplace(MinRows(), Plan(std::make_shared<const PlanData>(std::move(loss))), outputs,
                       task, batch.lengths.loss, rows);
  }
  evaluator_->add(std::move(values), batch);
}

std::optional<Evaluation> InstalledStage::finish_evaluation() {
  if (!evaluator_) return {};
  const Untracked untracked;
  Evaluation evaluation = evaluator_->finish();
  evaluator_.reset();
  return evaluation;
}

}  // namespace weft::actors
