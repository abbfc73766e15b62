#pragma once

// The programs that instructions carry as attributes. Only custom_function has one.

#include <algorithm>
#include <vector>

#include "runtime/ir/program.hpp"

namespace weft::detail {

/// The limit on the nesting depth of subprograms.
inline constexpr std::size_t max_subprogram_depth = 4;

/// The instruction's subprogram, or null if it has none.
inline const Program* subprogram_of(const Instruction& instruction) {
  for (const Attribute& attribute : instruction.attributes) {
    if (const auto* program = std::get_if<Subprogram>(&attribute)) return program->get();
  }
  return nullptr;
}

/// The program itself, followed by its subprograms at every depth.
inline std::vector<const Program*> with_subprograms(const Program& program) {
  std::vector<const Program*> all{&program};
  for (std::size_t i = 0; i < all.size(); ++i) {
    for (const Instruction& instruction : all[i]->instructions) {
      if (const Program* inner = subprogram_of(instruction)) all.push_back(inner);
    }
  }
  return all;
}

/// The number of values, with those of the subprograms.
inline std::size_t value_count(const Program& program) {
  std::size_t count = 0;
  for (const Program* part : with_subprograms(program)) count += part->specs.size();
  return count;
}

/// The nesting depth: 1 for a program without subprograms.
inline std::size_t depth_of(const Program& program) {
  std::size_t deepest = 0;
  for (const Instruction& instruction : program.instructions) {
    if (const Program* inner = subprogram_of(instruction)) {
      deepest = std::max(deepest, depth_of(*inner));
    }
  }
  return deepest + 1;
}

}  // namespace weft::detail
