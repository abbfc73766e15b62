#pragma once

// Nothing here waits, except moves and a change during backward_async. A mistake throws an Error.

#include <concepts>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>
#include <weft/tensor.hpp>

namespace weft::detail {
struct ModuleWeights;
class Frame;
}  // namespace weft::detail

namespace weft::nn {

/// A part of a model: named parameters, buffers and other modules, and a function of them.
///
///     struct Net : weft::nn::Module {
///       weft::nn::Linear& hidden = add<weft::nn::Linear>("hidden", 784, 200);
///       weft::nn::Linear& out = add<weft::nn::Linear>("out", 200, 10);
///       weft::Tensor forward(const weft::Tensor& x) override { return out(relu(hidden(x))); }
///     };
///
/// Names are PyTorch's: "hidden.weight". Threads may call a module at once, but not change it.
class Module {
 public:
  Module();
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module();

  /// Runs forward(). The next backward pass then reports on all of the module's parameters.
  Tensor operator()(const Tensor& x, Caller at = Caller());

  /// In the order they were added, those of the modules inside too.
  std::vector<Tensor> parameters() const;
  std::vector<Tensor> buffers() const;
  /// The current values of the parameters and buffers, by their names within this module. Each
  /// stays at its place.
  Weights state_dict() const;
  /// Loads values, from any place, for exactly the names of state_dict(). If a name, shape or kind
  /// of type differs, throws and changes nothing. A tied tensor needs only one of its names. If it
  /// is given under several, the last value is used.
  void load_state_dict(const Weights& weights);
  /// The same, and moves the module to `place`, as to() does. The module's old node may be lost:
  /// the gradients there are dropped, and so are the errors that the loss has left on other nodes.
  void load_state_dict(const Weights& weights, const Place& place, Caller at = Caller());

  /// Moves the parameters, their gradients and the buffers. Existing handles refer to the moved
  /// tensors. Waits until a node has them all; if it throws, none has moved.
  ///
  /// A tensor whose node is lost has no value to move. It stays unusable, with a warning, until
  /// load_state_dict gives it a value at `place`.
  Module& to(const Place& place, Caller at = Caller());
  /// Converts the floating parameters, gradients and buffers to `dtype`. Waits and throws like a
  /// move.
  Module& to(DType dtype, Caller at = Caller());
  void zero_grad();

  void train(bool on = true);
  void eval() { train(false); }
  /// While a plan is traced, this gives the mode that is being traced.
  bool is_training() const;

  /// Attributes a Layer's ops to a line of the file that declares it, such as a job file, instead
  /// of its caller.
  void declared_at(std::string file, int line);

 protected:
  /// What operator() runs. A module with other arguments has its own function, which opens a Scope.
  virtual Tensor forward(const Tensor& x);

  /// Marks a call of the module for errors and gradient reports, as operator() does.
  class Scope {
   public:
    Scope(const Module& module, Caller at);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    std::unique_ptr<detail::Frame> frame_;
  };

  /// A name must be new in this module, not empty, and without a dot.
  ///
  /// If `value` is a parameter already, it is tied and not copied: parameters() has it once, and
  /// state_dict() under both names. Its own name stays the one that the first module gave it.
  /// A value of bfloat16 or float16 gives a frozen parameter.
  Tensor add_parameter(const std::string& name, const Tensor& value, Caller at = Caller());
  /// The same for a buffer, which is tied if `value` is a buffer already.
  Tensor add_buffer(const std::string& name, const Tensor& value, Caller at = Caller());
  Module& add_module(const std::string& name, std::shared_ptr<Module> module, Caller at = Caller());

  /// A name, and the line that passed it, which add() cannot take as a last argument.
  struct Name {
    template <std::convertible_to<std::string> Text>
    Name(const Text& name, Caller caller = Caller()) : text(name), at(caller) {}

    std::string text;
    Caller at;
  };

  /// Makes a module inside this one, which owns it.
  template <class M, class... Args>
  M& add(const Name& name, Args&&... args) {
    auto module = std::make_shared<M>(std::forward<Args>(args)...);
    return static_cast<M&>(add_module(name.text, std::move(module), name.at));
  }

 private:
  friend class Layer;
  struct State;
  std::unique_ptr<State> state_;
};

/// A module whose internals are hidden from its users: in errors and reports, its ops carry the
/// line that called it.
class Layer : public Module {
 public:
  Layer();
  /// `at` is the line that makes the layer, by which reports tell it from others.
  explicit Layer(Caller at);
};

}  // namespace weft::nn
