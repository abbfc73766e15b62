#include "runtime/parallel/stage_state.hpp"

#include <fmt/core.h>

#include <array>
#include <weft/ops.hpp>

#include "runtime/optim/rule.hpp"
#include "runtime/parallel/array_views.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"

namespace weft::detail {
namespace {

const Spec three_numbers{DType::float64, {3}};

void fill_with_zeros(const Array& array, kernels::Backend& backend) {
  // As bytes, since the kernels do not compute with the 16-bit types of frozen weights.
  const auto bytes = static_cast<std::int64_t>(array.spec.bytes());
  if (bytes > 0) backend.launch(kernels::Fill{DType::uint8, bytes, 0, 0, array.data()});
}

std::vector<Array> run_on(Executable& executable, const std::vector<Array>& arrays) {
  std::vector<const Array*> inputs;
  inputs.reserve(arrays.size());
  for (const Array& array : arrays) inputs.push_back(&array);
  return executable.run(inputs);
}

Tensor clipped_by_value(const optim::Clipping& clipping, const Tensor& gradient) {
  std::vector<Tensor> gradients{gradient};
  clip({.value = clipping.value}, gradients);
  return gradients[0];
}

}  // namespace

std::size_t part_count(const TrainingConfig& config, const StageLayout& layout,
                       std::size_t weight) {
  return 1 + (layout.is_trained[weight] ? state_count(config.optimizer) : 0);
}

StageState::StageState(const TrainingConfig& config, const StageLayout& layout, std::size_t stage,
                       kernels::Backend& backend, const ReserveMemory& reserve)
    : config_(config), layout_(layout), stage_(stage), backend_(backend) {
  const auto& weights = config.model.data().weights;
  double bytes = 0;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (!layout.holds(stage, i)) continue;
    tensors_[i].resize(part_count(config, layout, i));
    bytes += static_cast<double>(weights[i].value.spec.bytes()) *
             static_cast<double>(tensors_[i].size());
  }
  for (std::size_t i = 0; i < layout.buckets.size(); ++i) {
    const Bucket& bucket = layout.buckets[i];
    if (!std::ranges::binary_search(bucket.stages, stage)) continue;
    buckets_.push_back(i);
    bytes += static_cast<double>(bucket.count) * static_cast<double>(size_of(bucket.dtype));
  }
  reservation_ = reserve(bytes, "the stage, with its gradients and its optimiser's state,");
  for (auto& [weight, parts] : tensors_) {
    for (Array& part : parts) {
      part = Array::allocate(weights[weight].value.spec, backend);
      fill_with_zeros(part, backend);
    }
  }
  totals_ = Array::allocate(three_numbers, backend);
  settings_ = Array::allocate(three_numbers, backend);
}

const Array& StageState::tensor(std::size_t weight, std::size_t part) const {
  const auto found = tensors_.find(weight);
  if (found == tensors_.end() || part >= found->second.size()) {
    throw Error(fmt::format("the stage has no part {} of weight {}", part, weight));
  }
  return found->second[part];
}

Array StageState::sum_of(std::size_t bucket, const Bucket::Entry& entry) const {
  return view_of(sums_.at(bucket), entry.offset, tensor(entry.weight).spec.shape);
}

void StageState::begin_step() {
  if (!std::exchange(is_committed_, false)) sums_.clear();
  for (const std::size_t position : buckets_) {
    const Bucket& bucket = layout_.buckets[position];
    Array& sum = sums_[position];
    if (!sum.memory) sum = Array::allocate({bucket.dtype, {bucket.count}}, backend_);
    fill_with_zeros(sum, backend_);
  }
  fill_with_zeros(totals_, backend_);
}

void StageState::for_each_sum(const std::function<void(std::size_t, const Array&)>& visit) const {
  for (const std::size_t position : buckets_) {
    for (const Bucket::Entry& entry : layout_.buckets[position].entries) {
      visit(entry.weight, sum_of(position, entry));
    }
  }
}

Executable StageState::compile_norm() const {
  const Untracked untracked;
  Recorder recorder;
  Tensor total = zeros({}, DType::float64);
  for_each_sum([&](std::size_t weight, const Array& array) {
    const Tensor summed = recorder.input(array.spec);
    if (!layout_.is_trained[weight] || layout_.holders[weight][0] != stage_) return;
    const Tensor gradient = clipped_by_value(config_.clipping, summed);
    total = total + sum(gradient * gradient).to(DType::float64);
  });
  recorder.program.outputs = {recorder.id_of(total)};
  return compile(compact(std::move(recorder.program)), backend_);
}

double StageState::squared_norm() {
  if (!norm_) norm_ = compile_norm();
  std::vector<Array> inputs;
  for_each_sum([&](std::size_t /*weight*/, const Array& sum) { inputs.push_back(sum); });
  return *download(run_on(*norm_, inputs)[0], backend_).data<double>();
}

// The inputs are the tensors of each weight with a sum, the sums, and the settings.
Executable StageState::compile_update() const {
  const Untracked untracked;
  Recorder recorder;
  std::map<std::size_t, std::vector<Tensor>> parts;
  std::map<std::size_t, Tensor> sums;
  for_each_sum([&](std::size_t weight, const Array& /*sum*/) {
    for (const Array& part : tensors_.at(weight))
      parts[weight].push_back(recorder.input(part.spec));
  });
  for_each_sum(
      [&](std::size_t weight, const Array& sum) { sums[weight] = recorder.input(sum.spec); });
  const Tensor settings = recorder.input(three_numbers);
  const auto setting = [&](std::int64_t i) { return reshape(narrow(settings, 0, i, 1), {}); };
  const Tensor lr = setting(0);
  const Tensor step = setting(1);
  const Tensor scale = setting(2);

  std::vector<Id> outputs;
  for_each_sum([&](std::size_t weight, const Array& /*sum*/) {
    Tensor value = parts[weight][0];
    std::vector<Tensor> state(parts[weight].begin() + 1, parts[weight].end());
    if (layout_.is_trained[weight]) {
      Tensor gradient = clipped_by_value(config_.clipping, sums[weight]);
      if (config_.clipping.norm) gradient = gradient * scale.to(gradient.dtype());
      value = apply_rule(config_.optimizer, value, gradient, state, lr, step);
    } else {
      value = (is_floating(value.dtype()) ? sums[weight] : round(sums[weight])).to(value.dtype());
    }
    outputs.push_back(recorder.id_of(value));
    for (const Tensor& part : state) outputs.push_back(recorder.id_of(part));
  });
  recorder.program.outputs = outputs;
  return compile(compact(std::move(recorder.program)), backend_, {.updated = outputs.size()});
}

void StageState::update(double lr, std::int64_t step, double scale) {
  if (!update_) update_ = compile_update();
  const std::array settings{lr, static_cast<double>(step), scale};
  backend_.upload(settings_.data(), settings.data(), sizeof settings);
  std::vector<Array> inputs;
  for_each_sum([&](std::size_t weight, const Array& /*sum*/) {
    std::ranges::copy(tensors_.at(weight), std::back_inserter(inputs));
  });
  for_each_sum([&](std::size_t /*weight*/, const Array& sum) { inputs.push_back(sum); });
  inputs.push_back(settings_);
  run_on(*update_, inputs);
  backend_.synchronize();
  is_committed_ = true;
}

}  // namespace weft::detail
