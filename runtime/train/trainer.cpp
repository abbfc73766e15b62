#include "runtime/train/trainer.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <weft/ops.hpp>

#include "kernels/philox.hpp"
#include "runtime/base/text.hpp"
#include "runtime/optim/rule.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/plan/plan_weights.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/train/fault_barrier.hpp"
#include "runtime/train/feed.hpp"
#include "runtime/train/loss_denominator.hpp"
#include "runtime/train/step.hpp"
#include "runtime/transforms/differentiate.hpp"

namespace weft {
namespace detail {
namespace {

const Spec real_spec{DType::float64, {}};

/// The random numbers of one site in one round.
class Randomness {
 public:
  Randomness(const Round& round, const std::string& site)
      : key_(kernels::random_bits(round.seed, site.size(),
                                  static_cast<std::uint64_t>(round.number))) {
    for (const char c : site) key_ = kernels::random_bits(key_, 0, static_cast<unsigned char>(c));
  }

  /// Stream 0 gives the steps their keys, and each later one shuffles an epoch.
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

/// Calls `visit` for each of a plan's weights that is frozen, or for each that is not.
template <class Visit>
void for_weights(const PlanData& plan, bool frozen, const Visit& visit) {
  const std::vector<bool> flags = plan.frozen();
  for (std::size_t i = 0; i < flags.size(); ++i) {
    if (flags[i] == frozen) visit(plan.weights[i]);
  }
}

bool is_steered(const PlanData::Weight& weight, const GradientCorrection& correction) {
  return weight.role == Leaf::Role::parameter && !correction.exempt.contains(weight.name);
}

/// One training step as a pure function: pick the rows, forward, backward, update.
///
/// Its inputs are those that it carries from step to step (the weights, the optimiser's state, the
/// steering's anchors and drifts, and the loss's numerator and denominator), then those that are
/// new each step (row numbers, random key, learning rate and step number), then those that never
/// change (features, labels, frozen weights and constants). Its outputs are the carried values.
Program make_step(const TrainingConfig& config, const GradientCorrection& correction,
                  const Spec& features, const Spec& labels, std::int64_t batch_size) {
  const PlanData& model = config.model.data();
  const Plan fraction = with_denominator(config.loss);
  const PlanData& loss = fraction.data();
  const Untracked untracked;
  std::optional<Recorder> recorder(std::in_place);
  const auto input = [&](const Spec& spec) { return recorder->program.add_input(spec); };
  const auto symbol = [&](Id id) { return recorder->symbol(id); };

  std::map<std::string, Id> weights;
  std::vector<Id> trainable;
  const auto take = [&](const PlanData::Weight& entry) {
    weights[entry.name] = input(entry.value.spec);
    if (entry.role == Leaf::Role::parameter) trainable.push_back(weights[entry.name]);
  };
  for_weights(model, false, take);
  std::vector<std::vector<Id>> states(trainable.size());
  for (std::size_t i = 0; i < trainable.size(); ++i) {
    const Spec spec = recorder->program.specs[trainable[i]];
    while (states[i].size() < state_count(config.optimizer)) states[i].push_back(input(spec));
  }
  const auto steering_inputs = [&](bool wanted) {
    std::map<Id, Id> by_parameter;
    for (const auto& entry : model.weights) {
      if (!wanted || !is_steered(entry, correction)) continue;
      by_parameter[weights[entry.name]] = input(entry.value.spec);
    }
    return by_parameter;
  };
  const std::map<Id, Id> anchors = steering_inputs(correction.proximal > 0);
  const std::map<Id, Id> drifts = steering_inputs(correction.drifts);
  const Id numerator = input(real_spec);
  const Id denominator = input(real_spec);
  std::vector<Id> carried = recorder->program.inputs;  // Each is at the position of its own id.
  const Tensor rows = recorder->input({DType::int64, {batch_size}});
  const Tensor key = recorder->input(key_spec);
  const Id lr = input(real_spec);
  const Id step = input(real_spec);
  const Tensor x = feed(index_select(recorder->input(features), 0, rows), model.input(0));
  const Tensor y = feed(index_select(recorder->input(labels), 0, rows), loss.input(1));
  for_weights(model, true, take);

  const auto weight = [&](const PlanData::Weight& entry) { return symbol(weights.at(entry.name)); };
  const auto constant = [&](const Array& array) { return recorder->input(array.spec); };
  const std::vector<Tensor> outputs = invoke(model, model.training, {x}, weight, constant, key);
  const auto losses = invoke(loss, loss.training, {outputs[0], y}, weight, constant, key + 1);
  const Tensor& value = losses[0];
  auto new_buffer = outputs.begin() + 1;
  for (const auto& entry : model.weights) {
    if (entry.role != Leaf::Role::buffer) continue;
    const Id id = weights[entry.name];
    const Id next = recorder->id_of(*new_buffer++);
    if (id < carried.size()) carried[id] = next;
  }
  carried[numerator] = recorder->id_of(symbol(numerator) + losses[1]);
  carried[denominator] = recorder->id_of(symbol(denominator) + losses[2]);
  const Seed seed{recorder->id_of(value), recorder->id_of(ones_like(value))};

  Program program = std::move(recorder->program);
  recorder.reset();
  const auto gradients = differentiate(program, {&seed, 1}, trainable);
  recorder.emplace(std::move(program));
  std::vector<Tensor> clipped;
  for (std::size_t i = 0; i < trainable.size(); ++i) {
    if (!gradients[i]) continue;
    Tensor& gradient = clipped.emplace_back(symbol(*gradients[i]));
    if (const auto anchor = anchors.find(trainable[i]); anchor != anchors.end()) {
      gradient = (symbol(trainable[i]) - symbol(anchor->second)) * correction.proximal + gradient;
    }
  }
  clip(config.clipping, clipped);
  auto gradient = clipped.begin();
  for (std::size_t i = 0; i < trainable.size(); ++i) {
    if (!gradients[i]) continue;
    std::vector<Tensor> state;
    for (const Id id : states[i]) state.push_back(symbol(id));
    Tensor next = apply_rule(config.optimizer, symbol(trainable[i]), *gradient++, state, symbol(lr),
                             symbol(step));
    if (const auto drift = drifts.find(trainable[i]); drift != drifts.end()) {
      next = next - symbol(drift->second) * symbol(lr).to(next.dtype());
    }
    carried[trainable[i]] = recorder->id_of(next);
    for (std::size_t k = 0; k < state.size(); ++k)
      carried[states[i][k]] = recorder->id_of(state[k]);
  }
  recorder->program.outputs = std::move(carried);
  return compact(std::move(recorder->program));
}

template <Element T>
Array array_of(std::span<const T> values, const Shape& shape) {
  return fetch(from_bytes(std::as_bytes(values), dtype_of<T>, shape));
}

template <Element T>
Array scalar(T value) {
  return array_of<T>({&value, 1}, {});
}

}  // namespace

struct Trainer::State {
  TrainingConfig config;
  std::shared_ptr<kernels::Backend> backend;
  WeightLayout layout;
  GradientCorrection correction;
  std::array<Array, 2> loaded;  ///< The stored features and labels, in the CPU's memory.
  bool resident = false;        ///< Whether they are on the device too, as the first of `fixed`.
  std::vector<Array> fixed;     ///< The inputs of a step that never change, on the device.
  std::vector<Array> homes;     ///< Where a GPU keeps the carried values, from round to round.
  std::map<std::int64_t, Step> steps;
  CountedLabels counts{config.loss};

