#include "runtime/train/planned_memory.hpp"

#include <algorithm>
#include <cstring>
#include <weft/ops.hpp>

#include "runtime/plan/compiled_plan.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/plan/plan_weights.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/train/dp_sgd.hpp"
#include "runtime/train/predictor.hpp"
#include "runtime/train/trainer.hpp"

namespace weft::detail {
namespace {

/// Takes a GPU's place, so that programs are compiled as for that GPU. It only counts the memory
/// that is allocated, whose addresses lead nowhere, and reads as zeros.
class DryRunBackend final : public kernels::Backend {
 public:
  explicit DryRunBackend(const Backend& gpu) : gpu_(gpu) {}

  std::size_t peak_bytes() const { return peak_; }

  kernels::Memory allocate(std::size_t bytes) override {
    used_ += bytes;
    peak_ = std::max(peak_, used_);
    const std::uintptr_t address = next_address_;
    next_address_ += (bytes / alignment + 1) * alignment;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return {reinterpret_cast<std::byte*>(address), [this, bytes](std::byte*) { used_ -= bytes; }};
  }

  Device device() const override { return gpu_.device(); }
  std::string description() const override { return gpu_.description(); }
  bool runs_fused_kernels() const override { return gpu_.runs_fused_kernels(); }
  std::size_t free_bytes() override { return 0; }
  void upload(void* /*to*/, const void* /*host*/, std::size_t /*bytes*/) override {}
  void download(void* host, const void* /*from*/, std::size_t bytes) override {
    if (bytes != 0) std::memset(host, 0, bytes);
  }
  void launch(const kernels::Kernel& /*kernel*/) override {}
  void launch_chains(std::span<const kernels::FusedElementwise> /*chains*/) override {}
  void synchronize() override {}
  std::function<void()> record(std::function<void()> work) override { return work; }

 private:
  static constexpr std::uintptr_t alignment = 256;

  const Backend& gpu_;
  std::uintptr_t next_address_ = alignment;
  std::size_t used_ = 0;
  std::size_t peak_ = 0;
};

/// Made-up rows with the greatest shapes of `like`. Their features are 1, so that a mask marks
/// nothing as padding.
Dataset made_up_rows(const Dataset& like, std::int64_t count) {
  const auto filled = [&](NamedTensors tensors, int value) {
    for (auto& [name, tensor] : tensors) {
      Shape shape = tensor.shape();
      shape[0] = count;
      tensor = broadcast_to(full({}, value, DType::uint8).to(tensor.dtype()), shape);
    }
    return tensors;
  };
  return Dataset(filled(like.named_features(), 1), filled(like.named_labels(), 0));
}

/// Runs the largest step, with `weights` that need no values.
void run_one_step(Trainer& trainer, const GradientCorrection& correction, bool is_private,
                  const RowSource& rows, const std::vector<Array>& weights) {
  const TrainingConfig& config = trainer.config();
  std::vector<Array> drifts;
  for (const auto& [name, role, value] : config.model.data().weights) {
    if (correction.drifts && role == Leaf::Role::parameter && !correction.exempt.contains(name)) {
      drifts.push_back(Array::allocate(value.spec));
    }
  }
  const std::int64_t most = config.schedule.batch;
  const RowSource batch_rows(
      std::min(rows.size(), is_private ? most_chunk_rows(most) : most),
      [&](const std::vector<std::int64_t>& numbers, std::optional<std::uint64_t> /*key*/) {
        return made_up_rows(rows.stored(), std::ssize(numbers));
      });
  trainer.run(batch_rows, weights,
              {.drifts = drifts, .spending = {.noise = 1, .sample_rate = 1, .steps = 1}});
}

std::vector<Array> weights_without_values(const Plan& model) {
  std::vector<Array> weights;
  for (const Spec& spec : trained_layout(model.data()).specs) {
    weights.push_back(Array::allocate(spec));
  }
  return weights;
}

void evaluate_one_batch(const TrainingConfig& config, const std::vector<Array>& weights,
                        const RowSource& held, DryRunBackend& backend) {
  if (held.size() == 0) return;
  const Feed feed(config.model, config.loss, held.stored());
  const std::int64_t count =
      std::min(held.size(), evaluation_batch_size(config.model, feed.lengths(1).model));
  CompiledPlan(with_trained_values(config.model, weights), backend)
      .run(feed(made_up_rows(held.stored(), count)).inputs);
}

}  // namespace

std::size_t planned_gpu_bytes(const TrainingConfig& config, const kernels::Backend& gpu,
                              const GradientCorrection& correction, std::optional<double> dp_clip,
                              const RowSource& rows, const std::optional<RowSource>& held) {
  const Untracked untracked;
  const std::vector<Array> weights = weights_without_values(config.model);
  TrainingConfig one_step = config;
  one_step.schedule.steps = 1;
  const auto backend = std::make_shared<DryRunBackend>(gpu);
  Trainer trainer(one_step, backend, correction, dp_clip);
  run_one_step(trainer, correction, dp_clip.has_value(), rows, weights);
  if (held) evaluate_one_batch(config, weights, *held, *backend);
  return backend->peak_bytes();
}

std::size_t planned_gpu_bytes(const TrainingConfig& config, const kernels::Backend& gpu,
                              const RowSource& held) {
  const Untracked untracked;
  DryRunBackend backend(gpu);
  evaluate_one_batch(config, weights_without_values(config.model), held, backend);
  return backend.peak_bytes();
}

}  // namespace weft::detail
