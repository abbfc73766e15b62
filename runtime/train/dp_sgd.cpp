#include "runtime/train/dp_sgd.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <weft/functional.hpp>

#include "runtime/base/text.hpp"
#include "runtime/optim/rule.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/plan/plan_weights.hpp"
#include "runtime/privacy/crypto.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/train/fault_barrier.hpp"
#include "runtime/train/feed.hpp"
#include "runtime/train/per_example_clipping.hpp"
#include "runtime/train/step.hpp"

namespace weft::detail {
namespace {

const Spec scalar_spec{DType::float64, {}};

// A batch is clipped in chunks that fit the CPU's cache, or a GPU's memory.
constexpr std::size_t cpu_chunk_bytes = std::size_t{8} << 20U;
constexpr std::size_t gpu_chunk_bytes = std::size_t{512} << 20U;
/// The last chunk is filled up to one of this many sizes, since each size needs a program.
constexpr std::int64_t chunk_sizes = 8;

/// Each of the rows, with the probability `rate`.
std::vector<std::int64_t> poisson_sample(std::int64_t rows, double rate,
                                         crypto::Generator& random) {
  std::geometric_distribution<std::int64_t> gaps(rate < 1 ? rate : 0.5);
  const auto gap = [&] { return rate < 1 ? gaps(random) : 0; };
  std::vector<std::int64_t> chosen;
  for (std::int64_t row = gap(); row < rows; row += 1 + gap()) chosen.push_back(row);
  return chosen;
}

template <Element T, class Make>
Array generate(const Shape& shape, const Make& make) {
  Array array = Array::allocate({dtype_of<T>, shape});
  std::generate_n(array.data<T>(), array.spec.count(), make);
  return array;
}

Array scalar(double value) {
  return generate<double>({}, [&] { return value; });
}

/// What the programs are made from.
struct Blueprint {
  TrainingConfig config;
  GradientCorrection correction;
  ClippedSum clipped{config};
};

/// The values that go from program to program. Both programs take them first, and give them back.
struct Carried {
  std::vector<Tensor> weights;              ///< Those that are not frozen.
  std::vector<Tensor> sums;                 ///< Of clipped gradients, since the last update.
  std::vector<std::vector<Tensor>> states;  ///< The optimiser's.
  std::map<std::string, Tensor> anchors;    ///< The steering's, by parameter.
  std::map<std::string, Tensor> drifts;
  Tensor skipped;

  /// Makes them in their order. `make` gives a tensor for a spec.
  template <class Make>
  Carried(const Blueprint& blueprint, const Make& make) {
    const auto& [config, correction, clipped] = blueprint;
    const PlanData& model = config.model.data();
    for (const Spec& spec : trained_layout(model).specs) weights.push_back(make(spec));
    for (const std::size_t parameter : clipped.parameters()) {
      const Spec& spec = model.weights[parameter].value.spec;
      sums.push_back(make(spec));
      auto& state = states.emplace_back();
      while (state.size() < state_count(config.optimizer)) state.push_back(make(spec));
    }
    for (auto* steered :
         {correction.proximal > 0 ? &anchors : nullptr, correction.drifts ? &drifts : nullptr}) {
      for (const auto& [name, role, value] : model.weights) {
        if (steered == nullptr || role != Leaf::Role::parameter || correction.exempt.contains(name))
          continue;
        steered->emplace(name, make(value.spec));
      }
    }
    skipped = make(Spec{DType::int64, {}});
  }

  std::vector<Tensor> all() const {
    std::vector<Tensor> result = weights;
    for (std::size_t i = 0; i < sums.size(); ++i) {
      result.push_back(sums[i]);
      result.insert(result.end(), states[i].begin(), states[i].end());
    }
    for (const auto* steered : {&anchors, &drifts}) {
      for (const auto& [name, value] : *steered) result.push_back(value);
    }
    result.push_back(skipped);
    return result;
  }
};

/// Records a program for a Step: first come the carried inputs, then the fresh, then the fixed.
class Draft {
 public:
  explicit Draft(const Blueprint& blueprint)
      : config_(blueprint.config),
        carried_(blueprint, [&](const Spec& spec) { return input(spec); }) {}

  Carried& carried() { return carried_; }
  Tensor input(const Spec& spec) { return recorder_.input(spec); }

