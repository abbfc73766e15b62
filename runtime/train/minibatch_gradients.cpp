#include "runtime/train/minibatch_gradients.hpp"

#include <weft/ops.hpp>

#include "kernels/philox.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/train/batch_order.hpp"
#include "runtime/train/length_groups.hpp"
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
///
/// A padded batch may be split into length groups. A step for each group then adds to further
/// totals: the batch's denominator, and each parameter's gradient times its group's denominator.
/// The update step gets no rows, and divides those sums.
class MinibatchGradients final : public GradientSource {
 public:
  explicit MinibatchGradients(const TrainingConfig& config)
      : model_(config.model.data()),
        schedule_(config.schedule),
        fraction_(with_denominator(config.loss, config.model.data().output_count())),
        counted_labels_(config.loss, config.model.data().output_count()),
        length_groups_(LengthGroups::of(config.model, fraction_)) {}

  RoundLayout begin_round(ActiveRound& round) override {
    load(round);
    order_.emplace(schedule_, round.rows.size(), round.settings.round, round.settings.site);
    const Spec sum{DType::float64, {}};
    RoundLayout layout{order_->steps(), {sum, sum}};
    // On a GPU, each new shape would have to be captured as a graph.
    groups_rows_ = length_groups_ && round.runner.backend().device() == cpu() &&
                   length_groups_->verify(round.rows, round.feed, round.weights);
    if (!groups_rows_) return layout;
    layout.totals.push_back(sum);
    for (const auto& [name, role, value] : model_.weights) {
      if (role == Leaf::Role::parameter) layout.totals.push_back(value.spec);
    }
    return layout;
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
      if (round.contributors.enough() && !groups_rows_) return inputs;
      for (const Array& all : loaded_) rows.push_back(index_select(wrap(all), 0, wrap(inputs[1])));
    } else {
      rows = round.feed.select(round.loader.take(numbers, key));
      if (step + 1 < order_->steps()) {
        round.loader.prefetch(order_->rows(step + 1), order_->key(step + 1));
      }
      std::ranges::move(fetch_all(rows), std::back_inserter(inputs));
    }
    if (!round.contributors.enough()) {
      round.contributors.add(numbers, counted_labels_.contributing(round.feed.convert(rows)));
    }
    if (groups_rows_ && accumulate_groups(round, rows, key)) return {};
    return inputs;
  }

  ParameterGradients record_gradients(const ActiveRound& round, RecordedStep& step) const override {
    if (step.fresh.empty()) return record_mean_of_groups(step);
    std::vector<Tensor> rows;
    rows.reserve(step.dataset.size());
    for (const Tensor& all : step.dataset) rows.push_back(index_select(all, 0, step.fresh[1]));
    if (!is_on_device_) rows.assign(step.fresh.begin() + 1, step.fresh.end());
    return step.gradients_of(record_loss(round, step, rows)[0]);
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
  static constexpr int group_step = update_step + 1;
  /// The position among the totals of the batch's denominator, which the gradients' sums follow.
  static constexpr std::size_t batch_total = 2;

  /// Records the model and the loss. Returns the loss, its numerator and its denominator.
  std::vector<Tensor> record_loss(const ActiveRound& round, RecordedStep& step,
                                  std::span<const Tensor> rows) const {
    const Tensor& key = step.fresh[0];
    const Feed::Batch fed = round.feed.convert(rows);
    std::vector<Tensor> values = step.run_model(fed.inputs, key);
    values.insert(values.end(), fed.labels.begin(), fed.labels.end());
    std::vector<Tensor> loss = step.run_loss(fraction_, values, key + 1);
    for (const std::size_t i : {0, 1}) step.state.totals[i] = step.state.totals[i] + loss[i + 1];
    return loss;
  }

  /// Runs a step for each of a batch's length groups. Returns false if it has none.
  bool accumulate_groups(ActiveRound& round, const std::vector<Tensor>& rows, std::int64_t key) {
    const std::vector<LengthGroups::Batch> groups = length_groups_.value().split(rows, round.feed);
    for (std::size_t i = 0; i < groups.size(); ++i) {
      std::vector<Array> inputs = fetch_all(groups[i]);
      const auto own_key = static_cast<std::int64_t>(kernels::random_bits(key, 0, i));
      inputs.insert(inputs.begin(), scalar_array(own_key));
      round.runner.run(group_step, inputs, [&](RecordedStep& step) { record_group(round, step); });
    }
    return !groups.empty();
  }

  void record_group(const ActiveRound& round, RecordedStep& step) {
    const std::vector<Tensor> loss = record_loss(round, step, std::span(step.fresh).subspan(1));
    const ParameterGradients gradients =
        step.gradients_of(loss[0] * detach(loss[2]).to(loss[0].dtype()));
    auto total = step.state.totals.begin() + batch_total;
    *total = *total + loss[2];
    for (const auto& [position, own] : step.state.parameters) {
      ++total;
      if (!gradients.contains(position)) continue;
      *total = *total + gradients.at(position);
      reached_.insert(position);
    }
  }

  ParameterGradients record_mean_of_groups(RecordedStep& step) const {
    auto total = step.state.totals.begin() + batch_total;
    const Tensor denominator = std::exchange(*total, zeros_like(*total));
    const Tensor scale = where(eq(denominator, 0), 0, 1 / denominator);
    ParameterGradients gradients;
    for (const auto& [position, own] : step.state.parameters) {
      ++total;
      if (!reached_.contains(position)) continue;
      gradients[position] = std::exchange(*total, zeros_like(*total)) * scale.to(total->dtype());
    }
    return gradients;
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

  const PlanData& model_;
  const Schedule& schedule_;
  Plan fraction_;
  CountedLabels counted_labels_;
  std::optional<LengthGroups> length_groups_;
  bool groups_rows_ = false;       ///< Whether this round may use them.
  std::set<std::size_t> reached_;  ///< The parameters that a group gives a gradient.
  std::vector<Array> loaded_;      ///< The stored rows, in the CPU's memory.
  bool is_on_device_ = false;
  std::optional<BatchOrder> order_;
};

}  // namespace

std::unique_ptr<GradientSource> minibatch_gradients(const TrainingConfig& config) {
  return std::make_unique<MinibatchGradients>(config);
}

}  // namespace weft::detail
