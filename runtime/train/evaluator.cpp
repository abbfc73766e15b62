#include "runtime/train/evaluator.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <weft/ops.hpp>

#include "runtime/plan/compiled_plan.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/train/predictor.hpp"

namespace weft::detail {
namespace {

bool has_rows(const Port& port) {
  return port.shape.rank() > 0 && port.shape[0] == batch && port.shape.numel().degree() == 1;
}

/// For each row of a survival task, whether it has an event. The metrics are sums over the events.
std::vector<bool> events_of(const Feed::Batch& rows) {
  std::vector<bool> events(static_cast<std::size_t>(rows.inputs[0].size(0)));
  if (rows.labels.empty() || rows.labels[0].shape() != Shape{std::ssize(events), 2}) return events;
  const std::vector<double> labels = rows.labels[0].values<double>();
  for (std::size_t i = 0; i < events.size(); ++i) events[i] = labels[2 * i + 1] > 0.5;
  return events;
}

}  // namespace

bool have_same_rows(const Tensor& a, const Tensor& b) {
  Shape shape = a.shape();
  shape[0] = b.size(0);
  return shape == b.shape();
}

/// Adds up a loss's numerator and denominator over batches. It concatenates as many batches as it
/// can while each of the loss's intermediate values stays within 64 MiB. So a loss that is not a
/// mean over rows, such as a Dice loss, is computed over all rows at once if they fit and have one
/// shape.
class Evaluator::PooledLoss {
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

Evaluator::Evaluator(const MinRows& minimum, const Plan& loss, std::size_t outputs, Task task,
                     const Lengths& lengths, std::int64_t rows_at_once)
    : minimum_(minimum),
      task_(task),
      pooled_(std::make_unique<PooledLoss>(loss, outputs, lengths, rows_at_once)),
      counted_labels_(loss, outputs),
      metrics_(task, minimum_),
      contributors_(minimum_) {}

Evaluator::~Evaluator() = default;

void Evaluator::add(std::vector<Tensor> outputs, const Feed::Batch& rows) {
  std::vector<std::int64_t> numbers(static_cast<std::size_t>(rows.inputs[0].size(0)));
  std::iota(numbers.begin(), numbers.end(), rows_);
  rows_ += std::ssize(numbers);
  const std::vector<bool> counted =
      task_ == Task::survival ? events_of(rows) : counted_labels_(rows);
  contributors_.add(numbers, counted);
  if (!rows.labels.empty()) metrics_.add(outputs[0], rows.labels[0], numbers, counted);
  outputs.insert(outputs.end(), rows.labels.begin(), rows.labels.end());
  pooled_->add(outputs);
}

Evaluation Evaluator::finish() {
  const auto [numerator, denominator] = pooled_->finish();
  if (minimum_.count > 1 && !contributors_.enough()) {
    throw Error(fmt::format("fewer {} with {} are held out than its min_rows of {}",
                            minimum_.groups.empty() ? "rows" : "groups",
                            task_ == Task::survival ? "an event" : "a label", minimum_.count));
  }
  Evaluation result = metrics_.result();
  result.rows = rows_;
  result.loss = denominator == 0 ? NAN : numerator / denominator;
  result.loss_weight = usable_weight(denominator, rows_);
  return result;
}

}  // namespace weft::detail