  /// Takes the fixed inputs. Gives all the model's weights, and then both plans' constants.
  std::vector<Tensor> shared() {
    const PlanData& model = config_.model.data();
    std::vector<Tensor> result;
    auto own = carried_.weights.begin();
    for (const bool frozen : model.frozen()) {
      result.push_back(frozen ? input(model.weights[result.size()].value.spec) : *own++);
    }
    for (const Plan* plan : {&config_.model, &config_.loss}) {
      for (const Array& constant : plan->data().constants) result.push_back(input(constant.spec));
    }
    return result;
  }

  Program finish() {
    for (const Tensor& value : carried_.all()) {
      recorder_.program.outputs.push_back(recorder_.id_of(value));
    }
    return compact(std::move(recorder_.program));
  }

 private:
  const TrainingConfig& config_;
  Recorder recorder_;
  Carried carried_;
};

/// Adds a chunk's clipped gradients to the sums. Its fresh inputs are the stored features and
/// labels, a key for each, and whether each is present.
Program make_accumulation(const Blueprint& blueprint, double clip,
                          const std::vector<Array>& fresh) {
  const auto& [config, correction, clipped] = blueprint;
  Draft draft(blueprint);
  const ClippedSum::Examples examples{
      feed(draft.input(fresh[0].spec), config.model.data().input(0)),
      feed(draft.input(fresh[1].spec), config.loss.data().input(1)), draft.input(fresh[2].spec),
      draft.input(fresh[3].spec)};
  const auto [sums, skipped] = clipped(examples, draft.shared(), clip);
  Carried& carried = draft.carried();
  for (std::size_t i = 0; i < sums.size(); ++i) carried.sums[i] = carried.sums[i] + sums[i];
  carried.skipped = carried.skipped + skipped;
  return draft.finish();
}

/// The weights with each buffer's next value. The model sees zeros, never a row.
std::vector<Tensor> with_next_buffers(const PlanData& model, const std::vector<Tensor>& shared,
                                      const Tensor& key) {
  std::vector<Tensor> inputs{zeros(model.input(0).shape.at(1), model.input(0).dtype)};
  const auto weights_end = shared.begin() + std::ssize(model.weights);
  inputs.insert(inputs.end(), shared.begin(), weights_end + std::ssize(model.constants));
  inputs.push_back(key);
  const std::vector<Tensor> outputs = replay(model.training, std::move(inputs), {{batch_name, 1}});
  std::vector<Tensor> weights(shared.begin(), weights_end);
  auto next = outputs.begin() + 1;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (model.weights[i].role == Leaf::Role::buffer) weights[i] = *next++;
  }
  return weights;
}

/// Adds noise to the sums, takes the optimiser's step, and clears the sums. Its fresh inputs are
/// the noise for each sum, the mean batch size, a key, the learning rate and the step's number.
Program make_update(const Blueprint& blueprint) {
  const auto& [config, correction, clipped] = blueprint;
  const PlanData& model = config.model.data();
  Draft draft(blueprint);
  Carried& carried = draft.carried();
  std::vector<Tensor> gradients;
  gradients.reserve(carried.sums.size());
  for (const Tensor& sum : carried.sums) {
    gradients.push_back(draft.input({DType::float64, sum.shape()}));
  }
  const Tensor batch_size = draft.input(scalar_spec);
  const Tensor key = draft.input(key_spec);
  const Tensor lr = draft.input(scalar_spec);
  const Tensor step = draft.input(scalar_spec);
  std::vector<Tensor> weights = with_next_buffers(model, draft.shared(), key);

  // Which numbers a sampler can give shows in its last bits. Rounding from float64 drops those.
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    Tensor& sum = carried.sums[i];
    gradients[i] = ((sum.to(DType::float64) + gradients[i]) / batch_size).to(sum.dtype());
    sum = zeros_like(sum);
    const std::size_t own = clipped.parameters()[i];
    if (const auto anchor = carried.anchors.find(model.weights[own].name);
        anchor != carried.anchors.end()) {
      gradients[i] = (weights[own] - anchor->second) * correction.proximal + gradients[i];
    }
  }
  clip(config.clipping, gradients);
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const std::size_t own = clipped.parameters()[i];
    Tensor& parameter = weights[own];
    parameter = apply_rule(config.optimizer, parameter, gradients[i], carried.states[i], lr, step);
    if (const auto drift = carried.drifts.find(model.weights[own].name);
        drift != carried.drifts.end()) {
      parameter = parameter - drift->second * lr.to(parameter.dtype());
    }
  }
  carried.weights.clear();
  const std::vector<bool> frozen = model.frozen();
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (!frozen[i]) carried.weights.push_back(weights[i]);
  }
  return draft.finish();
}

