#pragma once

// Balanced class weights come from the survey, which an owner approves together with the job. So
// the approval covers the loss with those weights left out.

#include <weft/plan.hpp>
#include <weft/preparation.hpp>

namespace weft::actors {

/// The loss with ones in place of the preparation's balanced weights, which is the loss that the
/// job had before its survey. A loss with any other weights comes back as it is.
Plan with_any_class_weights(const Plan& loss, const Preparation& preparation);

}  // namespace weft::actors
