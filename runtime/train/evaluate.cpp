// Prediction and evaluation: a model's compiled plan, run over some rows a batch at a time.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <weft/ops.hpp>
#include <weft/row_source.hpp>

#include "runtime/base/text.hpp"
#include "runtime/plan/compiled_plan.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/train/fault_barrier.hpp"
#include "runtime/train/feed.hpp"
#include "runtime/train/loss_denominator.hpp"
#include "runtime/train/metrics.hpp"
#include "runtime/train/predictor.hpp"

namespace weft {
namespace {

using namespace detail;

bool has_rows(const Port& port) {
  return port.shape.rank() > 0 && port.shape[0] == batch && port.shape.numel().degree() == 1;
}

bool have_same_rows(const Tensor& a, const Tensor& b) {
  Shape shape = a.shape();
  shape[0] = b.size(0);
  return shape == b.shape();
}

/// Adds up a loss's numerator and denominator over batches. It concatenates as many batches as it
/// can while each of the loss's intermediate values stays within 64 MiB. So a loss that is not a
/// mean over rows, such as a Dice loss, is computed over all rows at once if they fit and have one
/// shape.
class PooledLoss {
 public:
  /// `lengths` are the greatest that a batch can have.
  PooledLoss(const Plan& loss, std::size_t outputs, const Lengths& lengths,
             std::int64_t rows_at_once)
      : fraction_(with_denominator(loss, outputs), kernels::cpu_backend()),
        pending_(loss.inputs().size()) {
    if (!std::ranges::all_of(loss.inputs(), has_rows)) return;
    most_batches_ = 8192;
    while (most_batches_ > 1 &&
           !values_fit(loss.data().evaluation, lengths, most_batches_ * rows_at_once, 64 << 20)) {
      most_batches_ /= 2;
    }
  }

  /// Takes all the loss's inputs for one batch.
  void add(const std::vector<Tensor>& inputs) {
    const auto can_join = [](const std::vector<Tensor>& batches, const Tensor& next) {
      return batches.empty() || have_same_rows(batches.back(), next);
    };
    if (!std::ranges::equal(pending_, inputs, can_join)) flush();
    for (std::size_t i = 0; i < inputs.size(); ++i) pending_[i].push_back(inputs[i]);
    if (std::ssize(pending_[0]) == most_batches_) flush();
  }

  /// The numerator and the denominator.
  std::pair<double, double> finish() {
    flush();
    return {numerator_, denominator_};
  }

 private:
  void flush() {
    if (pending_[0].empty()) return;
    std::vector<Tensor> inputs;
    for (std::vector<Tensor>& batches : pending_) {
      inputs.push_back(batches.size() == 1 ? batches[0] : cat(batches));
      batches.clear();
    }
    const std::vector<Tensor> parts = fraction_.run(inputs);
    numerator_ += parts[1].item();
    denominator_ += parts[2].item();
  }

  CompiledPlan fraction_;
  std::vector<std::vector<Tensor>> pending_;  ///< For each input, its batches since the last flush.
  std::int64_t most_batches_ = 1;
  double numerator_ = 0;
  double denominator_ = 0;
};

/// Returns the loss plan with the model's values for the parameters that the two share.
Plan with_model_weights(const Plan& loss, const Plan& model) {
  const Weights weights = model.weights();
  Weights shared;
  for (const auto& weight : loss.data().weights)
    shared.emplace(weight.name, weights.at(weight.name));
  return loss.with_weights(shared);
}

}  // namespace

Tensor predict(const Plan& model, const Tensor& features) {
  return predict(model, RowSource(Dataset(features)));
}

Tensor predict(const Plan& model, const RowSource& rows) {
  if (const std::size_t count = model.data().output_count(); count != 1) {
    throw Error(fmt::format("the model has {} outputs; call predict_outputs", count));
  }
  return predict_outputs(model, rows).begin()->second;
}

NamedTensors predict_outputs(const Plan& model, const RowSource& rows) {
  const std::vector<Port> ports = model.outputs();
  if (model.inputs().empty()) throw Error("the model must have an input");
  std::vector<std::size_t> with_rows;
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (ports[i].shape.rank() > 0 && ports[i].shape[0] == batch) with_rows.push_back(i);
  }
  if (with_rows.empty()) {
    throw Error(fmt::format("the model must give a row for each of its rows, and its output is {}",
                            to_string(ports[0].shape)));
  }
  const Untracked untracked;
  Predictor predictor(model, rows.stored());
  const std::int64_t rows_at_once = predictor.batch_size();

