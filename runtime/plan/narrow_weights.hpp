#pragma once

#include <set>
#include <string>

#include "runtime/plan/plan_editor.hpp"

namespace weft::detail {

/// Stores the matrices among these parameters in bfloat16 or float16 again, if their values show
/// that they came in that type, and were widened only to be trainable. No value changes.
void narrow_weights(PlanEditor& editor, const std::set<std::string>& names);

}  // namespace weft::detail
