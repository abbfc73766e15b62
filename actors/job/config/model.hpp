#pragma once

#include <cstdint>
#include <string_view>
#include <vector>
#include <weft/model_info.hpp>

#include "actors/job/config/settings.hpp"

namespace weft::job {

/// What a model is read for, which decides where its weights are.
enum class ModelUse : std::uint8_t {
  in_memory,
  served,    ///< The same, for a plan with one output and one input, which may take labels too.
  mapped,    ///< The weights stay in their files, as in Plan::map.
  deferred,  ///< The same, and the initial weights of layers are left for the nodes to make.
};

/// The plan that a job's [model] or a site's [models.NAME] describes, with its starting weights.
/// The table may also have `other_keys`, which the caller reads. `input` is given where the data
/// decides it.
Plan read_model(const Setting& table, std::uint64_t seed,
                std::vector<std::string_view> other_keys = {},
                const std::optional<Port>& input = {}, ModelUse use = ModelUse::in_memory);

/// Reads which parts of the starting weights' preparation a job with `recipe` must keep. Throws if
/// the recipe does not fit those parts.
std::optional<KeptPreparation> read_kept_preparation(const Setting& table, const Recipe& recipe);

}  // namespace weft::job
