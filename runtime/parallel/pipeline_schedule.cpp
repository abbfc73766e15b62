#include "runtime/parallel/pipeline_schedule.hpp"

namespace weft::detail {

PipelineSchedule::PipelineSchedule(std::size_t stage, std::size_t stages, std::size_t microbatches,
                                   std::size_t weight_phases)
    : microbatches_(microbatches),
      weight_phases_(weight_phases),
      most_in_flight_(most_in_flight(stage, stages)) {}

// The first stage needs one for each stage to fill the pipeline, and one more to hide the links.
std::size_t PipelineSchedule::most_in_flight(std::size_t stage, std::size_t stages) {
  return stage == 0 && stages > 1 ? stages + 1 : stages;
}

std::optional<std::size_t> PipelineSchedule::next_forward() const {
  if (forwarded_ == microbatches_ || forwarded_ - finished_ == most_in_flight_) return {};
  return forwarded_;
}

std::optional<std::size_t> PipelineSchedule::next_backward() const {
  return backwarded_ < forwarded_ ? std::optional(backwarded_) : std::nullopt;
}

std::optional<PipelineSchedule::Task> PipelineSchedule::take(bool can_forward, bool can_backward) {
  if (can_backward && next_backward()) return Task{Task::Kind::backward, backwarded_++};
  if (can_forward && next_forward()) {
    if (weight_phases_ == 0) backwarded_ = finished_ = forwarded_ + 1;
    return Task{Task::Kind::forward, forwarded_++};
  }
  if (finished_ == backwarded_) return {};
  const Task task{Task::Kind::weight_gradients, finished_, phase_};
  if (++phase_ == weight_phases_) {
    phase_ = 0;
    ++finished_;
  }
  return task;
}

}  // namespace weft::detail
