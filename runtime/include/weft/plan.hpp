#pragma once

// Nothing here waits for a node, except to fetch weights that are on one. Tracing belongs to the
// calling thread.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <iosfwd>
#include <memory>
#include <string>
#include <vector>
#include <weft/module.hpp>
#include <weft/report.hpp>
#include <weft/tensor.hpp>

namespace weft {

namespace detail {
struct PlanData;
}

/// An input or output of a plan. In the shape, weft::batch leaves the batch size free, and
/// weft::free_length another length.
struct Port {
  std::string name;
  Shape shape;
  DType dtype = DType::float32;
};

/// A function of tensors as data: it can be saved, printed, and sent to a node, which needs no code
/// to run it. It holds the values of its parameters and buffers. Immutable, cheap to copy, and
/// thread-safe.
class Plan {
 public:
  /// No plan. Every function throws.
  Plan() = default;

  std::vector<Port> inputs() const;
  /// Named "output", "output1" and so on, unless they were given names.
  std::vector<Port> outputs() const;
  /// This plan with the given output names, which must be distinct. The names are not part of the
  /// fingerprint.
  [[nodiscard]] Plan with_output_names(const std::vector<std::string>& names) const;

  /// The parameters and buffers, at home. A tied weight is there once, under its own name.
  Weights weights() const;
  /// The same with a tied weight under each of its names, as PyTorch's strict load_state_dict
  /// needs.
  Weights state_dict() const;
  /// This plan with other values, as Module::load_state_dict takes them. A tied weight needs only
  /// one of its names. Throws if it is given different values under two of them.
  Plan with_weights(const Weights& weights) const;
  /// The same, except that the weights that match the `except` patterns (see freeze) keep their
  /// current values. They may be absent from `weights`, or have another shape there.
  Plan with_weights(const Weights& weights, const std::vector<std::string>& except) const;

  /// This plan, with the weights that the patterns name frozen. A pattern is the name of a weight
  /// or of a module that holds it, with the shell's wildcards: "conv1", "layer[1-3]", "*.bias".
  /// Any name of a tied weight will do.
  ///
  /// A frozen parameter gets no gradient, and a frozen buffer keeps its value. A batch norm with
  /// a frozen weight or statistic stays in evaluation mode. Throws if a pattern names nothing.
  [[nodiscard]] Plan freeze(const std::vector<std::string>& patterns) const;
  /// The names of the weights that training leaves as they are, in order: the frozen parameters,
  /// and the buffers that nothing changes.
  std::vector<std::string> frozen_weights() const;

  /// Evaluates the plan where the inputs are. Gradients flow to the inputs, and not to the weights.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs, Caller at = Caller()) const;
  /// The same, for one input and one output.
  Tensor operator()(const Tensor& input, Caller at = Caller()) const;

  /// What backward from the outputs would report, in training. Computes nothing.
  BackwardReport gradient_report() const;

  /// SHA-256, in hex, of what the plan computes: not of its source lines or its weights' values.
  std::string fingerprint() const;

  /// Replaces the file atomically.
  void save(const std::filesystem::path& file) const;
  /// Checks the whole file. Throws if it is damaged, or needs a newer Weft. The plan of a run with
  /// LoRA also needs the run's file of frozen weights, which save() never does.
  static Plan load(const std::filesystem::path& file);
  /// The same, but the weights stay in the file until they are used, so they need not fit in
  /// memory. The file may be replaced or removed, but not written, while the plan is in use.
  static Plan map(const std::filesystem::path& file);

  /// For Weft's own use.
  explicit Plan(std::shared_ptr<const detail::PlanData> data) : data_(std::move(data)) {}
  const detail::PlanData& data() const;

 private:
  std::shared_ptr<const detail::PlanData> data_;
};

/// The inputs, weights and instructions, with their source lines.
std::ostream& operator<<(std::ostream& out, const Plan& plan);

/// Records what `function` does to tensors, calling it once for training and once for evaluation.
///
/// The parameters and buffers that it uses become the plan's weights, and other tensors that it
/// captures become constants. It may change buffers in place; the real ones stay as they were. It
/// cannot read a value or move a tensor: either throws, at that line.
Plan trace(const std::function<std::vector<Tensor>(const std::vector<Tensor>&)>& function,
           const std::vector<Port>& inputs, Caller at = Caller());
/// The same, and every tensor of `state` joins the plan, used or not. Each must be a parameter or a
/// buffer. A key that is not its tensor's own name is a second, tied name of that weight, as
/// "lm_head.weight" is of "transformer.wte.weight" in GPT-2.
Plan trace(const std::function<std::vector<Tensor>(const std::vector<Tensor>&)>& function,
           const std::vector<Port>& inputs, const Weights& state, Caller at = Caller());
Plan trace(const std::function<Tensor(const Tensor&)>& function, const Port& input,
           Caller at = Caller());
/// For a loss: a function of the model's output and the labels.
Plan trace(const std::function<Tensor(const Tensor&, const Tensor&)>& function, const Port& first,
           const Port& second, Caller at = Caller());

/// The same for a module. All its weights join the plan by their full names, such as "head.bias".
template <std::derived_from<nn::Module> M>
Plan trace(M& module, const Port& input, Caller at = Caller()) {
  return trace([&](const Tensor& x) { return module(x, at); }, input, at);
}

}  // namespace weft
