#pragma once

// Training of one model over several nodes: in a pipeline of stages, in replicas, or both.
// docs/parallel.md describes it.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>
#include <weft/node.hpp>
#include <weft/row_source.hpp>

namespace weft {

struct ParallelOptions {
  /// How many stages the model is cut into, each with about the same arithmetic.
  std::int64_t stages = 1;
  /// In place of `stages`: the modules that begin the later stages, such as "blocks.2".
  std::vector<std::string> cuts;
  /// How many copies of the pipeline there are. Each takes a share of every batch.
  std::int64_t replicas = 1;
  /// Into how many parts a replica divides its share. 0 means 4 for each stage, or 1 if there is
  /// only one stage.
  std::int64_t microbatches = 0;
  /// With the number of the step, it fixes the random numbers of ParallelTrainer::step.
  std::uint64_t seed = 0;
  /// A folder that ParallelTrainer::save has written, with any number of stages and replicas.
  std::optional<std::filesystem::path> resume;
  /// A file for a timeline of each node's work and waits, which Perfetto opens.
  std::optional<std::filesystem::path> trace;
  bool logs_warnings = true;  ///< Whether ParallelTrainer::warnings go to the log handler too.

  /// Stages times replicas.
  std::int64_t nodes() const { return (cuts.empty() ? stages : std::ssize(cuts) + 1) * replicas; }
};

struct ParallelStage {
  /// The module that its first op is in, or else the name of the first weight that it reads.
  std::string begins_at;
  std::vector<std::string> weights;  ///< A tied weight may be in several stages.
  std::vector<std::string> nodes;    ///< One for each replica.
};

struct ParallelStep {
  double loss = 0;  ///< Of the whole batch, before the step.
  /// The norm of the whole gradient before it was clipped, if the config clips by norm.
  std::optional<double> gradient_norm;
};

/// Thrown when a node of a ParallelTrainer, or a link between two of them, is lost. Its report has
/// every parameter as missing. The trainer works again after recover().
class NodeLostError : public BackwardError {
 public:
  using BackwardError::BackwardError;
};

/// Trains a model whose weights and optimiser's state live on nodes. A step gives what it would on
/// one node, apart from rounding, unless warnings() says otherwise.
///
/// Each call waits for the nodes. A step that throws any other Error than NodeLostError has changed
/// nothing. Not thread-safe. The cluster must outlive the trainer's calls.
class ParallelTrainer {
 public:
  /// Installs the stages on `nodes`, which are the stages of the first replica, then those of the
  /// second, and so on. There must be options.nodes() of them, all different. Each computes on the
  /// device of its SiteConfig. The config's `dataset` is not used.
  ParallelTrainer(const std::vector<Node>& nodes, const TrainingConfig& config,
                  const ParallelOptions& options = {});
  ParallelTrainer(ParallelTrainer&&) noexcept;
  ParallelTrainer& operator=(ParallelTrainer&&) noexcept;
  /// Frees the stages on the nodes.
  ~ParallelTrainer();

  std::vector<ParallelStage> stages() const;
  /// Why a step will differ from the same step on one node, as with batch norm.
  const std::vector<std::string>& warnings() const;
  /// What backward reaches in each step. A parameter's node is that of the first replica.
  const BackwardReport& report() const;

  /// One forward, backward and optimiser's step on a batch, at the rate lr(). Batches may differ in
  /// size, and in their other free lengths.
  ParallelStep step(const Dataset& batch);
  /// How many steps the optimiser has taken, with those before a resume.
  std::int64_t steps() const;
  double lr() const;
  void set_lr(double lr);

  /// Called after each step of train(), with its result, the steps that are done, and their total.
  /// It may call save(), and may throw to stop.
  using OnStep =
      std::function<void(const ParallelStep& step, std::int64_t done, std::int64_t total)>;
  /// Trains for one round of the config's schedule, with the batches, random numbers and rates of
  /// weft::train. A round that was begun goes on where it stopped. The result has no weights.
  Update train(const RowSource& rows, const Round& round = {}, const OnStep& on_step = {});
  /// As weft::evaluate, on the first replica.
  Evaluation evaluate(const RowSource& rows, Task task = Task::classes);

  /// The model with its current weights, which are fetched into this process's memory.
  Plan model();
  /// Writes a checkpoint of the weights, the optimiser's state and the position in training. The
  /// folder's last checkpoint is replaced atomically. A node with SiteConfig::shares_files writes
  /// its own part. The others' parts pass through this process, one at a time.
  void save(const std::filesystem::path& folder);
  /// The model of the checkpoint that was last saved or resumed, or else the first model. Its
  /// weights stay in their files, as in Plan::map.
  Plan saved_model() const;
  /// Installs the stages again, on nodes that replace any lost ones, and goes back to that
  /// checkpoint. Training then repeats its steps with the same bits.
  void recover(const std::vector<Node>& nodes);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft
