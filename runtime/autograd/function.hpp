#pragma once

// The autograd graph, which the driver's tensors keep alive. It records each op's place, inputs and
// source line. The saved values stay where they were computed.

#include <memory>
#include <mutex>
#include <span>
#include <vector>
#include <weft/interceptor.hpp>

#include "runtime/autograd/tracking.hpp"

namespace weft::detail {

class CheckpointedBlock;

/// Says how to recompute a value that activation checkpointing did not save.
struct Recomputable {
  std::shared_ptr<CheckpointedBlock> block;  ///< Null if the value is not recomputable.
  Id value = 0;                              ///< In the block's program.
};

/// A vertex of the autograd graph, like PyTorch's grad_fn: one call of a differentiable op. A move
/// is a `receive` whose input is at another place.
struct Function {
  struct Input {
    Spec spec;
    ValueRef kept;
    /// The input's gradient goes to output `output` of `producer`, or to `parameter`, or nowhere.
    std::shared_ptr<Function> producer;
    std::size_t output = 0;
    std::shared_ptr<Cell> parameter;
    Recomputable recomputable;
  };
  struct Output {
    Spec spec;
    ValueRef kept;
    Recomputable recomputable;
    // For Tensor::retain_grad. Guarded by graph_mutex().
    bool retains_gradient = false;
    std::shared_ptr<Cell> gradient;
  };

  Function() = default;
  Function(const Function&) = delete;
  Function& operator=(const Function&) = delete;
  /// Destroys the ancestors in a loop, since recursion over a long chain would overflow the stack.
  ~Function();

  OriginRef origin;
  Attributes attributes;
  Place place;
  Place input_place;
  Id sequence = 0;  ///< Greater than that of any ancestor.
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  Tracking tracking;

  /// Whether a backward pass has freed the saved values that the derivative reads. graph_mutex()
  /// guards this flag and those values.
  bool spent = false;

  /// Whether it has saved or recomputable values, which a pass without retain_graph frees.
  bool keeps_values() const;
};

/// Must be held while walking the graph, since threads may share Functions.
std::mutex& graph_mutex();

/// Creates the Function for a call. The caller fills in `origin` and `tracking`.
std::shared_ptr<Function> make_function(const Call& call, std::span<const Tensor> outputs);

/// The gradient that Tensor::retain_grad has kept for an activation, if any.
std::optional<Tensor> retained_gradient(const Cell& activation);
/// Clears an activation's retained gradient, if there is one.
void clear_retained_gradient(const Cell& activation);

}  // namespace weft::detail
