#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <weft/ops.hpp>
#include <weft/row_source.hpp>

#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/train/feed.hpp"
#include "runtime/train/loss_denominator.hpp"
#include "runtime/train/metrics.hpp"
#include "runtime/train/trainer.hpp"

namespace weft {
namespace {

using namespace detail;

/// Small enough that a convolution's outputs stay near the cache.
constexpr std::int64_t rows_at_once = 128;

/// How many batches the loss takes at once: as many as keep each of its values within 64 MiB. So a
/// loss that is no mean over rows, such as a Dice loss, is that of all the rows where they fit.
std::size_t batches_for_loss(const PlanData& loss) {
  constexpr double most_bytes = 64 << 20;
  const auto fits = [&](std::size_t batches) {
    return std::ranges::all_of(loss.evaluation.specs, [&](const Spec& spec) {
      const double rows = static_cast<double>(batches) * rows_at_once;
      const int axes = spec.shape.numel().degree();
      const auto bytes = static_cast<double>(Spec{spec.dtype, spec.shape.at(1)}.bytes());
      return axes == 0 || bytes * std::pow(rows, axes) <= most_bytes;
    });
  };
  std::size_t batches = 8192;
  while (batches > 1 && !fits(batches)) batches /= 2;
  return batches;
}

}  // namespace

Tensor predict(const Plan& model, const Tensor& features) {
  return predict(model, RowSource(Dataset(features)));
}

Tensor predict(const Plan& model, const RowSource& rows) {
  const PlanData& plan = model.data();
  if (plan.input_names.size() != 1 || plan.output_count() != 1 ||
      plan.output(0).shape.rank() == 0 || plan.output(0).shape[0] != batch) {
    throw Error("the model must have one input, and one output with a row for each of its rows");
  }
  check_feed(spec_of(rows.stored().features()), plan.input(0), "features");
  const Untracked untracked;
  std::vector<Tensor> outputs;
  for (std::int64_t start = 0; start == 0 || start < rows.size(); start += rows_at_once) {
    outputs.push_back(model(feed(rows.range(start, rows_at_once).features(), plan.input(0))));
    // Joined now and then, since an op takes only so many inputs.
    if (outputs.size() == 1024) outputs = {cat(outputs)};
  }
  return cat(outputs);
}

Evaluation evaluate(const Plan& model, const Plan& loss, const Dataset& rows, Task task) {
  return evaluate(model, loss, RowSource(rows), task);
}

Evaluation evaluate(const Plan& model, const Plan& loss, const RowSource& rows, Task task) {
  return evaluate_at_least({}, model, loss, rows, task);
}

Evaluation detail::evaluate_at_least(const Minimum& minimum, const Plan& model, const Plan& loss,
                                     const RowSource& rows, Task task) {
  check_fit(model, loss, rows.stored());
  if (rows.size() == 0) throw Error("there are no rows to evaluate on");
  const Weights weights = model.weights();
  Weights shared;
  for (const auto& weight : loss.data().weights)
    shared.emplace(weight.name, weights.at(weight.name));
  const Plan fraction = with_denominator(loss.with_weights(shared));
  const CountedLabels counts(loss);
  const Spec& scores = loss.data().input(0);
  const bool has_rows =
      scores.shape.rank() > 0 && scores.shape[0] == batch && scores.shape.numel().degree() == 1;
  const std::size_t batches = has_rows ? batches_for_loss(loss.data()) : 1;

  const Untracked untracked;
  double numerator = 0;
  double denominator = 0;
  MetricAccumulator figures(task, minimum);
  Contributors contributors(minimum);
  std::vector<Tensor> outputs;
  std::vector<Tensor> labels;
  for (std::int64_t start = 0; start < rows.size(); start += rows_at_once) {
    const Dataset part = rows.range(start, rows_at_once);
    outputs.push_back(model(feed(part.features(), model.data().input(0))));
    labels.push_back(feed(part.labels().value_or(Tensor()), loss.data().input(1)));
    std::vector<std::int64_t> numbers(static_cast<std::size_t>(part.size()));
    std::iota(numbers.begin(), numbers.end(), start);
    const std::vector<bool> counted = counts(wrap(fetch(labels.back())));
    contributors.add(numbers, counted);
    figures.add(outputs.back(), labels.back(), numbers, counted);
    if (outputs.size() < batches && start + rows_at_once < rows.size()) continue;

    const std::vector<Tensor> parts =
        fraction.run({outputs.size() == 1 ? outputs[0] : cat(outputs), cat(labels)});
    numerator += parts[1].item();
    denominator += parts[2].item();
    outputs.clear();
    labels.clear();
  }
  if (minimum.count > 1 && !contributors.enough()) {
    throw Error(fmt::format("fewer {} with a label are held out than its min_rows of {}",
                            minimum.groups.empty() ? "rows" : "groups", minimum.count));
  }
  Evaluation result = figures.result();
  result.rows = rows.size();
  result.loss = denominator == 0 ? NAN : numerator / denominator;
  result.loss_weight = usable_weight(denominator, rows.size());
  return result;
}

}  // namespace weft
