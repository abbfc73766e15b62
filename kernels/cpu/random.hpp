#pragma once

#include "kernels/geometry.hpp"

namespace weft::kernels::cpu {

/// Writes the elements `range` of a Uniform to its `out`, from the start of `out` on.
void draw(const Uniform& kernel, Range range);

}  // namespace weft::kernels::cpu