/// The inputs that Draft::shared takes.
std::vector<Array> upload_fixed(const TrainingConfig& config, kernels::Backend& backend) {
  const PlanData& model = config.model.data();
  const std::vector<bool> frozen = model.frozen();
  std::vector<Array> fixed;
  for (std::size_t i = 0; i < frozen.size(); ++i) {
    if (!frozen[i]) continue;
    const auto& [name, role, value] = model.weights[i];
    if (!value.memory) {
      throw Error("the frozen weight \"" + printable(name) + "\" came without its value");
    }
    fixed.push_back(upload(value, backend));
  }
  for (const Plan* plan : {&config.model, &config.loss}) {
    for (const Array& constant : plan->data().constants) fixed.push_back(upload(constant, backend));
  }
  return fixed;
}

}  // namespace

Spending spending_for(const Privacy& privacy, const Schedule& schedule, std::int64_t rows,
                      std::int64_t rounds) {
  privacy.check();
  const std::int64_t batch_size = std::min(schedule.batch, rows);
  Spending spending{.sample_rate = static_cast<double>(batch_size) / static_cast<double>(rows),
                    .steps = schedule.steps.value_or(
                        (Dim(rows) * schedule.epochs + (batch_size - 1)).factor() / batch_size)};
  spending.noise = privacy.noise ? *privacy.noise
                                 : noise_for({*privacy.epsilon, privacy.delta},
                                             spending.sample_rate, Dim(spending.steps) * rounds);
  return spending;
}

struct DpSgd::State {
  Blueprint blueprint;
  double clip;
  std::shared_ptr<kernels::Backend> backend;
  const TrainingConfig& config = blueprint.config;
  const ClippedSum& clipped = blueprint.clipped;
  WeightLayout layout = trained_layout(config.model.data());
  std::vector<Array> fixed = upload_fixed(config, *backend);
  Step update{make_update(blueprint), fixed, *backend};
  std::map<std::int64_t, Step> accumulations;  ///< By the size of their chunk.
  std::vector<Spec> stored;                    ///< The rows that those were made for.
  std::vector<Array> homes;  ///< Where a GPU keeps the carried values, from round to round.
  crypto::Generator random;

  std::vector<Array> start(std::span<const Array> weights, std::span<const Array> drifts) {
    Carried first(blueprint, [](const Spec& spec) { return zeros(spec.shape, spec.dtype); });
    std::ranges::transform(weights, first.weights.begin(), wrap);
    const Weights named = layout.name(weights);
    for (auto& [name, anchor] : first.anchors) anchor = named.at(name);
    auto next = drifts.begin();
    for (auto& [name, drift] : first.drifts) drift = wrap(*next++);
    std::vector<Array> carried;
    for (const Tensor& value : first.all()) carried.push_back(fetch(value));
    if (backend->device() == cpu()) return carried;
    for (std::size_t i = 0; i < carried.size(); ++i) {
      if (i == homes.size()) homes.push_back(Array::allocate(carried[i].spec, *backend));
      backend->upload(homes[i].data(), carried[i].data(), carried[i].spec.bytes());
    }
    return homes;
  }

  /// The size of a chunk is a multiple of this.
  std::int64_t granule() const {
    constexpr std::size_t most = 1024;
    const std::size_t room = backend->device() == cpu() ? cpu_chunk_bytes : gpu_chunk_bytes;
    const auto fit =
        static_cast<std::int64_t>(std::min(room / (clipped.bytes_per_example() + 1), most));
    return std::max<std::int64_t>(std::min(fit, 2 * config.schedule.batch) / chunk_sizes, 1);
  }

  Dataset take(const RowSource& rows, const std::vector<std::int64_t>& numbers) {
    try {
      return rows.take(numbers, random());
    } catch (const Error& error) {
      log(LogLevel::error, error.what());
      throw Error("a row could not be read; the site's log says why");
    }
  }

