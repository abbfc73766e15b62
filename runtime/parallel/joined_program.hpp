#pragma once

// A model and its loss as one program with free lengths, which parallel training rewrites for
// micro-batches and cuts into stages.

#include <algorithm>
#include <cstddef>
#include <vector>
#include <weft/training.hpp>

#include "runtime/ir/program.hpp"

namespace weft::detail {

/// The positions of a joined program's inputs. The ports come first: the model's inputs, and then
/// the labels. A micro-batch's program has three more kinds of input after the random key.
struct JoinedInputs {
  std::size_t ports = 0;
  std::size_t weights = 0;    ///< The model's.
  std::size_t constants = 0;  ///< The model's, and then the loss's.

  std::size_t first_weight() const { return ports; }
  std::size_t first_constant() const { return ports + weights; }
  std::size_t key() const { return first_constant() + constants; }
  /// int64[3]: the micro-batch's first row, its rows, and the rows of the whole batch.
  std::size_t window() const { return key() + 1; }
  /// float64[]: the micro-batch's fraction of those rows.
  std::size_t share() const { return key() + 2; }
  /// Values of the whole batch, such as the number of labels that count.
  std::size_t first_statistic() const { return key() + 3; }

  bool is_weight(std::size_t input) const {
    return input >= first_weight() && input < first_constant();
  }
  /// Whether the driver sends this input with each batch.
  bool is_fed(std::size_t input) const { return input < ports || input >= first_statistic(); }
};

struct JoinedPrograms {
  /// How many outputs of `training` come before the buffers.
  static constexpr std::size_t loss_outputs = 3;

  JoinedInputs inputs;
  /// Gives the loss, its numerator and its denominator, and then the new value of each of
  /// `buffers`.
  Program training;
  /// Gives what the loss takes: the model's outputs, the labels, and the loss's weights.
  Program evaluation;
  std::vector<std::size_t> buffers;  ///< The positions of the weights that forward changes.
};

/// The config must have been checked.
JoinedPrograms join_model_and_loss(const TrainingConfig& config);

/// For each value of a joined program, whether a gradient could pass from it to a parameter.
std::vector<bool> values_from_parameters(const Program& program, const JoinedInputs& inputs,
                                         const PlanData& model);

/// Whether a value has a batch axis.
inline bool has_batch_axis(const Spec& spec) {
  return std::ranges::any_of(spec.shape, [](const Dim& length) { return length.degree() > 0; });
}

}  // namespace weft::detail
