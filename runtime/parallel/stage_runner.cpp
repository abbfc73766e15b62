#include "runtime/parallel/stage_runner.hpp"

#include <numeric>
#include <set>

#include "runtime/ir/interpreter.hpp"
#include "runtime/parallel/array_views.hpp"
#include "runtime/parallel/pipeline_schedule.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/train/step_runner.hpp"

namespace weft::detail {

StageRunner::StageRunner(const TrainingConfig& config, const StageLayout& layout, std::size_t stage,
                         StageState& state, kernels::Backend& backend, const ReserveMemory& reserve)
    : config_(config),
      layout_(layout),
      stage_(stage),
      state_(state),
      backend_(backend),
      reserve_(reserve) {}

void StageRunner::begin(StageBatch batch, bool is_training) {
  in_flight_.clear();
  fed_.clear();
  is_training_ = is_training;
  batch_ = std::move(batch);
  next_row_ = 0;
  if (is_training) state_.begin_step();
  if (batch_.microbatches.empty()) return;

  Lengths lengths = batch_.lengths;
  lengths[batch_name] = std::reduce(batch_.microbatches.begin(), batch_.microbatches.end());
  const Program& program = staged().program;
  std::vector<Array> tensors = std::exchange(batch_.tensors, {});
  for (const std::size_t position : staged().stages[stage_].inputs) {
    if (!layout_.inputs.is_fed(position)) continue;
    if (fed_.size() == tensors.size()) throw Error("the batch lacks a tensor");
    const Spec& port = program.specs[program.inputs[position]];
    const Slot given =
        expect({tensors[fed_.size()]}, {port.dtype, substitute(port.shape, lengths)});
    if (position < layout_.inputs.ports &&
        (port.shape.rank() == 0 || port.shape[0] != weft::batch)) {
      throw Error("an input's first axis is not the batch");
    }
    fed_[position] = upload(given.value(), backend_);
  }
}

std::shared_ptr<CompiledStage> StageRunner::compiled_for(std::int64_t rows) {
  Lengths lengths = batch_.lengths;
  lengths[batch_name] = rows;
  // The ports' shapes decide all the free lengths.
  const Program& program = staged().program;
  std::vector<Spec> ports;
  for (const Id id : std::span(program.inputs).first(layout_.inputs.ports)) {
    ports.push_back({program.specs[id].dtype, substitute(program.specs[id].shape, lengths)});
  }
  const auto compiled = cache_.get(is_training_ ? 0 : 1, std::move(ports), [&] {
    return compile_stage(layout_, stage_, is_training_, lengths, backend_, config_.precision);
  });

  const std::size_t at_once =
      is_training_ ? std::min(batch_.microbatches.size(),
                              PipelineSchedule::most_in_flight(stage_, layout_.stages()))
                   : 1;
  const double kept = compiled->kept_bytes * static_cast<double>(at_once);
  if (const double bytes = kept + compiled->working_bytes; bytes > reserved_bytes_) {
    reservation_.reset();
    reserved_bytes_ = 0;
    reservation_ = reserve_(bytes, "the stage, for the activations of its micro-batches,");
    reserved_bytes_ = bytes;
    if (backend_.device() == cpu()) {
      const std::size_t idle = kernels::pool_cache_bytes == 0 ? 0 : static_cast<std::size_t>(bytes);
      pool_ = std::make_shared<kernels::MemoryPool>(idle);
    }
  }
  return compiled;
}

Array StageRunner::input_for(std::size_t position, std::int64_t first_row, std::int64_t rows) {
  const JoinedInputs& inputs = layout_.inputs;
  if (position < inputs.ports) return view_of_rows(fed_.at(position), first_row, rows);
  if (inputs.is_weight(position)) return state_.tensor(position - inputs.first_weight());
  if (position < inputs.key()) {
    const std::vector<Array>& of_model = config_.model.data().constants;
    const std::size_t number = position - inputs.first_constant();
    Array& own = constants_[position];
    if (!own.memory) {
      own =
          upload(number < of_model.size() ? of_model[number]
                                          : config_.loss.data().constants[number - of_model.size()],
                 backend_);
    }
    return own;
  }
  if (position == inputs.key()) return upload(scalar_array(batch_.key), backend_);
  if (position == inputs.window()) {
    const std::array numbers{batch_.first_row + first_row, rows, batch_.batch_rows};
    std::size_t next = 0;
    return upload(generate_array<std::int64_t>({3}, [&] { return numbers.at(next++); }), backend_);
  }
  if (position == inputs.share()) {
    const double share = static_cast<double>(rows) / static_cast<double>(batch_.batch_rows);
    return upload(scalar_array(share), backend_);
  }
  return fed_.at(position);
}

void StageRunner::receive(Microbatch& own, const Tensors& tensors,
                          const std::map<std::size_t, std::vector<Id>>& ids) {
  for (const auto& [stage, expected] : ids) {
    const std::vector<Array>& given = tensors.at(stage);
    if (given.size() != expected.size()) throw Error("a stage sent the wrong number of tensors");
    for (std::size_t i = 0; i < given.size(); ++i) {
      const Slot slot = expect({given[i]}, own.compiled->specs[expected[i]]);
      own.values[expected[i]] = upload(slot.value(), backend_);
    }
  }
}

StageRunner::Tensors StageRunner::run(Microbatch& own, std::size_t phase,
                                      const std::map<std::size_t, std::vector<Id>>& sent) {
  CompiledStage& compiled = *own.compiled;
  const Phase& ids = compiled.phases[phase];
  if (!ids.outputs.empty()) {
    std::vector<const Array*> inputs;
    inputs.reserve(ids.inputs.size());
    for (const Id id : ids.inputs) inputs.push_back(&own.values[id]);
    Executable::Allocate allocate;
    if (pool_) {
      // A message may keep a block after this object has gone, so each block holds the pool.
      allocate = [this](std::size_t bytes) {
        const auto block = std::make_shared<std::pair<decltype(pool_), kernels::Memory>>(
            pool_, pool_->allocate(bytes));
        return kernels::Memory(block, block->second.get());
      };
    }
    auto next = ids.outputs.begin() + static_cast<std::ptrdiff_t>(compiled.updated_counts[phase]);
    for (Array& result : compiled.executables[phase].run(inputs, allocate)) {
      own.values[*next++] = std::move(result);
    }
    backend_.synchronize();
  }

  Tensors tensors;
  for (const auto& [stage, values] : sent) {
    for (const Id id : values) tensors[stage].push_back(download(own.values[id], backend_));
  }
  if (!is_training_) {
    results_.clear();
    for (const Id id : compiled.results) results_.push_back(download(own.values[id], backend_));
  }
  for (const Id id : ids.expiring) own.values[id] = {};
  return tensors;
}

StageRunner::Tensors StageRunner::forward(std::size_t microbatch, const Tensors& activations) {
  const std::int64_t rows = batch_.microbatches[microbatch];
  Microbatch own{compiled_for(rows)};
  const CompiledStage& compiled = *own.compiled;
  own.values.resize(compiled.specs.size());
  for (const auto& [position, id] : compiled.inputs) {
    own.values[id] = input_for(position, next_row_, rows);
  }
  next_row_ += rows;
  receive(own, activations, compiled.activations_in);
  Tensors sent = run(own, CompiledStage::forward, compiled.activations_out);
  if (is_training_) in_flight_[microbatch] = std::move(own);
  return sent;
}

StageRunner::Tensors StageRunner::backward(std::size_t microbatch, const Tensors& gradients) {
  Microbatch& own = in_flight_.at(microbatch);
  receive(own, gradients, own.compiled->gradients_in);
  return run(own, CompiledStage::backward, own.compiled->gradients_out);
}

void StageRunner::add_weight_gradients(std::size_t microbatch, std::size_t phase) {
  Microbatch& own = in_flight_.at(microbatch);
  const bool is_last = phase + 1 == weight_phases();
  if (is_last) {
    own.values[own.compiled->totals] = state_.totals();
  } else {
    const std::size_t bucket = state_.buckets()[phase];
    for (const Bucket::Entry& entry : layout_.buckets[bucket].entries) {
      const auto sum = own.compiled->sums.find(entry.weight);
      if (sum != own.compiled->sums.end()) own.values[sum->second] = state_.sum_of(bucket, entry);
    }
  }
  run(own, CompiledStage::first_weight_phase + phase, {});
  if (is_last) in_flight_.erase(microbatch);
}

}  // namespace weft::detail
