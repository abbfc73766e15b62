#include "runtime/train/minibatch_gradients.hpp"

#include <numeric>
#include <weft/ops.hpp>

#include "kernels/philox.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/train/loss_denominator.hpp"

namespace weft::detail {
namespace {

/// The random numbers of one site in one round.
class RoundRandomness {
 public:
  RoundRandomness(const Round& round, const std::string& site)
      : key_(kernels::random_bits(round.seed, site.size(),
                                  static_cast<std::uint64_t>(round.number))) {
    for (const char c : site) key_ = kernels::random_bits(key_, 0, static_cast<unsigned char>(c));
  }

  /// Random stream 0 gives each step its key. Stream n + 1 shuffles epoch n.
  std::int64_t key_for_step(std::int64_t step) const {
    return static_cast<std::int64_t>(
        kernels::random_bits(key_, 0, static_cast<std::uint64_t>(step)));
  }

  void shuffle(std::vector<std::int64_t>& order, std::int64_t epoch) const {
    for (std::size_t i = order.size(); i > 1; --i) {
      const std::uint64_t bits =
          kernels::random_bits(key_, static_cast<std::uint64_t>(epoch) + 1, i);
      std::swap(order[i - 1], order[bits % i]);
    }
  }

 private:
  std::uint64_t key_;
};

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
    randomness_.emplace(round.settings.round, round.settings.site);
    order_.resize(static_cast<std::size_t>(round.rows.size()));
    std::iota(order_.begin(), order_.end(), 0);
    const Spec sum{DType::float64, {}};
    return {schedule_.steps.value_or(Dim(steps_per_epoch()) * schedule_.epochs), {sum, sum}};
  }

  std::vector<Array> next_inputs(ActiveRound& round, std::int64_t step) override {
    const std::int64_t first = step % steps_per_epoch() * schedule_.batch;
    const std::int64_t count = std::min(schedule_.batch, std::ssize(order_) - first);
    if (first == 0 && schedule_.shuffle) randomness_->shuffle(order_, step / steps_per_epoch());
    const std::vector numbers(order_.begin() + first, order_.begin() + first + count);
    const std::int64_t key = randomness_->key_for_step(step);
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
    order_ = std::vector<std::int64_t>();
    const double numerator = *round.runner.total(0).data<double>();
    const double denominator = *round.runner.total(1).data<double>();
    if (denominator == 0) return;
    if (round.settings.minimum.count > 1 && !round.contributors.enough()) return;
    round.result.loss = numerator / denominator;
    round.result.loss_weight = usable_weight(denominator, round.result.samples);
  }

 private:
  std::int64_t steps_per_epoch() const {
    return (std::ssize(order_) + schedule_.batch - 1) / schedule_.batch;
  }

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
  std::optional<RoundRandomness> randomness_;
  std::vector<std::int64_t> order_;  ///< The order of the rows in this epoch.
};

}  // namespace

std::unique_ptr<GradientSource> minibatch_gradients(const TrainingConfig& config) {
  return std::make_unique<MinibatchGradients>(config);
}

}  // namespace weft::detail
