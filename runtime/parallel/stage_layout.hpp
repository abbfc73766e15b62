#pragma once

// How a training config is spread over stages and replicas. The driver and each node derive the
// same layout from the config and the cuts.

#include <cstddef>
#include <set>
#include <span>
#include <vector>

#include "runtime/parallel/microbatch_program.hpp"

namespace weft::detail {

/// The activations that one stage sends to a later one, for each micro-batch.
struct StageEdge {
  std::size_t from = 0;
  std::size_t to = 0;
  std::vector<Id> values;
  std::vector<Id> gradients;  ///< Those of the values whose gradients come back.
};

/// A joined program, divided among the stages.
struct StagedProgram {
  struct Stage {
    std::vector<std::size_t> instructions;  ///< Positions in the program, in order.
    std::vector<std::size_t> inputs;        ///< The same, among its inputs.
    std::vector<std::size_t> outputs;       ///< The same, among its outputs.
  };

  Program program;
  std::vector<Stage> stages;
  std::vector<StageEdge> edges;  ///< In the order of `from`, and then of `to`.
};

/// Tensors that are summed together, as one message, over the nodes that hold them: the gradients
/// of parameters, or the new values of buffers. Each node holds them end to end in one array.
struct Bucket {
  struct Entry {
    std::size_t weight = 0;
    std::int64_t offset = 0;  ///< In elements.
  };

  std::vector<std::size_t> stages;  ///< Several if its weights are tied across stages.
  DType dtype = DType::float32;
  bool holds_buffers = false;
  std::vector<Entry> entries;
  std::int64_t count = 0;
};

/// A node's rank is its replica times the number of stages, plus its stage.
struct StageLayout {
  /// Throws if the cuts do not rise, or there are too many nodes.
  StageLayout(const TrainingConfig& config, const JoinedPrograms& joined, Program microbatch,
              std::span<const std::size_t> cuts, std::size_t replica_count);

  std::size_t stages() const { return training.stages.size(); }
  std::size_t nodes() const { return stages() * replicas; }
  std::size_t stage_of(std::size_t rank) const { return rank % stages(); }
  std::size_t replica_of(std::size_t rank) const { return rank / stages(); }
  std::size_t rank_of(std::size_t replica, std::size_t stage) const {
    return (replica * stages()) + stage;
  }
  bool holds(std::size_t stage, std::size_t weight) const;
  /// The ranks that sum a bucket, in the order of their ring.
  std::vector<std::size_t> ring(const Bucket& bucket) const;
  /// The ranks with which a rank exchanges tensors.
  std::set<std::size_t> peers(std::size_t rank) const;

  JoinedInputs inputs;
  std::vector<std::size_t> buffers;  ///< As in JoinedPrograms.
  std::size_t replicas;
  StagedProgram training;  ///< For one micro-batch.
  StagedProgram evaluation;
  std::vector<std::vector<std::size_t>> holders;  ///< By weight: its stages. Never empty.
  std::vector<bool> is_trained;                   ///< By weight: whether it gets a gradient.
  std::vector<Bucket> buckets;  ///< In the order in which backward completes them.
};

/// Divides `count` rows into `parts` shares that differ by at most one. The first are the larger.
std::vector<std::int64_t> divide_rows(std::int64_t count, std::size_t parts);

}  // namespace weft::detail
