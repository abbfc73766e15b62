#pragma once

// The passes over the forward part of a training step. They run before it is differentiated, so
// each also changes the gradient's instructions. Every value keeps its id, and they leave behind
// instructions whose results go unread, for compact() to remove.

#include "runtime/transforms/recompute.hpp"

namespace weft::detail {

/// Computes only the rows that a slice keeps, in the row-wise ops that lead to it. A classifier
/// that reads the first token thus runs the end of its last layer on that token alone.
void push_down_slices(Program& program);

/// Replaces attention that is written as two products around a softmax by the fused op. A query
/// whose keys are all masked then gives zeros, and not NaN.
void fuse_attention(Program& program);

/// Replaces the arithmetic of a GELU, in either form and however it is written, by one op. Backward
/// then needs only its input.
void fuse_gelu(Program& program);

/// Joins each fused norm with the ReLU, hardtanh or leaky ReLU that alone reads it, so that forward
/// and backward each go over the tensor once.
void fuse_activations(Program& program);

inline void optimize_forward(Program& program) {
  push_down_slices(program);
  fuse_attention(program);
  fuse_gelu(program);
  fuse_activations(program);
}

/// For each value, how often the program's instructions read it.
std::vector<int> read_counts(const Program& program);

/// Finds the instruction that computes a value. The program's list may not change meanwhile.
class Producers {
 public:
  explicit Producers(const Program& program) : program_(program), writers_(writers_of(program)) {}

  /// Null for an input of the program.
  const Instruction* of(Id value) const;
  /// Null unless it is an `op`.
  const Instruction* of(Id value, Op op) const;
  /// The value's number if it is a float32 constant without axes, and otherwise NaN.
  float number(Id value) const;

 private:
  const Program& program_;
  Writers writers_;
};

}  // namespace weft::detail
