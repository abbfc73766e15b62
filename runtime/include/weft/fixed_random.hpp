#pragma once

#include <weft/plan.hpp>

namespace weft {

/// The plan with `uniform`, from 0 up to 1, in the place of every uniform random number, so that it
/// can be compared with another implementation of the model. A dropout then keeps every element if
/// its `p` is at most `uniform`. A normal number is sqrt(-2 log(1 - uniform)) cos(2 pi uniform).
Plan with_fixed_random(const Plan& plan, double uniform);

}  // namespace weft
