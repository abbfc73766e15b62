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

/// A model that is trained on gradients from elsewhere: its owner sees inputs and the gradients of
/// outputs, and no loss. It takes no part in any graph of this process. Not thread-safe.
class ServedTrainer {
 public:
  /// The plan's forward and backward passes, compiled for one shape of its inputs and one mode.
  struct Passes;

  /// What backward needs of one call.
  struct Kept {
    std::shared_ptr<Passes> passes;
    std::vector<Tensor> values;
  };

  struct Gradients {
    std::optional<Array> input;
    std::vector<Tensor> weights;  ///< Empty unless the call was in training, and the model trains.
  };

  /// What training has built up, apart from the weights.
  struct Progress {
    std::int64_t steps = 0;
    std::int64_t calls = 0;  ///< In training mode. Each has a random key of its own.
    Weights optimizer;       ///< By the kind of state and the parameter: "mean/0.weight".
  };

  /// The model after a step that has not been taken yet.
  struct Stepped {
    std::vector<Tensor> weights;
    ParameterStates states;
  };

  /// Throws unless the plan has one output and one input, or two of which the second is labels, and
  /// every parameter that would be trained can get a gradient.
  ServedTrainer(Plan plan, const std::optional<optim::Options>& optimizer, Device device);
  /// A model whose parameters someone else keeps and steps: see borrow(). Also throws unless they
  /// are float32, and no buffer changes.
  static ServedTrainer borrowing(Plan plan, Device device);

  /// Fixes the random numbers of its calls. Two names give different ones.
  void seed(std::uint64_t seed, std::string_view name);

  const Plan& plan() const { return plan_; }
  bool trains() const { return !trainable_.empty(); }
  bool passes_gradient() const;

  /// Arrays are in the CPU's memory. A call in training updates the buffers.
  std::pair<Array, Kept> forward(std::span<const Array> given, bool training);
  /// Takes values for the parameters, which lie end to end in the plan's order.
  void borrow(const Array& parameters);
  /// Throws if a weight's gradient is not finite, since one step would spoil the model for good.
  Gradients backward(const Kept& kept, const Array& gradient) const;
  /// Computes one step, on the sum of the gradients of some calls. The model must have an
  /// optimiser. Throws if a value would not be finite.
  Stepped compute_step(const std::vector<std::vector<Tensor>>& gradients);
  void take_step(Stepped stepped) noexcept;

  Weights weights() const;
  Progress progress() const;
  /// Goes on from there. Returns false, and takes only the count of calls, if the state is that of
  /// another kind of optimiser or of other parameters.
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
  ParameterStates states_;  ///< The optimiser's, for each of those.
  std::uint64_t key_ = 0;
  std::int64_t calls_ = 0;
  std::int64_t evaluations_ = 0;
  std::int64_t steps_ = 0;
  /// Callers choose the shapes, so they get a small cache.
  ShapeCache<Passes> passes_{16};
  std::optional<Executable> update_;
};

/// Float32 tensors, laid end to end.
Tensor end_to_end(const std::vector<Tensor>& tensors);
/// The reverse, for a plan's trainable parameters. Throws if `flat` is not as long as they are.
Weights parameters_in(const Tensor& flat, const Plan& plan);

}  // namespace weft::detail
