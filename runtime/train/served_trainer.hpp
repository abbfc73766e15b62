#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>
#include <weft/optim.hpp>
#include <weft/plan.hpp>

#include "runtime/compile/executable.hpp"
#include "runtime/compile/shape_cache.hpp"
#include "runtime/ir/program.hpp"
#include "runtime/train/parameter_update.hpp"

namespace weft::detail {

/// Runs and trains a model that a node serves to remote callers. The node sees the inputs and the
/// gradients of the outputs, but not the caller's loss. The model is outside this process's
/// autograd graph. Not thread-safe.
class ServedTrainer {
 public:
  /// The plan's forward and backward passes, compiled for one shape of its inputs and one mode.
  struct Passes;

  /// The values that one forward call saves for backward.
  struct Kept {
    std::shared_ptr<Passes> passes;
    std::vector<Tensor> values;
  };

  struct Gradients {
    std::optional<Array> input;
    std::vector<Tensor> weights;  ///< Empty unless the call was in training, and the model trains.
  };

  /// The training state other than the weights, for saving and resuming.
  struct Progress {
    std::int64_t steps = 0;
    std::int64_t calls = 0;  ///< Forward calls in training mode. Each has its own random key.
    Weights optimizer;       ///< By the kind of state and the parameter: "mean/0.weight".
  };

  /// The result of an optimiser step that take_step() has not applied yet.
  struct NextWeights {
    std::vector<Tensor> weights;
    ParameterStates states;
  };

  /// Throws unless the plan has one output and one input, or two of which the second is labels, and
  /// every parameter that would be trained can get a gradient.
  ServedTrainer(Plan plan, const std::optional<optim::Options>& optimizer, Device device);
  /// Creates a model whose parameters the caller keeps and updates, and supplies through
  /// set_parameters(). Throws as the constructor does, and also unless the parameters are float32
  /// and no buffer changes.
  static ServedTrainer with_caller_parameters(Plan plan, Device device);

  /// Seeds the random numbers of the forward calls. Different names give different numbers.
  void seed(std::uint64_t seed, std::string_view name);

  const Plan& plan() const { return plan_; }
  bool trains() const { return !trainable_.empty(); }
  /// Whether backward gives a gradient for the model's input.
  bool passes_gradient() const;

  /// Returns the output, and the values for backward. The arrays are in the CPU's memory. A call in
  /// training mode updates the buffers.
  std::pair<Array, Kept> forward(std::span<const Array> given, bool training);
  /// Sets the parameters from one flat array, in which they are concatenated in the plan's order.
  void set_parameters(const Array& parameters);
  /// Computes the gradients of one forward call. Throws if a weight's gradient is not finite, since
  /// a single step with it would ruin the model.
  Gradients backward(const Kept& kept, const Array& gradient) const;
  /// Computes one optimiser step from the summed gradients of several calls, without applying it.
  /// The model must have an optimiser. Throws if a value would not be finite.
  NextWeights compute_step(const std::vector<std::vector<Tensor>>& gradients);
  void take_step(NextWeights stepped) noexcept;

  Weights weights() const;
  Progress progress() const;
  /// Restores saved progress. Returns false, and restores only the count of calls, if the state
  /// belongs to another kind of optimiser or to other parameters.
  bool resume(const Progress& progress);

 private:
  ServedTrainer(Plan plan, bool trains, Device device);
  Passes compile_passes(const std::vector<Spec>& inputs, bool training) const;
  Executable compile_update() const;
  /// The name in a Progress of one tensor of `states_`.
  std::string state_name(std::size_t position, std::size_t part) const;

  Plan plan_;
  std::optional<optim::Options> optimizer_;
  Place place_;
  std::vector<Tensor> weights_;  ///< In the plan's order.
  std::vector<Tensor> constants_;
  std::vector<std::size_t> trainable_;
  ParameterStates states_;  ///< The optimiser's state for each of `trainable_`.
  std::uint64_t key_ = 0;
  std::int64_t calls_ = 0;
  std::int64_t evaluations_ = 0;
  std::int64_t steps_ = 0;
  /// The cache is small, since remote callers choose the shapes.
  ShapeCache<Passes> passes_{16};
  std::optional<Executable> update_;
};

/// Flattens float32 tensors and concatenates them.
Tensor flatten_and_concat(const std::vector<Tensor>& tensors);
/// The reverse of flatten_and_concat, for a plan's trainable parameters. Throws unless `flat` has
/// their total length.
Weights parameters_in(const Tensor& flat, const Plan& plan);

}  // namespace weft::detail
