// A training step as a pure function, and how it is recorded, compiled and run.

#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>
#include <weft/training.hpp>

#include "runtime/compile/shape_cache.hpp"
#include "runtime/compile/step_buffers.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/train/parameter_update.hpp"

namespace weft::detail {

/// What a federated method adds to each step of the parameters that sites share.
struct GradientCorrection {
  double proximal = 0;           ///< FedProx's mu.
  bool drifts = false;           ///< Whether each round supplies SCAFFOLD's drift for each of them.
  std::set<std::string> exempt;  ///< The parameters that are not shared.
};

/// The state that one step of a round passes to the next.
struct TrainingState {
  /// All the model's weights. Frozen ones can be read here, but are not passed on.
  std::vector<Tensor> weights;
  ParameterStates parameters;
  std::vector<Tensor> totals;  ///< Sums that a GradientSource keeps, such as those of the loss.
};

/// A step while it is recorded. Its tensors are symbolic, and the ops that are called on them
/// become the step's instructions.
class RecordedStep {
 public:
  TrainingState state;          ///< Its contents when recording ends are the next step's state.
  std::vector<Tensor> fresh;    ///< The inputs that are new in each step.
  std::vector<Tensor> dataset;  ///< What StepRunner::keep_dataset was given.
  /// The model's constants, and then the loss's.
  std::vector<Tensor> constants;

  explicit RecordedStep(const Plan& model) : model_(model.data()) {}

  /// Runs the model in training mode and returns its outputs. Updates its buffers in `state`.
  std::vector<Tensor> run_model(std::vector<Tensor> inputs, const Tensor& key);
  /// Runs `loss`, which must be the config's loss, perhaps with extra outputs.
  std::vector<Tensor> run_loss(const Plan& loss, std::vector<Tensor> inputs,
                               const Tensor& key) const;
  /// Differentiates `loss` with respect to each parameter that it depends on.
  ParameterGradients gradients_of(const Tensor& loss);

 private:
  friend class StepRunner;

  std::vector<Tensor> run(const PlanData& plan, std::size_t first_constant,
                          std::vector<Tensor> inputs, const Tensor& key) const;

  const PlanData& model_;
  Recorder recorder_;
};

/// Holds a round's state on a back end, and runs steps on it. Each kind of step is compiled once
/// for each shape of its inputs, and kept in a ShapeCache. One thread may use it at a time.
class StepRunner {
 public:
  using Record = std::function<void(RecordedStep&)>;

  /// All three arguments must outlive this object. Throws if a frozen weight has no value.
  StepRunner(const TrainingConfig& config, const GradientCorrection& correction,
             kernels::Backend& backend);

  kernels::Backend& backend() const { return backend_; }
  /// Uploads arrays to the device for every later step to read. They replace any earlier ones.
  void keep_dataset(std::span<const Array> arrays);

  /// Starts a round from `weights`, the model's weights that are not frozen. The totals start at
  /// zero, and so does the optimiser's state of each parameter that `resumed` lacks.
  void begin_round(std::vector<Array> weights, std::span<const Array> drifts,
                   std::vector<Spec> totals, ParameterStates resumed = {});
  /// Runs one step. `record` says what a step of this `kind` computes, and is called only for
  /// shapes that are not in the cache.
  void run(int kind, std::span<const Array> fresh, const Record& record);
  Array total(std::size_t position) const;
  /// Each parameter's state, in the CPU's memory. The next step may overwrite it.
  ParameterStates parameter_states() const;
  /// Returns the trained weights, and frees the round's state.
  std::vector<Array> end_round();

 private:
  /// Builds a state by calling `make` for each tensor's spec, in the order of flatten().
  TrainingState make_state(const std::function<Tensor(const Spec&)>& make) const;
  std::vector<Tensor> flatten(const TrainingState& state) const;
  Executable compile_step(std::span<const Array> fresh, const Record& record) const;

  const TrainingConfig& config_;
  const GradientCorrection& correction_;
  kernels::Backend& backend_;
  std::vector<bool> frozen_;
  std::vector<Spec> totals_;
  /// Each ParameterState::missed_steps that is not 0. They are constants of the compiled steps.
  std::map<std::size_t, std::int64_t> missed_steps_;
  std::vector<Array> fixed_;  ///< On the device: the frozen weights, the constants, the dataset.
  std::size_t dataset_start_ = 0;
  StepBuffers buffers_;
  ShapeCache<Executable> steps_;
};

/// An array in the CPU's memory, whose elements `make` gives in turn.
template <Element T, class Make>
Array generate_array(const Shape& shape, const Make& make) {
  Array array = Array::allocate({dtype_of<T>, shape});
  std::generate_n(array.data<T>(), array.spec.count(), make);
  return array;
}

template <Element T>
Array scalar_array(T value) {
  return generate_array<T>({}, [&] { return value; });
}

}  // namespace weft::detail
