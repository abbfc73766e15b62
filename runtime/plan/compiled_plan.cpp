#include "runtime/plan/compiled_plan.hpp"

#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/context.hpp"
#include "runtime/tensor/recorder.hpp"

namespace weft::detail {

Program specialize(const PlanData& plan, const Program& program, std::span<const Spec> inputs) {
  const Untracked untracked;
  Recorder recorder;
  std::vector<Tensor> symbols;
  for (const Spec& input : inputs) symbols.push_back(recorder.input(input));
  for (const auto& weight : plan.weights) symbols.push_back(recorder.input(weight.value.spec));
  for (const Array& constant : plan.constants) symbols.push_back(recorder.input(constant.spec));
  const Tensor key = recorder.input(key_spec);

  auto next = symbols.begin() + std::ssize(inputs);
  const auto take_next = [&](const auto& /*entry*/) { return *next++; };
  for (const Tensor& output :
       invoke(plan, program, {symbols.begin(), next}, take_next, take_next, key)) {
    recorder.program.outputs.push_back(recorder.id_of(output));
  }
  return std::move(recorder.program);
}

std::vector<Tensor> CompiledPlan::run(const std::vector<Tensor>& inputs) {
  const Untracked untracked;
  // Run eagerly if the inputs are not at home, or under CheckFinite, which checks each op's result.
  if (inputs.empty() || inputs[0].place() != Place() || context().check_finite)
    return plan_.run(inputs);

  const PlanData& plan = plan_.data();
  if (weights_.size() != plan.weights.size() + plan.constants.size()) {
    weights_.clear();
    for (const auto& [name, value] : plan_.weights()) {
      weights_.push_back(upload(fetch(value), backend_));
    }
    for (const Array& constant : plan.constants) weights_.push_back(upload(constant, backend_));
  }

  std::vector<Spec> specs;
  std::vector<Array> arrays;
  for (const Tensor& input : inputs) {
    specs.push_back(spec_of(input));
    arrays.push_back(upload(fetch(input), backend_));
  }
  const Array key = upload(fetch(evaluation_key(plan, Place(), Caller())), backend_);
  std::vector<const Array*> operands;
  for (const auto* list : {&arrays, &weights_}) {
    for (const Array& array : *list) operands.push_back(&array);
  }
  operands.push_back(&key);

  const auto executable = executables_.get(0, specs, [&] {
    return compile(specialize(plan, plan.evaluation, specs), backend_, {.exact = true});
  });
  std::vector<Tensor> outputs;
  for (const Array& output : executable->run(operands)) {
    outputs.push_back(wrap(download(output, backend_)));
  }
  return outputs;
}

}  // namespace weft::detail
