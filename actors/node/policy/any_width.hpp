#pragma once

// A table's statistics decide how many inputs its model has: a new category adds one. An approval
// must stay valid after such a change, so it covers the model with that number left out.

#include <cstdint>
#include <weft/plan.hpp>

namespace weft::actors {

/// The placeholder for the number of inputs. Group norms need it to have many divisors.
inline constexpr std::int64_t any_width = 55'440;

/// The model with `any_width` inputs, and the same change to the weights that take them. So two
/// models that differ only in that number give the same plan. It is for fingerprints and for
/// printing, and cannot run. A model whose inputs are not [batch, width], or whose ops work only at
/// its own width, comes back as it is.
Plan with_any_width(const Plan& model);

}  // namespace weft::actors
