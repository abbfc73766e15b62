#pragma once

#include <memory>
#include <optional>
#include <variant>
#include <vector>
#include <weft/tensor.hpp>

namespace weft::optim {

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

struct AdamOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
};

/// Adam, except that the decay shrinks the parameter and stays out of the gradient.
struct AdamWOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0.01;
};

using Options = std::variant<SGDOptions, AdamOptions, AdamWOptions>;

/// Updates parameters from their gradients, by PyTorch's formulas. Each parameter steps where it
/// lives, and its state follows it when it moves; only a step that moves state waits. Not
/// thread-safe.
class Optimizer {
 public:
  /// Throws if an option is out of range, or a tensor is not a parameter or is given twice.
  Optimizer(std::vector<Tensor> parameters, const Options& options);
  Optimizer(Optimizer&&) noexcept;
  Optimizer& operator=(Optimizer&&) noexcept;
  ~Optimizer();

  /// Updates the parameters. A parameter without a gradient is left unchanged, and so is its
  /// optimiser state. Unless the parameter is frozen, a warning is logged once.
  ///
  /// Each node changes all of its parameters and their state, or none, so it needs room for the old
  /// and the new values at once. If this throws, no node has stepped. If a node fails later, the
  /// next wait throws, and says which nodes stepped.
  void step(Caller at = Caller());
  void zero_grad();

  double lr() const;
  void set_lr(double lr);

  /// The options, and each parameter's moments and step count, for save_weights. Later steps do not
  /// change the result. Its tensors stay at their places, so they are lost with their node.
  Weights state_dict() const;
  /// Replaces the options and the state with a state_dict(), whose tensors may be in any place. The
  /// next step moves them to their parameters. Parameters are matched by name, and those of one
  /// name by their order. If the kind of optimiser, a name or a shape differs, throws and changes
  /// nothing.
  void load_state_dict(const Weights& state, Caller at = Caller());

 private:
  struct State;
  std::unique_ptr<State> state_;
};

class SGD : public Optimizer {
 public:
  explicit SGD(std::vector<Tensor> parameters, const SGDOptions& options = {})
      : Optimizer(std::move(parameters), options) {}
};

class Adam : public Optimizer {
 public:
  explicit Adam(std::vector<Tensor> parameters, const AdamOptions& options = {})
      : Optimizer(std::move(parameters), options) {}
};

class AdamW : public Optimizer {
 public:
  explicit AdamW(std::vector<Tensor> parameters, const AdamWOptions& options = {})
      : Optimizer(std::move(parameters), options) {}
};

/// Scales the parameters' gradients so that their joint 2-norm is at most `max_norm`. The gradients
/// may be in several places. Only scalars move between those, and moving one home waits. Returns
/// the norm before clipping, at the place of the first gradient.
Tensor clip_grad_norm(const std::vector<Tensor>& parameters, double max_norm, Caller at = Caller());
/// Clamps each element of their gradients to within `limit` of zero.
void clip_grad_value(const std::vector<Tensor>& parameters, double limit, Caller at = Caller());

/// The gradient clipping that a site applies before each step: first by value, then by norm.
struct Clipping {
  std::optional<double> norm;
  std::optional<double> value;
};

/// The rate is multiplied by `gamma` each time that `every` has passed.
struct StepDecay {
  double every = 1;
  double gamma = 0.1;
};

/// The rate falls along half a cosine to `min_lr`, which it reaches after `length` and then keeps.
struct CosineDecay {
  double length = 1;
  double min_lr = 0;
};

/// A learning rate as a function of time, which starts at 0 and has the caller's unit:
///
///     sgd.set_lr(schedule.at(0.1, epoch));
struct LrSchedule {
  double warmup = 0;        ///< How long the rate rises linearly, before it starts to decay.
  double warmup_start = 0;  ///< The fraction of the full rate at which the warmup starts.
  std::variant<std::monostate, StepDecay, CosineDecay> decay;

  /// The rate at a time, if the full rate is `lr`. Throws if a field is out of range.
  double at(double lr, double time) const;
};

}  // namespace weft::optim
