#pragma once

#include <cstdint>
#include <string_view>
#include <vector>
#include <weft/model_info.hpp>

#include "actors/job/config/settings.hpp"

namespace weft::job {

/// The plan that a job's [model] or a site's [models.NAME] describes, with its starting weights.
/// The table may also have `other_keys`, which the caller reads. `input` is given where the data
/// decides it. A model that `is_served` has one output and one input, and may take labels too.
Plan read_model(const Setting& table, std::uint64_t seed,
                std::vector<std::string_view> other_keys = {},
                const std::optional<Port>& input = {}, bool is_served = false);

/// Reads which parts of the starting weights' preparation a job with `recipe` must keep. Throws if
/// the recipe does not fit those parts.
std::optional<KeptPreparation> read_kept_preparation(const Setting& table, const Recipe& recipe);

}  // namespace weft::job
