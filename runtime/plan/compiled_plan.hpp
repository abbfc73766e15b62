#pragma once

#include <vector>
#include <weft/plan.hpp>

#include "runtime/compile/executable.hpp"
#include "runtime/compile/shape_cache.hpp"

namespace weft::detail {

/// Evaluates a plan many times without gradients, to the same bits as Plan::run. One thread may use
/// it at a time.
class CompiledPlan {
 public:
  /// The back end must outlive this.
  CompiledPlan(Plan plan, kernels::Backend& backend) : plan_(std::move(plan)), backend_(backend) {}

  /// Inputs in the CPU's memory go to the back end, and the outputs come back. Inputs that are on a
  /// node or a GPU stay there, and so do their outputs.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs);

 private:
  Plan plan_;
  kernels::Backend& backend_;
  std::vector<Array> weights_;  ///< Then the constants. On the back end, once they are needed.
  ShapeCache<Executable> executables_;
};

/// One of a plan's programs at the lengths of these inputs, with its composite ops decomposed. It
/// takes the inputs, the weights, the constants and a random key.
Program specialize(const PlanData& plan, const Program& program, std::span<const Spec> inputs);

}  // namespace weft::detail
