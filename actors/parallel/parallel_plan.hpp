#pragma once

#include <string>
#include <vector>
#include <weft/parallel.hpp>

#include "runtime/parallel/stage_batch.hpp"
#include "runtime/parallel/stage_layout.hpp"
#include "runtime/train/feed.hpp"

namespace weft::actors {

/// What a driver decides about a parallel run before it has any node: the cuts, the layout, and how
/// a batch is divided.
class ParallelPlan {
 public:
  /// Throws if the config or the options are invalid, or do not fit each other.
  ParallelPlan(const TrainingConfig& config, const ParallelOptions& options);

  const TrainingConfig& config() const { return config_; }
  const std::vector<std::size_t>& cuts() const { return cuts_; }
  const detail::StageLayout& layout() const { return layout_.value(); }
  const std::vector<std::string>& warnings() const { return warnings_; }

  /// `nodes` are the names of the ranks.
  std::vector<ParallelStage> describe(const std::vector<std::string>& nodes) const;
  /// The config's gradient report, with each op and parameter at the node of the first replica.
  BackwardReport report(const std::vector<std::string>& nodes) const;

  /// A batch, divided for training. The result is by rank.
  std::vector<detail::StageBatch> divide(const detail::Feed::Batch& batch, std::int64_t key) const;
  /// The same for the stages of the first replica, with micro-batches of up to `rows_at_once` rows.
  std::vector<detail::StageBatch> divide_for_evaluation(const detail::Feed::Batch& batch,
                                                        std::int64_t key,
                                                        std::int64_t rows_at_once) const;
  /// An upper bound on the bytes that a node sends in one message, for a stage's batch.
  double most_message_bytes(const detail::StageBatch& batch) const;

 private:
  TrainingConfig config_;
  std::size_t microbatches_ = 1;
  std::vector<std::size_t> cuts_;
  std::optional<detail::StageLayout> layout_;
  detail::Program statistics_;
  std::vector<std::string> warnings_;
};

}  // namespace weft::actors