  std::vector<std::vector<Tensor>> batches(ports.size());
  for (std::int64_t start = 0; start == 0 || start < rows.size(); start += rows_at_once) {
    const std::vector<Tensor> outputs = predictor(rows.range(start, rows_at_once));
    for (const std::size_t i : with_rows) {
      if (start > 0 && !have_same_rows(batches[i].back(), outputs[i])) {
        throw Error(
            fmt::format("the output \"{}\" is {} for one batch and {} for the next; pad all "
                        "rows to one length, or predict each batch by itself",
                        printable(ports[i].name), to_string(batches[i].back().shape()),
                        to_string(outputs[i].shape())));
      }
      batches[i].push_back(outputs[i]);
      // Concatenate periodically, since an op takes a limited number of inputs.
      if (batches[i].size() == 1024) batches[i] = {cat(batches[i])};
    }
  }
  NamedTensors outputs;
  for (const std::size_t i : with_rows) outputs.emplace(ports[i].name, cat(batches[i]));
  return outputs;
}

Evaluation evaluate(const Plan& model, const Plan& loss, const Dataset& rows, Task task) {
  return evaluate(model, loss, RowSource(rows), task);
}

Evaluation evaluate(const Plan& model, const Plan& loss, const RowSource& rows, Task task) {
  return evaluate_at_least({}, model, loss, rows, task);
}

Evaluation detail::evaluate_at_least(const MinRows& minimum, const Plan& model, const Plan& loss,
                                     const RowSource& rows, Task task, kernels::Backend& backend) {
  const Untracked untracked;
  const Feed feed(model, loss, rows.stored());
  if (rows.size() == 0) throw Error("there are no rows to evaluate on");

  const FaultBarrier barrier(backend);
  const std::size_t output_count = model.data().output_count();
  const std::int64_t rows_at_once = evaluation_batch_size(model, feed.lengths(1).model);
  CompiledPlan compiled(model, backend);
  PooledLoss pooled(with_model_weights(loss, model), output_count, feed.lengths(1).loss,
                    rows_at_once);
  const CountedLabels counted_labels(loss, output_count);
  MetricAccumulator metrics(task, minimum);
  Contributors contributors(minimum);
  for (std::int64_t start = 0; start < rows.size(); start += rows_at_once) {
    const Dataset stored = rows.range(start, rows_at_once);
    const Feed::Batch part = feed(stored);
    std::vector<Tensor> values = compiled.run(part.inputs);

    std::vector<std::int64_t> numbers(static_cast<std::size_t>(stored.size()));
    std::iota(numbers.begin(), numbers.end(), start);
    const std::vector<bool> counted = counted_labels(part);
    contributors.add(numbers, counted);
    if (!part.labels.empty()) metrics.add(values[0], part.labels[0], numbers, counted);

    values.insert(values.end(), part.labels.begin(), part.labels.end());
    pooled.add(values);
  }
  const auto [numerator, denominator] = pooled.finish();
  if (minimum.count > 1 && !contributors.enough()) {
    throw Error(fmt::format("fewer {} with a label are held out than its min_rows of {}",
                            minimum.groups.empty() ? "rows" : "groups", minimum.count));
  }

  Evaluation result = metrics.result();
  result.rows = rows.size();
  result.loss = denominator == 0 ? NAN : numerator / denominator;
  result.loss_weight = usable_weight(denominator, rows.size());
  return result;
}

}  // namespace weft
