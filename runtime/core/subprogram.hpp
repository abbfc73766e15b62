#pragma once

// The programs that instructions carry as attributes. Only custom_function has one.

#include <vector>

#include "runtime/core/program.hpp"

namespace weft::detail {

/// How deeply subprograms may lie within each other.
inline constexpr std::size_t max_subprogram_depth = 4;

/// Null if the instruction carries none.
inline const Program* subprogram_of(const Instruction& instruction) {
  for (const Attribute& attribute : instruction.attributes) {
    if (const auto* program = std::get_if<Subprogram>(&attribute)) return program->get();
  }
  return nullptr;
}

/// The program itself, and then all that its instructions carry, at any depth.
inline std::vector<const Program*> with_subprograms(const Program& program) {
  std::vector<const Program*> all{&program};
  for (std::size_t i = 0; i < all.size(); ++i) {
    for (const Instruction& instruction : all[i]->instructions) {
      if (const Program* inner = subprogram_of(instruction)) all.push_back(inner);
    }
  }
  return all;
}

/// The number of instructions, with those of the subprograms.
inline std::size_t instruction_count(const Program& program) {
  std::size_t count = 0;
  for (const Program* part : with_subprograms(program)) count += part->instructions.size();
  return count;
}

}  // namespace weft::detail
