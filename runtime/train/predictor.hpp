#pragma once

// Runs a model over rows a batch at a time, for a caller that need not keep every output.

#include <cstdint>
#include <vector>
#include <weft/dataset.hpp>
#include <weft/plan.hpp>

#include "runtime/plan/compiled_plan.hpp"
#include "runtime/train/feed.hpp"

namespace weft::detail {

/// Whether each value that a program computes stays within `most_bytes` at a batch of `rows`.
bool values_fit(const Program& program, Lengths lengths, std::int64_t rows, double most_bytes);

/// How many rows an evaluation or a prediction gives the model at once, if the model's other free
/// lengths are at most `lengths`.
std::int64_t evaluation_batch_size(const Plan& model, const Lengths& lengths);

class Predictor {
 public:
  /// Throws unless rows of the types and shapes of `like` fit the model.
  Predictor(const Plan& model, const Dataset& like);

  std::int64_t batch_size() const { return batch_size_; }
  /// All the model's outputs for one batch.
  std::vector<Tensor> operator()(const Dataset& rows);

 private:
  Feed feed_;
  std::int64_t batch_size_;
  CompiledPlan compiled_;
};

}  // namespace weft::detail
