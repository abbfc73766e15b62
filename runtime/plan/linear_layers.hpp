#pragma once

// Finds a plan's linear layers in its instructions.

#include <optional>
#include <vector>

#include "runtime/plan/plan_data.hpp"

namespace weft::detail {

/// One of a plan's programs, with the instructions that write and read each value. The plan must
/// outlive it.
class Dataflow {
 public:
  /// An instruction that multiplies its first input by a weight matrix.
  struct Product {
    std::size_t weight = 0;
    /// Whether the weight is [in, out], as in GPT-2's Conv1D, and not [out, in].
    bool fan_in_fan_out = false;
  };

  Dataflow(const PlanData& plan, const Program& program);

  /// Null for an input of the program.
  const Instruction* writer(Id value) const { return writers_[value]; }
  /// The instruction that reads the value. Null unless there is exactly one, and the value is not
  /// an output.
  const Instruction* only_reader(Id value) const;
  /// What `value` is made from by conversions of its type and changes of its shape alone.
  Id origin(Id value) const;
  /// The weight that `value` is, perhaps converted to another type.
  std::optional<std::size_t> weight(Id value) const;
  /// The number that `value` holds, if it is a constant scalar.
  std::optional<double> number(Id value) const;
  std::optional<Product> product(const Instruction& step) const;
  /// The instructions that are products with that weight.
  const std::vector<const Instruction*>& products_with(std::size_t weight) const {
    return products_[weight];
  }

 private:
  const PlanData& plan_;
  const Program& program_;
  std::vector<const Instruction*> writers_;
  std::vector<std::vector<const Instruction*>> readers_;   ///< A null stands for an output.
  std::vector<std::vector<const Instruction*>> products_;  ///< By weight.
};

/// The path of the module that holds the weight: "encoder.0" for "encoder.0.weight".
std::string module_of(const std::string& weight);

}  // namespace weft::detail
