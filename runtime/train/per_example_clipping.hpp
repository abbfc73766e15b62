#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>
#include <weft/training.hpp>

#include <span>
#include "runtime/ir/program.hpp"

namespace weft::detail {

/// The sum of many examples' gradients, each clipped alone. An example's gradient is that of the
/// model and its loss, run on a batch that holds this example and no other. The loss's class
/// weights or `pos_weight` lower the norm that an example is clipped to: see with_row_weight.
class ClippedSum {
 public:
  struct Examples {
    std::vector<Tensor> rows;  ///< The model's inputs and then the labels, as the plans take them.
    Tensor keys;               ///< int64: each example has a random key of its own.
    Tensor present;            ///< bool: false for those that only fill the batch.
  };

  struct Result {
    std::vector<Tensor> sums;  ///< For each of parameters().
    /// int64[]: how many added nothing, because their gradient was not finite or an index or label
    /// was out of range.
    Tensor skipped;
  };

  /// The loss is what with_row_weight gives. `example` has the inputs and labels of one row's
  /// batch.
  ClippedSum(const Plan& model_plan, const Plan& loss_plan, std::span<const Spec> example);

  /// The positions, among the model's weights, of those that get a gradient.
  const std::vector<std::size_t>& parameters() const { return parameters_; }
  /// About how much memory the work on one example touches.
  std::size_t bytes_per_example() const { return bytes_; }

  /// Calls the ops. `shared` is the model's weights, its constants, and the loss's constants.
  Result operator()(const Examples& examples, const std::vector<Tensor>& shared, double clip) const;

 private:
  void factorize();

  /// From one example's inputs, labels and key and what is shared, to its gradients' factors
  /// and then the two outputs that with_row_weight adds.
  Program program_;
  std::vector<std::size_t> parameters_;
  /// Two for a gradient that is an outer product, as a linear layer's is; otherwise one.
  std::vector<std::size_t> factor_counts_;
  std::size_t bytes_ = 0;
};

/// Throws, naming each, if training changes buffers by what it sees of the rows.
void check_buffers_ignore_rows(const Plan& model);

}  // namespace weft::detail
