#include "runtime/train/dp_sgd.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <weft/functional.hpp>

#include "kernels/precision.hpp"
#include "runtime/base/text.hpp"
#include "runtime/ops/helpers.hpp"
#include "runtime/ops/internal_ops.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/privacy/crypto.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/train/loss_denominator.hpp"
#include "runtime/train/per_example_clipping.hpp"

namespace weft::detail {
namespace {

// A batch is clipped in chunks that fit the CPU's cache, or a GPU's memory.
constexpr std::size_t cpu_chunk_bytes = std::size_t{8} << 20U;
constexpr std::size_t gpu_chunk_bytes = std::size_t{512} << 20U;
/// The last chunk is padded to one of this many sizes, since each size needs its own compiled
/// program.
constexpr std::int64_t chunk_sizes = 8;

/// Selects each row independently with probability `rate`.
std::vector<std::int64_t> poisson_sample(std::int64_t rows, double rate,
                                         crypto::Generator& random) {
  std::geometric_distribution<std::int64_t> gaps(rate < 1 ? rate : 0.5);
  const auto gap = [&] { return rate < 1 ? gaps(random) : 0; };
  std::vector<std::int64_t> chosen;
  for (std::int64_t row = gap(); row < rows; row += 1 + gap()) chosen.push_back(row);
  return chosen;
}

/// The GradientSource of DP-SGD. Its totals are, for each parameter that has a gradient, the sum of
/// the clipped gradients since the last update, and then the number of rows that were skipped.
///
/// Before each update, accumulation steps add the batch's rows to those sums, a chunk at a time.
/// The update step's fresh inputs are the secret key of the noise, the noise's standard deviation,
/// the expected batch size and a random key.
class PrivateGradients final : public GradientSource {
 public:
  PrivateGradients(const TrainingConfig& config, double clip)
      : config_(config),
        clip_(clip),
        weighted_loss_(with_row_weight(config.loss, config.model.data().output_count())) {}

  RoundLayout begin_round(ActiveRound& round) override {
    const Feed::Batch none = round.feed(round.rows.stored().select({}));
    std::vector<Spec> example;
    for (const auto* tensors : {&none.inputs, &none.labels}) {
      for (const Tensor& tensor : *tensors) example.emplace_back(spec_of(tensor)).shape[0] = 1;
    }
    if (example != example_) {
      clipped_ = ClippedSum(config_.model, weighted_loss_, example);
      example_ = std::move(example);
    }

    RoundLayout layout{round.settings.spending.steps};
    for (const std::size_t parameter : clipped_->parameters()) {
      layout.totals.push_back(config_.model.data().weights[parameter].value.spec);
    }
    layout.totals.push_back({DType::int64, {}});
    return layout;
  }

  std::vector<Array> next_inputs(ActiveRound& round, std::int64_t /*step*/) override {
    const Spending& spending = round.settings.spending;
    accumulate(round, poisson_sample(round.rows.size(), spending.sample_rate, random_));
    // Use the expected batch size, since the actual size must stay secret.
    const double batch_size = spending.sample_rate * static_cast<double>(round.rows.size());
    round.result.samples += std::llround(batch_size);

    return {generate_array<std::int64_t>({4}, [&] { return random_key(); }),
            scalar_array(spending.noise * clip_), scalar_array(batch_size),
            scalar_array(random_key())};
  }

  ParameterGradients record_gradients(const ActiveRound& /*round*/,
                                      RecordedStep& step) const override {
    const std::vector<std::size_t>& parameters = clipped_->parameters();
    const Tensor& noise_key = step.fresh[0];
    const Tensor& deviation = step.fresh[1];
    const Tensor& batch_size = step.fresh[2];

    // Run the model on zeros to update its buffers, so that they never depend on a row.
    std::vector<Tensor> inputs;
    for (const Spec& input : std::span(example_).first(config_.model.data().input_names.size())) {
      inputs.push_back(zeros(input.shape, input.dtype));
    }
    step.run_model(inputs, step.fresh.back());

    // The low bits of floating-point noise can reveal the value that it was added to, since a
    // sampler produces only some numbers. Adding in float64 and then rounding drops those bits.
    ParameterGradients gradients;
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      Tensor& sum = step.state.totals[i];
      const auto stream = static_cast<std::int64_t>(i);
      const Tensor noise =
          deviation * apply(internal_op::secret_normal, {noise_key}, {sum.shape(), stream});
      gradients[parameters[i]] = ((sum.to(DType::float64) + noise) / batch_size).to(sum.dtype());
      sum = zeros_like(sum);
    }
    return gradients;
  }

  void end_round(ActiveRound& round) override {
    const auto skipped = *round.runner.total(clipped_->parameters().size()).data<std::int64_t>();
    if (skipped == 0) return;
    log(LogLevel::warning,
        fmt::format("round {}: {} times, a row of \"{}\" added nothing, because its gradient was "
                    "not finite or a label or index was out of range",
                    round.settings.round.number, skipped, config_.dataset));
  }

