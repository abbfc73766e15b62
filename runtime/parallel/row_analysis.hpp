#pragma once

// Finds how each value of a joined program depends on the rows of the batch.

#include <optional>
#include <string>
#include <vector>

#include "runtime/parallel/joined_program.hpp"

namespace weft::detail {

struct RowFacts {
  bool from_weights = false;
  bool from_rows = false;  ///< It depends on a value with a batch axis.
  bool from_size = false;  ///< It depends on the batch size, as a number.
  /// It has no batch axis, and depends on the weights through a sum over the rows. So a micro-batch
  /// has only an estimate of it.
  bool is_partial = false;
  /// It is partial, through a sum that a `grad` differentiates, which must keep its scale.
  bool is_unscaled = false;
  bool is_position = false;  ///< It is an integer that was computed from the rows' positions.
  /// For a value with a batch axis: how many consecutive positions on that axis belong to one row.
  /// After a reshape of [batch, 8] it is 8, and after one of [8, batch] it is 1.
  Dim inner = 1;
  /// If `inner` is only assumed: the value without inputs, such as a random one, that it came from.
  std::optional<Id> assumed_from;
};

struct RowAnalysis {
  std::vector<RowFacts> facts;  ///< By id.
  /// By instruction: whether it sums over the rows a value that depends on the weights.
  std::vector<bool> sums_rows;
  /// The ops by which a row's gradient depends on the other rows, such as "batch_norm at m.py:7".
  std::vector<std::string> couplings;

  /// Whether a value has no batch axis, and follows from the whole batch without any weight.
  bool is_statistic(const Program& program, Id id) const;
  /// The product of the lengths that come before a value's batch axis.
  Dim outer_length(const Program& program, Id id) const;
};

RowAnalysis analyze_rows(const Program& program, const JoinedInputs& inputs);

}  // namespace weft::detail
