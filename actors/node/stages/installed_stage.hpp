#pragma once

#include <memory>

#include "actors/messages/stages.hpp"
#include "runtime/parallel/stage_runner.hpp"
#include "runtime/train/evaluator.hpp"

namespace weft::actors {

/// A node's stage of parallel training: its layout, its weights, and its compiled programs.
class InstalledStage {
 public:
  /// Throws if the request is invalid, or the stage does not fit the quota.
  InstalledStage(const InstallStage& request, Device device, detail::ReserveMemory reserve);
  InstalledStage(const InstalledStage&) = delete;
  InstalledStage& operator=(const InstalledStage&) = delete;

  const TrainingConfig& config() const { return config_; }
  const detail::StageLayout& layout() const { return layout_; }
  std::size_t rank() const { return rank_; }
  std::size_t stage() const { return layout_.stage_of(rank_); }
  kernels::Backend& backend() const { return *backend_; }
  detail::StageState& state() { return state_; }
  detail::StageRunner& runner() { return runner_; }

  /// Both answer with `lacks_file` if a file is named that the node cannot or may not use.
  StageReply load(const LoadStage& request, bool shares_files);
  StageReply save(const SaveStage& request, bool shares_files);

  /// At the last stage, after a forward of an evaluation: adds the micro-batch to the metrics.
  void add_to_evaluation(Task task, std::int64_t rows);
  /// Ends the evaluation. Nothing if no micro-batch was added.
  std::optional<Evaluation> finish_evaluation();
  void drop_evaluation() { evaluator_.reset(); }

 private:
  detail::Array initialized(const detail::Program& initializer, const detail::Spec& spec);

  const TrainingConfig config_;
  const detail::StageLayout layout_;
  const std::size_t rank_;
  const std::shared_ptr<kernels::Backend> backend_;
  const detail::ReserveMemory reserve_;
  detail::StageState state_;
  detail::StageRunner runner_;
  std::optional<detail::Evaluator> evaluator_;
};

}  // namespace weft::actors
