#pragma once

#include <array>
#include <string>
#include <vector>

#include "runtime/plan/plan_data.hpp"

namespace weft::detail {

/// A plan that is being rewritten. Weights can be added, renamed and removed, and the programs'
/// values need not be in order.
struct PlanEditor {
  enum Mode : std::uint8_t { training, evaluation };

  struct Weight {
    std::vector<std::string> names;  ///< Its own, and then the tied ones. With none, it is removed.
    Leaf::Role role = Leaf::Role::parameter;
    Array value;
    std::array<Id, 2> ids{};  ///< Its value in each program.
    Id next = 0;              ///< For a buffer: its new value in the training program.
  };

  explicit PlanEditor(const PlanData& plan);

  /// Adds a parameter, and returns its position.
  std::size_t add(std::string name, Leaf::Role role, Array value);
  /// Infers the programs' types and shapes again, and checks the plan.
  PlanData finish() &&;

  /// The first ones are the plan's, at the positions that they have there.
  std::vector<Weight> weights;
  /// By Mode. Their inputs stay as they were until finish(), and they do not return the buffers.
  std::array<Program, 2> programs;

 private:
  PlanData plan_;
};

}  // namespace weft::detail
