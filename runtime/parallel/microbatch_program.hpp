#pragma once

// Rewrites a training step for one micro-batch, so that the micro-batches together give the step of
// the whole batch.
//
// - What follows from the batch without any weight, such as the summed weight of its labels, is
//   computed once for the whole batch, and is an input.
// - A sum over the rows is divided by the micro-batch's share of the rows. The loss and its
//   gradient are later multiplied by that share. For a loss that is affine in such sums, as every
//   mean, weighted mean and sum is, the micro-batches then add up to the whole.
// - A random op draws the numbers that its rows have in the whole batch.

#include <string>
#include <vector>

#include "runtime/parallel/joined_program.hpp"

namespace weft::detail {

struct MicrobatchProgram {
  /// It has the joined program's outputs, and all the inputs of JoinedInputs.
  Program program;
  /// Takes the joined program's inputs for the whole batch, and gives the statistics. It reads no
  /// weight.
  Program statistics;
  /// The ops that keep the micro-batches from adding up to the whole batch.
  std::vector<std::string> couplings;
};

MicrobatchProgram for_microbatches(const Program& joined, const JoinedInputs& inputs);

}  // namespace weft::detail