  void load(const RowSource& source) {
    const Dataset& rows = source.stored();
    const std::array data{fetch(rows.features()), fetch(rows.labels().value_or(Tensor()))};
    const auto same = [](const Array& a, const Array& b) {
      return a.memory == b.memory && a.spec == b.spec;
    };
    if (std::ranges::equal(data, loaded, same)) return;
    loaded = {};
    steps.clear();
    fixed.clear();
    // The other half is left for the model and its activations.
    resident = source.in_memory() &&
               (backend->device() == cpu() ||
                data[0].spec.bytes() + data[1].spec.bytes() <= backend->free_bytes() / 2);
    if (resident) fixed = {upload(data[0], *backend), upload(data[1], *backend)};
    for_weights(config.model.data(), true, [&](const PlanData::Weight& weight) {
      fixed.push_back(upload(weight.value, *backend));
    });
    for (const Plan* plan : {&config.model, &config.loss}) {
      for (const Array& constant : plan->data().constants)
        fixed.push_back(upload(constant, *backend));
    }
    loaded = data;
  }

  std::vector<Array> start(std::vector<Array> carried, std::span<const Array> drifts) {
    for (const auto& weight : config.model.data().weights) {
      if (weight.role != Leaf::Role::parameter) continue;
      for (std::size_t i = 0; i < state_count(config.optimizer); ++i) {
        carried.push_back(fetch(zeros(weight.value.spec.shape, weight.value.spec.dtype)));
      }
    }
    std::size_t index = 0;
    for_weights(config.model.data(), false, [&](const PlanData::Weight& weight) {
      const Array value = carried[index++];
      if (correction.proximal > 0 && is_steered(weight, correction)) carried.push_back(value);
    });
    carried.insert(carried.end(), drifts.begin(), drifts.end());
    carried.insert(carried.end(), {scalar(0.0), scalar(0.0)});
    if (backend->device() == cpu()) return carried;
    for (std::size_t i = 0; i < carried.size(); ++i) {
      if (i == homes.size()) homes.push_back(Array::allocate(carried[i].spec, *backend));
      backend->upload(homes[i].data(), carried[i].data(), carried[i].spec.bytes());
    }
    return homes;
  }