  void accumulate(std::vector<Array>& carried, const RowSource& rows,
                  std::span<const std::int64_t> chosen) {
    const std::int64_t unit = granule();
    while (!chosen.empty()) {
      const std::int64_t count = std::min(std::ssize(chosen), unit * chunk_sizes);
      const std::int64_t size = (count + unit - 1) / unit * unit;
      std::vector<std::int64_t> numbers(chosen.begin(), chosen.begin() + count);
      numbers.resize(size, chosen[0]);
      chosen = chosen.subspan(count);

      const Dataset part = take(rows, numbers);
      std::int64_t next = 0;
      const std::vector<Array> fresh{
          fetch(part.features()), fetch(part.labels().value_or(Tensor())),
          generate<std::int64_t>({size}, [&] { return static_cast<std::int64_t>(random()); }),
          generate<bool>({size}, [&] { return next++ < count; })};
      if (!accumulations.contains(size)) {
        accumulations.try_emplace(size, make_accumulation(blueprint, clip, fresh), fixed, *backend);
      }
      accumulations.at(size).run(carried, fresh);
    }
  }

  /// `step` counts from 1.
  void descend(std::vector<Array>& carried, double noise, double batch_size, double lr,
               std::int64_t step) {
    std::normal_distribution<double> normal;
    const double deviation = noise * clip;
    std::vector<Array> fresh;
    for (const std::size_t parameter : clipped.parameters()) {
      fresh.push_back(generate<double>(config.model.data().weights[parameter].value.spec.shape,
                                       [&] { return deviation * normal(random); }));
    }
    const Array key =
        generate<std::int64_t>({}, [&] { return static_cast<std::int64_t>(random()); });
    fresh.insert(fresh.end(),
                 {scalar(batch_size), key, scalar(lr), scalar(static_cast<double>(step))});
    update.run(carried, fresh);
  }
};

DpSgd::DpSgd(TrainingConfig config, double clip, std::shared_ptr<kernels::Backend> backend,
             GradientCorrection correction) {
  const Untracked untracked;
  config.check();
  check_buffers_ignore_rows(config.model);
  state_ = std::make_unique<State>(Blueprint{std::move(config), std::move(correction)}, clip,
                                   std::move(backend));
}

DpSgd::DpSgd(DpSgd&&) noexcept = default;
DpSgd& DpSgd::operator=(DpSgd&&) noexcept = default;
DpSgd::~DpSgd() = default;

const TrainingConfig& DpSgd::config() const {
  return state_->config;
}

Trainer::Result DpSgd::run(const RowSource& rows, std::vector<Array> weights, const Round& round,
                           const Spending& spending, const Trainer::Progress& progress,
                           std::span<const Array> drifts) {
  const Untracked untracked;
  State& state = *state_;
  const TrainingConfig& config = state.config;
  const Dataset& stored = rows.stored();
  check_fit(config.model, config.loss, stored);
  state.layout.check(weights);
  if (rows.size() == 0) return {std::move(weights)};
  const std::vector specs{spec_of(stored.features()), spec_of(stored.labels().value_or(Tensor()))};
  if (std::exchange(state.stored, specs) != specs) state.accumulations.clear();

  const FaultBarrier barrier(*state.backend);
  Trainer::Result result;
  std::vector<Array> carried = state.start(weights, drifts);
  // The true size of a batch is a secret.
  const double batch_size = spending.sample_rate * static_cast<double>(rows.size());
  for (std::int64_t step = 0; step < spending.steps; ++step) {
    state.accumulate(carried, rows,
                     poisson_sample(rows.size(), spending.sample_rate, state.random));
    const double time = std::max(static_cast<double>(round.number) - 1, 0.0) +
                        static_cast<double>(step) / static_cast<double>(spending.steps);
    const double lr = config.lr_schedule.at(learning_rate(config.optimizer), time);
    state.descend(carried, spending.noise, batch_size, lr, step + 1);
    result.rate_sum += lr;
    result.samples += std::llround(batch_size);
    if (progress) progress(step + 1, spending.steps);
  }

  if (const auto skipped = *download(carried.back(), *state.backend).data<std::int64_t>()) {
    log(LogLevel::warning,
        fmt::format("round {}: {} times, a row of \"{}\" added nothing, because its gradient was "
                    "not finite or a label or index was out of range",
                    round.number, skipped, config.dataset));
  }
  carried.resize(state.layout.names.size());
  for (const Array& array : carried) result.weights.push_back(download(array, *state.backend));
  return result;
}

}  // namespace weft::detail
