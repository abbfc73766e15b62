#pragma once

// Compiles one stage for one shape of micro-batch.

#include <map>
#include <vector>

#include "runtime/compile/executable.hpp"
#include "runtime/parallel/phases.hpp"
#include "runtime/parallel/stage_layout.hpp"
#include "runtime/tensor/free_length.hpp"

namespace weft::detail {

/// Phase 0 is forward. In training, phase 1 gives the gradients for earlier stages. Then comes a
/// phase for each of the stage's buckets, and a last one for the totals of the loss. The ids are
/// those that the phases share.
struct CompiledStage {
  static constexpr std::size_t forward = 0;
  static constexpr std::size_t backward = 1;
  static constexpr std::size_t first_weight_phase = 2;

  std::size_t size() const;

  std::vector<Phase> phases;  ///< Without their programs.
  std::vector<Executable> executables;
  std::vector<std::size_t> updated_counts;  ///< By phase: how many of its inputs it overwrites.
  std::vector<Spec> specs;                  ///< By id.

  std::map<std::size_t, Id> inputs;  ///< By position among the joined program's inputs.
  std::map<std::size_t, Id> sums;    ///< By weight: its sum so far.
  Id totals = 0;
  // Each is by the other stage.
  std::map<std::size_t, std::vector<Id>> activations_in;
  std::map<std::size_t, std::vector<Id>> activations_out;
  std::map<std::size_t, std::vector<Id>> gradients_in;
  std::map<std::size_t, std::vector<Id>> gradients_out;
  std::vector<Id> results;  ///< In evaluation: the stage's outputs of the joined program.

  double kept_bytes = 0;     ///< What one micro-batch keeps from phase to phase.
  double working_bytes = 0;  ///< An estimate of the memory for its temporary values.
};

/// `lengths` has the micro-batch's rows as its batch size. Evaluation ignores `precision`.
CompiledStage compile_stage(const StageLayout& layout, std::size_t stage, bool is_training,
                            const Lengths& lengths, kernels::Backend& backend, Precision precision);

}  // namespace weft::detail
