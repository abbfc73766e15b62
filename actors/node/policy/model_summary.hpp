#pragma once

#include <string>
#include <vector>
#include <weft/plan.hpp>

namespace weft::actors {

/// A model's layers in words, a line for each, from the ops that it trains with. Ops that are no
/// layer by themselves are counted, and of a long model only the first layers are listed.
std::vector<std::string> summarize_layers(const Plan& model);

}  // namespace weft::actors
