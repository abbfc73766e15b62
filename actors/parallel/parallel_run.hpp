#pragma once

#include <memory>
#include <optional>

#include "actors/parallel/stage_weights.hpp"
#include "monitoring/trace_file.hpp"

namespace weft::actors {

/// The implementation of ParallelTrainer, which explains its functions. The tests' simulator uses
/// it directly.
class ParallelRun {
 public:
  /// Contacts no node.
  ParallelRun(DriverContext context, const TrainingConfig& config, const ParallelOptions& options);

  /// Installs the stages, with the last checkpoint, in place of any earlier ones.
  void install(const std::vector<Contact>& nodes);

  std::vector<ParallelStage> stages() const { return plan_.describe(names_); }
  const std::vector<std::string>& warnings() const { return plan_.warnings(); }
  const BackwardReport& report() const { return report_; }

  ParallelStep step(const Dataset& batch);
  std::int64_t steps() const { return position_.steps; }
  double lr() const { return lr_; }
  void set_lr(double lr);
  Update train(const RowSource& rows, const Round& round, const ParallelTrainer::OnStep& on_step);
  Evaluation evaluate(const RowSource& rows, Task task);

  Plan model();
  void save(const std::filesystem::path& folder);
  Plan saved_model() const { return model_with(saved_.weights); }

 private:
  /// Calls `work`, and turns a StageLoss into a NodeLostError.
  template <class Work>
  auto on_nodes(const Work& work);
  void start_stages(const std::vector<Contact>& nodes);
  StageGroup& group() const;
  /// Runs a batch on the first ranks, one for each of `shares`, and returns their replies.
  std::vector<StageReply> run(std::vector<detail::StageBatch> shares, RunStage request);
  /// Takes one optimiser's step. `totals` gains the loss's numerator and denominator.
  ParallelStep run_step(const detail::Feed::Batch& batch, std::int64_t key, double lr,
                        detail::TrainingPosition& totals);
  void trace_node(std::size_t rank, const StageGroup::Reply& reply);
  void trace_driver(const std::string& name, Time begin);
  Plan model_with(const detail::WeightParts& weights) const;

  DriverContext context_;
  ParallelPlan plan_;
  std::uint64_t seed_;
  double lr_;
  std::optional<monitoring::TraceFile> trace_;
  /// What install() loads. It has no weights before the first checkpoint.
  detail::ParallelCheckpoint saved_;
  detail::TrainingPosition position_;
  std::vector<std::string> names_;
  BackwardReport report_;
  std::unique_ptr<StageGroup> group_;  ///< Null until an install() succeeds.
};

}  // namespace weft::actors
