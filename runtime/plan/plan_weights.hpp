#pragma once

// A plan's weights as a list of arrays.

#include <span>
#include <vector>
#include <weft/plan.hpp>

#include "runtime/tensor/weight_layout.hpp"

namespace weft::detail {

WeightLayout layout_of(const PlanData& plan);

/// The layout of the weights that are not frozen. These are sent to the sites each round.
WeightLayout trained_layout(const PlanData& plan);

/// The values of the weights in trained_layout(), and the plan with other values in their place.
std::vector<Array> trained_values(const Plan& plan);
Plan with_trained_values(const Plan& plan, std::span<const Array> values);

}  // namespace weft::detail
