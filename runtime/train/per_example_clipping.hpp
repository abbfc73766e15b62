#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>
#include <weft/training.hpp>

#include <span>
#include "runtime/ir/program.hpp"

namespace weft::detail {

/// Computes the sum of many examples' gradients, each clipped separately, for DP-SGD. An example's
/// gradient is that of the model and its loss, run on a batch that holds only this example. The
/// loss's class weights or `pos_weight` lower the norm that an example is clipped to: see
/// with_row_weight.
class ClippedSum {
 public:
  struct Examples {
    std::vector<Tensor> rows;  ///< The model's inputs and then the labels, as the plans take them.
    Tensor keys;               ///< int64: each example has a random key of its own.
    Tensor present;            ///< bool: false for examples that only pad the batch.
  };

  struct Result {
    std::vector<Tensor> sums;  ///< For each of parameters().
    /// int64[]: how many examples were skipped, because their gradient was not finite or an index
    /// or label was out of range.
    Tensor skipped;
  };

  /// `loss_plan` must come from with_row_weight. `example` has the specs of the inputs and labels
  /// of a batch of one row.
  ClippedSum(const Plan& model_plan, const Plan& loss_plan, std::span<const Spec> example);

  /// The positions, among the model's weights, of the parameters that get a gradient.
  const std::vector<std::size_t>& parameters() const { return parameters_; }
  /// About how much memory the work on one example touches.
  std::size_t bytes_per_example() const { return bytes_; }

  /// Computes the sums with ordinary tensor ops, so that a step can record them. `shared` is the
  /// model's weights, its constants, and the loss's constants.
  Result operator()(const Examples& examples, const std::vector<Tensor>& shared, double clip) const;

 private:
  void factorize();

  /// Takes one example's inputs, labels and key, and the shared tensors. Gives the factors of the
  /// example's gradients, and then the two outputs that with_row_weight adds.
  Program program_;
  std::vector<std::size_t> parameters_;
  /// Each gradient's number of factors: two for an outer product, as in a linear layer, or else
  /// one.
  std::vector<std::size_t> factor_counts_;
  std::size_t bytes_ = 0;
};

/// Throws, naming the buffers, if training updates any buffer from the input rows, as batch norm
/// does.
void check_buffers_ignore_rows(const Plan& model);

}  // namespace weft::detail
