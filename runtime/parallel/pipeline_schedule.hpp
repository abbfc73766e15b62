#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace weft::detail {

/// Decides what a stage does next in a step. The order is one forward and one backward (1F1B), with
/// the weights' gradients put off until the stage would otherwise wait, as in zero-bubble
/// pipelines. Each kind of task takes the micro-batches in order, so no result depends on timing.
class PipelineSchedule {
 public:
  struct Task {
    enum class Kind : std::uint8_t { forward, backward, weight_gradients };

    Kind kind = Kind::forward;
    std::size_t microbatch = 0;
    std::size_t phase = 0;  ///< Of the weights' gradients.
  };

  /// With no `weight_phases`, the step is an evaluation, and has only forward tasks.
  PipelineSchedule(std::size_t stage, std::size_t stages, std::size_t microbatches,
                   std::size_t weight_phases);

  /// The most micro-batches whose activations a stage keeps at once.
  static std::size_t most_in_flight(std::size_t stage, std::size_t stages);

  /// The micro-batch whose forward may run once its activations have come, if any. The same for
  /// backward, and its gradients.
  std::optional<std::size_t> next_forward() const;
  std::optional<std::size_t> next_backward() const;
  /// Takes the next task, given which of those two have their tensors. Nothing if the stage must
  /// wait, or is done.
  std::optional<Task> take(bool can_forward, bool can_backward);
  bool is_done() const { return finished_ == microbatches_; }

 private:
  std::size_t microbatches_;
  std::size_t weight_phases_;
  std::size_t most_in_flight_;
  // How many micro-batches have had each kind of task.
  std::size_t forwarded_ = 0;
  std::size_t backwarded_ = 0;
  std::size_t finished_ = 0;
  std::size_t phase_ = 0;
};

}  // namespace weft::detail
