#pragma once

#include <map>
#include <memory>
#include <vector>

#include "kernels/memory_pool.hpp"
#include "runtime/compile/shape_cache.hpp"
#include "runtime/parallel/stage_batch.hpp"
#include "runtime/parallel/stage_compiler.hpp"
#include "runtime/parallel/stage_state.hpp"

namespace weft::detail {

/// Runs the phases of one stage on micro-batches. A stage is compiled once for each shape. Tensors
/// come and go in the CPU's memory. The constructor's arguments must outlive it.
class StageRunner {
 public:
  /// By the stage that they come from, or go to.
  using Tensors = std::map<std::size_t, std::vector<Array>>;

  StageRunner(const TrainingConfig& config, const StageLayout& layout, std::size_t stage,
              StageState& state, kernels::Backend& backend, const ReserveMemory& reserve);

  /// Starts on a batch, and drops what is left of the last. Throws if the batch does not fit.
  void begin(StageBatch batch, bool is_training);
  /// Each takes what other stages have sent for a micro-batch, and returns what to send. Throws if
  /// a tensor does not fit.
  Tensors forward(std::size_t microbatch, const Tensors& activations);
  Tensors backward(std::size_t microbatch, const Tensors& gradients);
  /// One phase for each of the stage's buckets, and one more.
  std::size_t weight_phases() const { return state_.buckets().size() + 1; }
  /// Adds a micro-batch's gradients to one bucket. The last phase frees the micro-batch.
  void add_weight_gradients(std::size_t microbatch, std::size_t phase);
  /// In evaluation, after forward: the stage's outputs of the joined program.
  std::vector<Array> take_results() { return std::move(results_); }

 private:
  struct Microbatch {
    std::shared_ptr<CompiledStage> compiled;
    std::vector<Array> values;  ///< By id.
  };

  const StagedProgram& staged() const {
    return is_training_ ? layout_.training : layout_.evaluation;
  }
  std::shared_ptr<CompiledStage> compiled_for(std::int64_t rows);
  /// The value of one of the joined program's inputs.
  Array input_for(std::size_t position, std::int64_t first_row, std::int64_t rows);
  void receive(Microbatch& own, const Tensors& tensors,
               const std::map<std::size_t, std::vector<Id>>& ids);
  /// Runs a phase, and returns the values of `sent`.
  Tensors run(Microbatch& own, std::size_t phase,
              const std::map<std::size_t, std::vector<Id>>& sent);

  const TrainingConfig& config_;
  const StageLayout& layout_;
  std::size_t stage_;
  StageState& state_;
  kernels::Backend& backend_;
  const ReserveMemory& reserve_;
  ShapeCache<CompiledStage> cache_;
  double reserved_bytes_ = 0;
  std::shared_ptr<const void> reservation_;
  /// On the CPU, keeps the activations' memory from one micro-batch to the next.
  std::shared_ptr<kernels::MemoryPool> pool_;
  std::map<std::size_t, Array> constants_;  ///< On the device, by input.

  bool is_training_ = false;
  StageBatch batch_;
  std::int64_t next_row_ = 0;
  std::map<std::size_t, Array> fed_;  ///< On the device, by input.
  std::map<std::size_t, Microbatch> in_flight_;
  std::vector<Array> results_;
};

}  // namespace weft::detail