 private:
  static constexpr int accumulation_step = update_step + 1;

  std::int64_t random_key() { return static_cast<std::int64_t>(random_()); }

  /// The size of a chunk is a multiple of this.
  std::int64_t chunk_unit(Device device) const {
    const std::size_t room = device == cpu() ? cpu_chunk_bytes : gpu_chunk_bytes;
    const auto fit = static_cast<std::int64_t>(room / (clipped_->bytes_per_example() + 1));
    const std::int64_t rows = std::min(fit, most_chunk_rows(config_.schedule.batch));
    return std::max<std::int64_t>(rows / chunk_sizes, 1);
  }

  Dataset take(const RowSource& rows, const std::vector<std::int64_t>& numbers) {
    try {
      return rows.take(numbers, random_());
    } catch (const Error& error) {
      log(LogLevel::error, error.what());
      throw Error("a row could not be read; the site's log says why");
    }
  }

  /// Adds the clipped gradients of the `chosen` rows to the totals. A chunk's fresh inputs are a
  /// random key for each row, a mask that is false for padding, and the rows as they are stored.
  void accumulate(ActiveRound& round, std::span<const std::int64_t> chosen) {
    const StepRunner::Record record = [&](RecordedStep& step) {
      Feed::Batch rows = round.feed.convert(std::span(step.fresh).subspan(2));
      rows.inputs.insert(rows.inputs.end(), rows.labels.begin(), rows.labels.end());
      std::vector<Tensor> shared = step.state.weights;
      shared.insert(shared.end(), step.constants.begin(), step.constants.end());
      const auto [sums, skipped] =
          (*clipped_)({rows.inputs, step.fresh[0], step.fresh[1]}, shared, clip_);
      std::vector<Tensor>& totals = step.state.totals;
      for (std::size_t i = 0; i < sums.size(); ++i) totals[i] = totals[i] + sums[i];
      totals.back() = totals.back() + skipped;
    };

    const std::int64_t unit = chunk_unit(round.runner.backend().device());
    while (!chosen.empty()) {
      const std::int64_t count = std::min(std::ssize(chosen), unit * chunk_sizes);
      const std::int64_t size = (count + unit - 1) / unit * unit;
      std::vector<std::int64_t> numbers(chosen.begin(), chosen.begin() + count);
      numbers.resize(size, chosen[0]);
      chosen = chosen.subspan(count);

      std::int64_t next = 0;
      std::vector<Array> inputs{generate_array<std::int64_t>({size}, [&] { return random_key(); }),
                                generate_array<bool>({size}, [&] { return next++ < count; })};
      for (const Tensor& rows : round.feed.select(take(round.rows, numbers))) {
        inputs.push_back(fetch(rows));
      }
      round.runner.run(accumulation_step, inputs, record);
    }
  }

  const TrainingConfig& config_;
  double clip_;
  Plan weighted_loss_;
  std::vector<Spec> example_;  ///< The inputs and labels of a batch of one row.
  std::optional<ClippedSum> clipped_;
  crypto::Generator random_;
};

/// A row that is alone has nothing to be compared with, so such a loss would train on noise.
void refuse_loss_of_pairs(const Plan& loss) {
  const Program program = compact(loss.data().training);
  const auto has_pairs = [](const Spec& spec) { return spec.shape.numel().degree() > 1; };
  // Sorting the rows, or a running sum over them, compares them too.
  const auto runs_along_rows = [&](const Instruction& step) {
    if (step.op != Op::argsort && step.op != Op::cumulative) return false;
    const Shape& shape = program.specs[step.inputs[0]].shape;
    return shape[std::get<std::int64_t>(step.attributes[0])].degree() > 0;
  };
  if (std::ranges::none_of(program.specs, has_pairs) &&
      std::ranges::none_of(program.instructions, runs_along_rows)) {
    return;
  }
  throw Error(
      "the loss compares rows with each other, and under differential privacy each row's gradient "
      "is computed from that row alone; use a loss that is a mean or a sum over single rows");
}

}  // namespace

std::int64_t largest_chunk(double row_bytes) {
  return std::max(chunk_sizes,
                  static_cast<std::int64_t>(gpu_chunk_bytes / std::max(row_bytes, 1.0)));
}

std::int64_t most_chunk_rows(std::int64_t batch_size) {
  return std::clamp<std::int64_t>(2 * batch_size, chunk_sizes, 1024);
}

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

std::unique_ptr<GradientSource> private_gradients(const TrainingConfig& config, double clip) {
  if (config.precision != Precision::float32) {
    throw Error(fmt::format(
        "differential privacy needs the precision float32, since a gradient that is rounded to {} "
        "can exceed the norm that it was clipped to",
        kernels::name_of(config.precision)));
  }
  check_buffers_ignore_rows(config.model);
  refuse_loss_of_pairs(config.loss);
  return std::make_unique<PrivateGradients>(config, clip);
}

}  // namespace weft::detail
