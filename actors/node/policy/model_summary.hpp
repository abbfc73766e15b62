#pragma once

#include <string>
#include <vector>
#include <weft/plan.hpp>

namespace weft::actors {

/// Describes a model's layers in words, one line each, from the ops of its training program. Ops
/// that are not layers are only counted. For a long model, only the first layers are listed.
std::vector<std::string> summarize_layers(const Plan& model);

}  // namespace weft::actors
