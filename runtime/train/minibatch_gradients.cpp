#include "runtime/train/minibatch_gradients.hpp"

#include <weft/ops.hpp>

#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/train/batch_order.hpp"
#include "runtime/train/loss_denominator.hpp"

namespace weft::detail {
namespace {

std::vector<Array> fetch_all(const std::vector<Tensor>& tensors) {
  std::vector<Array> arrays;
  arrays.reserve(tensors.size());
  for (const Tensor& tensor : tensors) arrays.push_back(fetch(tensor));
  return arrays;
}

/// The GradientSource of ordinary training. A step's fresh inputs are a random key, and then the
/// indices of its rows if the dataset is on the device, or else the rows themselves. The totals are
/// the loss's numerator and denominator.
class MinibatchGradients final : public GradientSource {
 public:
  explicit MinibatchGradients(const TrainingConfig& config)
      : schedule_(config.schedule),
        fraction_(with_denominator(config.loss, config.model.data().output_count())),
        counted_labels_(config.loss, config.model.data().output_count()) {}

  RoundLayout begin_round(ActiveRound& round) override {
    load(round);
    order_.emplace(schedule_, round.rows.size(), round.settings.round, round.settings.site);
    const Spec sum{DType::float64, {}};
    return {order_->steps(), {sum, sum}};
  }

  std::vector<Array> next_inputs(ActiveRound& round, std::int64_t step) override {
    const std::vector<std::int64_t> numbers = order_->rows(step);
    const std::int64_t count = std::ssize(numbers);
    const std::int64_t key = order_->key(step);
    round.result.samples += count;

    std::vector<Array> inputs{scalar_array(key)};
    std::vector<Tensor> rows;
    if (is_on_device_) {
      auto number = numbers.begin();
      inputs.push_back(generate_array<std::int64_t>({count}, [&] { return *number++; }));
      if (round.contributors.enough()) return inputs;
      for (const Array& all : loaded_) rows.push_back(index_select(wrap(all), 0, wrap(inputs[1])));
    } else {
      rows = round.feed.select(round.rows.take(numbers, static_cast<std::uint64_t>(key)));
      std::ranges::move(fetch_all(rows), std::back_inserter(inputs));
    }
    if (!round.contributors.enough()) {
      round.contributors.add(numbers, counted_labels_(round.feed.convert(rows)));
    }
    return inputs;
  }

  ParameterGradients record_gradients(const ActiveRound& round, RecordedStep& step) const override {
    const Tensor& key = step.fresh[0];
    std::vector<Tensor> rows;
    rows.reserve(step.dataset.size());
    for (const Tensor& all : step.dataset) rows.push_back(index_select(all, 0, step.fresh[1]));
    if (!is_on_device_) rows.assign(step.fresh.begin() + 1, step.fresh.end());

    const Feed::Batch fed = round.feed.convert(rows);
    std::vector<Tensor> values = step.run_model(fed.inputs, key);
    values.insert(values.end(), fed.labels.begin(), fed.labels.end());
    const std::vector<Tensor> loss = step.run_loss(fraction_, values, key + 1);
    for (const std::size_t i : {0, 1}) step.state.totals[i] = step.state.totals[i] + loss[i + 1];
    return step.gradients_of(loss[0]);
  }

  void end_round(ActiveRound& round) override {
    order_.reset();
    const double numerator = *round.runner.total(0).data<double>();
    const double denominator = *round.runner.total(1).data<double>();
    if (denominator == 0) return;
    if (round.settings.minimum.count > 1 && !round.contributors.enough()) return;
    round.result.loss = numerator / denominator;
    round.result.loss_weight = usable_weight(denominator, round.result.samples);
  }

 private:
  /// Puts the dataset on the device if it fits, unless it is there from the last round.
  void load(ActiveRound& round) {
    const std::vector<Array> arrays = fetch_all(round.feed.select(round.rows.stored()));
    const auto same = [](const Array& a, const Array& b) {
      return a.memory == b.memory && a.spec == b.spec;
    };
    if (std::ranges::equal(arrays, loaded_, same)) return;
    loaded_.clear();
    round.runner.keep_dataset({});

    std::size_t bytes = 0;
    for (const Array& array : arrays) bytes += array.spec.bytes();
    kernels::Backend& backend = round.runner.backend();
    // The dataset may take half of the free memory. The rest is for the model and its activations.
    is_on_device_ =
        round.rows.in_memory() && (backend.device() == cpu() || bytes <= backend.free_bytes() / 2);
    if (is_on_device_) round.runner.keep_dataset(arrays);
    loaded_ = arrays;
  }

  const Schedule& schedule_;
  Plan fraction_;
  CountedLabels counted_labels_;
  std::vector<Array> loaded_;  ///< The stored rows, in the CPU's memory.
  bool is_on_device_ = false;
  std::optional<BatchOrder> order_;
};

}  // namespace

std::unique_ptr<GradientSource> minibatch_gradients(const TrainingConfig& config) {
  return std::make_unique<MinibatchGradients>(config);
}

}  // namespace weft::detail