  /// Trains on the rows of the given numbers. `step` counts from 1. Those with a label that counts
  /// are added to `contributors`.
  void advance(std::vector<Array>& carried, const RowSource& rows,
               std::span<const std::int64_t> numbers, std::int64_t key, std::int64_t step,
               double lr, Contributors& contributors) {
    const std::int64_t count = std::ssize(numbers);
    std::vector<Array> fresh{array_of(numbers, {count}), scalar(key), scalar(lr),
                             scalar(static_cast<double>(step))};
    std::array data = loaded;
    if (!resident) {
      // The device sees a dataset of one batch, which is new each step.
      const Dataset part =
          rows.take({numbers.begin(), numbers.end()}, static_cast<std::uint64_t>(key));
      data = {fetch(part.features()), fetch(part.labels().value_or(Tensor()))};
      fresh[0] = fetch(arange(count));
      fresh.insert(fresh.end(), data.begin(), data.end());
    }
    if (!steps.contains(count)) {
      steps.try_emplace(count, make_step(config, correction, data[0].spec, data[1].spec, count),
                        fixed, *backend);
    }
    steps.at(count).run(carried, fresh);
    if (!contributors.enough()) {
      const Tensor labels = index_select(wrap(data[1]), 0, wrap(fresh[0]));
      contributors.add(numbers, counts(feed(labels, config.loss.data().input(1))));
    }
  }
};

Trainer::Trainer(TrainingConfig config, std::shared_ptr<kernels::Backend> backend,
                 GradientCorrection correction) {
  config.check();
  for_weights(config.model.data(), true, [](const PlanData::Weight& weight) {
    if (weight.value.memory) return;
    throw Error("the frozen weight \"" + printable(weight.name) + "\" came without its value");
  });
  WeightLayout layout = trained_layout(config.model.data());
  state_ = std::make_unique<State>(std::move(config), std::move(backend), std::move(layout),
                                   std::move(correction));
}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

const TrainingConfig& Trainer::config() const {
  return state_->config;
}

Trainer::Result Trainer::run(const RowSource& rows, std::vector<Array> weights, const Round& round,
                             const std::string& site, const Progress& progress,
                             std::span<const Array> drifts, const Minimum& minimum) {
  const Untracked untracked;
  const TrainingConfig& config = state_->config;
  kernels::Backend& backend = *state_->backend;
  check_fit(config.model, config.loss, rows.stored());
  state_->layout.check(weights);
  if (rows.size() == 0) return {std::move(weights)};
  state_->load(rows);

  const Schedule& schedule = config.schedule;
  const std::int64_t per_epoch = (rows.size() + schedule.batch - 1) / schedule.batch;
  const std::int64_t step_count = schedule.steps.value_or(Dim(per_epoch) * schedule.epochs);
  const Randomness randomness(round, site);
  std::vector<std::int64_t> order(static_cast<std::size_t>(rows.size()));
  std::iota(order.begin(), order.end(), 0);

  const FaultBarrier barrier(backend);
  Result result;
  Contributors contributors(minimum);
  std::vector<Array> carried = state_->start(std::move(weights), drifts);
  for (std::int64_t step = 0; step < step_count; ++step) {
    const std::int64_t first = step % per_epoch * schedule.batch;
    const std::int64_t count = std::min(schedule.batch, rows.size() - first);
    if (first == 0 && schedule.shuffle) randomness.shuffle(order, step / per_epoch);
    const double time = std::max(static_cast<double>(round.number) - 1, 0.0) +
                        static_cast<double>(step) / static_cast<double>(step_count);
    const double lr = config.lr_schedule.at(learning_rate(config.optimizer), time);
    state_->advance(carried, rows, {order.begin() + first, order.begin() + first + count},
                    randomness.key_for_step(step), step + 1, lr, contributors);
    result.rate_sum += lr;
    result.samples += count;
    if (progress) progress(step + 1, step_count);
  }
  const double numerator = *download(carried[carried.size() - 2], backend).data<double>();
  const double denominator = *download(carried.back(), backend).data<double>();
  if (denominator != 0 && (minimum.count <= 1 || contributors.enough())) {
    result.loss = numerator / denominator;
    result.loss_weight = usable_weight(denominator, result.samples);
  }
  for (std::size_t i = 0; i < state_->layout.names.size(); ++i) {
    result.weights.push_back(download(carried[i], backend));
  }
  return result;
}

}  // namespace detail

Update train(const TrainingConfig& config, const Dataset& rows, const Weights& weights,
             const Round& round, const std::string& site, Device device) {
  TrainingConfig own = config;
  own.model = config.model.with_weights(weights);
  const auto result = detail::Trainer(own, kernels::open_backend(device))
                          .run(rows, detail::trained_values(own.model), round, site);
  return {detail::with_trained_values(own.model, result.weights).weights(), rows.size(),
          result.samples, result.loss, result.loss_weight};
}

}  // namespace weft
