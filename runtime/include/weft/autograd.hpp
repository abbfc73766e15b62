#pragma once

#include <concepts>
#include <functional>
#include <future>
#include <optional>
#include <vector>
#include <weft/report.hpp>
#include <weft/tensor.hpp>

namespace weft {

struct BackwardOptions {
  /// The starting gradients: one for each root, of its shape. If empty, every root must have one
  /// element, and gets 1.
  std::vector<Tensor> gradients;
  /// Keep the saved values, so that another backward pass can run through the same graph.
  bool retain_graph = false;
  /// Throw a BackwardError, and change nothing, if the report would list a parameter as missing.
  /// An optimiser then also refuses to apply these gradients twice.
  bool strict = false;
  /// Limits the report to these parameters, for losses that alternate as in a GAN. Gradients still
  /// flow to every parameter that the roots reach.
  std::optional<std::vector<Tensor>> parameters;
  /// Also list as missing the parameters whose gradient from this pass is all zero, or holds a NaN
  /// or an infinity. This costs a reduction of each gradient, and a wait for each node.
  bool check_values = false;
};

/// Computes the gradients of the roots, over any number of nodes, and adds them to the parameters'
/// gradients. Returns a report of what it could not reach. Waits for every node to finish its part.
///
/// Either every gradient is added or none is: if a node fails or is lost, this throws a
/// BackwardError. A missing parameter is logged once for each cause.
BackwardReport backward(const std::vector<Tensor>& roots, const BackwardOptions& options = {},
                        Caller at = Caller());

/// Starts a backward pass, and returns while the nodes compute it. A node that waits for one of the
/// pass's gradients runs later ops meanwhile, so the stages of a pipeline overlap.
///
/// The gradients are added in the order of the calls, with the bits of calling backward() in turn.
/// grad(), zero_grad(), clipping, an optimiser's step and any change to a parameter first wait for
/// that parameter's passes. So does the future's destructor for its own pass.
///
/// This call throws for a bad argument, and get() throws the BackwardError of a pass that fails.
/// The failure is also logged. Until the program reads its what() or calls zero_grad(), the next
/// step or clipping throws it too. Without retain_graph, a pass that fails has still freed its
/// graph.
std::future<BackwardReport> backward_async(const std::vector<Tensor>& roots,
                                           const BackwardOptions& options = {},
                                           Caller at = Caller());

/// For Tensor::backward_async.
struct detail::AsyncBackward {
  using Future = std::future<BackwardReport>;

  static Future start(const Tensor& root, const BackwardOptions& options, Caller at) {
    return backward_async({root}, options, at);
  }
};

struct GradOptions {
  /// The starting gradients: one for each output, of its shape. If empty, every output must have
  /// one element, and gets 1.
  std::vector<Tensor> gradients;
  /// Whether the result can be differentiated again. If not, it is computed under NoGrad.
  bool create_graph = true;
};

/// The gradient of the sum of `outputs` with respect to each of `inputs`, at that input's place. An
/// input is a parameter, an activation or, while a plan is traced, any floating tensor.
///
/// Unlike backward, this changes no grad() and drops no value of the graph. It computes with
/// ordinary ops, so it waits for no node, except to move a gradient home. Throws if the outputs do
/// not depend on an input, or if an op between them has no derivative that can be differentiated.
std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options = {}, Caller at = Caller());

// These two are templates so that `grad({y}, {x})` means the function above.

template <std::same_as<Tensor> Output>
std::vector<Tensor> grad(const Output& output, const std::vector<Tensor>& inputs,
                         const GradOptions& options = {}, Caller at = Caller()) {
  return grad(std::vector{output}, inputs, options, at);
}

template <std::same_as<Tensor> Output, std::same_as<Tensor> Input>
Tensor grad(const Output& output, const Input& input, const GradOptions& options = {},
            Caller at = Caller()) {
  return grad(std::vector{output}, std::vector{input}, options, at)[0];
}

/// The value of `x`, in a tensor that can be an input of grad: PyTorch's `x.requires_grad_()`.
/// Compute the outputs from the result. It is `x` itself if that requires a gradient already.
Tensor track_grad(const Tensor& x, Caller at = Caller());

/// A function with a user-defined derivative, like torch.autograd.Function. Both `forward` and
/// `backward` are written in Weft's ops.
///
/// Each call runs `forward`, and then records `backward` as instructions, as tracing would. Those
/// run later, where the inputs are. So `backward` cannot read a value or move a tensor, and may
/// capture local variables by reference.
class CustomFunction {
 public:
  using Tensors = std::vector<Tensor>;
  using Forward = std::function<Tensors(const Tensors& inputs)>;
  /// Returns one gradient for each input, given the outputs' gradients. An undefined tensor means
  /// that no gradient flows to that input.
  using Backward = std::function<Tensors(const Tensors& inputs, const Tensors& outputs,
                                         const Tensors& gradients)>;

  CustomFunction(Forward forward, Backward backward);
  /// For one input `x` and one output `y`.
  CustomFunction(
      std::function<Tensor(const Tensor& x)> forward,
      std::function<Tensor(const Tensor& x, const Tensor& y, const Tensor& gradient)> backward);

  Tensors run(const Tensors& inputs, Caller at = Caller()) const;
  /// The same, for one input and one output.
  Tensor operator()(const Tensor& input, Caller at = Caller()) const;

 private:
  Forward forward_;
  Backward backward_;
};

/// Activation checkpointing: calls `block` once, and keeps none of the values that it computes for
/// backward. A pass computes them again when it gets there, with the same random numbers, and
/// changes no buffer a second time. The block may capture any tensors and parameters.
std::vector<Tensor> checkpoint(const std::function<std::vector<Tensor>()>& block,
                               Caller at = Caller());
Tensor checkpoint(const std::function<Tensor()>& block, Caller at = Caller());

/// The same for `block(x)`, where the block is a module or a function.
template <std::invocable<const Tensor&> Block>
auto checkpoint(Block&& block, const Tensor& x, Caller at = Caller()) {
  if constexpr (std::invocable<Block&, const Tensor&, Caller>) {
    return checkpoint([&] { return block(x, at); }, at);
  } else {
    return checkpoint([&] { return block(x); }, at);
  }
}

/// While a NoGrad exists, this thread's ops record nothing for backward.
class NoGrad {
 public:
  NoGrad();
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;
  ~NoGrad();

 private:
  bool was_recording_;
};

/// While a CheckFinite exists, each op of this thread, and of the backward passes that the thread
/// starts, fails if it turns finite inputs into a NaN or an infinity. The error names the op, its
/// node and its line.
class CheckFinite {
 public:
  CheckFinite();
  CheckFinite(const CheckFinite&) = delete;
  CheckFinite& operator=(const CheckFinite&) = delete;
  ~CheckFinite();

 private:
  bool was_checking_;
};

}  // namespace weft
