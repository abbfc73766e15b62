#pragma once

// Nothing here waits, except a move home. A mistake throws an Error.

#include <memory>
#include <vector>
#include <weft/module.hpp>
#include <weft/plan.hpp>

namespace weft::nn {

/// A plan as a module that can be trained: its weights become parameters and buffers under their
/// own names, frozen and tied as they are in the plan. The plan itself does not change.
///
///     weft::nn::PlanModule model(weft::Plan::load("model.plan"));
///     model.to(node);
///     cross_entropy(model(x.to(node)), labels.to(node)).backward();
///
/// A call runs the plan's training or evaluation mode, op by op, where the weights are. The inputs
/// must be there too. Each op keeps the source line that it has in the plan.
class PlanModule : public Module {
 public:
  /// Throws if a weight's name is also the path of a module that holds another weight.
  explicit PlanModule(const Plan& plan, Caller at = Caller());
  ~PlanModule() override;

  /// For any number of inputs and outputs.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs, Caller at = Caller());

  std::vector<Port> inputs() const;
  /// The plan with the current values of the weights. Waits if they are on a node.
  Plan plan() const;

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  struct Parts;

  std::vector<Tensor> call(const std::vector<Tensor>& inputs);

  std::unique_ptr<Parts> parts_;
};

}  // namespace weft::nn
