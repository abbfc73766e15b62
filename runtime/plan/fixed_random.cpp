#include <weft/fixed_random.hpp>

#include "runtime/plan/plan_data.hpp"
#include "runtime/transforms/decompose.hpp"

namespace weft {

Plan with_fixed_random(const Plan& plan, double uniform) {
  if (!(uniform >= 0 && uniform < 1)) throw Error("a uniform number is at least 0, and below 1");
  detail::PlanData fixed = plan.data();
  for (detail::Program* program : {&fixed.training, &fixed.evaluation}) {
    const detail::Id key = program->inputs.back();
    *program = detail::decompose_where(*program, [&](const detail::Instruction& i) {
      return i.op == Op::normal || (i.op == Op::attention && i.inputs.back() == key);
    });
    for (detail::Instruction& instruction : program->instructions) {
      if (instruction.op != Op::uniform) continue;
      instruction.op = Op::full;
      instruction.inputs.clear();
      instruction.attributes = {instruction.attributes[0], instruction.attributes[1], uniform,
                                std::int64_t{0}, Shape()};
    }
  }
  return Plan(std::make_shared<const detail::PlanData>(std::move(fixed)));
}

}  // namespace weft
