#pragma once

#include <memory>
#include <vector>

#include "runtime/train/loss_denominator.hpp"
#include "runtime/train/metrics.hpp"

namespace weft::detail {

/// Whether two tensors differ at most in their number of rows.
bool have_same_rows(const Tensor& a, const Tensor& b);

/// Computes an Evaluation from a model's outputs, a batch at a time.
class Evaluator {
 public:
  /// `loss` must have the values of its weights, and takes `outputs` outputs of the model. No batch
  /// may have more than `rows_at_once` rows. `lengths` are the loss's usual or greatest ones.
  Evaluator(const MinRows& minimum, const Plan& loss, std::size_t outputs, Task task,
            const Lengths& lengths, std::int64_t rows_at_once);
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;
  ~Evaluator();

  void add(std::vector<Tensor> outputs, const Feed::Batch& rows);
  /// Throws if fewer rows count than the minimum.
  Evaluation finish();

 private:
  class PooledLoss;

  MinRows minimum_;
  Task task_;
  std::unique_ptr<PooledLoss> pooled_;
  CountedLabels counted_labels_;
  MetricAccumulator metrics_;
  Contributors contributors_;
  std::int64_t rows_ = 0;
};

}  // namespace weft::detail
