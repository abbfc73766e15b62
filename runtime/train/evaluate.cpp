// Prediction and evaluation: a model's compiled plan, run over some rows a batch at a time.

#include <fmt/core.h>

#include <algorithm>
#include <weft/ops.hpp>
#include <weft/row_source.hpp>

#include "runtime/base/text.hpp"
#include "runtime/plan/compiled_plan.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/train/evaluator.hpp"
#include "runtime/train/fault_barrier.hpp"
#include "runtime/train/feed.hpp"
#include "runtime/train/metrics.hpp"
#include "runtime/train/predictor.hpp"

namespace weft {
namespace {

using namespace detail;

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
  Evaluator evaluator(minimum, with_model_weights(loss, model), output_count, task,
                      feed.lengths(1).loss, rows_at_once);
  for (std::int64_t start = 0; start < rows.size(); start += rows_at_once) {
    const Feed::Batch part = feed(rows.range(start, rows_at_once));
    evaluator.add(compiled.run(part.inputs), part);
  }
  return evaluator.finish();
}

}  // namespace weft
